from concurrent.futures import ThreadPoolExecutor
from math import nan

import cv2
import numpy as np
import pytest
from helpers.synthetic_frames import compute_iou

from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.simulated_clicks import simulate_clicks
from oiparts_ros.library.objects import View
from oiparts_ros.teaching.clicks import Click, validate_clicks
from oiparts_ros.teaching.sam import ClickLabeller

CLICKS = [Click("handle", 228, 120), Click("body", 130, 120)]


@pytest.fixture(scope="module")
def mug():
    """A uniformly colored mug, so that only shape distinguishes its parts."""
    labels = np.zeros((240, 320), np.uint8)
    cv2.ellipse(labels, (185, 120), (43, 40), 0, -90, 90, 1, 15)
    cv2.rectangle(labels, (80, 50), (185, 190), 2, cv2.FILLED)
    colors = np.array([(200, 190, 170), (150, 30, 30), (150, 30, 30)])
    shading = np.where(labels == 2, 1.2 - ((np.arange(320) - 125) / 75) ** 2, 1)
    rgb = colors[labels] * shading[..., None] + np.random.default_rng(0).normal(0, 3, (240, 320, 3))
    return View.from_arrays(rgb.clip(0, 255).astype(np.uint8), labels, ["handle", "body"])


@pytest.fixture(scope="module")
def labeler():
    return ClickLabeller()


def compute_min_iou(view, ground_truth):
    return min(compute_iou(view.labels == value, ground_truth.labels == value) for value in (1, 2))


@pytest.mark.parametrize("clicks", [CLICKS, CLICKS[::-1]])
def test_a_click_on_the_handle_gives_the_handle(labeler, mug, clicks):
    view = labeler.label(mug.rgb, clicks, ["handle", "body", "lid"])
    assert compute_min_iou(view, mug) > 0.8
    assert view.areas["lid"] == 0


def test_a_negative_click_removes_pixels_and_can_be_undone(labeler, mug):
    before = labeler.label(mug.rgb, CLICKS)
    assert labeler.label(mug.rgb, [*CLICKS, Click("body", 100, 70, positive=False)]).labels[70, 100] == 0
    assert before.labels[70, 100] == 2
    assert labeler.label(mug.rgb.copy(), CLICKS).digest == before.digest


def test_concurrent_calls_do_not_interfere(labeler, mug):
    click_lists = [CLICKS, CLICKS[1:]] * 2
    with ThreadPoolExecutor(4) as pool:
        digests = [
            view.digest for view in pool.map(lambda clicks: labeler.label(mug.rgb, clicks), click_lists)
        ]
    assert digests == [labeler.label(mug.rgb, clicks).digest for clicks in click_lists[:2]] * 2
    assert digests[0] != digests[1]


def test_simulated_clicks_approximate_the_labels(labeler, mug):
    assert compute_min_iou(simulate_clicks(labeler, mug, 3), mug) > 0.85


def test_an_image_modified_in_place_is_encoded_again(labeler, mug):
    rgb = mug.rgb.copy()
    labeler.prepare(rgb)
    rgb[:] = mug.rgb[:, ::-1]
    view = labeler.label(rgb, [Click(click.part, 319 - click.x, click.y) for click in CLICKS])
    assert compute_min_iou(view, View(rgb, mug.labels[:, ::-1], mug.parts)) > 0.8


def test_parts_are_ordered_by_their_first_click():
    assert validate_clicks([Click("rim ", 1, 1), Click("base", 2, 2), Click("rim", 3, 3)], 9, 9)[1] == (
        "rim",
        "base",
    )


@pytest.mark.parametrize(
    ("clicks", "parts", "message"),
    [
        ([], (), "positive click"),
        ([Click("rim", 1, 1, positive=False)], (), "positive click"),
        ([Click("rim", 320, 1)], (), "outside the 320 x 240"),
        ([Click("rim", 1, nan)], (), "outside"),
        ([Click("", 1, 1)], (), "empty"),
        ([Click("rim", 1, 1)], ["handle"], "not among handle"),
        ([Click("rim", 1, 1)] * 257, (), "limit"),
    ],
)
def test_invalid_clicks_are_rejected(labeler, mug, clicks, parts, message):
    with pytest.raises(InputError, match=message):
        labeler.label(mug.rgb, clicks, parts)
