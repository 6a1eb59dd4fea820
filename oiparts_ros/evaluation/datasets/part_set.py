"""The native layout: `images/`, `labels/`, `parts.txt` and `exemplars.txt`."""

from pathlib import Path

from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets.base import PartSet, Sample, list_images, read_lines, read_part_names


def read_part_set(directory: Path) -> PartSet:
    """Reads one set. A directory named `tool_mug` has the group `tool` and the object name `mug`."""
    parts = read_part_names(directory / "parts.txt")
    image_paths, label_paths = list_images(directory / "images"), list_images(directory / "labels")
    if unlabeled := image_paths.keys() - label_paths.keys():
        raise InputError(f"{image_paths[min(unlabeled)]} has no labels; add labels/{min(unlabeled)}.png")
    exemplars = tuple(dict.fromkeys(read_lines(directory / "exemplars.txt")))
    if missing := set(exemplars) - image_paths.keys():
        raise InputError(
            f"{directory / 'exemplars.txt'} lists {min(missing)!r}, which is not in images/; "
            "write one name per line, without its extension"
        )
    samples = {name: Sample(path, label_paths[name], parts) for name, path in image_paths.items()}
    group, _, object_name = directory.name.partition("_")
    return PartSet(directory.name, group, object_name or group, parts, samples, exemplars)


def read_part_sets(directory: Path) -> list[PartSet]:
    """Reads each subdirectory that has an `exemplars.txt`."""
    return [read_part_set(path.parent) for path in sorted(directory.glob("*/exemplars.txt"))]
