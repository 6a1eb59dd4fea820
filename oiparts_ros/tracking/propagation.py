"""An instance's mask from one frame to the next: Lucas-Kanade flow against a template of its appearance.

All work is done on a small patch that moves, rotates and scales with the instance, so the cost does not
depend on the size of the instance or of the image.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from oiparts_ros.arrays import Labels, Mask, Rgb
from oiparts_ros.results import Roi
from oiparts_ros.tracking.frames import Affine, VideoFrame
from oiparts_ros.utils.image_comparison import compute_correlation, find_changes, match_exposure

_PATCH_SIDE, _PATCH_MARGIN = 72, 10  # pixels: the instance's longer side, and the context around it
_MAX_POINTS, _MIN_POINTS = 40, 5
_MAX_POINT_ERROR = 1.0  # patch pixels, of an inlier
_MIN_DISPLACEMENT = 0.15  # patch pixels; less is sensor noise, which would make a still mask flicker
_MAX_SCALE_STEP = 0.2  # of one frame's motion
_TEMPLATE_RATE = 0.25  # the weight of each frame in the template, where the instance moves and is visible
_MIN_OCCLUDER_SHAPE = np.ones((9, 9), np.uint8)  # a smaller change is a highlight, or the viewpoint's
_MIN_VISIBLE_FRACTION, _MIN_CORRELATION = 0.35, 0.45  # of an instance that is reported
_MIN_RETURN_FRACTION, _MIN_RETURN_CORRELATION = 0.5, 0.55  # of one that was hidden and is reported again


@dataclass(frozen=True, eq=False)
class PropagatedMask:
    """An instance's labels from a key frame, and where they are in a later frame."""

    labels: Labels  # part ids in the key frame's pixels, cropped to the instance
    image_size: tuple[int, int]  # width and height
    labels_to_patch: Affine
    patch_to_image: Affine  # in the latest frame
    template: Rgb  # the patch's appearance without occluders
    foreground: Mask  # of the patch
    points: NDArray[Any]  # (N, 2) float32: corners on the foreground
    occluded: Mask | None = None  # of the patch, in the latest frame
    is_visible: bool = True

    @classmethod
    def from_labels(cls, labels: Labels, roi: Roi, frame: VideoFrame) -> Self:
        """`labels` holds the part ids of the pixels in `roi` of `frame`, and is not empty."""
        step = max(max(roi.width, roi.height) / _PATCH_SIDE, 0.5)
        margin = _PATCH_MARGIN * step
        patch_to_labels = np.array([[step, 0, -margin], [0, step, -margin], [0, 0, 1]])
        patch_to_image = _translate(roi.x_offset, roi.y_offset) @ patch_to_labels
        width, height = (round(length / step) + 2 * _PATCH_MARGIN for length in roi[2:])
        template, _ = frame.sample_patch(patch_to_image, (width, height))
        # Dilated first, so that a thin instance is not lost between the samples.
        on_instance = cv2.dilate((labels > 0).view(np.uint8), np.ones((1 + int(step),) * 2, np.uint8))
        foreground = warp_nearest(on_instance, patch_to_labels, (width, height))
        gray = cv2.cvtColor(template, cv2.COLOR_RGB2GRAY)
        corners = cv2.goodFeaturesToTrack(gray, _MAX_POINTS, 0.01, 4, mask=foreground)
        if corners is None or len(corners) < _MIN_POINTS:
            corners = np.argwhere(foreground)[:: 1 + int(foreground.sum()) // _MAX_POINTS, ::-1]
        points = np.ascontiguousarray(corners.reshape(-1, 2), np.float32)
        labels_to_patch = np.linalg.inv(patch_to_labels)
        return cls(labels, frame.size, labels_to_patch, patch_to_image, template, foreground > 0, points)

    def predict(self, frame: VideoFrame) -> Self:
        """Move by the coarse flow of `frame` alone. A hidden instance moves with the whole scene."""
        if frame.flow is None:
            return self
        points = _transform_points(self._visible_points, self.patch_to_image) if self.is_visible else None
        return replace(self, patch_to_image=frame.predict_motion(points) @ self.patch_to_image)

    def propagate(self, frame: VideoFrame) -> Self:
        """Follow the instance into `frame`, and find out how much of it is visible there."""
        aligned = self._align(frame, self.predict(frame).patch_to_image)
        if aligned.is_visible:
            return aligned
        # Whatever covers the instance also corrupts the flow there, so the whole scene's motion is used.
        hidden = replace(self, occluded=None, is_visible=False).predict(frame)
        if self.is_visible and (aligned := self._align(frame, hidden.patch_to_image)).is_visible:
            return aligned
        return hidden

    @cached_property
    def _visible_points(self) -> NDArray[Any]:
        if self.occluded is None:
            return self.points
        is_covered = cv2.dilate(self.occluded.view(np.uint8), _MIN_OCCLUDER_SHAPE) > 0
        points: NDArray[Any] = self.points[~is_covered[tuple(self.points.astype(int).T[::-1])]]
        return points

    def _align(self, frame: VideoFrame, patch_to_image: Affine) -> Self:
        size = self.foreground.shape[::-1]
        patch, is_inside = frame.sample_patch(patch_to_image, size)
        motion = _fit_motion(self.template, match_exposure(patch, self.template), self._visible_points)
        if motion is not None:
            patch_to_image = patch_to_image @ motion
        step = np.linalg.solve(self.patch_to_image, patch_to_image)
        has_moved = np.abs(_transform_points(self.points, step) - self.points).max() > _MIN_DISPLACEMENT
        if not has_moved:
            patch_to_image = self.patch_to_image
        if has_moved or frame.flow is not None:
            patch, is_inside = frame.sample_patch(patch_to_image, size)
        return self._compare_appearance(patch, is_inside, patch_to_image, has_moved=bool(has_moved))

    @cached_property
    def raster(self) -> tuple[Labels, Roi] | None:
        """The unoccluded labels in the latest frame, and their region. None if that is outside the image."""
        labels_to_image = self.patch_to_image @ self.labels_to_patch
        corners = np.array([(0, 0), (0, 1), (1, 0), (1, 1)]) * self.labels.shape[::-1] - 0.5
        corners = _transform_points(corners, labels_to_image) + 0.5
        start, end = (
            each.round().clip(0, self.image_size).astype(int) for each in (corners.min(0), corners.max(0))
        )
        if not (end > start).all():
            return None
        roi = Roi(*start.tolist(), *(end - start).tolist())
        labels = warp_nearest(self.labels, np.linalg.solve(labels_to_image, _translate(*start)), roi[2:])
        if self.occluded is not None:
            roi_to_patch = np.linalg.solve(self.patch_to_image, _translate(*start))
            labels *= warp_nearest(self.occluded.view(np.uint8), roi_to_patch, roi[2:]) == 0
        return labels, roi

    def warp_labels_to_patch(self) -> Labels:
        return warp_nearest(self.labels, np.linalg.inv(self.labels_to_patch), self.foreground.shape[::-1])

    def relabel(self, part_ids: Labels) -> Self:
        """Take over `part_ids`, given on the patch, in the regions where they differ. The outline stays."""
        differs = ((part_ids != self.warp_labels_to_patch()) & (part_ids > 0)).view(np.uint8)
        regions = part_ids * cv2.morphologyEx(differs, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
        changes = warp_nearest(regions, self.labels_to_patch, self.labels.shape[::-1])
        return replace(self, labels=np.where((changes > 0) & (self.labels > 0), changes, self.labels))

    def _compare_appearance(
        self, patch: Rgb, is_inside: Mask, patch_to_image: Affine, *, has_moved: bool
    ) -> Self:
        occluded = ~is_inside | find_changes(
            match_exposure(patch, self.template), self.template, _MIN_OCCLUDER_SHAPE
        )
        visible = self.foreground & ~occluded
        min_fraction, min_correlation = (
            (_MIN_VISIBLE_FRACTION, _MIN_CORRELATION)
            if self.is_visible
            else (_MIN_RETURN_FRACTION, _MIN_RETURN_CORRELATION)
        )
        # An instance of the background's color leaves no color change behind, but its edges disappear.
        with_outline = cv2.dilate(visible.view(np.uint8), np.ones((5, 5), np.uint8)) * ~occluded
        is_visible = (
            np.count_nonzero(visible) >= min_fraction * np.count_nonzero(self.foreground)
            and _correlate_detail(patch, self.template, with_outline) >= min_correlation
        )
        if not is_visible:
            return replace(self, is_visible=False)
        template = self.template
        if has_moved:
            blend = cv2.addWeighted(template, 1 - _TEMPLATE_RATE, patch, _TEMPLATE_RATE, 0)
            template = cv2.copyTo(template, (occluded & (self.foreground | ~is_inside)).view(np.uint8), blend)
        is_occluded = (occluded & self.foreground & is_inside).any()
        if not (has_moved or is_occluded) and self.is_visible and self.occluded is None:
            return self
        return replace(
            self,
            patch_to_image=patch_to_image,
            template=template,
            occluded=occluded & is_inside if is_occluded else None,
            is_visible=True,
        )


def _fit_motion(template: Rgb, patch: Rgb, points: NDArray[Any]) -> Affine | None:
    """The similarity transform that moves `points` (N, 2) of `template` to `patch`, if enough agree."""
    if len(points) < _MIN_POINTS:
        return None
    before, after = (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (template, patch))
    moved, status, _ = cv2.calcOpticalFlowPyrLK(
        before, after, points, None, winSize=(11, 11), maxLevel=2, criteria=(3, 10, 0.03)
    )
    is_found = status[:, 0] > 0
    if is_found.sum() < _MIN_POINTS:
        return None
    matrix, is_inlier = cv2.estimateAffinePartial2D(
        points[is_found], moved[is_found], ransacReprojThreshold=_MAX_POINT_ERROR, maxIters=60, refineIters=3
    )
    if matrix is None or is_inlier.sum() < max(_MIN_POINTS, len(points) // 4):
        return None
    return np.vstack([matrix, (0, 0, 1)]) if abs(np.hypot(*matrix[0, :2]) - 1) < _MAX_SCALE_STEP else None


def _correlate_detail(patch: Rgb, template: Rgb, mask: NDArray[Any]) -> float:
    """The correlation of edges and texture. That of colors stays high for anything of the same hue."""
    first, second = (
        cv2.addWeighted(cv2.blur(gray, (3, 3)), 1, cv2.blur(gray, (9, 9)), -1, 128)
        for gray in (cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (patch, template))
    )
    return compute_correlation(first, second, mask)


def _translate(x: float, y: float) -> Affine:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def _transform_points(points: NDArray[Any], transform: Affine) -> NDArray[Any]:
    transformed: NDArray[Any] = points @ transform[:2, :2].T + transform[:2, 2]
    return transformed


def warp_nearest(source: NDArray[Any], target_to_source: Affine, size: tuple[int, ...]) -> NDArray[Any]:
    return cv2.warpAffine(source, target_to_source[:2], size, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_NEAREST)
