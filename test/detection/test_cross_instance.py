"""Teach one physical object, find different ones, and reject a lookalike, in scikit-image's photographs."""

import cv2
import numpy as np
from helpers.synthetic_frames import compute_iou
from skimage import data

COINS = cv2.cvtColor(
    cv2.resize(data.coins(), None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC), cv2.COLOR_GRAY2RGB
)
EXEMPLAR, QUERY = COINS[:170, 250:374], COINS[320:, :272]
# Model-labeled circles: x, y and radius.
TAUGHT_COIN = 60, 102, 45
OTHER_COINS = (88, 74, 39), (204, 70, 44), (228, 212, 43)
LOOKALIKE = 92, 200, 56  # pasted over a fourth coin


def draw_circle(shape, x, y, radius):
    return cv2.circle(np.zeros(shape[:2], np.uint8), (x, y), radius, 1, -1)


def test_other_coins_are_separate_instances_and_a_round_gray_lookalike_is_rejected(segmenter):
    segmenter.teach("coin", EXEMPLAR, draw_circle(EXEMPLAR.shape, *TAUGHT_COIN), ["face"])
    rgb, (x, y, radius) = QUERY.copy(), LOOKALIKE
    wheel = cv2.cvtColor(data.stereo_motorcycle()[0][290:450, 520:680], cv2.COLOR_RGB2GRAY)
    disc = np.zeros(rgb.shape[:2], np.uint8)
    disc[y - radius : y + radius, x - radius : x + radius] = cv2.resize(wheel, (2 * radius, 2 * radius))
    is_lookalike = draw_circle(rgb.shape, x, y, radius + 1) > 0
    rgb[is_lookalike] = disc[is_lookalike, None]
    instances = segmenter.segment(rgb).instances
    assert instances.max() == len(OTHER_COINS)
    assert (instances[is_lookalike] > 0).mean() < 0.05
    for x, y, radius in OTHER_COINS:
        assert compute_iou(instances == instances[y, x], draw_circle(instances.shape, x, y, radius) > 0) > 0.7
