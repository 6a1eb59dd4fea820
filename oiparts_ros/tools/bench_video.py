"""The benchmark's video, and the streams that are derived from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import NamedTuple, Self

import cv2
import numpy as np

from oiparts_ros.demo import moving_camera, scene
from oiparts_ros.demo.scene import FRAME_SIZE, Shot
from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets import Sample
from oiparts_ros.evaluation.datasets.rgbd import read_rgbd_sets
from oiparts_ros.library.objects import View
from oiparts_ros.pictures import read_rgb
from oiparts_ros.results import Result, Roi
from oiparts_ros.segmenter import Segmenter

_MAX_FRAME_COUNT = 120
_KEY_FRAME_STRIDE = 10
_COLOR_NOISE, _DEPTH_NOISE_M = 3, 0.0015  # standard deviations; the first is in gray levels


class KeyFrame(NamedTuple):
    """A frame of the video in which the detector finds an object."""

    frame_index: int
    shot: Shot
    result: Result


@dataclass(frozen=True, eq=False)
class Video:
    """Consecutive 640 x 480 RGB-D frames, and the objects to track in them."""

    exemplars: Mapping[str, View]  # by object name
    shots: Sequence[Shot]

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Reads the RGB-D layout, whose index must list the frames in order. Their stamps are ignored."""
        part_sets = read_rgbd_sets(directory)
        longest = max(part_sets, key=lambda part_set: len(part_set.queries))
        return cls(
            {each.object_name: each.samples[each.exemplars[0]].read_exemplar() for each in part_sets},
            [_read_shot(longest.samples[name]) for name in longest.queries[:_MAX_FRAME_COUNT]],
        )

    @classmethod
    def from_demo(cls) -> Self:
        shots = [moving_camera.render_frame(index) for index in range(_MAX_FRAME_COUNT)]
        return cls({scene.NAME: scene.exemplar()}, shots)

    def find_key_frame(self, segmenter: Segmenter) -> KeyFrame:
        for frame_index in range(0, len(self.shots), _KEY_FRAME_STRIDE):
            if (result := segmenter.segment(self.shots[frame_index].rgb)).parts:
                return KeyFrame(frame_index, self.shots[frame_index], result)
        raise InputError(
            f"the detector finds no {' or '.join(self.exemplars)} in the video, so there is nothing to "
            "track; use another video, or lower min_evidence"
        )


def loop_shots(shots: Sequence[Shot]) -> Iterator[Shot]:
    """Plays `shots` forward and backward without end, so that the stream has no cut."""
    return cycle([*shots, *shots[-2:0:-1]])


def generate_noisy_shots(shot: Shot) -> Iterator[Shot]:
    """A static scene: `shot` with new sensor noise in each frame."""
    generator = np.random.default_rng(0)
    while True:
        rgb = shot.rgb + _COLOR_NOISE * generator.standard_normal(shot.rgb.shape, np.float32)
        depth = shot.depth + _DEPTH_NOISE_M * generator.standard_normal(shot.depth.shape, np.float32)
        yield Shot(rgb.round().clip(0, 255).astype(np.uint8), depth * (shot.depth > 0), shot.intrinsics)


def resize_shot(shot: Shot, size: tuple[int, int]) -> Shot:
    """Crops the center of `shot` to the aspect ratio of `size` (width, height), and scales it to `size`."""
    height, width = shot.rgb.shape[:2]
    scale = max(size[0] / width, size[1] / height)
    crop_width, crop_height = (round(length / scale) for length in size)
    roi = Roi((width - crop_width) // 2, (height - crop_height) // 2, crop_width, crop_height)
    intrinsics = shot.intrinsics.scale_to(width, height)
    cx, cy = intrinsics.cx - roi.x_offset, intrinsics.cy - roi.y_offset
    depth = cv2.resize(shot.depth, (width, height), interpolation=cv2.INTER_NEAREST)
    return Shot(
        cv2.resize(shot.rgb[roi.slices], size),
        cv2.resize(depth[roi.slices], size, interpolation=cv2.INTER_NEAREST),
        replace(intrinsics, cx=cx, cy=cy, width=crop_width, height=crop_height).scale_to(*size),
    )


def _read_shot(sample: Sample) -> Shot:
    if sample.depth is None:
        raise InputError(
            f"{sample.image_path} has no camera in index.json; the video needs depth and intrinsics"
        )
    rgb = read_rgb(sample.image_path)
    return resize_shot(Shot(rgb, sample.depth.read_meters(rgb.shape), sample.depth.intrinsics), FRAME_SIZE)
