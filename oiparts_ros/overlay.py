"""The palette of part colors, and label overlays on images."""

import colorsys
from itertools import groupby

import cv2
import numpy as np

from oiparts_ros.arrays import BACKGROUND, UNLABELED, Labels, Rgb
from oiparts_ros.results import Result

_HUE_STEP = 0.618034  # the golden ratio keeps consecutive ids far apart in hue
_OPACITY = 0.55

# (256, 3) uint8: the color of each id.
PALETTE = np.array(
    [colorsys.hsv_to_rgb((0.5 + index * _HUE_STEP) % 1, 0.85, 255) for index in range(256)], np.uint8
)


def draw_overlay(rgb: Rgb, labels: Labels) -> Rgb:
    """A copy of `rgb` with each part tinted and outlined in its color."""
    colors = cv2.applyColorMap(labels, PALETTE[:, None])
    tinted = cv2.addWeighted(rgb, 1 - _OPACITY, colors, _OPACITY, 0)
    outlines = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    part_mask = cv2.inRange(labels, np.array(BACKGROUND + 1), np.array(UNLABELED - 1))
    return cv2.copyTo(cv2.copyTo(colors, outlines, tinted), part_mask, rgb.copy())


def draw_result(rgb: Rgb, result: Result) -> Rgb:
    """`draw_overlay`, with the name and the track id above each tracked object."""
    overlay, scale = draw_overlay(rgb, result.labels), max(rgb.shape) / 1280
    for _, group in groupby((part for part in result.parts if part.track_id), lambda part: part.instance):
        parts = list(group)
        x, y = (min(part.roi[axis] for part in parts) for axis in (0, 1))
        text, origin = f"{parts[0].object} #{parts[0].track_id}", (x, max(y - 4, round(28 * scale)))
        for color, offset in (((0, 0, 0), 1), ((255, 255, 255), 0)):  # with a shadow
            position = origin[0] + offset, origin[1] + offset
            cv2.putText(overlay, text, position, cv2.FONT_HERSHEY_SIMPLEX, scale, color, 1, cv2.LINE_AA)
    return overlay
