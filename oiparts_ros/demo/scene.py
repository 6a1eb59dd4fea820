"""The demo's images: the Middlebury 2014 motorcycle (Scharstein et al.), as scikit-image ships it.

The right photograph is the exemplar. The left one, which has measured depth, provides the camera frames.
"""

import json
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from math import cos, sin, tau

import cv2
import numpy as np

from oiparts_ros.arrays import Depth, Rgb
from oiparts_ros.errors import UnavailableError
from oiparts_ros.geometry import Intrinsics
from oiparts_ros.library.objects import View

NAME = "motorcycle"
FRAME_SIZE = (640, 480)
# The calibration from scikit-image's documentation, in pixels.
_FOCAL_LENGTH, _PRINCIPAL_POINT, _DISPARITY_OFFSET = 994.978, (311.193, 254.877), 31.086
_BASELINE_M = 0.193001


@dataclass(frozen=True, eq=False)
class Shot:
    """An RGB-D frame, with its depth aligned and in meters."""

    rgb: Rgb
    depth: Depth
    intrinsics: Intrinsics


def exemplar() -> View:
    """A view of the motorcycle with six labeled parts. The outlines are model-labeled."""
    rgb = _load_stereo_pair()[1]
    outlines = json.loads((files(__package__) / "outlines.json").read_bytes())
    labels = np.zeros(rgb.shape[:2], np.uint8)
    for value, polygon in enumerate(outlines.values(), 1):
        cv2.fillPoly(labels, [np.reshape(polygon, (-1, 2))], (value,))
    return View.from_arrays(rgb, labels, list(outlines))


def shot(phase: float = 0.0) -> Shot:
    """A 640 x 480 frame of a camera that rolls, zooms and pans. The motion has period 1 in `phase`."""
    left, _, depth = _load_stereo_pair()
    zoom, roll = 1.02 + 0.02 * sin(tau * phase), 4 * cos(tau * phase)
    # About the optical axis, which preserves depth.
    warp = cv2.getRotationMatrix2D(_PRINCIPAL_POINT, roll, zoom)
    warp[:, 2] += np.divide(FRAME_SIZE, 2) - warp @ (395 + 8 * sin(tau * phase), 256, 1)
    cx, cy = warp @ (*_PRINCIPAL_POINT, 1)
    return Shot(
        cv2.warpAffine(left, warp, FRAME_SIZE, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT),
        cv2.warpAffine(depth, warp, FRAME_SIZE, flags=cv2.INTER_NEAREST),
        Intrinsics(_FOCAL_LENGTH * zoom, _FOCAL_LENGTH * zoom, cx, cy, *FRAME_SIZE),
    )


def load_photograph() -> Shot:
    """The whole left photograph, with its measured depth."""
    left, _, depth = _load_stereo_pair()
    return Shot(left, depth, Intrinsics(_FOCAL_LENGTH, _FOCAL_LENGTH, *_PRINCIPAL_POINT, *depth.shape[::-1]))


@cache
def _load_stereo_pair() -> tuple[Rgb, Rgb, Depth]:
    """The left image, the right image, and the left image's depth."""
    try:
        from skimage.data import stereo_motorcycle
    except ImportError:
        raise UnavailableError(
            'the demo\'s photographs come with scikit-image; pip install ".[demo]"'
        ) from None
    left, right, disparity = stereo_motorcycle()
    return left, right, (_FOCAL_LENGTH * _BASELINE_M / (disparity + _DISPARITY_OFFSET)).astype(np.float32)
