"""An oriented bounding box for each part, by PCA. The axes are right-handed: x is longest, z shortest."""

from collections.abc import Sequence
from dataclasses import replace
from math import dist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oiparts_ros.arrays import Depth
from oiparts_ros.geometry.approach import add_approaches
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.intrinsics import Intrinsics
from oiparts_ros.geometry.surfaces import Surface, sample_surface, validate_depth_inputs
from oiparts_ros.geometry.transforms import convert_to_matrix, convert_to_quaternion, transform_part
from oiparts_ros.results import Part, Pose, Result, Vector

_SAMPLE_COUNT = 500
_TRIM_FRACTION = 0.004  # of the points at each end of an axis, which are excluded from the box size
_MIN_AXIS_RATIO = 1.2  # of two extents; below it, noise determines their directions
_AXIS_RATIO_HYSTERESIS = 0.04  # in a stream, so that `has_axis` does not flicker
_MIN_FLATNESS = 1.44  # the other standard deviations over the normal's; below it, noise determines the normal
_FLATNESS_HYSTERESIS = 0.25  # added in a stream, for a normal that would make z jump
_MIN_SAME_NORMAL_COSINE = 0.99
_MIN_VIEW_COSINE = 0.3  # between z and the line of sight; below it, noise determines the sign of z
_MIN_STEADY_COSINE = 0.5
# The reference for x without a previous frame. Oblique, so that no horizontal or vertical part is ambiguous.
_DEFAULT_AXES = np.column_stack([(0.92, 0.38, 0.1), np.zeros((3, 2))])


def locate(result: Result, depth: Depth, intrinsics: Intrinsics, previous: Sequence[Part] = ()) -> Result:
    """Estimates the pose and size of each part.

    Args:
        result: the segmentation of a color image.
        depth: (h, w) floats in meters, aligned to that image, at any resolution. 0, NaN, infinity and
            65.535 (saturated 16-bit millimeters) are missing measurements.
        intrinsics: of the color camera.
        previous: the parts of this camera's previous result. Each part's axes keep the signs of the
            nearest previous part with the same id and track id.

    Returns:
        A copy of `result`, in which `has_pose` is set for the parts with enough valid depth.
    """
    intrinsics = validate_depth_inputs(result.labels.shape, depth, intrinsics)
    parts = []
    for part in result.parts:
        surface = sample_surface(result, part, depth, intrinsics, _SAMPLE_COUNT)
        parts.append(_fit_oriented_box(part, surface, intrinsics, previous) if surface else _clear_pose(part))
    return replace(
        result, parts=add_approaches(parts, CalibratedDepth(depth, intrinsics, result.labels.shape))
    )


def locate_in_frame(result: Result, depth: CalibratedDepth, previous: Sequence[Part] = ()) -> Result:
    """`locate`, with the result and `previous` in the frame that `depth.camera_pose` maps to."""
    if depth.camera_pose is None:
        return locate(result, depth.depth, depth.intrinsics, previous)
    to_camera = np.linalg.inv(depth.camera_pose)
    result = locate(
        result, depth.depth, depth.intrinsics, [transform_part(part, to_camera) for part in previous]
    )
    return replace(result, parts=tuple(transform_part(part, depth.camera_pose) for part in result.parts))


def _fit_oriented_box(part: Part, surface: Surface, intrinsics: Intrinsics, previous: Sequence[Part]) -> Part:
    mask = surface.inlier_mask | surface.missing_depth_mask
    points = intrinsics.back_project(*surface.get_pixel_coordinates(mask), surface.inpaint_depth()[mask])
    # On a plane, a pixel's area grows with depth cubed. Equal weights would bias towards the near end.
    weights = points[2] ** 2 * points[2]
    weights /= weights.sum()
    centroid = points @ weights
    offsets = points - centroid[:, None]
    previous_part = _find_previous_part(part, centroid, previous)
    trim_count = int(_TRIM_FRACTION * len(weights))

    def measure_extents(axes: NDArray[Any]) -> NDArray[Any]:
        projections = np.sort(axes.T @ offsets)
        extents: NDArray[Any] = projections[:, -1 - trim_count] - projections[:, trim_count]
        return extents

    variances, eigenvectors = np.linalg.eigh((offsets * weights) @ offsets.T)
    extents = measure_extents(eigenvectors) + surface.spacing / 2
    order = np.argsort(extents, stable=True)
    min_ratio = _MIN_AXIS_RATIO
    if previous_part and part.track_id:
        min_ratio += _AXIS_RATIO_HYSTERESIS * (-1 if previous_part.has_axis else 1)
    # Where the variances are alike, as on a square, the eigenvectors and their extents are arbitrary.
    deviations = np.sqrt(variances.clip(0))[order]
    has_axis = bool(
        extents[order[2]] > min_ratio * extents[order[1]] and deviations[2] > 1.05 * deviations[1]
    )
    min_flatness = _MIN_FLATNESS
    if previous_part and part.track_id:
        previous_z = convert_to_matrix(previous_part.pose.orientation)[:, 2]
        if abs(previous_z @ eigenvectors[:, order[0]]) < _MIN_SAME_NORMAL_COSINE:
            min_flatness += _FLATNESS_HYSTERESIS
    has_normal = bool(deviations[1:].min() > min_flatness * deviations[0] + 1e-6)
    axes = _orient_axes(
        eigenvectors[:, order], centroid, previous_part, has_axis=has_axis, has_normal=has_normal
    )
    size = measure_extents(axes) + np.array([surface.spacing / 2, surface.spacing / 2, 0])
    has_axis &= bool(size[0] > min_ratio * max(size[1:]))

    is_interior = surface.interior_mask[mask]
    distances = np.linalg.norm(offsets, axis=0)
    if previous_part and part.track_id:  # on a rim, many points are about as near to the centroid
        distances += 0.3 * np.linalg.norm(points - np.array(previous_part.surface_point)[:, None], axis=0)
    nearest_index = distances[is_interior].argmin()
    return replace(
        part,
        has_pose=True,
        has_axis=has_axis,
        pose=Pose(Vector(*centroid.tolist()), convert_to_quaternion(axes)),
        size=Vector(*size.tolist()),
        surface_point=Vector(*points[:, is_interior.nonzero()[0][nearest_index]].tolist()),
    )


def _clear_pose(part: Part) -> Part:
    unknown = Vector()
    return replace(
        part,
        has_pose=False,
        has_axis=False,
        pose=Pose(),
        size=unknown,
        surface_point=unknown,
        approach=unknown,
    )


def _find_previous_part(part: Part, centroid: NDArray[Any], previous: Sequence[Part]) -> Part | None:
    # Without track ids they are associated by position: instance numbers are valid within one frame only.
    key = part.id, part.track_id
    candidates = (other for other in previous if (other.id, other.track_id) == key and other.has_pose)
    return min(candidates, key=lambda other: dist(other.pose.position, centroid), default=None)


def _orient_axes(
    eigenvectors: NDArray[Any],
    centroid: NDArray[Any],
    previous: Part | None,
    *,
    has_axis: bool,
    has_normal: bool,
) -> NDArray[Any]:
    """Resolves the signs of the principal axes, and any rotational symmetry.

    Args:
        eigenvectors: (3, 3), with the shortest axis in the first column and the longest in the last.
        centroid: (3,) in the optical frame.
        previous: the part in the previous frame, if it had a pose.
        has_axis: whether the longest axis is well defined.
        has_normal: whether the shortest one is. It is not on a cylinder or a sphere.

    Returns:
        The (3, 3) rotation whose columns are the x, y and z axes.
    """
    previous_axes = convert_to_matrix(previous.pose.orientation) if previous else _DEFAULT_AXES
    z, x = eigenvectors[:, 0], eigenvectors[:, 2]
    to_camera = -centroid / np.linalg.norm(centroid)
    if not has_normal:
        # In a stream z stays as it was, for as long as it faces the camera.
        is_steady = previous and previous.track_id and previous_axes[:, 2] @ to_camera > _MIN_STEADY_COSINE
        preferred = previous_axes[:, 2] if is_steady else to_camera
        z = _orthonormalize_vector(preferred, x, fallback=z) if has_axis else preferred
    view_cosine = z @ to_camera
    is_edge_on = abs(view_cosine) <= _MIN_VIEW_COSINE
    alignment = z @ previous_axes[:, 2] if previous and is_edge_on else view_cosine
    if alignment < 0:
        z = -z
    reference_x = previous_axes[:, 0]
    if not has_axis:
        fallback_x = _orthonormalize_vector(x, z, fallback=eigenvectors[:, 1])
        x = _orthonormalize_vector(reference_x, z, fallback=fallback_x)
    if x @ reference_x < 0:
        x = -x
    return np.array([x, np.cross(z, x), z]).T


def _orthonormalize_vector(
    vector: NDArray[Any], axis: NDArray[Any], *, fallback: NDArray[Any]
) -> NDArray[Any]:
    """One Gram-Schmidt step of `vector` against the unit vector `axis`; `fallback` if they are parallel."""
    residual = vector - (vector @ axis) * axis
    norm = np.linalg.norm(residual)
    return residual / norm if norm > 1e-3 else fallback
