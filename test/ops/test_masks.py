import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from oiparts_ros.ops.masks import (
    compute_boxes,
    compute_overlaps,
    crop_masks,
    keep_main_component,
    pool_masks,
    suppress_overlaps,
)


def generate_masks(seed, count=6, shape=(40, 60)):
    random, masks = np.random.default_rng(seed), np.zeros((count, *shape), np.uint8)
    for mask in masks:
        center, axes = random.uniform(0.2, 0.8, 2) * shape[::-1], random.uniform(4, 30, 2)
        cv2.ellipse(mask, (center.tolist(), axes.tolist(), random.uniform(0, 180)), 1, -1)
    return torch.tensor(masks > 0)


@given(st.integers(0, 999))
def test_boxes_and_overlaps_equal_their_definitions(device, seed):
    masks = generate_masks(seed)
    boxes = compute_boxes(masks.to(device)).cpu()
    ious, fractions = compute_overlaps(masks.to(device), masks[:1].to(device))
    for index, mask in enumerate(masks):
        x, y, width, height = cv2.boundingRect(mask.byte().numpy())
        assert (boxes[index] * torch.tensor([60, 40])).round().tolist() == [[x, y], [x + width, y + height]]
        intersection = (mask & masks[0]).sum()
        assert float(ious[index]) == pytest.approx(intersection / (mask | masks[0]).sum())
        assert float(fractions[index]) == pytest.approx(intersection / mask.sum())


@given(st.integers(0, 999))
def test_suppression_keeps_exactly_the_masks_without_a_better_kept_conflict(seed):
    masks, scores = generate_masks(seed), np.random.default_rng(seed).random(6).tolist()
    conflicts = compute_overlaps(masks, masks)[0] > 0.1
    kept = suppress_overlaps(conflicts, scores)
    assert kept == sorted(kept, key=lambda index: -scores[index])
    for index in range(6):
        assert (index in kept) != any(
            conflicts[index, other] and scores[other] > scores[index] for other in kept
        )


def test_the_main_component_keeps_what_a_small_gap_separates(device):
    masks = torch.zeros(1, 128, 128, dtype=torch.bool, device=device)
    masks[0, 40:80, :60] = masks[0, 50:60, 64:90] = True
    expected = masks.clone()
    masks[0, 100:110, 110:120] = True
    assert keep_main_component(masks, 1).equal(expected)


def test_a_mask_thinner_than_a_patch_keeps_its_patches():
    mask = torch.zeros(1, 40, 40, dtype=torch.bool)
    mask[0, 13] = True
    assert pool_masks(mask, (4, 4)).view(4, 4).sum(1).tolist() == [0, 4, 0, 0]


@given(st.integers(0, 999))
def test_a_crop_holds_the_whole_mask_and_none_of_the_background(device, seed):
    mask = generate_masks(seed, 1).repeat_interleave(4, 1).repeat_interleave(4, 2).to(device)
    image = torch.where(mask, 255.0, 0.0).expand(3, -1, -1)
    crops = crop_masks(image, mask.float() - 0.5, patch_count=128, patch_side=14)
    assert (crops.pixels < 100).float().mean() < 0.002  # only on the outline
    crop_area = (crops.boxes[0, 1] - crops.boxes[0, 0]).prod()
    assert float(crops.coverage.sum() / 256 * crop_area) == pytest.approx(
        float(mask.float().mean()), rel=0.03
    )
