"""Clicks on an image: their validation, and the label image from the masks that they prompt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from oiparts_ros.arrays import BACKGROUND, Labels
from oiparts_ros.errors import InputError
from oiparts_ros.library.names import normalize_name
from oiparts_ros.library.objects import validate_parts
from oiparts_ros.limits import MAX_CLICKS

type MaskLogits = NDArray[Any]  # (h, w) logits over the whole image, positive inside the mask

_CLICK_RADIUS_FRACTION = 1 / 150  # of the image's longer side: within it, a click overrides the model


@dataclass(frozen=True)
class Click:
    """The pixel in column `x` and row `y` is on `part` or, if not `positive`, is not."""

    part: str
    x: float
    y: float
    positive: bool = True


def validate_clicks(
    clicks: Sequence[Click], width: int, height: int, parts: Sequence[str] = ()
) -> tuple[tuple[Click, ...], tuple[str, ...]]:
    """Check `clicks` on an image of `width` x `height` pixels.

    Returns:
        The clicks with normalized part names, and the part names: `parts` if given, otherwise in the
        order of their first click.
    """
    if len(clicks) > MAX_CLICKS:
        raise InputError(f"there are {len(clicks)} clicks; the limit is {MAX_CLICKS}")
    if not any(click.positive for click in clicks):
        raise InputError("no click is on a part; give at least one positive click")
    normalized = tuple(replace(click, part=normalize_name(click.part, "part")) for click in clicks)
    names = validate_parts(parts or list(dict.fromkeys(click.part for click in normalized)))
    for click in normalized:
        if click.part not in names:
            raise InputError(
                f"a click is on {click.part!r}, which is not among {', '.join(names)}; list it too"
            )
        if not (0 <= click.x < width and 0 <= click.y < height):
            raise InputError(
                f"the click on {click.part!r} at ({click.x:g}, {click.y:g}) is outside the {width} x {height}"
                " image; give x and y in pixels from its top left corner"
            )
    return normalized, names


def select_best_mask(
    masks: NDArray[Any], predicted_ious: NDArray[Any], clicks: Sequence[Click]
) -> MaskLogits:
    """The mask with the highest predicted IoU, after a penalty for each click that it contradicts.

    Args:
        masks: (N, h, w) logits.
        predicted_ious: (N,).
        clicks: with x and y as fractions of the image's sides.
    """
    disagreement = sum(abs(expit(_sample_at_click(click, masks)) - click.positive) for click in clicks)
    best: MaskLogits = masks[np.argmax(predicted_ious - disagreement)].copy()
    return best


def find_competing_part(click: Click, masks: Mapping[str, MaskLogits]) -> str | None:
    """The smallest other part that covers a positive `click`, whose x and y are fractions."""
    covering = [
        part
        for part in _sort_parts_by_area(masks)
        if part != click.part and _sample_at_click(click, masks[part]) > 0
    ]
    return covering[-1] if covering and click.positive else None


def merge_masks(
    masks: Mapping[str, MaskLogits], clicks: Sequence[Click], parts: Sequence[str], width: int, height: int
) -> Labels:
    """The label image (height, width). Smaller parts cover larger ones, and `clicks` override both."""
    labels = np.zeros((height, width), np.uint8)
    for part in _sort_parts_by_area(masks):
        smoothed = cv2.GaussianBlur(masks[part], (0, 0), 1)  # uncertain logits have checkerboard artifacts
        labels[cv2.resize(smoothed, (width, height)) > 0] = parts.index(part) + 1
    radius = round(max(width, height) * _CLICK_RADIUS_FRACTION)
    for pass_radius in (radius, 0):  # the second pass restores pixels that another click's disk covered
        for click in clicks:
            x, y, value = int(click.x), int(click.y), parts.index(click.part) + 1
            if (labels[y, x] == value) != click.positive:
                cv2.circle(labels, (x, y), pass_radius, value if click.positive else BACKGROUND, cv2.FILLED)
    return labels


def _sort_parts_by_area(masks: Mapping[str, MaskLogits]) -> list[str]:
    """The part names, largest mask first."""
    return sorted(masks, key=lambda part: -np.count_nonzero(masks[part] > 0))


def _sample_at_click(click: Click, logits: NDArray[Any]) -> NDArray[Any]:
    rows, columns = logits.shape[-2:]
    return logits[..., int(click.y * rows), int(click.x * columns)]
