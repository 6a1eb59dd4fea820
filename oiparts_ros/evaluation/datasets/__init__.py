"""Readers of labeled datasets. A new layout is one file and one row of `_READERS`."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets.base import PartSet, Sample
from oiparts_ros.evaluation.datasets.bop import read_bop_sets
from oiparts_ros.evaluation.datasets.fss1000 import read_fss1000
from oiparts_ros.evaluation.datasets.npy_pairs import read_npy_pairs
from oiparts_ros.evaluation.datasets.part_set import read_part_set, read_part_sets
from oiparts_ros.evaluation.datasets.pascal5i import read_pascal5i
from oiparts_ros.evaluation.datasets.rgbd import read_rgbd_sets

__all__ = ["PartSet", "Sample", "read_part_set", "read_sets"]

# The first glob pattern that matches in a directory selects its reader.
_READERS: dict[str, Callable[[Path], list[PartSet]]] = {
    "test/*.npy": read_npy_pairs,
    "labels/": lambda directory: [read_part_set(directory)],
    "*/exemplars.txt": read_part_sets,
    "JPEGImages/": read_pascal5i,
    "index.json": read_rgbd_sets,
    "*/scene_gt.json": read_bop_sets,
    "*/1.jpg": read_fss1000,
}


def read_sets(directories: Iterable[Path], only: Sequence[str] = ()) -> list[PartSet]:
    """Reads the sets in `directories`, in any known layout. `only` filters by set name or group name."""
    sets = [part_set for directory in directories for part_set in _read_directory(directory.resolve())]
    for name, count in Counter(part_set.name for part_set in sets).items():
        if count > 1:
            raise InputError(f"{count} sets are named {name!r}; give each once, or rename a directory")
    if unknown := set(only) - {name for part_set in sets for name in (part_set.name, part_set.group)}:
        groups = ", ".join(dict.fromkeys(part_set.group for part_set in sets))
        raise InputError(f"no set or group is named {min(unknown)!r}; the groups are: {groups}")
    return [part_set for part_set in sets if not only or part_set.name in only or part_set.group in only]


def _read_directory(directory: Path) -> list[PartSet]:
    for pattern, reader in _READERS.items():
        if any(directory.glob(pattern)):
            return reader(directory)
    raise InputError(
        f"{directory} is in no known layout: it contains none of {', '.join(_READERS)}; "
        "docs/evaluation.md shows the layouts"
    )
