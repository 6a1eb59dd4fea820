import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from oiparts_ros.ops.selection import select_channels_held_out
from oiparts_ros.ops.transfer import (
    MAX_SELECTIONS,
    compute_cosine_similarity,
    transfer_labels,
    transfer_per_part,
)


@given(st.integers(0, 999))
def test_each_part_is_transferred_on_its_own_channels(seed):
    generator = torch.Generator().manual_seed(seed)
    query, keys = (normalize(torch.randn(count, 16, generator=generator)) for count in (5, 12))
    labels, bias = torch.rand(12, 3, generator=generator), torch.rand(12, generator=generator)
    masks = torch.rand(3, 16, generator=generator).argsort() >= torch.tensor([[0], [1], [3]])
    scores = transfer_per_part(
        query, keys, labels, masks.float(), similarity=query @ keys.T, key_bias=bias, temperature=0.1
    )
    for part, mask in enumerate(masks):
        expected = transfer_labels(
            compute_cosine_similarity(query[:, mask], keys[:, mask]) + bias, labels, 0.1
        )[:, part]
        torch.testing.assert_close(scores[:, part], expected, atol=1e-4, rtol=0)


def test_only_a_bounded_number_of_parts_drop_channels():
    generator = torch.Generator().manual_seed(0)
    labels, groups = torch.eye(20).repeat(6, 1), torch.arange(120) // 20
    features = labels @ torch.randn(20, 40, generator=generator) * 0.3
    features[:, :2] = 4 * torch.randn(120, 2, generator=generator)
    masks = select_channels_held_out(normalize(features), labels, groups, "variance", temperature=0.03)
    assert (masks.sum(1) < 40).sum() == MAX_SELECTIONS


@pytest.mark.parametrize(("criterion", "noise", "expected_count"), [("variance", 4, 18), ("none", 4, 20)])
def test_channels_that_mislabel_held_out_keys_are_dropped(criterion, noise, expected_count):
    generator = torch.Generator().manual_seed(0)
    labels, groups = torch.eye(2).repeat(30, 1), torch.arange(60) // 10
    features = labels @ torch.randn(2, 20, generator=generator) * 0.3
    features[:, :2] = noise * torch.randn(60, 2, generator=generator)
    masks = select_channels_held_out(normalize(features), labels, groups, criterion, temperature=0.03)
    assert all(17 <= count <= expected_count for count in masks.sum(1).tolist())
    assert bool(masks[:, :2].any()) == (criterion == "none")
