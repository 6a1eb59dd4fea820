"""Regions of interest, and the grouping of a mask's connected components into instances."""

from collections.abc import Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from oiparts_ros.arrays import Labels, Mask
from oiparts_ros.results import Roi

_MAX_COMPONENTS = 32
_MAX_GAP = 0.12  # between the components of one instance, as a fraction of the larger one's side


def get_full_roi(shape: tuple[int, ...]) -> Roi:
    return Roi(0, 0, shape[1], shape[0])


def compute_roi(mask: Mask) -> Roi:
    return Roi(*cv2.boundingRect(mask.view(np.uint8)))


def compute_extent(mask: Mask) -> float:
    """The longer side of the bounding box of `mask` (H, W), divided by sqrt(H * W)."""
    return float(max(compute_roi(mask)[2:]) / mask.size**0.5)


def expand_roi(roi: Roi, scale: float, shape: tuple[int, ...], min_side: int = 48) -> Roi:
    """A square around `roi` of `scale` times its longer side, shifted and clipped to the image `shape`."""
    side = round(max(roi.width * scale, roi.height * scale, min_side))
    width, height = min(side, shape[1]), min(side, shape[0])
    x = min(max(roi.x_offset + (roi.width - width) // 2, 0), shape[1] - width)
    y = min(max(roi.y_offset + (roi.height - height) // 2, 0), shape[0] - height)
    return Roi(x, y, width, height)


def group_components(mask: Mask) -> list[Mask]:
    """Merges the connected components of `mask` (H, W) that are within `_MAX_GAP` of each other.

    Returns:
        One (H, W) mask for each group, in descending order of its largest component's area.
    """
    _, components, statistics, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    order = 1 + np.argsort(-statistics[1:, cv2.CC_STAT_AREA], stable=True)[:_MAX_COMPONENTS]
    remaining, groups = order.tolist(), []
    while remaining:
        group, nearby = np.zeros_like(mask), remaining[:1]
        while nearby:
            group |= np.isin(components, nearby)
            remaining = [index for index in remaining if index not in nearby]
            if not remaining:
                break
            distances = cv2.distanceTransform((~group).view(np.uint8), cv2.DIST_L2, 3)
            reached_indices = set(
                np.unique(components[distances <= _MAX_GAP * max(compute_roi(group)[2:])]).tolist()
            )
            nearby = [index for index in remaining if index in reached_indices]
        groups.append(group)
    return groups


def keep_largest_instance(logits: NDArray[Any]) -> NDArray[Any]:
    """Returns `logits` (H, W), made negative outside their largest group of connected components."""
    mask = next(iter(group_components(logits > 0)), False)
    return np.where(mask, logits, -np.abs(logits))


def pool_labels(labels: Labels, values: Iterable[int], grid: tuple[int, int]) -> NDArray[Any]:
    """Downsamples `labels` (H, W) to soft labels on a `grid` of (rows, columns) patches.

    Returns:
        (rows, columns, len(values)): the fraction of each patch that has each label value.
    """
    masks = ((labels == value).astype(np.float32) for value in values)
    return np.dstack([cv2.resize(mask, grid[::-1], interpolation=cv2.INTER_AREA) for mask in masks])
