import json
import runpy
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import dataset_fixtures
from helpers.rgbd_fixtures import edit_json, mock_segmenter, write_rgbd_dataset

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "check_accuracy.py"))
CLOSE_UPS = {"queries": 20, "empty_frames": 0, "false_alarms": 0, "miou": 80}
COMPOSITES = CLOSE_UPS | {"queries": 24, "empty_frames": 4}
COUNTS = {"frames": 50, "ground_truth": 20, "predicted": 20, "matched": 18, "phantoms": 0}
RGBD_SCENES = COMPOSITES | {"part_miou": 60, "instances": COUNTS}


@pytest.fixture
def segmenter_state(monkeypatch):
    return mock_segmenter(monkeypatch)


@pytest.fixture
def run_check(tmp_path, segmenter_state):
    dataset_fixtures.write_part_set(tmp_path / "parts")
    dataset_fixtures.write_part_set(tmp_path / "parts", "toy_flag")
    write_rgbd_dataset(tmp_path / "real" / "scenes")
    episodes = [
        {"set": "toy_lolly", "support": ["0"], "queries": ["2"]},
        {"set": "scenes/mug", "support": ["mug_a"], "queries": ["frames/b0", "frames/c0"]},
    ]
    (tmp_path / "episodes.json").write_text(json.dumps(episodes))

    def run(*options, exit_code=0):
        arguments = [str(tmp_path), "--subset", str(tmp_path), *options]
        result = CliRunner().invoke(SCRIPT["main"], arguments, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.output

    return run


def test_updated_scores_pass_until_the_segmenter_regresses(run_check, segmenter_state, tmp_path):
    assert "UPDATE=1" in run_check(exit_code=1)
    assert not segmenter_state.calls
    run_check("--update")
    expected_text = (tmp_path / "expected_scores.json").read_text()
    assert json.loads(expected_text)["scenes"]["instances"]["matched"] == 2
    assert "All 2 groups are within" in run_check()
    segmenter_state.threshold = 255
    assert "scenes: 3 missed instances, expected 1" in run_check(exit_code=1)
    assert (tmp_path / "expected_scores.json").read_text() == expected_text


def test_a_changed_subset_or_missing_set_fails(run_check, tmp_path):
    run_check("--update")
    edit_json(tmp_path / "episodes.json", lambda episodes: episodes[0]["queries"].append("3"))
    assert "has the query counts" in run_check(exit_code=1)
    shutil.rmtree(tmp_path / "parts" / "toy_lolly")
    assert "no set or group is named 'toy_lolly'" in run_check("--update", exit_code=1)


@pytest.mark.parametrize(
    ("expected", "changes", "regressed"),
    [
        (CLOSE_UPS, {"miou": 95}, []),
        (CLOSE_UPS, {"miou": 78}, []),
        (CLOSE_UPS, {"miou": 77.9}, ["miou"]),
        (COMPOSITES, {"miou": 76, "false_alarms": 1}, []),
        (COMPOSITES, {"miou": 75.9, "false_alarms": 2}, ["miou", "false alarms"]),
        (RGBD_SCENES, {"part_miou": 57, "instances": COUNTS | {"matched": 17, "phantoms": 1}}, []),
        (RGBD_SCENES, {"part_miou": 56.9}, ["part_miou"]),
        (RGBD_SCENES, {"instances": COUNTS | {"matched": 16, "predicted": 18}}, ["missed instances"]),
        (RGBD_SCENES, {"instances": COUNTS | {"predicted": 22}}, ["false positives"]),
        (RGBD_SCENES, {"instances": COUNTS | {"phantoms": 2}}, ["phantoms"]),
    ],
)
def test_tolerance_is_two_points_or_one_instance(expected, changes, regressed):
    scores = [SCRIPT["GroupScores"](**fields) for fields in (expected, expected | changes)]
    messages = list(SCRIPT["find_regressions"](*scores))
    assert len(messages) == len(regressed)
    assert all(name in message for name, message in zip(regressed, messages, strict=True))
