"""The direction from which a gripper can reach each part."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.transforms import convert_to_matrix
from oiparts_ros.results import Part, Vector

_BLENDS = np.linspace(0, 1, 5)[:, None]  # from the preferred direction to the line of sight
_CLEARANCES = np.array([0.02, 0.05, 0.08])  # meters before the part, at which the path must be free
_DEPTH_TOLERANCE = 0.015  # meters
_HIDDEN_CENTER_OFFSET = 0.3  # of a body's width: how far its center lies behind its visible surface


def add_approaches(parts: Sequence[Part], depth: CalibratedDepth) -> tuple[Part, ...]:
    """`parts`, whose poses are in the optical frame, with `approach` set where there is a pose.

    A part that is smaller than the rest of its object, such as a handle, is approached toward that rest.
    Any other is approached along its surface normal. Where the depth image shows an obstacle on that
    path, the direction is tilted toward the line of sight, which is free.
    """
    return tuple(
        replace(part, approach=_find_free_direction(part, _get_preferred_direction(part, parts), depth))
        if part.has_pose
        else part
        for part in parts
    )


def _get_preferred_direction(part: Part, parts: Sequence[Part]) -> NDArray[Any]:
    others = [each for each in parts if each.instance == part.instance and each.has_pose and each is not part]
    body = max(others, key=lambda each: each.area, default=None)
    if body and body.area > part.area:
        center = np.array(body.pose.position)
        center += _HIDDEN_CENTER_OFFSET * min(body.size.y, 2 * body.size.z) * _normalize(center)
        if np.linalg.norm(offset := center - part.pose.position) > 1e-3:
            return _normalize(offset)
    return -convert_to_matrix(part.pose.orientation)[:, 2]


def _find_free_direction(part: Part, preferred: NDArray[Any], depth: CalibratedDepth) -> Vector:
    position, intrinsics = np.array(part.pose.position), depth.intrinsics
    directions = _normalize(preferred + _BLENDS * (_normalize(position) - preferred))
    x, y, z = (position - directions[:, None] * (part.size.y / 2 + _CLEARANCES)[:, None]).T
    z = z.clip(1e-3)
    columns, rows = intrinsics.fx * x / z + intrinsics.cx, intrinsics.fy * y / z + intrinsics.cy
    is_blocked = (depth.sample_depth(columns.astype(int), rows.astype(int)) < z - _DEPTH_TOLERANCE).any(0)
    is_blocked[-1] = False
    return Vector(*directions[is_blocked.argmin()].tolist())


def _normalize(vectors: NDArray[Any]) -> NDArray[Any]:
    normalized: NDArray[Any] = vectors / np.sqrt(np.square(vectors).sum(-1, keepdims=True) + 1e-18)
    return normalized
