"""Whether, and where, two aligned images show the same thing."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from oiparts_ros.arrays import Mask, Rgb

CHANGED_LEVEL = 24  # of 255, in some color channel
_MIN_CHANGE_SHAPE = np.ones((3, 3), np.uint8)  # a thinner change is noise, or a moving edge


def find_changes(rgb: Rgb, reference: Rgb, min_shape: NDArray[Any] = _MIN_CHANGE_SHAPE) -> Mask:
    """The regions, at least as large as `min_shape`, in which two aligned images differ in color."""
    is_similar = cv2.inRange(cv2.absdiff(rgb, reference), np.zeros(3), np.full(3, float(CHANGED_LEVEL)))
    changed: Mask = cv2.morphologyEx(is_similar, cv2.MORPH_CLOSE, min_shape) == 0
    return changed


def match_exposure(rgb: Rgb, reference: Rgb) -> Rgb:
    """`rgb` with the median gain that a camera's automatic exposure would have applied."""
    ratios = ((reference[::4, ::4, 1] + np.float32(8)) / (rgb[::4, ::4, 1] + np.float32(8))).ravel()
    gain = np.partition(ratios, len(ratios) // 2)[len(ratios) // 2]
    return cv2.convertScaleAbs(rgb, alpha=min(max(float(gain), 0.5), 2.0))


def compute_correlation(rgb: Rgb, reference: Rgb, mask: NDArray[Any]) -> float:
    """The normalized cross-correlation of two aligned images within `mask` (uint8), from -1 to 1."""
    deviations = [cv2.meanStdDev(each, mask=mask)[1] for each in (rgb, reference)]
    difference = cv2.meanStdDev(cv2.subtract(rgb, reference, dtype=cv2.CV_16S), mask=mask)[1]
    first, second, variance = (float(np.square(each).sum()) for each in (*deviations, difference))
    return float((first + second - variance) / (2 * np.sqrt(first * second) + 1e-6))
