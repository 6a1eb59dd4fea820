"""The benchmark's measurements of `Tracker`, in this process: its time on a tracked frame, and its jitter."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, product
from statistics import median
from time import perf_counter
from typing import cast

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from oiparts_ros.arrays import Rgb
from oiparts_ros.demo.scene import FRAME_SIZE, Shot
from oiparts_ros.detection import Detector, Instance
from oiparts_ros.errors import InputError
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.results import Pose, Result, Roi
from oiparts_ros.segmenter import Segmenter
from oiparts_ros.tools.bench_base import Measurement
from oiparts_ros.tools.bench_video import KeyFrame, Video, generate_noisy_shots, loop_shots
from oiparts_ros.tracking import Tracker

_FRAME_COUNT = 100  # of each measurement
_FRAME_INTERVAL_S = 1 / 30
_CLIP_LENGTH = 6  # frames from the key frame on, in which the object stays within its tile
_COLUMN_COUNT, _ROW_COUNT = 4, 2  # of tiles
_TILE_WIDTH, _TILE_HEIGHT = FRAME_SIZE[0] // _COLUMN_COUNT, FRAME_SIZE[1] // _ROW_COUNT
_TILE_MARGIN = 0.25  # around the object, as a fraction of its size


@dataclass(frozen=True)
class _FixedDetector:
    """Starts a given set of tracks and confirms them, so that their number does not depend on the model."""

    catalog: Catalog
    instances: Sequence[Instance]

    def find_instances(self, rgb: Rgb, known: Sequence[Instance]) -> list[Instance]:
        return list(known if len(known) == len(self.instances) else self.instances)

    def verify_instances(self, rgb: Rgb, known: Sequence[Instance]) -> list[bool]:
        return [True] * len(known)


def measure_tracker(segmenter: Segmenter, video: Video, key_frame: KeyFrame) -> Iterator[Measurement]:
    """`segmenter` has been taught the objects of `video`, and has found `key_frame`."""
    catalog, clip = segmenter.catalog, video.shots[key_frame.frame_index :][:_CLIP_LENGTH]
    instance = _extract_first_instance(key_frame.result, catalog)
    single_s = _time_tracked_frame(_FixedDetector(catalog, [instance]), clip)
    yield Measurement("Tracker.update, 1 instance", 1000 * single_s, "ms")
    instances, tiled_clip = _tile_instance(instance, clip)
    tiled_s = _time_tracked_frame(_FixedDetector(catalog, instances), tiled_clip)
    name = f"Tracker.update, {len(instances)} instances"
    yield Measurement(name, 1000 * tiled_s, "ms", tiled_s / single_s, "of the time with one")
    yield from _measure_jitter(segmenter.create_tracker(), key_frame.shot)


def _track_shots(tracker: Tracker, shots: Iterator[Shot]) -> Iterator[tuple[Result, float]]:
    """Yields each frame's result, with poses, and the seconds that it took."""
    for index, shot in enumerate(islice(shots, _FRAME_COUNT)):
        start_time, stamp = perf_counter(), index * _FRAME_INTERVAL_S
        result = tracker.update(shot.rgb, stamp=stamp, depth=shot.depth, intrinsics=shot.intrinsics)
        yield result, perf_counter() - start_time


def _time_tracked_frame(detector: _FixedDetector, clip: Sequence[Shot]) -> float:
    """The median seconds of the frames that have all of the detector's instances by tracking alone."""
    tracker, expected_count = Tracker(lambda: cast(Detector, detector)), len(detector.instances)
    times = [
        time_s
        for result, time_s in _track_shots(tracker, loop_shots(clip))
        if len({part.track_id for part in result.parts if part.detection_age}) == expected_count
    ]
    if not times:
        raise InputError(
            f"the tracker followed {expected_count} instance(s) in no frame; the video's frames must be "
            "consecutive"
        )
    return median(times)


def _measure_jitter(tracker: Tracker, shot: Shot) -> Iterator[Measurement]:
    """The largest deviation of any part from its mean pose, and how often the set of parts changes."""
    frame_parts = [result.parts for result, _ in _track_shots(tracker, generate_noisy_shots(shot))]
    poses: defaultdict[tuple[int, int], list[Pose]] = defaultdict(list)  # by track id and part id
    for part in (part for parts in frame_parts for part in parts if part.has_pose):
        poses[part.track_id, part.id].append(part.pose)
    if poses:
        distance_m, angle = np.max([_compute_deviations(each) for each in poses.values()], axis=0).tolist()
        yield Measurement("static scene, largest position jitter", 1000 * distance_m, "mm")
        yield Measurement("static scene, largest orientation jitter", float(np.degrees(angle)), "deg")
    id_sets = [{(part.track_id, part.id) for part in parts} for parts in frame_parts]
    change_count = sum(before != after for before, after in pairwise(id_sets))
    yield Measurement(f"static scene, flicker in {_FRAME_COUNT} frames", change_count, "times")


def _compute_deviations(poses: Sequence[Pose]) -> tuple[float, float]:
    """The largest distance in meters, and the largest angle in radians, from the mean of `poses`."""
    positions = np.array([pose.position for pose in poses])
    rotations = Rotation.from_quat([pose.orientation for pose in poses])
    distances = np.linalg.norm(positions - positions.mean(axis=0), axis=1)
    return distances.max(), (rotations * rotations.mean().inv()).magnitude().max()


def _extract_first_instance(result: Result, catalog: Catalog) -> Instance:
    first_part = result.parts[0]
    taught, labels = catalog.get(first_part.object), result.labels * (result.instances == first_part.instance)
    confidences = dict.fromkeys(taught.ids.values(), first_part.confidence)
    instance = Instance.from_labels(taught, labels, Roi(0, 0, *FRAME_SIZE), confidences)
    assert instance
    return instance


def _tile_instance(instance: Instance, clip: Sequence[Shot]) -> tuple[list[Instance], list[Shot]]:
    """Fills each frame with a grid of copies of the region around `instance`, and returns the copies too."""
    roi, tile_size = instance.roi, np.array([_TILE_WIDTH, _TILE_HEIGHT])
    scale = (tile_size / roi[2:]).min() / (1 + 2 * _TILE_MARGIN)
    size = np.ceil(scale * np.array(roi[2:])).astype(int)
    offset = (tile_size - size) // 2
    to_tile = np.column_stack([scale * np.eye(2), offset - scale * np.array(roi[:2])])
    labels = cv2.resize(instance.labels, size, interpolation=cv2.INTER_NEAREST)
    instances = [
        instance._replace(labels=labels, roi=Roi(*(offset + tile_size * position).tolist(), *size.tolist()))
        for position in product(range(_COLUMN_COUNT), range(_ROW_COUNT))
    ]

    def tile_shot(shot: Shot) -> Shot:
        rgb = cv2.warpAffine(shot.rgb, to_tile, tile_size.tolist())
        depth = cv2.warpAffine(shot.depth, to_tile, tile_size.tolist(), flags=cv2.INTER_NEAREST)
        repeats = _ROW_COUNT, _COLUMN_COUNT
        return Shot(np.tile(rgb, (*repeats, 1)), np.tile(depth, repeats), shot.intrinsics)

    return instances, [tile_shot(shot) for shot in clip]
