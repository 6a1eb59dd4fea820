"""Rigid transforms, and a buffer that looks them up in time, for the node and the replay alike."""

import threading
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import acos, cos, hypot, sin
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from oiparts_ros.errors import InputError
from oiparts_ros.results import Part, Pose, Quaternion, Vector

type Transform = NDArray[Any]  # (4, 4) float64, which maps column vectors in meters

NO_TRANSFORM = "no_transform"  # an error code

_HISTORY_NS = 30 * 10**9  # longer than the slowest detection, whose frame is looked up afterwards
_MAX_GAP_NS = 10 * 10**9  # between two samples that are interpolated: the default cache time of tf2
_MAX_REORDERING_NS = 10**9  # a sample that is older than the newest by more means that time went back
_MAX_SAMPLES, _MAX_FRAMES = 20_000, 1000


def convert_to_matrix(quaternion: Sequence[float]) -> NDArray[Any]:
    """The (3, 3) rotation of x, y, z and w. SciPy's `Rotation` would take 40% of the time of a pose."""
    *axis, w = quaternion
    length = hypot(*axis)
    rotation: NDArray[Any] = cv2.Rodrigues(np.multiply(axis, 2 * np.arctan2(length, w) / (length or 1)))[0]
    return rotation


def convert_to_quaternion(rotation: NDArray[Any]) -> Quaternion:
    """The unit quaternion, with w >= 0, of a (3, 3) rotation."""
    vector = cv2.Rodrigues(rotation)[0].ravel().tolist()
    angle = hypot(*vector)
    x, y, z = (each * sin(angle / 2) / (angle or 1) for each in vector)
    return Quaternion(x, y, z, cos(angle / 2))


def compute_rotation_angle(first: Quaternion, second: Quaternion) -> float:
    """The angle between two orientations, in radians."""
    return 2 * acos(min(abs(float(np.dot(first, second))), 1))


def create_transform(translation: ArrayLike, quaternion: Sequence[float]) -> Transform:
    """From a translation (3,) and a rotation as x, y, z and w."""
    transform = np.eye(4)
    transform[:3, :3], transform[:3, 3] = convert_to_matrix(quaternion), translation
    return transform


def validate_transform(matrix: ArrayLike, name: str) -> Transform:
    transform = np.array(matrix, float)
    if transform.shape != (4, 4) or not np.isfinite(transform).all():
        raise InputError(f"{name} must be a finite 4 x 4 matrix, but its shape is {transform.shape}")
    rotation = transform[:3, :3]
    is_rotation = np.abs(rotation @ rotation.T - np.eye(3)).max() < 0.01 and np.linalg.det(rotation) > 0
    if not (is_rotation and np.abs(transform[3] - (0, 0, 0, 1)).max() < 1e-6):
        raise InputError(f"{name} is not a rigid transform; give [[R, t], [0, 0, 0, 1]] with a rotation R")
    return transform


def transform_part(part: Part, transform: Transform) -> Part:
    """`part` with its pose, surface point and approach in the frame that `transform` maps to."""
    if not part.has_pose:
        return part
    rotation = transform[:3, :3]
    position, surface_point = (
        np.array([part.pose.position, part.surface_point]) @ rotation.T + transform[:3, 3]
    )
    orientation = convert_to_quaternion(rotation @ convert_to_matrix(part.pose.orientation))
    return replace(
        part,
        pose=Pose(Vector(*position.tolist()), orientation),
        surface_point=Vector(*surface_point.tolist()),
        approach=Vector(*(rotation @ part.approach).tolist()),
    )


@dataclass
class _Edge:
    """The samples of a frame's pose in its parent frame."""

    parent: str
    is_static: bool
    stamps: list[int] = field(default_factory=list)
    poses: list[Pose] = field(default_factory=list)

    def interpolate(self, stamp: int, child: str) -> Transform:
        index = 0 if self.is_static else bisect_left(self.stamps, stamp)
        if self.is_static or self.stamps[index : index + 1] == [stamp]:
            return create_transform(*self.poses[index])
        if not 0 < index < len(self.stamps) or self.stamps[index] - self.stamps[index - 1] > _MAX_GAP_NS:
            offset = min((each - stamp for each in self.stamps[max(index - 1, 0) : index + 1]), key=abs) / 1e9
            raise InputError(
                f"the nearest transform from {child!r} to {self.parent!r} is {offset:+.3f} s from the "
                "image's stamp; check that it is still published, and that the clocks agree",
                code=NO_TRANSFORM,
            )
        (start, end), (before, after) = self.stamps[index - 1 : index + 1], self.poses[index - 1 : index + 1]
        return create_transform(*interpolate_poses(before, after, (stamp - start) / (end - start)))


class TransformBuffer:
    """A tree of frames, as in tf2: it interpolates and never extrapolates. Stamps are in nanoseconds."""

    def __init__(self) -> None:
        self._edges: dict[str, _Edge] = {}  # by child frame
        self._changed = threading.Condition()

    def add_transform(self, parent: str, child: str, stamp: int, pose: Pose, *, is_static: bool) -> None:
        """Store the `pose` of the frame `child` in `parent`. An invalid one is ignored, as in tf2."""
        parent, child = parent.lstrip("/"), child.lstrip("/")
        is_valid = np.isfinite(pose.position).all() and abs(np.linalg.norm(pose.orientation) - 1) < 0.01
        if not (is_valid and parent and child and parent != child):
            return
        with self._changed:
            edge = self._edges.pop(child, None)
            if (
                edge is None
                or is_static
                or edge.is_static
                or edge.parent != parent
                or stamp < edge.stamps[-1] - _MAX_REORDERING_NS
            ):
                edge = _Edge(parent, is_static)
            self._edges[child] = edge
            index = bisect_left(edge.stamps, stamp)
            edge.stamps.insert(index, stamp)
            edge.poses.insert(index, pose)
            expired_count = max(
                bisect_left(edge.stamps, stamp - _HISTORY_NS), len(edge.stamps) - _MAX_SAMPLES
            )
            del edge.stamps[:expired_count], edge.poses[:expired_count]
            if not (is_static or len(edge.stamps) > 1):
                self._remove_stale_frames(stamp)
            self._changed.notify_all()

    def look_up(self, target: str, source: str, stamp: int, timeout_s: float = 0.0) -> Transform:
        """The transform from the frame `source` to `target` at `stamp`.

        Raises:
            InputError: if it is still unknown after `timeout_s`.
        """
        errors: list[InputError] = []

        def try_look_up() -> list[Transform]:
            try:
                return [self._compose(target.lstrip("/"), source.lstrip("/"), stamp)]
            except InputError as error:
                errors[:] = [error]
                return []

        with self._changed:
            if transforms := self._changed.wait_for(try_look_up, timeout_s):
                return transforms[0]
        raise errors[0]

    def _remove_stale_frames(self, stamp: int) -> None:
        """Those that are no longer published, such as the frames of ended tracks."""
        moving = [child for child, edge in self._edges.items() if not edge.is_static]  # least recent first
        for index, child in enumerate(moving):
            if index < len(moving) - _MAX_FRAMES or self._edges[child].stamps[-1] < stamp - _HISTORY_NS:
                del self._edges[child]

    def _compose(self, target: str, source: str, stamp: int) -> Transform:
        paths = [self._list_ancestors(frame) for frame in (source, target)]
        if (ancestor := next((frame for frame in paths[0] if frame in paths[1]), None)) is None:
            raise InputError(
                f"no transform connects {source!r} to {target!r} (their roots are {paths[0][-1]!r} and "
                f"{paths[1][-1]!r}); check target_frame, /tf and /tf_static",
                code=NO_TRANSFORM,
            )
        to_ancestor = [np.eye(4), np.eye(4)]
        for side, path in enumerate(paths):
            for frame in path[: path.index(ancestor)]:
                to_ancestor[side] = self._edges[frame].interpolate(stamp, frame) @ to_ancestor[side]
        return np.linalg.solve(to_ancestor[1], to_ancestor[0])

    def _list_ancestors(self, frame: str) -> list[str]:
        path = {frame: None}
        while (edge := self._edges.get(frame)) and edge.parent not in path:
            path[frame := edge.parent] = None
        return list(path)


def interpolate_poses(before: Pose, after: Pose, fraction: float) -> Pose:
    """Linear in position and spherical in orientation."""
    position = np.add(before.position, fraction * np.subtract(after.position, before.position))
    start, end = np.array(before.orientation), np.array(after.orientation)
    end *= 1 if start @ end >= 0 else -1
    angle = max(np.arccos(min(start @ end, 1)), 1e-6)
    orientation = np.sin((1 - fraction) * angle) * start + np.sin(fraction * angle) * end
    return Pose(Vector(*position.tolist()), Quaternion(*(orientation / np.linalg.norm(orientation)).tolist()))
