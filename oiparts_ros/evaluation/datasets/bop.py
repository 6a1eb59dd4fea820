"""A split of a BOP dataset (Hodan et al. 2018) in the scene-wise format: a directory per scene."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter

from oiparts_ros.arrays import UNLABELED, Labels, Mask, Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets.base import (
    DepthFile,
    InstanceLabels,
    PartSet,
    Sample,
    list_images,
    read_json,
    read_label_image,
)
from oiparts_ros.geometry.intrinsics import Intrinsics
from oiparts_ros.library.objects import View, check_same_size

MIN_SCORED_VISIBILITY = 0.5
MIN_EXEMPLAR_VISIBILITY = 0.9
MAX_EXEMPLARS = 3  # per object, each from a different scene
_PARTS = ("object",)


class _GroundTruthEntry(BaseModel):
    obj_id: int


class _VisibilityEntry(BaseModel):
    visib_fract: float
    px_count_visib: int


class _CameraEntry(BaseModel):
    matrix: Annotated[list[float], Field(alias="cam_K", min_length=9, max_length=9)]  # row-major
    depth_scale: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None


_GROUND_TRUTH = TypeAdapter(dict[int, list[_GroundTruthEntry]])
_VISIBILITY = TypeAdapter(dict[int, list[_VisibilityEntry]])
_CAMERAS = TypeAdapter(dict[int, _CameraEntry])


class _BopInstance(NamedTuple):
    object_id: int
    mask_path: Path
    visibility: float
    visible_area: int


class _BopFrame(NamedTuple):
    scene: str
    image_path: Path
    depth: DepthFile | None
    instances: tuple[_BopInstance, ...]


@dataclass(frozen=True, kw_only=True)
class _BopSample(Sample):
    mask_paths: tuple[Path, ...]
    ignored_mask_paths: tuple[Path, ...]

    def read_instances(self, view: View) -> InstanceLabels:
        instance_ids = np.zeros(view.labels.shape, np.int32)
        for instance_id, path in enumerate(self.mask_paths, 1):
            instance_ids[self._read_mask(path, view.rgb)] = instance_id
        return InstanceLabels(instance_ids, view.labels == UNLABELED)

    def _read_part_labels(self, rgb: Rgb) -> Labels:
        labels = np.zeros(rgb.shape[:2], np.uint8)
        for value, paths in ((UNLABELED, self.ignored_mask_paths), (1, self.mask_paths)):
            for path in paths:
                labels[self._read_mask(path, rgb)] = value
        return labels

    def _read_mask(self, path: Path, rgb: Rgb) -> Mask:
        values = read_label_image(path)
        check_same_size(rgb, values, (self.image_path, path))
        return values.astype(bool)


def read_bop_sets(directory: Path) -> list[PartSet]:
    """Returns a set for each object that has an exemplar in one scene and a scored instance in another."""
    scene_directories = sorted(
        path for path in directory.iterdir() if path.name.isdigit() or (path / "scene_gt.json").exists()
    )
    frames = [frame for scene_directory in scene_directories for frame in _read_scene(scene_directory)]
    group = f"{directory.parent.name}/{directory.name}"
    object_ids = sorted({instance.object_id for frame in frames for instance in frame.instances})
    sets = [
        _build_set(group, object_id, frames, exemplars)
        for object_id in object_ids
        if (exemplars := _select_exemplars(object_id, frames))
    ]
    if not sets:
        raise InputError(
            f"{directory} has no object with a visib_fract of at least {MIN_EXEMPLAR_VISIBILITY} in one "
            f"scene and at least {MIN_SCORED_VISIBILITY} in another; use a split whose scenes share objects"
        )
    return sets


def _read_scene(directory: Path) -> Iterator[_BopFrame]:
    ground_truth_path, visibility_path = directory / "scene_gt.json", directory / "scene_gt_info.json"
    ground_truth = read_json(ground_truth_path, _GROUND_TRUTH, "a BOP ground-truth file")
    visibility = read_json(visibility_path, _VISIBILITY, "a BOP ground-truth info file")
    image_directory = directory / "rgb" if (directory / "rgb").is_dir() else directory / "gray"
    if not image_directory.is_dir():
        raise InputError(f"{directory} has neither rgb/ nor gray/; unpack the scene's images")
    images = list_images(image_directory)
    depth_files = _list_depth_files(directory, sorted(ground_truth))
    for image_id, entries in sorted(ground_truth.items()):
        stem, visibility_entries = f"{image_id:06}", visibility.get(image_id, [])
        if stem not in images:
            raise InputError(
                f"{ground_truth_path} lists image {image_id}, but {image_directory} has no {stem}"
            )
        if len(visibility_entries) != len(entries):
            raise InputError(
                f"{visibility_path} has {len(visibility_entries)} instance(s) for image {image_id}, but "
                f"scene_gt.json has {len(entries)}; regenerate it with bop_toolkit's calc_gt_info.py"
            )
        instances = tuple(
            _BopInstance(
                entry.obj_id,
                directory / "mask_visib" / f"{stem}_{index:06}.png",
                visibility_entry.visib_fract,
                visibility_entry.px_count_visib,
            )
            for index, (entry, visibility_entry) in enumerate(zip(entries, visibility_entries, strict=True))
        )
        yield _BopFrame(directory.name, images[stem], depth_files.get(image_id), instances)


def _list_depth_files(directory: Path, image_ids: Sequence[int]) -> dict[int, DepthFile]:
    """Returns the depth file of each image, or nothing if the scene has no `depth/`."""
    depth_directory, camera_path = directory / "depth", directory / "scene_camera.json"
    if not depth_directory.is_dir():
        return {}
    cameras, paths = read_json(camera_path, _CAMERAS, "a BOP camera file"), list_images(depth_directory)
    depth_files = {}
    for image_id in image_ids:
        camera, stem = cameras.get(image_id), f"{image_id:06}"
        if camera is None or camera.depth_scale is None:
            raise InputError(f"{camera_path} needs cam_K and depth_scale for image {image_id}")
        fx, _, cx, _, fy, cy, *_ = camera.matrix
        try:
            intrinsics = Intrinsics(fx, fy, cx, cy)
        except InputError as error:
            raise InputError(f"{camera_path} has an invalid cam_K for image {image_id}: {error}") from None
        path = paths.get(stem, depth_directory / f"{stem}.png")  # a missing file is reported when it is read
        depth_files[image_id] = DepthFile(path, intrinsics, camera.depth_scale)
    return depth_files


def _select_exemplars(object_id: int, frames: Sequence[_BopFrame]) -> list[tuple[_BopFrame, _BopInstance]]:
    """Returns the largest well-visible instances, at most one per scene. Ties keep the order of `frames`."""
    scored = [(frame, instance) for frame in frames for instance in _get_scored_instances(frame, object_id)]
    if len({frame.scene for frame, _ in scored}) < 2:
        return []
    by_scene: dict[str, tuple[_BopFrame, _BopInstance]] = {}
    for frame, instance in sorted(scored, key=lambda candidate: -candidate[1].visible_area):
        if instance.visibility >= MIN_EXEMPLAR_VISIBILITY:
            by_scene.setdefault(frame.scene, (frame, instance))
    return list(by_scene.values())[:MAX_EXEMPLARS]


def _get_scored_instances(frame: _BopFrame, object_id: int) -> list[_BopInstance]:
    return [
        instance
        for instance in frame.instances
        if instance.object_id == object_id and instance.visibility >= MIN_SCORED_VISIBILITY
    ]


def _build_set(
    group: str,
    object_id: int,
    frames: Sequence[_BopFrame],
    exemplars: Sequence[tuple[_BopFrame, _BopInstance]],
) -> PartSet:
    samples: dict[str, Sample] = {}
    scenes: dict[str, str] = {}

    def add_sample(frame: _BopFrame, source_path: Path, labeled: Sequence[_BopInstance]) -> str:
        """Adds `frame` under the stem of `source_path`. The object's other instances are ignored."""
        name = f"{frame.scene}/{source_path.stem}"
        ignored = [
            instance
            for instance in frame.instances
            if instance.object_id == object_id and instance not in labeled
        ]
        scenes[name] = frame.scene
        samples[name] = _BopSample(
            frame.image_path,
            source_path,
            _PARTS,
            depth=frame.depth,
            mask_paths=tuple(instance.mask_path for instance in labeled),
            ignored_mask_paths=tuple(instance.mask_path for instance in ignored),
        )
        return name

    exemplar_names = tuple(add_sample(frame, instance.mask_path, [instance]) for frame, instance in exemplars)
    for frame in frames:
        add_sample(frame, frame.image_path, _get_scored_instances(frame, object_id))
    object_name = f"obj_{object_id:06}"
    return PartSet(f"{group}/{object_name}", group, object_name, _PARTS, samples, exemplar_names, scenes)
