"""A frame's result, assembled from its instances, best first."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from oiparts_ros.arrays import Labels, Mask
from oiparts_ros.geometry.rois import compute_roi, keep_largest_instance
from oiparts_ros.library.objects import TaughtObject
from oiparts_ros.results import Legend, Part, Result, Roi

_MAX_RASTER_PIXELS = 480**2  # of an instance's box; a larger one is rasterized at this size and enlarged
_EDGE_FRACTION = 0.004  # of the longer side: masks stop short of the image's edge by a few pixels
_MIN_PART_FRACTION = 0.05  # of its area fraction in the exemplar: a smaller part is noise


class Instance(NamedTuple):
    """One physical object in one image."""

    taught: TaughtObject
    labels: Labels  # the part id of each pixel of `roi`
    roi: Roi
    confidences: Mapping[int, float]  # by id
    is_weak: bool = False  # under `min_evidence`: enough to keep a track, but not to start one

    @classmethod
    def from_labels(
        cls, taught: TaughtObject, labels: Labels, roi: Roi, confidences: Mapping[int, float]
    ) -> "Instance | None":
        """Resize `labels` to `roi`, and crop them to their parts. None if they have no part."""
        labels = cv2.resize(labels, (roi.width, roi.height), interpolation=cv2.INTER_NEAREST)
        if not (bounds := compute_roi(labels > 0)).width:
            return None
        return cls(taught, labels[bounds.slices], _offset_roi(bounds, roi), confidences)

    def to_mask(self, image_shape: tuple[int, ...]) -> Mask:
        mask = np.zeros(image_shape[:2], bool)
        mask[self.roi.slices] = self.labels > 0
        return mask


class ResultBuilder:
    def __init__(self, shape: tuple[int, ...], legend: Legend) -> None:
        self._labels = np.zeros(shape[:2], np.uint8)
        self._instances = np.zeros(shape[:2], np.uint8)
        self._legend = legend
        self._parts: list[Part] = []

    def add_instance(self, instance: Instance, *, track_id: int = 0, detection_age: float = 0.0) -> None:
        """Draw `instance` on the pixels that no earlier instance occupies."""
        taught, roi = instance.taught, instance.roi
        instance_id = self._parts[-1].instance + 1 if self._parts else 1
        labels = instance.labels * (self._labels[roi.slices] == 0)
        self._labels[roi.slices] += labels
        self._instances[roi.slices] += (labels > 0) * np.uint8(instance_id)
        x, y, width, height = _offset_roi(compute_roi(instance.labels > 0), roi)
        margin = min(x, y, self._labels.shape[1] - x - width, self._labels.shape[0] - y - height)
        for name, part_id in sorted(taught.ids.items(), key=lambda item: item[1]):
            if area := int(np.count_nonzero(mask := labels == part_id)):
                part = Part(
                    taught.name,
                    name,
                    part_id,
                    instance_id,
                    instance.confidences[part_id],
                    area,
                    _offset_roi(compute_roi(mask), roi),
                    track_id=track_id,
                    detection_age=detection_age,
                    truncated=margin <= _EDGE_FRACTION * max(self._labels.shape),
                )
                self._parts.append(part)

    def build(self) -> Result:
        return Result(self._labels, self._instances, tuple(self._parts), self._legend)


def rasterize_instance(
    taught: TaughtObject, maps: NDArray[Any], roi: Roi, part_fractions: Mapping[int, float], score: float
) -> Instance | None:
    """An instance's labels at about the image's resolution, or None if it has no pixel.

    Args:
        maps: (1 + P, h, w) over `roi`: the mask's logits, and each part's probability.
        part_fractions: each part's area fraction in the exemplar, by id, in the order of `maps`.
        score: the instance's detection score.
    """
    logits = keep_largest_instance(maps[0])
    if not (mask := logits > 0).any():
        return None
    probabilities, part_ids = maps[1:, mask].clip(0, 1), np.array([*part_fractions])
    areas = np.bincount(probabilities.argmax(0), minlength=len(part_ids))
    relative_areas = areas / (mask.sum() * np.array([*part_fractions.values()])).clip(1e-9)
    is_visible = relative_areas > _MIN_PART_FRACTION
    certainties = np.bincount(probabilities.argmax(0), probabilities.max(0), len(part_ids)) / areas.clip(1)

    bounds = compute_roi(cv2.dilate(mask.view(np.uint8), np.ones((3, 3), np.uint8)) > 0)
    scale = np.divide(roi[2:], mask.shape[::-1])
    start, end = np.floor(scale * bounds[:2]), np.ceil(scale * np.add(bounds[:2], bounds[2:]) - 1e-6)
    size = (
        np.ceil((end - start) * min((_MAX_RASTER_PIXELS / (end - start).prod()) ** 0.5, 1))
        .astype(int)
        .tolist()
    )
    labels, best = np.zeros(size[::-1], np.uint8), np.full(size[::-1], -np.inf, np.float32)
    for part_id, plane in zip(part_ids[is_visible], maps[1:][is_visible], strict=True):
        np.putmask(labels, (scores := cv2.resize(plane[bounds.slices], size)) > best, part_id)
        np.maximum(best, scores, out=best)
    return Instance.from_labels(
        taught,
        labels * (cv2.resize(logits[bounds.slices], size) > 0),
        Roi(*np.r_[start + roi[:2], end - start].astype(int).tolist()),
        dict(
            zip(
                part_fractions, estimate_confidences(score, certainties, relative_areas).tolist(), strict=True
            )
        ),
    )


def estimate_confidences(
    score: float, certainties: NDArray[Any], relative_areas: NDArray[Any]
) -> NDArray[Any]:
    """The probability (P,) that at least half of each part's pixels are correct: a logistic regression.

    Args:
        certainties: each part's mean probability on its own pixels.
        relative_areas: each part's area fraction in the instance, over that in the exemplar.
    """
    excess_areas = np.log(relative_areas.clip(1))
    confidences: NDArray[Any] = expit(7 * (score - 0.59) + 4.5 * (certainties - 0.75) - 0.4 * excess_areas)
    return confidences


def _offset_roi(inner: Roi, outer: Roi) -> Roi:
    """`inner`, which is relative to `outer`, in the image's coordinates."""
    return inner._replace(x_offset=outer.x_offset + inner.x_offset, y_offset=outer.y_offset + inner.y_offset)
