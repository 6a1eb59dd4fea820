"""Segmentation metrics, as counts that are summed over images in constant memory."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from math import hypot, nan
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from oiparts_ros.arrays import BACKGROUND, UNLABELED, Labels, Mask
from oiparts_ros.results import Result

FALSE_ALARM_FRACTION = 0.001  # an empty frame with more of its pixels predicted as a part is a false alarm
BOUNDARY_WIDTH = 0.02  # a fraction of the image's diagonal, as in Cheng et al. 2021
MIN_LABELED_FRACTION = 0.5  # a predicted part with fewer of its pixels labeled is not counted
MIN_CORRECT_FRACTION = 0.5  # of a predicted part's labeled pixels, for a true positive
MATCH_IOU = 0.5  # a match needs a mask IoU above this
MAX_IGNORED_FRACTION = 0.5  # a predicted instance with more of its pixels ignored is not counted
PHANTOM_OVERLAP = 0.1  # a phantom has less than this fraction of its pixels on ground-truth instances
CONFIDENCE_BINS = 1000
CONFIDENCE_THRESHOLD = 0.5  # for precision and recall; it must be a bin edge

type Counts = NDArray[Any]


class _Summable:
    """Field-wise addition for a dataclass."""

    def __add__(self: Any, other: Any) -> Any:
        return type(self)(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))


@dataclass(frozen=True, eq=False)
class ConfusionCounts(_Summable):
    """Pixel counts that add up over images. The scores are percentages, and NaN where undefined.

    The K classes are the background, each part, and one class for all parts of other objects.
    """

    matrix: Counts  # (K, K), indexed by [ground truth, prediction]
    boundary_intersection: Counts  # (K,)
    boundary_union: Counts  # (K,)
    image_count: int
    empty_frames: int  # images whose ground truth has no part
    false_alarms: int

    @classmethod
    def from_labels(cls, ground_truth: Labels, prediction: Labels, part_count: int) -> Self:
        """Counts the pixels of one image.

        Args:
            ground_truth: (H, W) uint8: 0 for background, i for part i, and 255 for pixels to ignore.
            prediction: (H, W) uint8. Values above `part_count` are parts of other objects.
            part_count: K - 2.
        """
        class_count, is_labeled = part_count + 2, ground_truth != UNLABELED
        prediction = np.minimum(prediction, part_count + 1)
        flat_indices = ground_truth[is_labeled].astype(np.intp) * class_count + prediction[is_labeled]
        matrix = np.bincount(flat_indices, minlength=class_count**2).reshape(class_count, class_count)
        true_boundary, predicted_boundary = (
            _compute_boundary_mask(np.where(is_labeled, labels, UNLABELED)) & is_labeled
            for labels in (ground_truth, prediction)
        )
        true_area, predicted_area, intersection = (
            np.bincount(values, minlength=class_count)
            for values in (
                ground_truth[true_boundary],
                prediction[predicted_boundary],
                ground_truth[true_boundary & predicted_boundary & (ground_truth == prediction)],
            )
        )
        is_empty = bool(is_labeled.any() and not matrix[1:].any())
        is_false_alarm = is_empty and matrix[BACKGROUND, 1:].sum() > FALSE_ALARM_FRACTION * matrix.sum()
        union = true_area + predicted_area - intersection
        return cls(matrix, intersection, union, 1, int(is_empty), int(is_false_alarm))

    @property
    def ious(self) -> Counts:
        """(K - 1,): the IoU of the background and of each part."""
        return _compute_ious(self.matrix)[:-1]

    @property
    def miou(self) -> float:
        return compute_nanmean(self.ious)

    @property
    def class_miou(self) -> float:
        """The mean IoU without the background."""
        return compute_nanmean(self.ious[1:])

    @property
    def boundary_iou(self) -> float:
        return compute_nanmean(_compute_percentages(self.boundary_intersection, self.boundary_union)[1:-1])

    @property
    def other_object_percentage(self) -> float:
        """The percentage of the predicted foreground pixels that have the id of another object."""
        return float(_compute_percentages(self.matrix[:, -1].sum(), self.matrix[:, 1:].sum()))


@dataclass(frozen=True)
class InstanceCounts(_Summable):
    """Instance counts that add up over frames. The scores are NaN where their denominator is 0."""

    frames: int = 0
    ground_truth: int = 0
    predicted: int = 0
    matched: int = 0
    phantoms: int = 0

    @property
    def f1(self) -> float:
        return _divide_or_nan(200 * self.matched, self.ground_truth + self.predicted)

    @property
    def recall(self) -> float:
        return _divide_or_nan(100 * self.matched, self.ground_truth)

    @property
    def phantoms_per_100(self) -> float:
        return _divide_or_nan(100 * self.phantoms, self.frames)


@dataclass(frozen=True, eq=False)
class ConfidenceHistogram(_Summable):
    """The confidences of predicted parts. Index 0 is for false positives, and 1 for true positives."""

    bin_counts: Counts  # (2, CONFIDENCE_BINS)
    sums: Counts  # (2,)

    @classmethod
    def from_detections(cls, detections: Iterable[tuple[float, bool]] = ()) -> Self:
        """Each detection is a confidence from 0 to 1, and whether it is a true positive."""
        bin_counts, sums = np.zeros((2, CONFIDENCE_BINS), np.int64), np.zeros(2)
        for confidence, is_correct in detections:
            bin_counts[int(is_correct), min(int(confidence * CONFIDENCE_BINS), CONFIDENCE_BINS - 1)] += 1
            sums[int(is_correct)] += confidence
        return cls(bin_counts, sums)

    @classmethod
    def from_result(cls, result: Result, ground_truth: Labels, prediction: Labels) -> Self:
        """Classifies each part of `result` as a true or false positive, unless it is mostly unlabeled.

        Args:
            result: the parts and their masks.
            ground_truth: (H, W) uint8, with 255 for unlabeled pixels.
            prediction: (H, W) uint8: `result.labels` with the label values of `ground_truth`.
        """
        detections = []
        for part in result.parts:
            true_values, predicted_values = (
                labels[part.roi.slices][result.mask(part)] for labels in (ground_truth, prediction)
            )
            if (is_labeled := true_values != UNLABELED).mean() >= MIN_LABELED_FRACTION:
                correct_fraction = np.mean(true_values[is_labeled] == predicted_values[is_labeled])
                detections.append((part.confidence, bool(correct_fraction >= MIN_CORRECT_FRACTION)))
        return cls.from_detections(detections)

    @property
    def counts(self) -> list[int]:
        return [int(row.sum()) for row in self.bin_counts]

    @property
    def means(self) -> list[float]:
        return list(map(_divide_or_nan, self.sums, self.counts))

    @property
    def auroc(self) -> float:
        """The probability that a true positive has a higher confidence than a false one. Ties count half."""
        false_positives, true_positives = self.bin_counts
        ordered_pairs = true_positives @ (false_positives.cumsum() - false_positives / 2)
        return _divide_or_nan(ordered_pairs, false_positives.sum() * true_positives.sum())

    @property
    def precision(self) -> float:
        """The fraction of the parts at or above `CONFIDENCE_THRESHOLD` that are true positives."""
        accepted = self._count_accepted()
        return _divide_or_nan(accepted[1], accepted.sum())

    @property
    def recall(self) -> float:
        """The fraction of the true positives that are at or above `CONFIDENCE_THRESHOLD`."""
        return _divide_or_nan(self._count_accepted()[1], self.counts[1])

    def _count_accepted(self) -> Counts:
        accepted: Counts = self.bin_counts[:, round(CONFIDENCE_THRESHOLD * CONFIDENCE_BINS) :].sum(axis=1)
        return accepted


@dataclass(frozen=True)
class TemporalConsistency(_Summable):
    """Counts of the pixels that are predicted as a part in either of two consecutive frames."""

    pixels: int = 0
    consistent_pixels: int = 0  # with the same prediction in both frames
    static_pixels: int = 0  # with the same ground truth in both frames
    consistent_static_pixels: int = 0

    @classmethod
    def from_labels(
        cls,
        previous_prediction: Labels,
        prediction: Labels,
        previous_ground_truth: Labels | None,
        ground_truth: Labels | None,
    ) -> Self:
        """All arrays are (H, W) uint8. Static pixels are counted only if both frames have ground truth."""
        is_foreground = (previous_prediction | prediction) != BACKGROUND
        masks = [is_foreground, is_foreground & (previous_prediction == prediction)]
        if previous_ground_truth is not None and ground_truth is not None:
            is_static = (previous_ground_truth == ground_truth) & (ground_truth != UNLABELED)
            masks += [mask & is_static for mask in masks]
        return cls(*(int(np.count_nonzero(mask)) for mask in masks))

    @property
    def overlap(self) -> float:
        """The percentage of consistent pixels, which motion also lowers."""
        return _divide_or_nan(100 * self.consistent_pixels, self.pixels)

    @property
    def stability(self) -> float:
        """The percentage of consistent static pixels. It is 100 for perfect predictions under any motion."""
        return _divide_or_nan(100 * self.consistent_static_pixels, self.static_pixels)


def match_instances(ground_truth: NDArray[Any], prediction: NDArray[Any], ignored: Mask) -> InstanceCounts:
    """Matches the predicted instances of one frame to the ground-truth instances, one to one.

    Args:
        ground_truth: (H, W) non-negative instance ids, 0 for background.
        prediction: (H, W) non-negative instance ids, 0 for background.
        ignored: (H, W) bool. These pixels count in the IoU with an instance only if they belong to it.
    """
    true_areas = np.bincount(ground_truth.ravel())
    predicted_count = matched_count = phantom_count = 0
    for instance_id in np.unique(prediction[prediction != BACKGROUND]):
        mask = prediction == instance_id
        covered_ids, is_ignored = ground_truth[mask], ignored[mask]
        if is_ignored.mean() > MAX_IGNORED_FRACTION:
            continue
        intersections = np.bincount(covered_ids, minlength=len(true_areas))
        scored_areas = np.bincount(covered_ids[~is_ignored], minlength=len(true_areas))
        unions = true_areas + scored_areas.sum() - scored_areas
        predicted_count += 1
        # A match covers over half of its ground-truth instance, so no two predictions match the same one.
        matched_count += bool((intersections > MATCH_IOU * unions)[1:].any())
        phantom_count += bool(intersections[1:].sum() / len(covered_ids) < PHANTOM_OVERLAP)
    true_count = int(np.count_nonzero(true_areas[1:]))
    return InstanceCounts(1, true_count, predicted_count, matched_count, phantom_count)


def compute_fb_iou(confusions: Iterable[ConfusionCounts]) -> float:
    """The mean of the foreground IoU and the background IoU, with the pixels of `confusions` pooled."""
    binary_matrices = [
        np.add.reduceat(np.add.reduceat(confusion.matrix, [0, 1], 0), [0, 1], 1) for confusion in confusions
    ]
    return compute_nanmean(_compute_ious(np.sum(binary_matrices, axis=0)))


def compute_nanmean(values: Iterable[float]) -> float:
    """Like `np.nanmean`, for any iterable, and without a warning if all values are NaN."""
    defined = [value for value in values if not np.isnan(value)]
    return float(np.mean(defined)) if defined else nan


def _compute_ious(matrix: Counts) -> Counts:
    return _compute_percentages(matrix.diagonal(), matrix.sum(0) + matrix.sum(1) - matrix.diagonal())


def _compute_percentages(numerators: Counts, denominators: Counts) -> Counts:
    with np.errstate(invalid="ignore"):
        percentages: Counts = 100 * numerators / denominators
    return percentages


def _divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else nan


def _compute_boundary_mask(labels: Labels) -> Mask:
    """The pixels within `BOUNDARY_WIDTH` of another label or of the image border."""
    kernel = np.ones((2 * max(round(BOUNDARY_WIDTH * hypot(*labels.shape)), 1) + 1,) * 2, np.uint8)
    eroded = cv2.erode(labels, kernel, borderValue=(BACKGROUND,))
    mask: Mask = cv2.dilate(labels, kernel, borderValue=(UNLABELED,)) != eroded
    return mask
