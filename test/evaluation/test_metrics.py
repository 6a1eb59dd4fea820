import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from oiparts_ros.evaluation.metrics import (
    ConfidenceHistogram,
    ConfusionCounts,
    compute_fb_iou,
    compute_nanmean,
)
from oiparts_ros.evaluation.scores import score_group, score_set
from oiparts_ros.results import Legend, Part, Result, Roi


def create_label_strategy(*values):
    return arrays(np.uint8, (3, 4), elements=st.sampled_from(values))


def compute_iou(true_mask, predicted_mask):
    union = (true_mask | predicted_mask).sum()
    return 100 * (true_mask & predicted_mask).sum() / union if union else np.nan


def count_row(ground_truth, prediction, part_count=1):
    return ConfusionCounts.from_labels(
        np.array([ground_truth], np.uint8), np.array([prediction], np.uint8), part_count
    )


@given(
    st.lists(
        st.tuples(create_label_strategy(0, 1, 2, 255), create_label_strategy(0, 1, 3, 254)),
        min_size=1,
        max_size=3,
    )
)
def test_pooled_scores_match_their_definitions(pairs):
    confusions = [
        ConfusionCounts.from_labels(ground_truth, prediction, 4) for ground_truth, prediction in pairs
    ]
    pooled = sum(confusions[1:], confusions[0])
    ground_truth, prediction = np.array(pairs).swapaxes(0, 1)
    ground_truth, prediction = ground_truth[ground_truth != 255], prediction[ground_truth != 255]
    ious = [compute_iou(ground_truth == value, prediction == value) for value in range(5)]
    np.testing.assert_allclose(pooled.ious, ious)
    np.testing.assert_allclose(
        [pooled.miou, pooled.class_miou], [compute_nanmean(ious), compute_nanmean(ious[1:])]
    )
    np.testing.assert_allclose(
        compute_fb_iou(confusions),
        compute_nanmean(
            [compute_iou(ground_truth > 0, prediction > 0), compute_iou(ground_truth == 0, prediction == 0)]
        ),
    )


def test_a_part_of_another_object_is_a_miss_and_not_a_class():
    confusion = count_row([0, 0, 1, 1], [0, 0, 1, 254])
    assert (confusion.miou, confusion.other_object_percentage) == (75, 50)


@given(st.lists(st.tuples(st.integers(0, 80), st.integers(0, 100)), min_size=2, max_size=2))
def test_boundary_iou_matches_its_definition(corners):
    ground_truth, prediction = np.zeros((2, 90, 120), np.uint8)
    for labels, (y, x) in zip((ground_truth, prediction), corners, strict=True):
        labels[y : y + 40, x : x + 50] = 1
    boundaries = [
        (labels > 0) & ~ndimage.binary_erosion(labels, np.ones((3, 3)), iterations=3)
        for labels in (ground_truth, prediction)
    ]
    assert ConfusionCounts.from_labels(ground_truth, prediction, 1).boundary_iou == pytest.approx(
        compute_iou(*boundaries)
    )


def test_unlabeled_pixels_do_not_move_the_boundary():
    ground_truth, prediction = np.zeros((2, 100, 100), np.uint8)
    ground_truth[18:62, 18:62], prediction[19:61, 19:61] = 255, 1
    ground_truth[20:60, 20:60] = 1
    assert ConfusionCounts.from_labels(ground_truth, prediction, 1).boundary_iou == 100


@pytest.mark.parametrize(
    ("true_area", "predicted_area", "expected"), [(0, 2, (1, 0)), (0, 3, (1, 1)), (1, 9, (0, 0))]
)
def test_a_false_alarm_is_over_a_thousandth_of_an_empty_frame(true_area, predicted_area, expected):
    confusion = count_row(np.arange(2000) < true_area, np.arange(2000) < predicted_area)
    assert (confusion.empty_frames, confusion.false_alarms) == expected


CONFIDENCES = st.lists(st.integers(0, 20).map(lambda n: n / 20), min_size=1, max_size=9)


@given(incorrect=CONFIDENCES, correct=CONFIDENCES)
def test_auroc_is_the_fraction_of_correctly_ordered_pairs(incorrect, correct):
    histogram = ConfidenceHistogram.from_detections(
        (confidence, False) for confidence in incorrect
    ) + ConfidenceHistogram.from_detections((confidence, True) for confidence in correct)
    assert histogram.auroc == pytest.approx(
        np.mean([(a > b) + (a == b) / 2 for a in correct for b in incorrect])
    )
    assert histogram.means == pytest.approx([np.mean(incorrect), np.mean(correct)])


@given(incorrect=CONFIDENCES, correct=CONFIDENCES)
def test_precision_and_recall_count_the_parts_that_reach_the_threshold(incorrect, correct):
    histogram = ConfidenceHistogram.from_detections(
        [
            *((confidence, False) for confidence in incorrect),
            *((confidence, True) for confidence in correct),
            (0.4999, True),
        ]
    )
    false_positives, true_positives = (
        sum(confidence >= 0.5 for confidence in values) for values in (incorrect, correct)
    )
    accepted_count = true_positives + false_positives
    np.testing.assert_allclose(
        histogram.precision, true_positives / accepted_count if accepted_count else np.nan
    )
    assert histogram.recall == pytest.approx(true_positives / (len(correct) + 1))


def test_each_instance_is_classified_separately():
    prediction, ground_truth = (
        np.ones((1, 9), np.uint8),
        np.array([[1, 1, 0, 1, 0, 0, 255, 255, 255]], np.uint8),
    )
    parts = tuple(
        Part("mug", "rim", 1, index + 1, confidence, 3, Roi(3 * index, 0, 3, 1))
        for index, confidence in enumerate([0.8, 0.3, 0.5])
    )
    result = Result(prediction, np.repeat([[1, 2, 3]], 3, axis=1), parts, Legend(1, ()))
    histogram = ConfidenceHistogram.from_result(result, ground_truth, prediction)
    assert (histogram.counts, histogram.means) == ([1, 1], [0.3, 0.8])


def test_a_group_averages_classes_but_pools_foreground_within_each_seed():
    small, large = count_row([1, 0], [1, 0]), count_row([1] * 6 + [0] * 2, [0] * 8)
    trials = {"cat": {"seed 0": small, "seed 1": small}, "bus": {"seed 0": large, "seed 1": small}}
    sets = [
        score_set(name, "oiparts", [name], trials[name], ConfidenceHistogram.from_detections())
        for name in trials
    ]
    metrics = score_group("fold1", sets, {"seed 0": [small, large], "seed 1": [small, small]}).metrics
    assert (metrics["class_miou"].mean, metrics["class_miou"].std) == pytest.approx((75, 50 / 2**0.5))
    assert metrics["fb_iou"].mean == pytest.approx(((100 / 7 + 100 / 3) / 2 + 100) / 2)
