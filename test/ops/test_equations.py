"""Each equation of the paper against a naive reference implementation."""

from itertools import combinations
from math import exp, log
from statistics import fmean

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cosine, jensenshannon

from oiparts_ros.ops.selection import CRITERIA, MIN_KEPT_FRACTION, select_channels
from oiparts_ros.ops.transfer import (
    NEIGHBOR_COUNT,
    compute_cosine_similarity,
    fuse_features,
    transfer_labels,
    transfer_nearest,
    upsample_scores,
)

generators = st.integers(0, 999).map(np.random.default_rng)

REFERENCE_CRITERIA = {
    "variance": lambda values: fmean((value - fmean(values)) ** 2 for value in values),
    "cosine": lambda values: cosine(values, np.full_like(values, fmean(values))),
    "kl": lambda values: sum(p * log(p * len(values)) for p in abs(values) / abs(values).sum()),
    "js": lambda values: jensenshannon(abs(values), np.ones_like(values)) ** 2,
}


@given(generators, st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_fusion_concatenates_unit_vectors(device, random, channel_counts):
    maps = [
        random.normal(0, 10**number, (2, 3, channel_count))
        for number, channel_count in enumerate(channel_counts)
    ]
    fused = fuse_features(torch.tensor(features, device=device) for features in maps)
    for patch in np.ndindex(2, 3):
        expected = [x / np.linalg.norm(features[patch]) for features in maps for x in features[patch]]
        assert fused[patch].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("criterion", CRITERIA)
@given(generators)
def test_the_lowest_spread_channels_are_kept_at_the_count_with_the_best_iou(device, criterion, random):
    inside = np.arange(30) < random.integers(2, 20)
    features = random.normal(size=(30, 14)) + inside[:, None] * random.normal(0, 0.4, 14)
    costs = [
        REFERENCE_CRITERIA[criterion](channel[inside]) + REFERENCE_CRITERIA[criterion](channel[~inside])
        for channel in features.T
    ]

    def compute_centroid_iou(channels):
        selected = features[:, channels]
        predicted = np.array(
            [cosine(x, selected[inside].mean(0)) < cosine(x, selected[~inside].mean(0)) for x in selected]
        )
        return (predicted & inside).sum() / (predicted | inside).sum()

    counts = range(14, int(14 * MIN_KEPT_FRACTION) - 1, -1)
    lowest_spread = [
        min(combinations(range(14), k), key=lambda kept: sum(costs[c] for c in kept)) for k in counts
    ]
    chosen = select_channels(*(torch.tensor(x, device=device) for x in (features, inside)), criterion)
    assert sorted(chosen.tolist()) == list(max(lowest_spread, key=compute_centroid_iou))


@pytest.mark.parametrize(("criterion", "patch_count"), [("none", 4), ("variance", 1), ("variance", 8)])
def test_all_channels_are_kept_without_a_criterion_or_enough_patches(criterion, patch_count):
    assert select_channels(torch.rand(8, 20), torch.arange(8) < patch_count, criterion).tolist() == [
        *range(20)
    ]


@given(generators, st.floats(0.02, 1), st.integers(2, 15))
def test_transfer_is_a_softmax_of_cosines_over_labels(device, random, beta, count):
    query, keys, labels = random.normal(size=(4, 5)), random.normal(size=(count, 5)), random.random(count)
    similarity = compute_cosine_similarity(
        torch.tensor(query, device=device), torch.tensor(keys, device=device)
    )
    values = torch.tensor(labels, device=device)
    cosines = np.array([[1 - cosine(patch, key) for key in keys] for patch in query])

    def compute_reference(pairs, temperature):
        return fmean([label for _, label in pairs], [exp(value / temperature) for value, _ in pairs])

    rows = [sorted(zip(row, labels, strict=True), reverse=True) for row in cosines]
    assert transfer_labels(similarity, values[:, None], beta)[:, 0].tolist() == pytest.approx(
        [compute_reference(row, beta) for row in rows]
    )
    nearest = [compute_reference(row[:NEIGHBOR_COUNT], beta * np.ptp(cosines)) for row in rows]
    assert transfer_nearest(similarity, values, beta).tolist() == pytest.approx(nearest)


def test_upsampling_is_bilinear_between_patch_centers():
    assert upsample_scores(torch.tensor([[[0.0, 1.0]]]), (1, 4)).flatten().tolist() == [0, 0.25, 0.75, 1]
