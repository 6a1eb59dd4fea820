"""Poses that are steady while a part rests and follow without lag when it moves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from math import cos, dist, radians
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.poses import locate_in_frame
from oiparts_ros.geometry.transforms import (
    Transform,
    compute_rotation_angle,
    convert_to_matrix,
    interpolate_poses,
)
from oiparts_ros.results import Part, Result, Vector
from oiparts_ros.tracking.frames import IDLE_INTERVAL, MAX_FRAME_INTERVAL

_MEASURED_TRACK_COUNT = 3  # in one frame, unless more are due
_MIN_GAIN = 0.04  # the weight of a measurement that agrees with the estimate
# The changes at which a measurement replaces the estimate:
_POSITION_SCALE = 0.006  # meters
_SHAPE_SCALE = 0.3  # of the box's second moments, which a turn of 12 degrees changes by as much
_MAX_TURN_RATE = radians(240)  # a second; a faster turn is a change of the fitted axes, and is spread out
_MAX_AXIS_ERROR = radians(15)  # of the estimate, while it reports `has_axis`
_MAX_MEMORY = 10.0  # seconds for which the last pose of an unseen part is kept


@dataclass(frozen=True, eq=False)
class _Observation:
    """One track in one frame."""

    stamp: float
    parts: tuple[Part, ...]
    camera_pose: Transform | None
    center: NDArray[Any] | None  # (3,): the median point of its largest part, in the frame of the poses

    @classmethod
    def from_parts(
        cls, parts: tuple[Part, ...], result: Result, stamp: float, frame: CalibratedDepth
    ) -> Self:
        part = max(parts, key=lambda part: part.area)
        return cls(stamp, parts, frame.camera_pose, frame.locate_mask(result.mask(part), part.roi))

    def compute_offset(self, later: "_Observation") -> NDArray[Any] | None:
        """The translation (3,) that carries these poses to `later`, or None if they must be measured."""
        if (
            self.center is None
            or later.center is None
            or not 0 < later.stamp - self.stamp < IDLE_INTERVAL
            or [part.id for part in self.parts if part.has_pose] != [part.id for part in later.parts]
        ):
            return None
        offset: NDArray[Any] = later.center - self.center
        is_still = (
            np.abs(offset).max() < _POSITION_SCALE
            and [(part.roi, part.area) for part in self.parts]
            == [(part.roi, part.area) for part in later.parts]
            and np.array_equal(np.asarray(self.camera_pose), np.asarray(later.camera_pose))
        )
        return np.zeros(3) if is_still else offset


class PoseEstimator:
    """One camera's poses over time. Parts without a track id only keep the signs of their axes."""

    def __init__(self) -> None:
        self._estimates: list[tuple[float, Part]] = []  # each with its stamp
        self._is_in_fixed_frame = False
        self._measurements: dict[int, _Observation] = {}  # the last one of each visible track, by id

    def update(self, result: Result, stamp: float, frame: CalibratedDepth) -> Result:
        """`result` with poses.

        Each track is measured at least every `IDLE_INTERVAL`. In between, only a few of those that move are,
        and the others' poses are translated with their masks.
        """
        if self._is_in_fixed_frame != (frame.camera_pose is not None):
            self._estimates, self._measurements = [], {}
            self._is_in_fixed_frame = not self._is_in_fixed_frame
        observations = {
            track_id: _Observation.from_parts(tuple(parts), result, stamp, frame)
            for track_id, parts in groupby(result.parts, lambda part: part.track_id)
            if track_id
        }
        offsets = self._select_translated_tracks(observations)
        measured = self._measure_parts(
            replace(result, parts=tuple(part for part in result.parts if part.track_id not in offsets)),
            stamp,
            frame,
        )
        parts = list(measured)
        for track_id, offset in offsets.items():
            pairs = zip(observations[track_id].parts, self._measurements[track_id].parts, strict=True)
            parts += [_translate_pose(part, source, offset) for part, source in pairs]
        self._measurements = {
            track_id: self._measurements[track_id]
            if track_id in offsets
            else replace(each, parts=tuple(part for part in measured if part.track_id == track_id))
            for track_id, each in observations.items()
        }
        return replace(result, parts=tuple(sorted(parts, key=lambda part: part.instance)))

    def _select_translated_tracks(self, observations: Mapping[int, _Observation]) -> dict[int, NDArray[Any]]:
        """The offset (3,) of each track that is not measured in this frame, by id."""
        offsets = {
            track_id: offset
            for track_id, last in sorted(self._measurements.items(), key=lambda item: item[1].stamp)
            if track_id in observations
            and (offset := last.compute_offset(observations[track_id])) is not None
        }
        spare_count = max(_MEASURED_TRACK_COUNT - (len(observations) - len(offsets)), 0)
        for track_id in [track_id for track_id, offset in offsets.items() if offset.any()][:spare_count]:
            del offsets[track_id]
        return offsets

    def _measure_parts(self, result: Result, stamp: float, frame: CalibratedDepth) -> tuple[Part, ...]:
        estimates = [(when, part) for when, part in self._estimates if 0 <= stamp - when <= _MAX_MEMORY]
        keys = {(part.track_id, part.id) for part in result.parts}
        previous = [(when, part) for when, part in estimates if (part.track_id, part.id) in keys]
        parts = locate_in_frame(result, frame, [part for _, part in previous]).parts
        recent = {
            (part.track_id, part.id): (part, stamp - when)
            for when, part in previous
            if part.track_id and stamp - when <= MAX_FRAME_INTERVAL
        }
        parts = tuple(
            _smooth_part(part, *estimate)
            if part.has_pose and (estimate := recent.get((part.track_id, part.id)))
            else part
            for part in parts
        )
        updated = {(part.track_id, part.id) for part in parts if part.has_pose}
        self._estimates = [
            *((when, part) for when, part in estimates if (part.track_id, part.id) not in updated),
            *((stamp, part) for part in parts if part.has_pose),
        ]
        return parts


def _translate_pose(part: Part, source: Part, offset: NDArray[Any]) -> Part:
    """`part` with the pose of `source`, moved by `offset` (3,)."""
    position, surface_point = (
        Vector(*each) for each in np.add((source.pose.position, source.surface_point), offset).tolist()
    )
    return replace(
        part,
        has_pose=True,
        has_axis=source.has_axis,
        pose=source.pose._replace(position=position),
        size=source.size,
        surface_point=surface_point,
        approach=source.approach,
    )


def _smooth_part(measured: Part, estimate: Part, interval_s: float) -> Part:
    """An exponential filter whose gain grows with the square of the change, so that it lags only by noise.

    The orientation's gain depends on the change of the box's second moments, not on the angle: the axes of
    a nearly symmetric part can turn far while its shape stays the same. Under a mask that has not changed,
    a change of those moments is depth noise, and only the position counts.
    """
    position_change = dist(estimate.pose.position, measured.pose.position) / _POSITION_SCALE
    position_gain = min(_MIN_GAIN + position_change**2, 1)
    is_same_mask = (measured.roi, measured.area) == (estimate.roi, estimate.area)
    gain = position_gain if is_same_mask else _compute_shape_gain(measured, estimate)
    angle = compute_rotation_angle(estimate.pose.orientation, measured.pose.orientation)
    turn_gain = min(gain, _MAX_TURN_RATE * interval_s / max(angle, 1e-9))
    pose = interpolate_poses(estimate.pose, measured.pose, turn_gain)
    axis_cosine = (
        convert_to_matrix(pose.orientation)[:, 0] @ convert_to_matrix(measured.pose.orientation)[:, 0]
    )
    position = np.add(
        estimate.pose.position, position_gain * np.subtract(measured.pose.position, estimate.pose.position)
    )
    size = np.add(estimate.size, gain * np.subtract(measured.size, estimate.size))
    approach = np.add(
        estimate.approach, max(gain, position_gain) * np.subtract(measured.approach, estimate.approach)
    )
    return replace(
        measured,
        has_axis=measured.has_axis and bool(axis_cosine > cos(_MAX_AXIS_ERROR)),
        pose=pose._replace(position=Vector(*position.tolist())),
        size=Vector(*size.tolist()),
        approach=Vector(*(approach / max(np.linalg.norm(approach), 1e-9)).tolist()),
    )


def _compute_shape_gain(measured: Part, estimate: Part) -> float:
    old, new = (_compute_moments(part) for part in (estimate, measured))
    shape_change = np.linalg.norm(new - old) / np.linalg.norm(old) / _SHAPE_SCALE
    return min(_MIN_GAIN + float(shape_change) ** 2, 1)


def _compute_moments(part: Part) -> NDArray[Any]:
    half_axes = convert_to_matrix(part.pose.orientation) * part.size
    moments: NDArray[Any] = half_axes @ half_axes.T
    return moments
