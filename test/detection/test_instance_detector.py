"""The default detector, with real weights, through `Segmenter`."""

import cv2
import numpy as np
import pytest
from helpers.synthetic_frames import (
    compose_frame,
    compute_iou,
    create_cup_view,
    create_empty_frame,
    create_head_view,
)

from oiparts_ros import Segmenter
from oiparts_ros.arrays import BACKGROUND, UNLABELED
from oiparts_ros.detection.support import get_crop_keys, get_object_keys
from oiparts_ros.errors import InputError
from oiparts_ros.geometry import Intrinsics

CUP, HEAD = create_cup_view(), create_head_view()


@pytest.fixture(scope="module")
def open_segmenter(models, tmp_path_factory):
    """Opens a library with the cup and the head. Their features come from the cache."""
    directory = tmp_path_factory.mktemp("instance_detector")

    def open_segmenter(**settings):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setenv("XDG_CACHE_HOME", str(directory / "cache"))
            return Segmenter(library=directory / "library", loaded=models, **settings)

    segmenter = open_segmenter()
    segmenter.teach_views("cup", [CUP])
    segmenter.teach_views("head", [HEAD])
    return open_segmenter


@pytest.fixture(scope="module")
def taught_segmenter(open_segmenter):
    return open_segmenter()


@pytest.fixture(scope="module")
def single_seed_segmenter(open_segmenter):
    """Twice as fast as `taught_segmenter`, on frames with one object."""
    return open_segmenter(seed_count=1)


@pytest.fixture
def segmenter(models):
    """An empty segmenter with fast settings."""
    return Segmenter(loaded=models, augment=False, seed_count=1)


def get_support_model(segmenter):
    (model,) = segmenter._detector.bank.models
    return model


@pytest.mark.parametrize(("side", "degrees"), [(460, 0), (130, 70), (200, 160)])
def test_objects_are_found_at_any_scale_and_rotation(single_seed_segmenter, side, degrees):
    rgb, ground_truth = compose_frame((CUP, (400, 240), side, degrees))
    result = single_seed_segmenter.segment(rgb)
    assert [(part.object, part.name, part.instance) for part in result.parts] == [
        ("cup", "china", 1),
        ("cup", "coffee", 1),
    ]
    assert min(compute_iou(result.labels == id_, ground_truth == id_) for id_ in (1, 2)) > 0.55


@pytest.mark.parametrize(
    ("shape", "brightness"), [((480, 640), 1), ((480, 640), 0), ((1, 1), 1), ((3, 2000), 1), ((900, 2), 0)]
)
def test_absent_objects_give_an_empty_result(taught_segmenter, shape, brightness):
    result = taught_segmenter.segment(cv2.resize(create_empty_frame(), shape[::-1]) * np.uint8(brightness))
    assert (result.labels.shape, result.labels.any(), result.parts) == (shape, False, ())


def test_several_objects_and_instances_keep_their_own_pixels(taught_segmenter):
    placements = [(CUP, (110, 130), 170, 0), (HEAD, (330, 330), 200, 0), (CUP, (530, 140), 190, 20)]
    result = taught_segmenter.segment(compose_frame(*placements)[0])
    assert len(result.parts) == 6
    for view, (x, y), side, degrees in placements:
        parts = [part for part in result.parts if part.instance == result.instances[y, x]]
        assert tuple(part.name for part in parts) == view.parts
        assert (
            compute_iou(
                result.instances == parts[0].instance, compose_frame((view, (x, y), side, degrees))[1] > 0
            )
            > 0.7
        )
    for part in result.parts:
        mask = (result.labels == part.id) & (result.instances == part.instance)
        assert (part.area, part.roi) == (mask.sum(), cv2.boundingRect(mask.view(np.uint8)))
        assert 0.5 < part.confidence <= 1


def test_an_exemplar_from_a_wide_frame_works_close_up(segmenter):
    segmenter.teach("cup", *compose_frame((CUP, (500, 380), 110, 0)), CUP.parts)
    assert compute_iou(segmenter.segment(CUP.rgb).labels == 2, CUP.labels == 2) > 0.75


def test_unlabeled_pixels_are_not_taught_as_background(segmenter):
    background_weights = []
    for value in (BACKGROUND, UNLABELED):
        labels = np.where(CUP.labels > 0, CUP.labels, value)
        labels[:, 170:] = CUP.labels[:, 170:]
        segmenter.teach("cup", CUP.rgb, labels, CUP.parts, replace=True)
        background_weights.append(get_support_model(segmenter).views.context_labels[:, 0].sum())
    assert background_weights[1] / background_weights[0] == pytest.approx(0.5, abs=0.15)
    assert compute_iou(segmenter.segment(CUP.rgb).labels > 0, CUP.labels > 0) > 0.8


def test_a_listed_part_is_found_once_a_view_shows_it(segmenter):
    segmenter.teach("cup", CUP.rgb, CUP.labels.clip(0, 1), CUP.parts)
    assert [part.name for part in segmenter.segment(CUP.rgb).parts] == ["china"]
    swapped = np.uint8([0, 2, 1])[CUP.labels]
    segmenter.teach("cup", CUP.rgb[::-1], swapped[::-1], CUP.parts[::-1], add=True)
    assert compute_iou(segmenter.segment(CUP.rgb[::-1]).labels == 2, CUP.labels[::-1] == 2) > 0.7


def test_an_exemplar_may_have_no_background(segmenter):
    segmenter.teach("scene", CUP.rgb, np.ones_like(CUP.labels), ["whole"])
    assert segmenter.segment(CUP.rgb).labels.mean() > 0.9


@pytest.mark.parametrize("region", [np.s_[700, 901], np.s_[1, :]], ids=["dot", "line"])
def test_a_part_one_pixel_wide_survives_downscaling(segmenter, region):
    rgb, labels = cv2.resize(CUP.rgb, (2000, 1500)), np.zeros((1500, 2000), np.uint8)
    labels[region] = 1
    segmenter.teach("thin", rgb, labels, ["part"])
    model = get_support_model(segmenter)
    assert model.views.context_labels[:, 1].sum() > 0
    for keys in (get_object_keys(model.views), get_crop_keys(model.views)):
        assert len(keys.features) > 0
        assert keys.features.isfinite().all()
    result = segmenter.segment(rgb)  # may be empty: such a part has no appearance to match
    assert sum(part.area for part in result.parts) == np.count_nonzero(result.labels)
    assert all(0 <= part.confidence <= 1 for part in result.parts)


def test_a_dark_frame_gives_the_object_or_nothing(single_seed_segmenter):
    rgb, ground_truth = compose_frame((CUP, (320, 240), 220, 0))
    noise = np.random.default_rng(0).normal(0, 2, rgb.shape)
    dim, black, empty = (
        (x + noise).clip(0, 255).astype(np.uint8) for x in (rgb * 0.3, 4, create_empty_frame() * 0.1)
    )
    assert compute_iou(single_seed_segmenter.segment(dim).instances == 1, ground_truth > 0) > 0.6
    assert [single_seed_segmenter.segment(each).parts for each in (black, empty)] == [(), ()]


@pytest.mark.parametrize("case", ["truncated", "occluded"])
def test_a_truncated_or_occluded_object_is_one_instance(single_seed_segmenter, case):
    rgb, ground_truth = compose_frame((CUP, (600 if case == "truncated" else 320, 240), 260, 0))
    if case == "occluded":
        for image, color in ((rgb, (224, 172, 150)), (ground_truth, 0)):
            cv2.line(image, (290, 60), (340, 420), color, 18)
    result = single_seed_segmenter.segment(rgb)
    assert {(part.object, part.instance) for part in result.parts} == {("cup", 1)}
    assert compute_iou(result.labels > 0, ground_truth > 0) > 0.55


def test_an_exemplar_may_show_several_instances(segmenter):
    segmenter.teach("cup", *compose_frame((CUP, (150, 200), 200, 0), (CUP, (480, 300), 230, 40)), CUP.parts)
    rgb, ground_truth = compose_frame((CUP, (420, 200), 200, 25))
    assert compute_iou(segmenter.segment(rgb).instances == 1, ground_truth > 0) > 0.7


def test_an_exemplar_may_label_one_part_alone(segmenter):
    rgb, labels = compose_frame((CUP, (200, 280), 240, 0))
    segmenter.teach("cup", rgb, labels == 2, ["coffee"])
    rgb, ground_truth = compose_frame((CUP, (420, 200), 200, 25))
    assert compute_iou(segmenter.segment(rgb).labels > 0, ground_truth == 2) > 0.7


@pytest.mark.parametrize("selection", ["none", "variance"])
def test_teaching_selects_channels_by_the_setting(open_segmenter, selection):
    counts = open_segmenter(selection=selection).count_channels("cup")
    assert list(counts) == ["china", "coffee"]
    assert 0.85 * 384 <= min(counts.values()) <= max(counts.values()) <= 384
    assert (min(counts.values()) == 384) == (selection == "none")


def test_depth_gives_poses(single_seed_segmenter):
    rgb, depth = compose_frame((CUP, (400, 240), 460, 0))[0], np.full((480, 640), 0.8, np.float32)
    parts = single_seed_segmenter.segment(
        rgb, depth=depth, intrinsics=Intrinsics(600, 600, 320, 240, 640, 480)
    ).parts
    assert [part.pose.position.z for part in parts] == pytest.approx([0.8, 0.8])
    with pytest.raises(InputError, match="both depth and intrinsics"):
        single_seed_segmenter.segment(rgb, depth=depth)
