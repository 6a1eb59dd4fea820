import json
from dataclasses import replace

import numpy as np
import pytest
from helpers.bag_fixtures import EPOCH, IMAGE_TOPIC, LABELS, RGB, create_image
from helpers.dataset_fixtures import draw_object
from scipy.spatial.transform import Rotation
from skimage import data

from oiparts_ros.messages.images import decode_labels
from oiparts_ros.replay.track_statistics import TrackEvaluator
from oiparts_ros.results import Legend, Part, Pose, Quaternion, Result, Roi, Vector


def create_video(stamps_ms):
    return [
        (IMAGE_TOPIC, create_image(np.roll(RGB, index, axis=1), stamp_ms))
        for index, stamp_ms in enumerate(stamps_ms)
    ]


def get_first_parts(result):
    return [message.parts[0] for message in result.messages["parts"]]


@pytest.mark.parametrize(
    ("stamps_ms", "expected_ages"),
    [([0, 100, 200], [0, 0.1, 0.2]), ([-EPOCH // 10**6] * 3, [0, 0.001, 0.002])],
    ids=["stamps", "log times for zero stamps"],
)
def test_a_video_is_tracked_from_one_detection(replay, stamps_ms, expected_ages):
    result = replay(create_video(stamps_ms))
    assert [part.track_id for part in get_first_parts(result)] == [1, 1, 1]
    assert [part.detection_age for part in get_first_parts(result)] == pytest.approx(expected_ages, abs=1e-5)
    tracking = json.loads((result.directory / "replay.json").read_text())["tracking"]
    assert (tracking["id_switches"], tracking["dropouts"], tracking["truth_dropouts"]) == (0, 0, None)


@pytest.mark.parametrize("interval_ms", [33, 1000])
def test_unrelated_stills_each_get_their_own_detection(replay, taught_segmenter, interval_ms):
    stills = []
    for index, photograph in enumerate((data.coffee(), data.rocket(), data.astronaut())):
        rgb, labels = draw_object("lolly", index)
        stills.append(np.where(labels[..., None] > 0, rgb, photograph[:288:3, :384:3]))
    result = replay([(IMAGE_TOPIC, create_image(rgb, interval_ms * i)) for i, rgb in enumerate(stills)])
    assert [part.detection_age for part in get_first_parts(result)] == [0, 0, 0]
    for rgb, message in zip(stills, result.messages["labels"], strict=True):
        assert np.mean(decode_labels(message) == taught_segmenter.segment(rgb).labels) > 0.98


def test_active_objects_apply_only_to_their_replay(replay, try_replay, create_segmenter, tmp_path):
    segmenter = create_segmenter()
    segmenter.teach("flag", *draw_object("flag", 0), ["disc", "bar"])
    result = replay(create_video([0]), segmenter=segmenter, active_objects=["flag"])
    assert not any(part.object == "lolly" for part in result.messages["parts"][0].parts)
    assert segmenter.active_objects is None
    result = replay(tmp_path / "run", segmenter=segmenter, active_objects=["lolly"], overwrite=True)
    assert get_first_parts(result)[0].object == "lolly"
    assert "'mug'" in try_replay(tmp_path / "run", active_objects=["mug"], overwrite=True).error


def test_the_reports_name_the_overrides_and_the_track_statistics(replay):
    result = replay([*create_video([0]), ("/truth", create_image(LABELS))], truth="/truth", tracking=False)
    report = json.loads((result.directory / "report.json").read_text())
    expected = {"finder": "published", "tokens": 108, "refine": False, "tracking": False}
    assert result.overrides == report["overrides"] == expected
    assert (report["id_switches"], report["truth_dropouts"]) == (None, 0)
    page = (result.directory / "report.html").read_text()
    assert "finder=published tokens=108 refine=False tracking=False" in page
    assert "<dt>dropouts</dt><dd>0</dd>" in page


def create_result(columns_by_track_id, **part_fields):
    """One square of 10 pixels for each track."""
    instances, parts = np.zeros((10, 100), np.uint8), []
    for instance, (track_id, column) in enumerate(columns_by_track_id.items(), 1):
        instances[:, column : column + 10] = instance
        part = Part("mug", "rim", 1, instance, 1.0, 100, Roi(column, 0, 10, 10), track_id=track_id)
        parts.append(replace(part, **part_fields))
    return Result(np.minimum(instances, 1), instances, tuple(parts), Legend(1, ()))


def compute_statistics(results, ground_truth=None):
    evaluator = TrackEvaluator(has_track_ids=True)
    for index, result in enumerate(results):
        evaluator.add_frame(index / 10, result, ground_truth)
    return evaluator.compute_statistics()


@pytest.mark.parametrize(
    ("frames", "expected_switches", "expected_dropouts"),
    [
        ([{1: 0}, {1: 30}, {1: 60}, {}], 0, 0),
        ([{1: 0}, {}, {}, {1: 50}], 0, 1),
        ([{1: 0}, {}, {2: 2}], 1, 1),
        ([{1: 0, 2: 50}, {1: 50, 2: 0}], 2, 0),
        ([{1: 0}, {2: 50}], 0, 0),
        ([{1: 0}, *[{}] * 11, {2: 0}], 0, 0),
    ],
    ids=["fast motion", "gap", "gap and new id", "swap", "another object", "long absence"],
)
def test_id_switches_and_dropouts_without_ground_truth(frames, expected_switches, expected_dropouts):
    statistics = compute_statistics(map(create_result, frames))
    assert (statistics.id_switches, statistics.dropouts) == (expected_switches, expected_dropouts)


def test_ground_truth_reveals_a_mask_that_drifts_and_a_track_that_never_returns():
    results = map(create_result, [{1: 0}, {1: 5}, {2: 0}, {}, {}])
    statistics = compute_statistics(results, create_result({1: 0}).labels)
    assert (statistics.dropouts, statistics.truth_dropouts, statistics.truth_id_switches) == (0, 2, 1)


@pytest.mark.parametrize("amplitude", [0, 2])
def test_jitter_measures_noise_but_not_steady_motion(amplitude):
    results = []
    for index in range(6):
        value = 10 * index + amplitude * (index % 2)  # in millimeters and degrees
        orientation = Quaternion(*Rotation.from_euler("z", value, degrees=True).as_quat())
        results.append(
            create_result({1: 0}, has_pose=True, pose=Pose(Vector(value / 1000, 0, 1), orientation))
        )
    statistics = compute_statistics(results)
    assert (statistics.position_jitter_mm, statistics.orientation_jitter_deg) == (amplitude, amplitude)
