"""The solver against the paper's matrices, built explicitly and solved directly."""

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve

from oiparts_ros.ops.bilateral import BilateralSigmas, solve_bilateral

SIGMAS = BilateralSigmas(4, 20.3, 10.3)


def generate_colors():
    """Colors away from the grid's bin edges, as OpenCV's YCrCb may differ from the solver's by one level."""
    rgb = np.random.default_rng(0).integers(100, 150, (1, 5000, 3), np.uint8)
    levels, sigmas = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb), (SIGMAS.luma, SIGMAS.chroma, SIGMAS.chroma)
    return rgb[((levels - 1) // sigmas == (levels + 1) // sigmas).all(2)]


COLORS = generate_colors()


def solve_directly(rgb, target, confidence, smoothness):
    rows, columns = np.indices(rgb.shape[:2]).reshape(2, -1)
    coordinates = np.c_[rows, columns, cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb).reshape(-1, 3)]
    sizes = (SIGMAS.space, SIGMAS.space, SIGMAS.luma, SIGMAS.chroma, SIGMAS.chroma)
    vertices, vertex_indices = np.unique(coordinates // sizes, axis=0, return_inverse=True)
    splat = sparse.csr_array((np.ones(len(vertex_indices)), (vertex_indices, np.arange(len(vertex_indices)))))
    blur = (np.abs(vertices[:, None] - vertices).sum(2) == 1) + 10 * np.eye(len(vertices))
    scale = np.ones(len(vertices))
    for _ in range(3):
        scale = np.sqrt(scale * splat.sum(1) / (blur @ scale))
    affinity = scale[:, None] * blur * scale
    system = smoothness * (np.diag(affinity.sum(1)) - affinity) + np.diag(splat @ confidence.ravel())
    solution = spsolve(sparse.csr_array(system), splat @ (confidence * target).ravel())
    return (splat.T @ solution).reshape(target.shape)


@given(st.integers(0, 999), st.integers(1, 20), st.integers(1, 20))
def test_all_channels_together_equal_a_direct_solve_of_each(device, seed, height, width):
    random = np.random.default_rng(seed)
    rgb = random.choice(COLORS, (height, width))
    target, confidence = random.uniform(0.05, 1, (2, 3, height, width))
    smoothness = np.array([1, 30, 300.0])
    tensors = torch.tensor(np.array([target, confidence / smoothness[:, None, None]]), device=device).float()
    solved = solve_bilateral(torch.tensor(rgb, device=device), SIGMAS, *tensors, step_count=150)
    expected = [solve_directly(rgb, *problem) for problem in zip(target, confidence, smoothness, strict=True)]
    assert solved.cpu().numpy() == pytest.approx(np.array(expected), abs=2e-3)


def test_a_misaligned_edge_snaps_to_the_image_edge():
    rgb, target = np.zeros((32, 32, 3), np.uint8), torch.zeros(1, 32, 32)
    rgb[:, 16:], target[..., 13:] = 200, 1
    solved = solve_bilateral(torch.tensor(rgb), SIGMAS, target, torch.full_like(target, 1 / 300), 12)
    assert np.array_equal(solved[0] > 0.5, rgb[..., 0] > 0)
