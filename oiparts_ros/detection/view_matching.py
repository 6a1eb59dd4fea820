"""Where a frame repeats a taught image pixel for pixel, the operator's labels overrule the detector.

This makes a correction hold in the scene that it was made in, even for a part smaller than a patch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isclose
from typing import Any, Self
from weakref import WeakKeyDictionary

import cv2
import numpy as np
from numpy.typing import NDArray

from oiparts_ros.arrays import BACKGROUND, Labels, Mask, Rgb
from oiparts_ros.detection.exemplars import find_view_instances
from oiparts_ros.detection.result_builder import Instance
from oiparts_ros.geometry.rois import compute_roi
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.objects import TaughtObject, View
from oiparts_ros.utils.image_comparison import compute_correlation, find_changes, match_exposure
from oiparts_ros.utils.resizing import resize_image

_SIGNATURE_SHAPE, _COMPARISON_SHAPE = (12, 16), (180, 240)  # rows and columns
_MIN_SIGNATURE_CORRELATION = 0.9
_MAX_CANDIDATE_VIEWS = 4  # which bounds the cost for any library
_MAX_CHANGED_FRACTION, _MIN_CORRELATION = 0.02, 0.95  # of a region that repeats the view
_CONFIDENCE = 0.99

_signatures: WeakKeyDictionary[View, NDArray[Any]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class ViewIndex:
    """Finds the taught views that a frame resembles as a whole."""

    views: Sequence[tuple[TaughtObject, View]]  # each object's in teaching order
    signatures: NDArray[Any]  # (V, D) with unit length

    @classmethod
    def from_catalog(cls, catalog: Catalog) -> Self:
        views = [(taught, view) for taught in catalog.objects.values() for view in taught.views]
        for _, view in views:
            if view not in _signatures:
                _signatures[view] = _compute_signature(view.rgb)
        return cls(views, np.array([_signatures[view] for _, view in views]))

    def apply_corrections(self, rgb: Rgb, instances: list[Instance]) -> list[Instance]:
        """The detector's `instances` in `rgb`, corrected by each view in turn: the newest prevails."""
        correlations = self.signatures @ _compute_signature(rgb)
        for index in sorted(np.argsort(correlations, stable=True)[-_MAX_CANDIDATE_VIEWS:]):
            taught, view = self.views[index]
            aspect_ratios = (image.shape[1] / image.shape[0] for image in (rgb, view.rgb))
            if correlations[index] > _MIN_SIGNATURE_CORRELATION and isclose(*aspect_ratios, rel_tol=0.02):
                instances = _AlignedView(taught, view, rgb).correct_instances(instances)
        return instances


class _AlignedView:
    """A view, shifted onto a frame."""

    def __init__(self, taught: TaughtObject, view: View, rgb: Rgb) -> None:
        self._taught, self._view, self._shape = taught, view, rgb.shape[:2]
        self._frame, reference = (resize_image(image, *_COMPARISON_SHAPE) for image in (rgb, view.rgb))
        shift, _ = cv2.phaseCorrelate(
            *(image[..., 1].astype(np.float32) for image in (reference, self._frame))
        )
        self._shift = np.divide(shift, _COMPARISON_SHAPE[::-1])  # as fractions of the sides
        self._reference = match_exposure(self._apply_shift(reference, cv2.INTER_LINEAR), self._frame)
        self._changed = find_changes(self._frame, self._reference)

    def correct_instances(self, instances: list[Instance]) -> list[Instance]:
        repeated = list(self._find_repeated_instances())
        repeated_masks = [instance.to_mask(self._shape) for instance in repeated]

        def is_overruled(instance: Instance) -> bool:
            mask = instance.to_mask(self._shape)
            if any((mask & other).sum() > 0.5 * min(mask.sum(), other.sum()) for other in repeated_masks):
                return True
            is_excluded = instance.taught is self._taught and self._excluded[mask].mean() > 0.5
            return bool(is_excluded and self._is_unchanged(mask))

        return [*repeated, *(instance for instance in instances if not is_overruled(instance))]

    @cached_property
    def _excluded(self) -> Mask:
        """The pixels of the frame that the view declares not to be the object."""
        labels = self._view.labels
        if self._view.is_negative:
            return self._to_frame((labels > 0 if labels.any() else labels == 0).view(np.uint8)) > 0
        return self._to_frame((labels == BACKGROUND).view(np.uint8)) > 0

    def _find_repeated_instances(self) -> Iterator[Instance]:
        view = self._view
        if view.is_negative:
            return
        ids = self._taught.get_id_table(view)
        for mask in find_view_instances(view):
            labels = self._to_frame(ids[view.labels * mask])
            if labels.any() and self._is_unchanged(labels > 0):
                roi = compute_roi(labels > 0)
                confidences = dict.fromkeys(self._taught.ids.values(), _CONFIDENCE)
                yield Instance(self._taught, labels[roi.slices], roi, confidences)

    def _is_unchanged(self, mask: Mask) -> bool:
        """Whether `mask`, with its outline, looks the same in the frame and in the view."""
        small = cv2.resize(mask.view(np.uint8) * 255, _COMPARISON_SHAPE[::-1], interpolation=cv2.INTER_AREA)
        region = cv2.dilate(small, np.ones((7, 7), np.uint8))
        return bool(
            region.any()
            and self._changed[region > 0].mean() < _MAX_CHANGED_FRACTION
            and compute_correlation(self._frame, self._reference, region) > _MIN_CORRELATION
        )

    def _to_frame(self, labels: Labels) -> Labels:
        resized = cv2.resize(labels, self._shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return self._apply_shift(resized, cv2.INTER_NEAREST)

    def _apply_shift(self, image: NDArray[Any], interpolation: int) -> NDArray[Any]:
        size = image.shape[1::-1]
        matrix = np.column_stack([np.eye(2), self._shift * size])
        return cv2.warpAffine(image, matrix, size, flags=interpolation, borderMode=cv2.BORDER_REPLICATE)


def _compute_signature(rgb: Rgb) -> NDArray[Any]:
    small = cv2.resize(resize_image(rgb, 96, 128), _SIGNATURE_SHAPE[::-1], interpolation=cv2.INTER_AREA)
    centered: NDArray[Any] = (small - small.mean((0, 1))).ravel()
    centered /= max(float(np.linalg.norm(centered)), 1e-9)
    return centered
