"""The Fast Bilateral Solver (Barron and Poole, 2016): smooths scores within regions of one color."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from oiparts_ros.utils.devices import select_rows

_AXIS_COUNT = 5  # x, y, luma and two of chroma
_BITS_PER_AXIS = 11  # of a vertex's code
_PADDING_CODE = 1 << 60  # of a vertex without neighbors
_BISTOCHASTIZATION_STEPS = 3  # the usual ten change no label


class BilateralSigmas(NamedTuple):
    """The spacing of the bilateral grid: in pixels, and in levels of 8-bit luma and chroma."""

    space: float
    luma: float | Tensor
    chroma: float | Tensor


def solve_bilateral(
    pixels: Tensor, sigmas: BilateralSigmas, target: Tensor, confidence: Tensor, step_count: int
) -> Tensor:
    """Edge-aware smoothing of C channels, which share one bilateral grid.

    Args:
        pixels: (H, W, 3) the reference image, RGB from 0 to 255.
        target: (C, H, W) the scores to smooth.
        confidence: (C, H, W) positive weights of `target`, divided by the paper's lambda.
        step_count: conjugate gradient iterations.

    Returns:
        (C, H, W) scores.
    """
    # A static-shape equivalent of `unique`: the vertices come first, and padding fills the rest.
    pixel_codes, order = _encode_vertices(pixels, sigmas).sort()
    ranks = (pixel_codes.diff(prepend=pixel_codes[:1]) > 0).cumsum(0)
    vertex_indices = ranks.scatter(0, order, ranks)
    codes = torch.full_like(pixel_codes, _PADDING_CODE).scatter_(0, ranks, pixel_codes)
    codes = codes[select_rows(codes < _PADDING_CODE)]
    values = torch.cat([target * confidence, confidence, torch.ones_like(target[:1])]).flatten(1)
    sums = (codes == _PADDING_CODE).float().repeat(len(values), 1).index_add_(1, vertex_indices, values)
    solution = _solve_vertices(codes, sums, step_count)
    return solution.index_select(0, vertex_indices).T.reshape(target.shape)


def _encode_vertices(pixels: Tensor, sigmas: BilateralSigmas) -> Tensor:
    """One integer for each pixel, (H * W,), that packs its five coordinates in the bilateral grid."""
    red, green, blue = pixels.float().unbind(2)
    luma = (0.299 * red + 0.587 * green + 0.114 * blue).round()
    chromas = (
        (128 + scale * (color - luma)).round().clamp(0, 255) for scale, color in ((0.713, red), (0.564, blue))
    )
    rows, columns = (torch.arange(length, device=pixels.device) for length in luma.shape)
    codes = (luma / sigmas.luma).long()
    others = (
        *(chroma / sigmas.chroma for chroma in chromas),
        columns / sigmas.space,
        rows[:, None] / sigmas.space,
    )
    for axis, coordinates in enumerate(others, 1):
        codes += coordinates.long() << _BITS_PER_AXIS * axis
    return codes.flatten()


def _solve_vertices(codes: Tensor, sums: Tensor, step_count: int) -> Tensor:
    """Jacobi-preconditioned conjugate gradients on the V occupied vertices.

    Args:
        codes: (V,) in ascending order.
        sums: (2 C + 1, V) the splatted weighted targets, confidences and pixel counts.

    Returns:
        The solution (V, C).
    """
    neighbors, affinity = _build_affinities(codes, mass=sums[-1])
    rhs, weight = (half.T.contiguous() for half in sums[:-1].chunk(2))
    coupling = -affinity
    diagonal = weight + affinity.sum(1, keepdim=True)

    def apply_system(values: Tensor) -> Tensor:
        return _gather_sum(values, neighbors, coupling).addcmul_(diagonal, values)

    solution = rhs / weight
    residual = rhs - apply_system(solution)
    direction = residual / diagonal
    rho = (residual * direction).sum(0)
    for _ in range(step_count):
        a_direction = apply_system(direction)
        alpha = rho / (direction * a_direction).sum(0).clamp_min_(1e-20)
        solution.addcmul_(direction, alpha)
        residual.addcmul_(a_direction, alpha, value=-1)
        preconditioned_residual = residual / diagonal
        previous_rho, rho = rho, (residual * preconditioned_residual).sum(0)
        direction = preconditioned_residual.addcmul_(direction, rho / previous_rho.clamp_min(1e-20))
    return solution


def _build_affinities(codes: Tensor, mass: Tensor) -> tuple[Tensor, Tensor]:
    """Each vertex's neighbor indices (V, 10), and their bistochastic weights, 0 for a missing neighbor."""
    indices = torch.arange(len(codes), device=codes.device).expand(_AXIS_COUNT, -1)
    successor_codes = codes + (1 << _BITS_PER_AXIS * torch.arange(_AXIS_COUNT, device=codes.device))[:, None]
    successors = torch.searchsorted(codes, successor_codes).clamp_max_(len(codes) - 1)
    successors = successors.where(codes.take(successors) == successor_codes, indices)
    # Adjacency is symmetric, which saves a search. A vertex without a neighbor points to itself.
    predecessors = indices.clone().scatter_reduce_(1, successors, indices, "amin")
    neighbors = torch.cat([successors, predecessors]).T.contiguous()
    adjacency = (neighbors != indices[0, :, None]).float()
    scale = torch.ones(len(codes), 1, device=codes.device)
    for _ in range(_BISTOCHASTIZATION_STEPS):
        blurred = _gather_sum(scale, neighbors, adjacency).add_(scale, alpha=2 * _AXIS_COUNT)
        scale = (scale * mass[:, None] / blurred).sqrt_()
    return neighbors, adjacency * scale * scale[:, 0].take(neighbors)


def _gather_sum(values: Tensor, neighbors: Tensor, weights: Tensor) -> Tensor:
    """For each vertex, the weighted sum of its neighbors' rows of `values` (V, C)."""
    return embedding_bag(neighbors, values, per_sample_weights=weights, mode="sum")
