"""Real photographs with model-labeled parts, and frames composited from them."""

import cv2
import numpy as np
from skimage import data

from oiparts_ros.library.objects import View


def create_cup_view():
    rgb = data.coffee()[:340, 130:470]
    labels = np.zeros(rgb.shape[:2], np.uint8)
    cv2.fillPoly(labels, [np.array([(44, 130), (278, 130), (245, 240), (170, 278), (85, 245)])], 1)
    cv2.ellipse(labels, ((160, 113), (238, 192), 0), 1, -1)
    cv2.ellipse(labels, ((158, 143), (164, 94), 0), 2, -1)
    return View.from_arrays(rgb, labels, ["china", "coffee"])


def create_head_view():
    rgb = data.astronaut()[:240, 105:345]
    labels = np.zeros(rgb.shape[:2], np.uint8)
    cv2.ellipse(labels, ((123, 75), (145, 118), 0), 1, -1)
    cv2.ellipse(labels, ((119, 118), (92, 116), 0), 2, -1)
    return View.from_arrays(rgb, labels, ["hair", "face"])


def create_empty_frame():
    return cv2.resize(data.rocket(), (640, 480))


def compose_frame(*placements):
    """A frame and its labels, with each (view, center, side in pixels, degrees) pasted onto the empty one."""
    rgb, ground_truth = create_empty_frame(), np.zeros((480, 640), np.uint8)
    for view, center, side, degrees in placements:
        view_center = np.divide(view.labels.shape[::-1], 2)
        warp = cv2.getRotationMatrix2D(view_center, degrees, side / len(view.labels))
        warp[:, 2] += center - view_center
        cv2.warpAffine(view.rgb, warp, (640, 480), rgb, cv2.INTER_LINEAR, cv2.BORDER_TRANSPARENT)
        ground_truth |= cv2.warpAffine(view.labels, warp, (640, 480), flags=cv2.INTER_NEAREST)
    return rgb, ground_truth


def compute_iou(prediction, ground_truth):
    return (prediction & ground_truth).sum() / (prediction | ground_truth).sum()
