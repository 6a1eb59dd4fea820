import csv
import json
import shutil

import numpy as np
import pytest
from helpers import dataset_fixtures
from helpers.bag_fixtures import EPOCH, LABELS, create_image, create_sequence
from playwright.sync_api import sync_playwright

from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.metrics import TemporalConsistency
from oiparts_ros.messages.images import decode_labels
from oiparts_ros.replay.ground_truth import ClassMapping
from oiparts_ros.replay.scoring import Timeline
from oiparts_ros.results import Legend, PartLabel

GROUND_TRUTH = [dataset_fixtures.draw_object("lolly", index)[1] for index in range(3)]
LEGEND = Legend(1, (PartLabel(3, "mug", "handle"), PartLabel(4, "mug", "rim"), PartLabel(9, "pan", "handle")))


def create_labeled_sequence(labels_by_index):
    return create_sequence(3) + [
        ("/truth", create_image(labels, 100 * index)) for index, labels in labels_by_index.items()
    ]


def read_csv_rows(result):
    with (result.directory / "frames.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def compute_iou(ground_truth, prediction, value):
    true_mask, predicted_mask = np.equal(ground_truth, value), np.equal(prediction, value)
    return 100 * (true_mask & predicted_mask).sum() / (true_mask | predicted_mask).sum()


def test_scores_are_those_of_the_written_labels(replay):
    result = replay(create_labeled_sequence(dict(enumerate(GROUND_TRUTH))), truth="/truth")
    predictions = np.array([decode_labels(message) for message in result.messages["labels"]])
    report = json.loads((result.directory / "report.json").read_text())
    miou = np.mean([compute_iou(GROUND_TRUTH, predictions, value) for value in range(3)])
    assert report["sets"][0]["miou"] == result.scores["miou"] == pytest.approx(miou, abs=0.01)
    assert miou > 60
    assert [float(row["iou lolly/bar"]) for row in read_csv_rows(result)] == pytest.approx(
        [compute_iou(*pair, 2) for pair in zip(GROUND_TRUTH, predictions, strict=True)], abs=0.01
    )
    is_counted = (np.diff(GROUND_TRUTH, axis=0) == 0) & ((predictions[1:] > 0) | (predictions[:-1] > 0))
    assert report["stability"] == pytest.approx(
        100 * np.mean((predictions[1:] == predictions[:-1])[is_counted]), abs=0.01
    )
    assert {"preset", "device", "precision"} <= report.keys()


def test_motion_lowers_the_overlap_and_only_flicker_the_stability():
    before, after = np.array([[1, 1, 1, 0, 0], [0, 1, 1, 1, 0]], np.uint8)
    perfect = TemporalConsistency.from_labels(before, after, before, after)
    flickering = TemporalConsistency.from_labels(before, np.array([0, 1, 0, 1, 0], np.uint8), before, after)
    assert (perfect.overlap, perfect.stability, flickering.stability) == (50, 100, 50)
    assert (perfect + flickering).stability == 75
    assert np.isnan(TemporalConsistency.from_labels(before, after, None, after).stability)


@pytest.mark.parametrize(
    "names",
    [
        {0: "00000", 1: "00001", 2: "00002"},
        {0: "frame_1", 1: "frame_2", 2: "frame_3"},
        {2: "cam0_2_mask"},
        {0: EPOCH, 2: EPOCH + 200 * 10**6},
        {1: f"{EPOCH // 10**9}.100001"},
    ],
    ids=["from 0", "from 1", "sparse", "nanoseconds", "seconds"],
)
def test_label_images_are_matched_to_frames_by_index_or_stamp(replay, taught_segmenter, tmp_path, names):
    for index, name in names.items():
        dataset_fixtures.save_image(
            tmp_path / f"truth/{name}.png",
            taught_segmenter.segment(dataset_fixtures.draw_object("lolly", index)[0]).labels,
        )
    result = replay(create_sequence(3), truth=tmp_path / "truth", tracking=False)
    assert [row["miou"] for row in read_csv_rows(result)] == [
        "100.0" if index in names else "" for index in range(3)
    ]
    assert result.warnings == []


def test_unused_label_images_are_reported(replay, tmp_path):
    dataset_fixtures.save_image(tmp_path / "truth/7.png", LABELS)
    no_report_warning, unused_image_warning = replay(create_sequence(1), truth=tmp_path / "truth").warnings
    assert "no report" in no_report_warning
    assert "7.png" in unused_image_warning


@pytest.mark.parametrize(
    ("invalid_labels", "cause"), [(LABELS[::2], "sizes differ"), (LABELS * 7, "value 7")]
)
def test_invalid_labels_fail_on_the_first_frame_and_warn_on_later_ones(
    try_replay, tmp_path, invalid_labels, cause
):
    assert cause in try_replay(create_labeled_sequence({0: invalid_labels}), truth="/truth").error
    shutil.rmtree(tmp_path / "run")
    (warning,) = try_replay(
        create_labeled_sequence({0: LABELS, 1: invalid_labels}), truth="/truth"
    ).summary.warnings
    assert cause in warning


@pytest.mark.parametrize(
    ("entries", "values", "expected_ground_truth", "expected_prediction"),
    [
        ([], [0, 3, 9, 255], [0, 1, 3, 255], [0, 1, 2, 3]),
        (["rim", "pan/handle"], [0, 1, 2, 255], [0, 1, 2, 255], [0, 3, 1, 2]),
        (["mug=255", "pan = 300"], [0, 255, 300], [0, 1, 2], [0, 1, 1, 2]),
        (["mug"], [0, 255], [0, 1], [0, 1, 1, 2]),
        (["mug"], [0, 1, 255], [0, 1, 255], [0, 1, 1, 2]),
    ],
)
def test_ground_truth_values_and_part_ids_map_to_the_same_classes(
    entries, values, expected_ground_truth, expected_prediction
):
    mapping = ClassMapping(LEGEND, entries)
    assert mapping.map_ground_truth(np.array([values])).tolist() == [expected_ground_truth]
    assert mapping.map_prediction(np.array([[0, 3, 4, 9]], np.uint8)).tolist() == [expected_prediction]


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (["handle"], "ambiguous; use mug/handle, pan/handle"),
        (["lid"], "not taught"),
        (["rim=#ff0000"], "has a color"),
        (["mug", "rim"], "twice"),
    ],
)
def test_invalid_truth_parts_are_rejected(entries, cause):
    with pytest.raises(InputError, match=cause):
        ClassMapping(LEGEND, entries)


def test_the_chart_of_a_long_sequence_has_a_bounded_point_count():
    timeline = Timeline(20_000, ["part"])
    for frame in range(20_000):
        timeline.add_values(frame, [100 * (frame % 2)])
    chart = timeline.render_chart("")
    assert chart.count(",50.0") == 401


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_draws_a_line_for_each_part_and_escapes_names(replay, create_segmenter):
    name = "=<i>disc</i>"
    segmenter = create_segmenter(parts=[name, "bar"])
    result = replay(
        create_labeled_sequence(dict(enumerate(GROUND_TRUTH))),
        truth="/truth",
        truth_parts=[name, "bar"],
        segmenter=segmenter,
    )
    assert list(read_csv_rows(result)[0])[-2] == f"iou {name}"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((result.directory / "report.html").as_uri())
        widths = page.eval_on_selector_all(".timeline path", "all => all.map(line => line.getBBox().width)")
        assert widths == [100, 100, 50, 50]
        assert name in page.inner_text(".timeline figcaption")
        assert page.locator("i").count() == 0
