"""FSS-1000 (Wei et al. 2019): a directory for each class, with `N.jpg` beside its mask `N.png`."""

from pathlib import Path

from oiparts_ros.arrays import Labels
from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets.base import PartSet, Sample, read_lines
from oiparts_ros.pictures import read_rgb


def read_fss1000(directory: Path) -> list[PartSet]:
    """Returns a set for each class, or for each test class if `directory` has `fss_test_set.txt`."""
    if (test_list_path := directory / "fss_test_set.txt").exists():
        return [_read_class(directory / name, "fss-test") for name in read_lines(test_list_path)]
    return [_read_class(path.parent, "fss") for path in sorted(directory.glob("*/1.jpg"))]


def _read_class(directory: Path, group: str) -> PartSet:
    class_name = directory.name.replace("_", " ")
    samples = {
        path.stem: Sample(path, path.with_suffix(".png"), (class_name,), _read_mask, resize_to_labels=True)
        for path in sorted(directory.glob("[0-9]*.jpg"))
    }
    if not samples:
        raise InputError(
            f"the class {directory.name!r} has no images in {directory}; unpack the whole dataset"
        )
    return PartSet(directory.name, group, class_name, (class_name,), samples)


def _read_mask(path: Path) -> Labels:
    """Thresholds at half of the maximum, because the foreground value can be 1 or 255."""
    intensity = read_rgb(path).max(axis=2)
    mask: Labels = intensity > intensity.max() / 2
    return mask
