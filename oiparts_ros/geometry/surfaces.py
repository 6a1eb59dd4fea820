"""Depth sampling under a part's mask with outlier rejection, and the resulting point cloud."""

from dataclasses import dataclass
from math import ceil, hypot, isqrt
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from oiparts_ros.arrays import Depth, Mask, Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.geometry.intrinsics import Intrinsics, check_aspect_ratio
from oiparts_ros.results import Part, Result

_MIN_DEPTH, _MAX_DEPTH = 1e-3, 1e3  # meters; drivers encode a missing measurement outside this range
_SATURATED_DEPTH = 65.535  # meters: 65535 in 16UC1, which drivers send for an invalid measurement
_BORDER_FRACTION = 1 / 128  # of the image's longer side: how far a mask may extend beyond its part
_RELATIVE_NOISE = 0.008  # depth differences up to this fraction of the distance are sensor noise
_MAX_BORDER_SLOPE = 1.5  # depth change per lateral meter, above which a border sample is an outlier
_MAX_SURFACE_SLOPE = 6.0  # likewise, above which neighboring samples are on different surfaces
_MAX_RELATIVE_GAP = 0.6  # between the surfaces of one part, over the diagonal of the main one
_NEIGHBORHOOD = np.ones((3, 3), np.uint8)
_MIN_VALID_FRACTION = 0.1  # of the interior samples; a transparent part has depth only on its border
_MIN_VALID_SAMPLES = 3
_CLOUD_SAMPLE_COUNT = 2500  # a part with 4 times as many pixels or more is subsampled


@dataclass(frozen=True, eq=False)
class PartPoints:
    """The point cloud of all parts in a frame."""

    xyz: NDArray[Any]  # (N, 3) float32, meters
    rgb: NDArray[Any]  # (N, 3) uint8
    id: NDArray[Any]  # (N,) uint8
    instance: NDArray[Any]  # (N,) uint16


@dataclass(frozen=True, eq=False)
class Surface:
    """Depth samples on a regular (h, w) grid over one part's ROI."""

    rows: NDArray[Any]  # (h,) image coordinates
    columns: NDArray[Any]  # (w,)
    spacing: float  # meters between adjacent samples
    depth: Depth  # (h, w), as are the masks
    inlier_mask: Mask  # valid depth that lies on the part
    interior_mask: Mask  # inliers away from the border
    missing_depth_mask: Mask  # inside the part's mask, without valid depth

    def get_pixel_coordinates(self, mask: Mask) -> tuple[NDArray[Any], NDArray[Any]]:
        """The image columns (N,) and rows (N,) of the N samples in `mask` (h, w)."""
        row_indices, column_indices = _find_nonzero(mask)
        return self.columns[column_indices], self.rows[row_indices]

    def inpaint_depth(self) -> Depth:
        """(h, w) depth, with each missing sample extrapolated from the nearest inlier by a plane fit."""
        if not self.missing_depth_mask.any():
            return self.depth
        # On a plane, inverse depth is linear in the pixel coordinates.
        inlier_coordinates = np.array(_find_nonzero(self.inlier_mask))
        inverse_depths = 1 / self.depth[self.inlier_mask]
        offsets = inlier_coordinates - inlier_coordinates.mean(axis=1, keepdims=True)
        gradient = np.linalg.solve(offsets @ offsets.T + np.eye(2), offsets @ inverse_depths)
        missing_indices = np.flatnonzero(self.missing_depth_mask)
        _, nearest = _find_nearest(self.inlier_mask, missing_indices)
        displacements = np.array(_find_nonzero(self.missing_depth_mask)) - inlier_coordinates[:, nearest]
        extrapolated = inverse_depths[nearest] + gradient @ displacements
        low, high = inverse_depths.min(), inverse_depths.max()
        inpainted = self.depth.copy()
        inpainted.put(missing_indices, 1 / extrapolated.clip(max(2 * low - high, low / 2), 2 * high - low))
        return inpainted


def part_points(result: Result, rgb: Rgb, depth: Depth, intrinsics: Intrinsics) -> PartPoints:
    """Back-projects the parts' pixels, except those with missing depth or on the background.

    Args:
        result: the segmentation of `rgb`.
        rgb: (H, W, 3) uint8.
        depth: (h, w) floats in meters, aligned to `rgb`, at any resolution.
        intrinsics: of the color camera.
    """
    intrinsics = validate_depth_inputs(result.labels.shape, depth, intrinsics)
    if rgb.shape != (expected_shape := (*result.labels.shape, 3)):
        raise InputError(f"rgb has the shape {rgb.shape}, but the result requires {expected_shape}")
    xyz, pixel_indices = [np.empty((3, 0))], [np.empty(0, int)]
    for part in result.parts:
        if surface := sample_surface(result, part, depth, intrinsics, _CLOUD_SAMPLE_COUNT):
            columns, rows = surface.get_pixel_coordinates(surface.inlier_mask)
            xyz.append(intrinsics.back_project(columns, rows, surface.depth[surface.inlier_mask]))
            pixel_indices.append(rows * rgb.shape[1] + columns)
    flat_indices = np.concatenate(pixel_indices)
    return PartPoints(
        np.ascontiguousarray(np.hstack(xyz).T, np.float32),
        rgb.reshape(-1, 3).take(flat_indices, axis=0),
        result.labels.take(flat_indices),
        result.instances.take(flat_indices).astype(np.uint16),
    )


def validate_depth_inputs(image_shape: tuple[int, ...], depth: Depth, intrinsics: Intrinsics) -> Intrinsics:
    """Checks that `depth` and `intrinsics` fit a color image, and returns the intrinsics at its size."""
    if not isinstance(depth, np.ndarray) or depth.ndim != 2 or depth.dtype.kind != "f" or not depth.size:
        actual = f"{depth.shape} {depth.dtype}" if isinstance(depth, np.ndarray) else type(depth).__name__
        raise InputError(
            f"depth must be an (H, W) float array in meters, not {actual}; divide millimeters by 1000"
        )
    if not isinstance(intrinsics, Intrinsics):
        raise InputError("depth requires the color camera's intrinsics; pass Intrinsics(fx, fy, cx, cy)")
    check_aspect_ratio("depth image", depth.shape, image_shape[:2])
    return intrinsics.scale_to(*image_shape[1::-1])


def sample_surface(
    result: Result, part: Part, depth: Depth, intrinsics: Intrinsics, sample_count: int
) -> Surface | None:
    """Samples the depth under one part's mask, and classifies the samples.

    Args:
        depth: (h, w) floats in meters, aligned to `result.labels`, at any resolution.
        intrinsics: at the resolution of `result.labels`.
        sample_count: a large part is subsampled to between 1 and 4 times this many samples.

    Returns:
        None if too few of the interior samples have valid depth.
    """
    (height, width), roi = result.labels.shape, part.roi
    stride = max(isqrt(part.area // sample_count), 1)
    row_slice = slice(roi.y_offset + (roi.height - 1) % stride // 2, roi.y_offset + roi.height, stride)
    column_slice = slice(roi.x_offset + (roi.width - 1) % stride // 2, roi.x_offset + roi.width, stride)
    grid = row_slice, column_slice
    mask = (result.labels[grid] == part.id) & (result.instances[grid] == part.instance)
    rows, columns = np.arange(height)[row_slice], np.arange(width)[column_slice]
    if depth.shape == (height, width):
        samples = depth[grid].astype(np.float32)
    else:
        depth_rows = (2 * rows + 1) * depth.shape[0] // (2 * height)
        depth_columns = (2 * columns + 1) * depth.shape[1] // (2 * width)
        samples = depth[depth_rows[:, None], depth_columns].astype(np.float32)
    valid_mask = mask & is_valid_depth(samples)
    if not valid_mask.any():
        return None

    eroded_mask = _erode_mask(mask, ceil(max(height, width) * _BORDER_FRACTION / stride))
    interior_depths = samples[eroded_mask & valid_mask]
    if len(interior_depths) < max(_MIN_VALID_FRACTION * np.count_nonzero(eroded_mask), _MIN_VALID_SAMPLES):
        return None
    distance = _compute_lower_tercile(interior_depths)
    spacing = distance * stride / intrinsics.fx
    # Occluders, and background seen through a handle, differ in depth by more than the part's size.
    depth_range = 8 * _compute_lower_tercile(abs(interior_depths - distance))
    max_deviation = max(depth_range, spacing * hypot(*mask.shape) / 2, _RELATIVE_NOISE * distance)
    in_range_mask = valid_mask & (abs(samples - distance) <= max_deviation)
    interior_mask = in_range_mask & eroded_mask

    border_indices = np.flatnonzero(in_range_mask & ~eroded_mask)
    grid_distances, nearest = _find_nearest(interior_mask, border_indices)
    depth_steps = abs(samples.take(border_indices) - samples[interior_mask][nearest])
    max_depth_steps = _RELATIVE_NOISE * distance + _MAX_BORDER_SLOPE * spacing * grid_distances
    inlier_mask = interior_mask.copy()
    inlier_mask.put(border_indices, depth_steps <= max_depth_steps)
    missing_mask = mask & ~valid_mask
    detached = _find_detached_samples(samples, inlier_mask, interior_mask, missing_mask, spacing, distance)
    masks = (each & ~detached for each in (inlier_mask, interior_mask, missing_mask))
    return Surface(rows, columns, spacing, samples, *masks)


def is_valid_depth(depth: NDArray[Any]) -> Mask:
    is_valid: Mask = (depth > _MIN_DEPTH) & (depth < _MAX_DEPTH) & (abs(depth - _SATURATED_DEPTH) > 0.0005)
    return is_valid


def _find_detached_samples(
    samples: Depth,
    inlier_mask: Mask,
    interior_mask: Mask,
    missing_mask: Mask,
    spacing: float,
    distance: float,
) -> Mask:
    """The samples of the surfaces that lie apart from the main one in 3D, relative to its size.

    Surfaces end where the mask does, and at steps in depth. One that is close, such as the far wall of a
    mug or the other side of a finger, still belongs to the part.
    """
    max_step = 2 * _RELATIVE_NOISE * distance + _MAX_SURFACE_SLOPE * spacing
    nearest_depths = cv2.erode(np.where(inlier_mask, samples, np.float32(_MAX_DEPTH)), _NEIGHBORHOOD)
    is_connected = (inlier_mask & (samples < nearest_depths + max_step)) | missing_mask
    count, component_image = cv2.connectedComponents(is_connected.view(np.uint8))
    components = np.asarray(component_image, np.intp)
    if count <= 2:  # the background and one surface
        return np.zeros_like(inlier_mask)
    rows, columns = _find_nonzero(inlier_mask)
    points = np.stack([spacing * columns, spacing * rows, samples[inlier_mask]])
    owners = components[inlier_mask]
    main = 1 + np.bincount(components[interior_mask], minlength=count)[1:].argmax()
    if not (is_main := owners == main).any():
        return np.zeros_like(inlier_mask)
    main_points = points.compress(is_main, axis=1)
    low, high = main_points.min(1, keepdims=True), main_points.max(1, keepdims=True)
    gaps = np.linalg.norm(points - points.clip(low, high), axis=0)
    max_gap = _MAX_RELATIVE_GAP * np.linalg.norm(high - low) + max_step
    is_attached = np.bincount(owners[gaps <= max_gap], minlength=count) > 0
    detached: Mask = ~is_attached[components]
    detached[inlier_mask] = np.where(owners == 0, gaps > max_gap, ~is_attached[owners])  # 0: at a step
    return detached


def _find_nonzero(mask: Mask) -> tuple[NDArray[Any], NDArray[Any]]:
    """Equals `mask.nonzero()`, which is several times slower in two dimensions than in one."""
    flat_indices = np.flatnonzero(mask)
    rows = flat_indices // mask.shape[1]
    return rows, flat_indices - rows * mask.shape[1]


def _erode_mask(mask: Mask, radius: int) -> Mask:
    """Erodes by `radius` samples, or by less if that would leave nothing of a thin mask."""
    padded = cv2.copyMakeBorder(mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    distances = cv2.distanceTransform(padded, cv2.DIST_L2, 3)[1:-1, 1:-1]
    eroded: Mask = distances > min(radius, 0.6 * distances.max())
    return eroded


def _find_nearest(mask: Mask, flat_indices: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each flat index, the distance to the nearest sample in `mask`, and its index in `array[mask]`."""
    distances, labels = cv2.distanceTransformWithLabels(
        (~mask).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return distances.take(flat_indices), labels.take(flat_indices) - 1


def _compute_lower_tercile(values: NDArray[Any]) -> float:
    """More robust than the median here, because a mask's false positives mostly lie behind its part."""
    return float(np.partition(values, len(values) // 3)[len(values) // 3])
