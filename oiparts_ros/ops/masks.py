"""Batches of instance masks: boxes, overlaps, non-maximum suppression and masked crops."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, grid_sample, interpolate, max_pool2d

from oiparts_ros.utils.cuda_graphs import replay_as_graph
from oiparts_ros.utils.pixels import get_image_size

_BACKGROUND_LEVEL = 124  # the gray that the backbones normalize to about zero
_COMPONENT_GRID_SIDE = 32
_MARGIN = 1.1  # a crop's side over its mask's
_FOREGROUND_FRACTION = 0.62  # of the kept patches; the others show the silhouette


class MaskedCrops(NamedTuple):
    """B crops on a G x G patch grid, of which the N patches on and next to the mask are kept."""

    pixels: Tensor  # (B, S, S, 3), from 0 to 255
    boxes: Tensor  # (B, 2, 2): corners as fractions of the image's sides, which they may exceed
    patch_indices: Tensor  # (B, N), in row-major order
    coverage: Tensor  # (B, N): the fraction of each kept patch that is on the mask


def compute_boxes(masks: Tensor) -> Tensor:
    """The bounding boxes of `masks` (N, H, W) bool.

    Returns:
        (N, 2, 2): x and y of the top left and bottom right corners, as fractions of W and H.
        An empty mask gets the whole image.
    """
    extents = []
    for occupied in (masks.any(1).byte(), masks.any(2).byte()):
        length = occupied.shape[1]
        extents.append(torch.stack([occupied.argmax(1), length - occupied.flip(1).argmax(1)], 1) / length)
    return torch.stack(extents, 2)


def compute_overlaps(masks: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Compare `masks` (N, ...) with `others` (M, ...), both bool.

    Returns:
        The IoUs (N, M), and the intersections (N, M) as fractions of each of `masks`.
    """
    first, second = masks.flatten(1).float(), others.flatten(1).float()
    intersections, areas = first @ second.T, first.sum(1, keepdim=True)
    unions = areas + second.sum(1) - intersections
    return intersections / unions.clamp_min(1), intersections / areas.clamp_min(1)


def compute_axis_ratios(masks: Tensor, image_size: Tensor) -> Tensor:
    """The minor over the major principal axis (N,) of `masks` (N, h, w), given `image_size` (2,)."""
    weights = masks / masks.sum((1, 2), keepdim=True).clamp_min(1)
    y, x = (torch.linspace(0, 1, length, device=masks.device) for length in masks.shape[1:])
    x, y = (
        each - (weights * each).sum((1, 2), keepdim=True)
        for each in (image_size[0] / image_size[1] * x, y[:, None])
    )
    xx, yy, xy = ((weights * product).sum((1, 2)) for product in (x * x, y * y, x * y))
    mean, deviation = (xx + yy) / 2, ((xx - yy) / 2).hypot(xy)
    return ((mean - deviation).clamp_min(0) / (mean + deviation).clamp_min(1e-9)).sqrt()


def pool_masks(masks: Tensor, grid: tuple[int, int]) -> Tensor:
    """The patches (N, rows * columns) bool that each of `masks` (N, H, W) covers best.

    The threshold is relative to the best covered patch, so that a thin mask keeps some.
    """
    coverage = adaptive_avg_pool2d(masks[:, None].float(), grid).flatten(1)
    return coverage > coverage.amax(1, keepdim=True) / 2


def suppress_overlaps(conflicts: Tensor, scores: Sequence[float]) -> list[int]:
    """Greedy non-maximum suppression, on the host.

    Args:
        conflicts: (N, N) bool, True for the pairs that exclude each other.

    Returns:
        The indices of the items to keep, the highest score first.
    """
    rows, kept = conflicts.tolist(), list[int]()
    for index in sorted(range(len(scores)), key=lambda index: -scores[index]):
        if not any(rows[index][other] for other in kept):
            kept.append(index)
    return kept


def keep_main_component(masks: Tensor, max_gap: int) -> Tensor:
    """Remove from `masks` (N, h, w) bool what is not connected to their densest region.

    Args:
        max_gap: the widest gap that connects, in cells of a 32 x 32 grid.
    """
    coverage = adaptive_avg_pool2d(masks[:, None].float(), _COMPONENT_GRID_SIDE)
    density = avg_pool2d(avg_pool2d(coverage, 5, 1, 2), 5, 1, 2) * coverage
    occupied, reach = (coverage > 0).float(), 1 + max_gap
    reached = (density == density.amax((2, 3), keepdim=True)).float()
    for _ in range(_COMPONENT_GRID_SIDE // reach):
        reached = max_pool2d(reached, 2 * reach + 1, 1, reach) * occupied
    return masks & (interpolate(reached, masks.shape[1:])[:, 0] > 0)


def crop_masks(image: Tensor, logits: Tensor, *, patch_count: int, patch_side: int) -> MaskedCrops:
    """Crop `image` (3, H, W) to each mask, at the largest scale at which `patch_count` patches cover it.

    A thin object therefore gets a finer grid than a compact one, at the same cost.

    Args:
        logits: (B, h, w) over the whole image, positive inside each mask.
    """
    alpha, boxes, patch_indices, coverage = _locate_crops(
        logits, get_image_size(image), patch_count=patch_count, patch_side=patch_side
    )
    colors = avg_pool2d(sample_boxes(image.expand(len(boxes), -1, -1, -1), boxes, 2 * alpha.shape[-1]), 2)
    return MaskedCrops(
        colors.where(alpha, _BACKGROUND_LEVEL).permute(0, 2, 3, 1), boxes, patch_indices, coverage
    )


@replay_as_graph
def _locate_crops(logits: Tensor, image_size: Tensor, *, patch_count: int, patch_side: int) -> MaskedCrops:
    """The crops of `crop_masks`, with their masks (B, 1, S, S) bool in place of their pixels."""
    grid_side, masks = get_grid_side(patch_count), logits > 0
    bounds = compute_boxes(masks)
    patch_areas = (
        masks.float().mean((1, 2)) * image_size[0] * image_size[1] / (_FOREGROUND_FRACTION * patch_count)
    )
    sides = (_MARGIN * ((bounds[:, 1] - bounds[:, 0]) * image_size).amax(1)).maximum(
        grid_side * patch_areas.sqrt()
    )
    radii = sides[:, None] / image_size / 2
    boxes = torch.stack([bounds.mean(1) - radii, bounds.mean(1) + radii], 1)
    alpha = sample_boxes(logits[:, None], boxes, grid_side * patch_side) > 0
    coverage = avg_pool2d(alpha.float(), patch_side)
    proximity = avg_pool2d(avg_pool2d(coverage, 3, 1, 1), 3, 1, 1)
    patch_indices = (coverage + proximity / 10).flatten(1).sort(descending=True, stable=True).indices
    patch_indices = patch_indices[:, :patch_count]
    return MaskedCrops(alpha, boxes, patch_indices, coverage.flatten(1).gather(1, patch_indices))


def get_grid_side(patch_count: int) -> int:
    """The side G of a crop's grid, which has about twice `patch_count` patches."""
    return round(math.sqrt(2 * patch_count))


def sample_boxes(maps: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Resample `maps` (B, C, H, W) within `boxes` (B, 2, 2) to (B, C, side, side), with 0 outside them."""
    steps = (torch.arange(side, device=boxes.device) + 0.5) / side
    x, y = (2 * boxes[:, 0, :, None].lerp(boxes[:, 1, :, None], steps) - 1).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), -1)
    is_inside = (x.abs() <= 1)[:, None, None] & (y.abs() <= 1)[:, None, :, None]
    return grid_sample(maps, grid, padding_mode="border", align_corners=False) * is_inside
