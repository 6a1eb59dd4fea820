"""Negative views, corrected frames and tracking, with the default detector and real weights."""

from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from threading import Event

import numpy as np
import pytest
from helpers.synthetic_frames import compose_frame, compute_iou, create_cup_view

from oiparts_ros import Segmenter
from oiparts_ros.detection import Instance, search
from oiparts_ros.detection.view_matching import ViewIndex
from oiparts_ros.errors import InputError
from oiparts_ros.geometry.rois import get_full_roi
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.objects import View

CUP = create_cup_view()
GREEN_CUP = replace(CUP, rgb=CUP.rgb[..., [1, 0, 2]].copy())
FRAME, LABELS = compose_frame((CUP, (170, 240), 230, 10), (GREEN_CUP, (470, 250), 230, 0))
IS_LEFT = np.arange(640) < 320


@pytest.fixture(scope="module")
def shared_segmenter(models):
    segmenter = Segmenter(
        loaded=models, augment=False, tokens=200, detail="never", seed_count=2, prompts=["region"]
    )
    labels = CUP.labels.copy()
    labels[200:202, 100:102] = 3
    segmenter.teach("cup", CUP.rgb, labels, [*CUP.parts, "chip"])
    return segmenter


@pytest.fixture
def segmenter(shared_segmenter):
    yield shared_segmenter
    for view in shared_segmenter.catalog.objects["cup"].views[1:]:
        shared_segmenter.remove_view("cup", view.view_id)


def test_a_negative_view_rejects_a_lookalike_from_another_viewpoint(segmenter):
    rgb, labels = compose_frame((GREEN_CUP, (180, 220), 200, 15), (CUP, (460, 260), 210, -10))
    assert compute_iou((segmenter.segment(rgb).labels > 0) & IS_LEFT, (labels > 0) & IS_LEFT) > 0.3
    segmenter.add_negative_view("cup", FRAME, (LABELS > 0) & ~IS_LEFT)
    prediction = segmenter.segment(rgb).labels > 0
    assert not (prediction & IS_LEFT).any()
    assert compute_iou(prediction, (labels > 0) & ~IS_LEFT) > 0.6


def test_a_negative_view_without_a_mask_rejects_what_the_detector_finds_there(segmenter):
    segmenter.add_negative_view("cup", compose_frame((GREEN_CUP, (470, 250), 230, 0))[0])
    assert not segmenter.segment(compose_frame((GREEN_CUP, (180, 220), 200, 15))[0]).parts


def test_a_part_that_is_too_small_to_learn_is_named(segmenter):
    assert segmenter.find_missed_parts("cup", segmenter.catalog.objects["cup"].views[0].view_id) == ["chip"]


def test_a_correction_holds_in_its_scene_and_only_there():
    labels = LABELS * IS_LEFT
    labels[250:253, 150:153] = 3
    view = View.from_arrays(FRAME, labels, [*CUP.parts, "chip"])
    catalog = Catalog().with_views("cup", (view,), add=False, replace=False)
    index = ViewIndex.from_catalog(catalog)
    wrong_parts, unlabeled = (
        Instance.from_labels(catalog.objects["cup"], LABELS.clip(0, 1) * side, get_full_roi(FRAME.shape), {})
        for side in (IS_LEFT, ~IS_LEFT)
    )
    noisy = (np.roll(FRAME, 6, axis=1) + np.random.default_rng(0).normal(0, 3, FRAME.shape)).clip(0, 255)
    (instance,) = index.apply_corrections(noisy.astype(np.uint8), [wrong_parts, unlabeled])
    assert (instance.labels == 3).sum() == 9
    assert compute_iou(instance.to_mask(FRAME.shape), np.roll(labels, 6, axis=1) > 0) > 0.97

    changed = FRAME.copy()
    changed[200:290, 130:220] = 128  # something covers the labeled cup
    assert index.apply_corrections(changed, [unlabeled]) == []
    (kept,) = index.apply_corrections(changed, [wrong_parts])
    assert kept is wrong_parts


def test_a_track_is_verified_refreshed_and_ended_by_the_real_detector(segmenter):
    tracker = segmenter.create_tracker()
    rgb, labels = compose_frame((CUP, (300, 240), 200, 0))
    ages = [tracker.update(rgb, stamp=0.4 * step).parts[0].detection_age for step in range(12)]
    assert ages == pytest.approx([0.4 * (step % 10) for step in range(12)])
    result = tracker.update(np.roll(rgb, 12, axis=1), stamp=4.8)
    assert {(part.track_id, part.detection_age) for part in result.parts} == {(1, 0)}
    assert compute_iou(result.labels > 0, np.roll(labels, 12, axis=1) > 0) > 0.6
    segmenter.active_objects = []
    assert not tracker.update(rgb, stamp=4.9).parts
    segmenter.active_objects = None


def test_a_background_search_that_is_no_longer_needed_stops_at_its_next_network(segmenter, monkeypatch):
    rgb, _ = compose_frame((CUP, (300, 240), 200, 0))
    has_started, is_reset, propose_close_up = Event(), Event(), search.propose_close_up

    def wait_for_reset(*arguments):
        has_started.set()
        assert is_reset.wait(60)
        return propose_close_up(*arguments)

    with ThreadPoolExecutor(1) as executor:
        tracker = segmenter.create_tracker(executor)
        tracker.update(rgb, stamp=0)
        monkeypatch.setattr(search, "propose_close_up", wait_for_reset)
        for step in (1, 2):
            tracker.update(np.roll(rgb, 12 * step, axis=1), stamp=0.4 * step)
        _, future = tracker._pending
        assert has_started.wait(60)
        tracker.reset()
        is_reset.set()
        assert isinstance(future.exception(60), CancelledError)


def test_live_settings_are_validated(segmenter):
    with pytest.raises(InputError, match="no object is named 'cap'"):
        segmenter.active_objects = ["cap"]
    with pytest.raises(InputError, match="must be a list"):
        segmenter.active_objects = "cup"
    with pytest.raises(InputError, match="min_evidence"):
        segmenter.min_evidence = 2
    segmenter.active_objects = ["cup"]
    segmenter.rename("cup", "mug")
    assert segmenter.active_objects == ["mug"]
    segmenter.rename("mug", "cup")
    segmenter.active_objects = None
