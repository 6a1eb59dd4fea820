"""The layout of SLiMe and OIParts: `train_1/` and `test/`, each with `NAME.png` beside `NAME.npy`."""

import filecmp
from pathlib import Path

from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets.base import PartSet, Sample, list_images, read_part_names
from oiparts_ros.teaching.annotations.label_image import read_label_values

# The files contain no names. These are the object and part names of the directories that SLiMe publishes.
_PUBLISHED_NAMES = {
    "celeba": ("face", ("skin", "eye", "mouth", "nose", "brow", "ear", "neck", "cloth", "hair")),
    "car": ("car", ("body", "light", "plate", "wheel", "window")),
    "horse": ("horse", ("head", "neck+torso", "leg", "tail")),
}


def read_npy_pairs(directory: Path) -> list[PartSet]:
    """Returns a set for each `train*` directory, with its images as the exemplars."""
    object_name, parts = _PUBLISHED_NAMES.get(directory.name, (directory.name, ()))
    if (directory / "parts.txt").exists():
        parts = read_part_names(directory / "parts.txt")
    if not parts:
        raise InputError(
            f"{directory} needs a parts.txt that lists the background and each part, one per line"
        )
    if not (splits := sorted(path for path in directory.glob("train*") if path.is_dir())):
        raise InputError(f"{directory} has no exemplars; put them in train_1/")
    test_samples = _list_samples(directory / "test", parts)
    sets = []
    for split in splits:
        exemplars = _list_samples(split, parts)
        queries = {
            name: sample
            for name, sample in test_samples.items()
            if not any(
                filecmp.cmp(sample.image_path, exemplar.image_path, shallow=False)
                for exemplar in exemplars.values()
            )
        }
        name = f"{directory.name}/{split.name}"
        sets.append(PartSet(name, split.name, object_name, parts, exemplars | queries, tuple(exemplars)))
    return sets


def _list_samples(split: Path, parts: tuple[str, ...]) -> dict[str, Sample]:
    return {
        f"{split.name}/{stem}": Sample(
            path, path.with_suffix(".npy"), parts, read_label_values, resize_to_labels=True
        )
        for stem, path in list_images(split).items()
    }
