"""The RGB-D layout: `index.json`, `exemplars/`, `frames/`, and a ground-truth directory per category."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter

from oiparts_ros.arrays import UNLABELED, Labels, Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets.base import (
    DepthFile,
    InstanceLabels,
    PartSet,
    Sample,
    read_json,
    read_label_image,
)
from oiparts_ros.geometry.intrinsics import Intrinsics
from oiparts_ros.library.objects import View, check_same_size, validate_parts


class _ImageEntry(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    scene: str | None = None


class _ExemplarEntry(_ImageEntry):
    category: str = Field(min_length=1)
    parts: Annotated[tuple[str, ...], AfterValidator(validate_parts)]


class _FrameEntry(_ImageEntry):
    camera: Intrinsics | None = None


class _RgbdIndex(BaseModel):
    exemplars: list[_ExemplarEntry] = Field(min_length=1)
    frames: list[_FrameEntry]


@dataclass(frozen=True, kw_only=True)
class _RgbdSample(Sample):
    instances_path: Path
    has_part_labels: bool

    def read_instances(self, view: View) -> InstanceLabels:
        instance_ids = read_label_image(self.instances_path)
        check_same_size(view.rgb, instance_ids, (self.image_path, self.instances_path))
        return InstanceLabels(instance_ids, (view.labels == UNLABELED) & self.has_part_labels)

    def _read_part_labels(self, rgb: Rgb) -> Labels:
        if self.has_part_labels:
            return super()._read_part_labels(rgb)
        return np.full(rgb.shape[:2], UNLABELED, np.uint8)


def read_rgbd_sets(directory: Path) -> list[PartSet]:
    """Returns a set for each category, in a group that is named after `directory`."""
    index_path = directory / "index.json"
    index = read_json(index_path, TypeAdapter(_RgbdIndex), "an RGB-D index")
    for entries in (index.exemplars, index.frames):
        names: set[str] = set()
        for entry in entries:
            if entry.name in names:
                raise InputError(f"{index_path} lists {entry.name!r} twice; remove or rename one entry")
            names.add(entry.name)
    categories = dict.fromkeys(exemplar.category for exemplar in index.exemplars)
    return [_read_category(directory, category, index) for category in categories]


def _read_category(directory: Path, category: str, index: _RgbdIndex) -> PartSet:
    exemplars = {entry.name: entry for entry in index.exemplars if entry.category == category}
    parts, *other_part_lists = dict.fromkeys(entry.parts for entry in exemplars.values())
    if other_part_lists:
        raise InputError(
            f"{directory / 'index.json'} gives the category {category!r} the parts {list(parts)} and "
            f"{list(other_part_lists[0])}; use one list for all of its exemplars"
        )
    frames = {
        f"frames/{entry.name}": entry
        for entry in index.frames
        if (directory / category / f"{entry.name}.instances.png").exists()
    }
    if not frames:
        raise InputError(
            f"{directory / category} has no NAME.instances.png for any frame in index.json; "
            f"add the ground truth, or remove the exemplars of {category!r}"
        )
    has_part_labels = any((directory / category).glob("*.labels.png"))
    samples = {
        name: Sample(
            directory / "exemplars" / f"{name}.jpg", directory / "exemplars" / f"{name}.labels.png", parts
        )
        for name in exemplars
    }
    for name, frame in frames.items():
        depth_path = directory / "frames" / f"{frame.name}.depth.png"
        samples[name] = _RgbdSample(
            directory / "frames" / f"{frame.name}.jpg",
            directory / category / f"{frame.name}.labels.png",
            parts,
            depth=DepthFile(depth_path, frame.camera) if frame.camera else None,
            instances_path=directory / category / f"{frame.name}.instances.png",
            has_part_labels=has_part_labels,
        )
    scenes = {name: entry.scene for name, entry in (exemplars | frames).items() if entry.scene is not None}
    set_name = f"{directory.name}/{category}"
    return PartSet(set_name, directory.name, category, parts, samples, tuple(exemplars), scenes)
