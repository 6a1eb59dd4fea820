import json

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import dataset_fixtures
from helpers.dataset_fixtures import FAST_FLAGS, FAST_SETTINGS, load_fast_models

from oiparts_ros import Segmenter
from oiparts_ros.cli import main
from oiparts_ros.evaluation import evaluator
from oiparts_ros.evaluation.datasets import read_part_set
from oiparts_ros.library.objects import View


@pytest.fixture
def backbone_calls(monkeypatch):
    """Makes the command use the shared real backbone, and records the input shape of each call."""
    backbone, calls = load_fast_models().backbones[0], []

    def record_call(pixels, prompt):
        calls.append(pixels.shape)
        return backbone(pixels, prompt)

    for name in ("precision", "patch_side", "encode_patches"):
        setattr(record_call, name, getattr(backbone, name))
    monkeypatch.setattr(evaluator, "load_backbones", lambda settings: [record_call])
    return calls


@pytest.fixture
def run_eval(backbone_calls):
    def run(*arguments, exit_code=0):
        result = CliRunner().invoke(main, ["eval", *FAST_FLAGS, *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result

    return run


def parse_rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_the_scores_are_those_of_the_segmenter(run_eval, tmp_path):
    directory = dataset_fixtures.write_part_set(tmp_path, empty_count=1)
    part_set, ious, false_alarms = read_part_set(directory), [], 0
    queries = [part_set.read_view(name) for name in ("2", "3", "empty0")]
    ground_truth = np.array([query.labels for query in queries])
    for exemplar in map(part_set.read_view, ("0", "1")):
        segmenter = Segmenter(loaded=load_fast_models(), **FAST_SETTINGS)
        segmenter.teach("lolly", exemplar.rgb, exemplar.labels, exemplar.parts)
        predictions = np.array([segmenter.segment(query.rgb).labels for query in queries])
        for value in range(3):
            true_mask, predicted_mask = ground_truth == value, predictions == value
            ious.append((true_mask & predicted_mask).sum() / (true_mask | predicted_mask).sum())
        false_alarms += (predictions[-1] > 0).mean() > 0.001
    [row] = parse_rows(run_eval(directory, "--json"))
    assert min(ious) > 0
    assert row["miou"] == pytest.approx(100 * np.mean(ious), abs=0.01)
    assert (row["set"], row["false_alarms"], row["empty_frames"]) == ("toy_lolly", false_alarms, 2)
    assert (row["preset"], row["device"]) == ("realtime", str(segmenter.device))
    assert row["precision"] == segmenter.precision


def test_methods_and_ablations_share_the_features_of_each_image(run_eval, backbone_calls, tmp_path):
    directory = dataset_fixtures.write_part_set(tmp_path, image_count=2, exemplar_count=1)
    rows = parse_rows(run_eval(directory, "--method", "all", "--ablation", "--json"))
    assert len({row["method"] for row in rows}) == 8 + 6
    assert min(row["miou"] for row in rows) > 40
    assert len(backbone_calls) == 2


def test_an_ablation_skips_an_unavailable_backbone_with_a_warning(run_eval, tmp_path):
    directory = dataset_fixtures.write_part_set(tmp_path, image_count=2, exemplar_count=1)
    backbone_flags = ("--backbones", "diffusion,dinov2", "--diffusion-model", tmp_path)
    result = run_eval(directory, *backbone_flags, "--ablation", "--json")
    assert "Skipping the backbone diffusion" in result.stderr
    assert {row["backbones"] for row in parse_rows(result)} == {"dinov2"}


def test_the_tables_and_report_files_agree(run_eval, tmp_path):
    sets = [dataset_fixtures.write_part_set(tmp_path, name) for name in ("toy_lolly", "toy_flag")]
    (sets[0] / "parts.txt").write_text("background\n[/bold]\nbar")
    json_path, html_path = tmp_path / "new" / "scores.json", tmp_path / "new" / "report.html"
    result = run_eval(*sets, "--shots", 2, "--save-json", json_path, "--html", html_path)
    report = json.loads(json_path.read_text())
    [group] = report["groups"]
    assert group["miou"] == pytest.approx(np.mean([row["miou"] for row in report["sets"]]), abs=0.01)
    assert list(report["sets"][0]["trials"]) == ["0+1"]
    cells = next(line.split() for line in result.stdout.splitlines() if line.split()[:1] == ["toy"])
    assert float(cells[2]) == pytest.approx(group["miou"], abs=0.06)
    assert html_path.read_text().count("<img") == 4


@pytest.mark.parametrize("method", ["oiparts", "nearest"])
def test_together_counts_the_parts_of_another_object_as_errors(run_eval, tmp_path, method):
    lolly, flag = (
        dataset_fixtures.write_part_set(tmp_path, name, 3, 1) for name in ("toy_lolly", "toy_flag")
    )
    dataset_fixtures.save_image(flag / "images" / "2.jpg", dataset_fixtures.draw_object("lolly", 2)[0])
    clean, mixed = parse_rows(run_eval(lolly, flag, "--together", "--method", method, "--json"))
    assert clean["other_objects"] < 15 < 35 < mixed["other_objects"]
    assert 15 < mixed["class_miou"] < clean["class_miou"] - 15


def test_saved_episodes_reproduce_the_scores(run_eval, tmp_path):
    voc, path = dataset_fixtures.write_voc(tmp_path, [(1, 2)]), tmp_path / "episodes.json"
    sampled = run_eval(voc, "--episodes", 4, "--seed", 1, "--seed", 2, "--save-episodes", path, "--json")
    assert [list(row["trials"]) for row in parse_rows(sampled)] == [["seed 1", "seed 2"]] * 2
    assert run_eval(voc, "--load-episodes", path, "--json").stdout == sampled.stdout
    assert "omit them" in run_eval(voc, "--load-episodes", path, "--shots", 2, exit_code=2).stderr


def test_simulated_clicks_replace_the_exemplar_labels(run_eval, tmp_path, monkeypatch):
    object_labels = dataset_fixtures.draw_object("lolly", 0)[1]

    def label_clicked_region(self, rgb, clicks, parts):
        """Replaces SAM, which test_clicks.py runs with simulated clicks."""
        (click,) = clicks
        mask = object_labels == object_labels[int(click.y), int(click.x)]
        return View.from_arrays(rgb, mask * np.uint8(parts.index(click.part) + 1), parts)

    monkeypatch.setattr(evaluator.ClickLabeller, "label", label_clicked_region)
    directory = dataset_fixtures.write_part_set(tmp_path, image_count=2, exemplar_count=1)
    dot_labels = np.zeros_like(object_labels)
    row, column = np.argwhere(object_labels == 1).mean(0).astype(int)
    dot_labels[row - 3 : row + 3, column - 3 : column + 3] = 1
    dataset_fixtures.save_image(directory / "labels" / "0.png", dot_labels)
    [labeled], [clicked] = (
        parse_rows(run_eval(directory, "--json", *flags)) for flags in ([], ["--clicks", 1])
    )
    assert (labeled["clicks"], clicked["clicks"]) == (0, 1)
    assert clicked["parts"]["disc"] > labeled["parts"]["disc"] + 20


def test_an_invalid_file_fails_before_any_forward_pass(run_eval, backbone_calls, tmp_path):
    directory = dataset_fixtures.write_part_set(tmp_path)
    (directory / "images" / "3.jpg").write_text("corrupt")
    assert "3.jpg" in run_eval(directory, exit_code=1).stderr
    assert not backbone_calls


def test_an_exemplar_without_parts_is_rejected(run_eval, tmp_path):
    directory = dataset_fixtures.write_part_set(tmp_path, empty_count=1)
    (directory / "exemplars.txt").write_text("empty0")
    assert "empty0.png cannot be an exemplar" in run_eval(directory, exit_code=1).stderr


def test_a_rerun_replaces_its_own_files(run_eval, tmp_path):
    episodes_path, json_path = tmp_path / "episodes.json", tmp_path / "scores.json"
    directory = dataset_fixtures.write_part_set(tmp_path, image_count=3)
    flags = (f"--save-episodes={episodes_path}", f"--save-json={json_path}", f"--html={tmp_path}/report.html")
    run_eval(directory, *flags)
    run_eval(directory, *flags, "--shots", 2)
    assert json.loads(episodes_path.read_text())[0]["support"] == ["0", "1"]
    assert list(json.loads(json_path.read_text())["sets"][0]["trials"]) == ["0+1"]
