"""PASCAL-5i (Shaban et al. 2017): the validation images of a VOC2012 directory, in four folds."""

from functools import partial
from pathlib import Path

import numpy as np

from oiparts_ros.arrays import UNLABELED, Labels
from oiparts_ros.evaluation.datasets.base import PartSet, Sample, read_label_image, read_lines

# In VOC's order, so a class's label value is its 1-based index.
FOLDS = (
    ("aeroplane", "bicycle", "bird", "boat", "bottle"),
    ("bus", "car", "cat", "chair", "cow"),
    ("dining table", "dog", "horse", "motorbike", "person"),
    ("potted plant", "sheep", "sofa", "train", "tv monitor"),
)


def read_pascal5i(directory: Path) -> list[PartSet]:
    """Returns a set for each class that occurs, in the groups `fold0` to `fold3`."""
    mask_directory = directory / "SegmentationClassAug"
    if not mask_directory.is_dir():
        mask_directory = directory / "SegmentationClass"
    values_by_image = {
        name: set(np.unique(read_label_image(mask_directory / f"{name}.png")).tolist())
        for name in read_lines(directory / "ImageSets" / "Segmentation" / "val.txt")
    }
    classes = [(f"fold{index}", class_name) for index, fold in enumerate(FOLDS) for class_name in fold]
    sets = []
    for value, (group, class_name) in enumerate(classes, 1):
        read_labels = partial(_read_class_mask, value)
        samples = {
            name: Sample(
                directory / "JPEGImages" / f"{name}.jpg",
                mask_directory / f"{name}.png",
                (class_name,),
                read_labels,
            )
            for name, values in values_by_image.items()
            if value in values
        }
        if samples:
            sets.append(PartSet(class_name, group, class_name, (class_name,), samples))
    return sets


def _read_class_mask(value: int, path: Path) -> Labels:
    labels = read_label_image(path)
    return np.where(labels == UNLABELED, UNLABELED, labels == value)
