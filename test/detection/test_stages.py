"""The detector's stages on constructed inputs."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from oiparts_ros.detection.part_scores import refine_scores
from oiparts_ros.detection.result_builder import rasterize_instance
from oiparts_ros.detection.verification import match_patches
from oiparts_ros.geometry.rois import group_components
from oiparts_ros.results import Roi
from oiparts_ros.settings import Settings


@given(st.integers(0, 999))
def test_matches_count_fully_only_in_an_affine_layout(seed):
    generator = torch.Generator().manual_seed(seed)
    positions, is_valid = torch.cartesian_prod(*[torch.arange(8.0)] * 2), torch.ones(64, dtype=torch.bool)
    matrix = torch.linalg.qr(torch.randn(2, 2, generator=generator)).Q * torch.tensor([0.6, 1.5])

    def compute_score(patch_positions):
        return match_patches(
            torch.eye(64), patch_positions, is_valid, positions, is_valid, displacement_cost=0.5
        )

    assert compute_score(positions @ matrix + 3) == pytest.approx(1)
    assert compute_score(positions[torch.randperm(64, generator=generator)]) < 0.9


@pytest.mark.parametrize(("side", "expected_ids"), [(4, [1]), (10, [1, 2])])
def test_a_tiny_fraction_of_a_part_goes_to_its_neighbor(side, expected_ids):
    second = np.zeros((40, 40), np.float32)
    second[:side, :side] = 0.9
    maps = np.array([np.ones_like(second), 1 - second, second])
    instance = rasterize_instance(None, maps, Roi(0, 0, 40, 40), {1: 0.5, 2: 0.5}, 0.9)
    assert np.unique(instance.labels).tolist() == expected_ids


def test_maps_are_rasterized_at_the_pixels_of_their_region():
    maps = np.ones((2, 20, 20), np.float32)
    maps[0, :5] = maps[0, 15:] = maps[0, :, 15:] = -1
    instance = rasterize_instance(None, maps, Roi(30, 20, 40, 80), {7: 1}, 0.9)
    labels = np.zeros((100, 200), np.uint8)
    labels[instance.roi.slices] = instance.labels
    assert cv2.boundingRect(labels) == (30, 40, 30, 40)


@pytest.mark.parametrize("is_coarse", [False, True])
def test_tightness_shrinks_the_mask(is_coarse):
    image, scores = torch.full((3, 100, 100), 128.0), torch.ones(2, 20, 20)
    coordinates = torch.linspace(-1, 1, 20)
    scores[0] = (1.5 - 1.5 * coordinates.hypot(coordinates[:, None])).clamp(0, 1)
    areas = [
        (refine_scores(image, scores, Settings(tightness=tightness), is_coarse=is_coarse)[0] > 0).sum()
        for tightness in (-0.25, 0, 0.25)
    ]
    assert areas[0] > areas[1] > areas[2] > 0


def test_only_nearby_components_are_grouped():
    mask = np.zeros((50, 200), bool)
    mask[:, :40] = mask[:, 43:60] = mask[:10, 150:160] = True
    assert [group.sum() for group in group_components(mask)] == [50 * 57, 100]
