"""Simulated user clicks, for evaluating interactive labeling."""

from typing import TYPE_CHECKING

import cv2
import numpy as np

from oiparts_ros.arrays import UNLABELED, Labels, Mask
from oiparts_ros.errors import InputError
from oiparts_ros.library.objects import View
from oiparts_ros.teaching.clicks import Click

if TYPE_CHECKING:
    from oiparts_ros.teaching.sam import ClickLabeller


def simulate_clicks(labeler: "ClickLabeller", ground_truth: View, clicks_per_part: int) -> View:
    """Labels the image of `ground_truth` with at most `clicks_per_part` clicks on each visible part.

    A part's first click is at its innermost pixel, and each later one at the innermost pixel of its errors.
    """
    if clicks_per_part < 1:
        raise InputError(f"each part needs at least one click, not {clicks_per_part}")
    visible_parts = [part for part, area in ground_truth.areas.items() if area]
    empty_labels = np.zeros_like(ground_truth.labels)
    clicks = [click for part in visible_parts for click in _select_click(ground_truth, empty_labels, part)]
    view = labeler.label(ground_truth.rgb, clicks, ground_truth.parts)
    for part in visible_parts * (clicks_per_part - 1):
        clicks += _select_click(ground_truth, view.labels, part)
        view = labeler.label(ground_truth.rgb, clicks, ground_truth.parts)
    return view


def _select_click(ground_truth: View, prediction: Labels, part: str) -> list[Click]:
    """Returns one corrective click, or none if the prediction of `part` has no error."""
    value = ground_truth.parts.index(part) + 1
    true_mask, predicted_mask = ground_truth.labels == value, prediction == value
    false_negatives = true_mask & ~predicted_mask
    false_positives = predicted_mask & ~true_mask & (ground_truth.labels != UNLABELED)
    distance, x, y, is_positive = max(
        (*_find_innermost_pixel(false_negatives), True), (*_find_innermost_pixel(false_positives), False)
    )
    return [Click(part, x, y, is_positive)] if distance else []


def _find_innermost_pixel(mask: Mask) -> tuple[float, int, int]:
    """Returns the maximum of the distance transform of `mask`, and its x and y."""
    distances = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 5)[1:-1, 1:-1]
    _, max_distance, _, (x, y) = cv2.minMaxLoc(distances)
    return max_distance, x, y
