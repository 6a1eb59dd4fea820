import json

import numpy as np
import pytest
from click.testing import CliRunner
from helpers.rgbd_fixtures import CAMERA, mock_segmenter, write_bop_split, write_rgbd_dataset

from oiparts_ros.cli import main
from oiparts_ros.geometry import Intrinsics

METRIC_KEYS = ("f1", "recall", "phantoms_per_100", "part_miou")


@pytest.fixture
def segmenter_state(monkeypatch):
    return mock_segmenter(monkeypatch)


@pytest.fixture
def run_eval(tmp_path, segmenter_state):
    """Returns a function that runs the command and returns its JSON report and standard output."""

    def run(*arguments):
        report_path = tmp_path / "report.json"
        arguments = ["eval", *map(str, arguments), "--save-json", str(report_path)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(report_path.read_text()), result.stdout

    return run


def get_metrics(row):
    return [row[key] for key in METRIC_KEYS]


def test_a_directory_scores_the_mean_over_its_exemplars(run_eval, tmp_path):
    report, output = run_eval(write_rgbd_dataset(tmp_path / "tables"), "--html", tmp_path / "report.html")
    mug_a = [200 / 3, 200 / 3, 50, 50]  # 2 true positives, 1 false negative and 1 phantom in 2 frames
    mug_b = [80, 100, 50, 200 / 3]  # 2 true positives and 1 phantom in 2 frames
    can_a = [200 / 3, 50, 0, 50]  # 1 true positive and 1 false negative in 1 frame
    (mug, can), [group] = report["sets"], report["groups"]
    for row, exemplars in ((mug, [mug_a, mug_b]), (can, [can_a]), (group, [mug_a, mug_b, can_a])):
        assert get_metrics(row) == pytest.approx(np.mean(exemplars, axis=0), abs=0.01)
    assert group["instances"] == {"frames": 5, "ground_truth": 7, "predicted": 7, "matched": 5, "phantoms": 2}
    assert (group["confidence"]["precision"], group["confidence"]["recall"]) == (0.714, 1)
    cells = ["71.1", "72.2", "33.3", "55.6"]
    _, instance_row, confidence_row = (line.split() for line in output.splitlines() if "tables " in line)
    assert (instance_row[3:], confidence_row[3:5]) == (cells, ["0.71", "1.00"])
    assert "".join(f"<td>{cell}</td>" for cell in cells) in (tmp_path / "report.html").read_text()


def test_depth_is_passed_in_meters_unless_it_is_disabled(run_eval, segmenter_state, tmp_path):
    directory = write_rgbd_dataset(tmp_path / "tables")
    assert run_eval(directory)[0]["depth"] is True
    for depth, intrinsics in segmenter_state.calls:
        assert (depth.dtype, intrinsics) == (np.float32, Intrinsics(**CAMERA))
        np.testing.assert_allclose(depth, 0.8)
    (directory / "frames" / "b0.depth.png").unlink()
    assert run_eval(directory, "--no-depth")[0]["depth"] is False
    assert segmenter_state.calls[5:] == [(None, None)] * 5


def test_frames_without_part_labels_have_instance_metrics_only(run_eval, tmp_path):
    directory = write_rgbd_dataset(tmp_path / "video", has_part_labels=False)
    report, output = run_eval(directory, "--only", "video/can", "--html", tmp_path / "report.html")
    [row] = report["sets"]
    assert (get_metrics(row), row["miou"]) == ([50, 50, 100, None], None)
    assert "Instances" in output
    assert "Accuracy" not in output


def test_instances_of_another_object_are_not_counted(run_eval, tmp_path):
    mug, can = run_eval(write_rgbd_dataset(tmp_path / "tables"), "--together")[0]["sets"]
    assert (mug["instances"]["predicted"], can["instances"]["predicted"]) == (0, 1)  # the mock reports cans


def test_bop_split_is_scored_on_the_other_scenes(run_eval, tmp_path):
    scenes = {1: [[(5, 1.0, 512)]], 2: [[(5, 0.6, 300), (5, 0.2, 100), (7, 1.0, 512)]]}
    [row] = run_eval(write_bop_split(tmp_path, scenes))[0]["sets"]
    assert (row["set"], get_metrics(row)) == ("toys/test/obj_000005", [66.67, 100, 100, 50])
