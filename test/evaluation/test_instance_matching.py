import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment

from oiparts_ros.evaluation.metrics import InstanceCounts, match_instances

SHAPE = (3, 5)
INSTANCE_MAPS = arrays(np.uint8, SHAPE, elements=st.sampled_from([0, 1, 2, 255]))
MASKS = arrays(bool, SHAPE)


def list_masks(instance_ids):
    return [instance_ids == value for value in np.unique(instance_ids) if value]


def match_rows(ground_truth, prediction, ignored=""):
    """Each argument is one image row, written as a string of digits."""
    rows = [
        [list(map(int, row.ljust(len(ground_truth), "0")))] for row in (ground_truth, prediction, ignored)
    ]
    return match_instances(np.array(rows[0]), np.array(rows[1]), np.array(rows[2], bool))


@given(ground_truth=INSTANCE_MAPS, noise=INSTANCE_MAPS, is_noisy=MASKS, ignored=MASKS)
def test_counts_equal_those_of_an_optimal_assignment(ground_truth, noise, is_noisy, ignored):
    prediction = np.where(is_noisy, noise, ground_truth)
    true_masks = list_masks(ground_truth)
    predicted_masks = [mask for mask in list_masks(prediction) if 2 * (mask & ignored).sum() <= mask.sum()]
    is_match = np.zeros((len(true_masks), len(predicted_masks)), bool)
    for row, column in np.ndindex(is_match.shape):
        true_mask, predicted_mask = true_masks[row], predicted_masks[column]
        union = true_mask | (predicted_mask & ~ignored)
        is_match[row, column] = 2 * (true_mask & predicted_mask).sum() > union.sum()
    matched_count = is_match[linear_sum_assignment(is_match, maximize=True)].sum()
    phantom_count = sum(10 * np.count_nonzero(ground_truth[mask]) < mask.sum() for mask in predicted_masks)
    expected = InstanceCounts(1, len(true_masks), len(predicted_masks), matched_count, phantom_count)
    assert match_instances(ground_truth, prediction, ignored) == expected


@given(ground_truth=INSTANCE_MAPS, new_ids=st.permutations(range(1, 256)))
def test_renumbered_ground_truth_matches_completely(ground_truth, new_ids):
    counts = match_instances(ground_truth, np.array([0, *new_ids])[ground_truth], np.zeros(SHAPE, bool))
    instance_count = len(list_masks(ground_truth))
    assert counts == InstanceCounts(1, instance_count, instance_count, instance_count, 0)


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param(("1111", "1100"), (1, 0, 0), id="IoU of exactly 0.5"),
        pytest.param(("1111", "1110"), (1, 1, 0), id="IoU above 0.5"),
        pytest.param(("1111", "1122"), (2, 0, 0), id="split instance"),
        pytest.param(("1122", "1111"), (1, 0, 0), id="merged instances"),
        pytest.param(("1122", "1111", "1010"), (1, 1, 0), id="a prediction matches only once"),
        pytest.param(("1100", "1111", "0011"), (1, 1, 0), id="half ignored"),
        pytest.param(("1000", "1111", "0111"), (0, 0, 0), id="over half ignored"),
        pytest.param(("1" + "0" * 9, "1" * 10), (1, 0, 0), id="overlap of exactly 0.1"),
        pytest.param(("1" + "0" * 10, "1" * 11), (1, 0, 1), id="overlap below 0.1"),
    ],
)
def test_threshold_boundaries(rows, expected):
    counts = match_rows(*rows)
    assert (counts.predicted, counts.matched, counts.phantoms) == expected


def test_scores_pool_frames_and_are_undefined_without_instances():
    counts = match_rows("1020", "1003") + match_rows("10", "12") + (empty := match_rows("00", "00"))
    assert (counts.f1, counts.recall, counts.phantoms_per_100) == pytest.approx((400 / 7, 200 / 3, 200 / 3))
    np.testing.assert_equal([empty.f1, empty.recall, empty.phantoms_per_100], [np.nan, np.nan, 0])
