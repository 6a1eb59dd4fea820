"""Type aliases for the arrays that layers exchange, and the reserved label values."""

from typing import Any

from numpy.typing import NDArray

type Rgb = NDArray[Any]  # (H, W, 3) uint8
type Labels = NDArray[Any]  # (H, W) uint8
type Mask = NDArray[Any]  # (H, W) bool
type Depth = NDArray[Any]  # (H, W) float32, meters

BACKGROUND = 0
UNLABELED = 255


def compute_part_mask(labels: Labels) -> Mask:
    """True where `labels` is neither `BACKGROUND` nor `UNLABELED`."""
    mask: Mask = (labels != BACKGROUND) & (labels != UNLABELED)
    return mask
