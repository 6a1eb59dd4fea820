import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import dataset_fixtures
from helpers.bag_fixtures import IMAGE_TOPIC, LABELS, RGB, create_image, write_bag, write_exemplar
from helpers.dataset_fixtures import FAST_FLAGS, load_fast_models
from PIL import Image

from oiparts_ros.cli import main


@pytest.fixture(autouse=True)
def _use_fast_models(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("oiparts_ros.segmenter.load_models", lambda _: load_fast_models())
    monkeypatch.setattr(
        "oiparts_ros.evaluation.evaluator.load_backbones", lambda _: load_fast_models().backbones
    )


def run_command(*arguments, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def compare_results(*arguments):
    return json.loads(run_command("compare", *arguments, "--json").stdout)


def test_two_replays_are_compared_frame_by_frame(tmp_path):
    messages = [(IMAGE_TOPIC, replace(create_image(), encoding="h264"))]
    for index in range(1, 4):
        for topic, pixels in ((IMAGE_TOPIC, RGB), ("/truth", LABELS)):
            shifted = np.roll(np.fliplr(pixels), index, axis=1)  # a copy of the exemplar would get its labels
            messages.append((topic, create_image(shifted, 100 * index)))
    write_bag(tmp_path / "run", messages)
    arguments = ["replay", "run", *write_exemplar(tmp_path), *FAST_FLAGS, "--truth=/truth", "--png"]
    run_command(*arguments, "--out=a")
    run_command(*arguments, "--out=b", "--no-tracking")
    comparison = compare_results("a/run", "b/run")
    assert comparison["settings"] == [{"setting": "tracking", "a": True, "b": False}]
    a, b = (json.loads((tmp_path / name / "run/replay.json").read_text())["scores"]["miou"] for name in "ab")
    assert {"score": "miou", "a": a, "b": b, "change": round(b - a, 2)} in comparison["scores"]
    changes = {
        index: 100 * np.not_equal(*(Image.open(f"{name}/run/labels/{index:06}.png") for name in "ab")).mean()
        for index in range(1, 4)
    }
    frames = comparison["frames"]
    assert [row["frame"] for row in frames] == sorted(
        filter(changes.get, changes), key=changes.get, reverse=True
    )
    assert frames[0]["changed_pixels"] == pytest.approx(max(changes.values()), abs=1e-3)
    assert frames[0]["a"] > 40
    assert ["tracking", "True", "False"] in map(
        str.split, run_command("compare", "a/run", "b/run").stdout.splitlines()
    )


def test_parts_are_compared_by_name_and_missing_labels_are_reported(tmp_path):
    write_bag(tmp_path / "run", [(IMAGE_TOPIC, create_image())])
    arguments = ["replay", "run", *write_exemplar(tmp_path), *FAST_FLAGS]
    run_command(*arguments, "--out=a")
    run_command(*arguments, "--out=swapped", "--parts=bar,disc")
    run_command(*arguments, "--out=unlabeled", "--outputs=parts")
    comparison = compare_results("a/run", "swapped/run")
    assert [row["setting"] for row in comparison["settings"]] == ["views of lolly"]
    assert comparison["frames"][0]["changed_pixels"] > 10
    assert compare_results("a/run", "a/run")["frames"] == []
    assert "only 0 of 1 frames" in run_command("compare", "a/run", "unlabeled/run").stderr


def test_two_evaluations_are_compared_query_by_query(tmp_path):
    directory = dataset_fixtures.write_part_set(tmp_path, "[red]_lolly", image_count=3, exemplar_count=1)
    table = run_command("eval", directory, *FAST_FLAGS, "--save-json=a.json", "--html=a.html").stdout
    run_command("eval", directory, *FAST_FLAGS, "--save-json=b.json", "--method=nearest", "--temperature=0.5")
    for text in (table, (tmp_path / "a.html").read_text()):
        assert "finder=published tokens=108 refine=False" in text
    comparison = compare_results("a.json", "b.json", "--top=1")
    assert comparison["results"][1]["overrides"]["temperature"] == 0.5
    assert comparison["settings"] == [
        {"setting": "temperature", "a": 0.028, "b": 0.5},
        {"setting": "methods", "a": ["oiparts"], "b": ["nearest"]},
    ]
    a, b = (json.loads((tmp_path / f"{name}.json").read_text()) for name in "ab")
    (miou,) = (row for row in comparison["scores"] if row["score"] == "miou")
    assert (miou["a"], miou["b"]) == (a["sets"][0]["miou"], b["sets"][0]["miou"])
    changes = [
        new["miou"] - old["miou"] for old, new in zip(a["query_scores"], b["query_scores"], strict=True)
    ]
    assert len(changes) == 2
    assert [row["change"] for row in comparison["queries"]] == pytest.approx([max(changes, key=abs)])
    assert directory.name in run_command("compare", "a.json", "b.json").stdout


@pytest.mark.parametrize(
    ("paths", "exit_code", "cause"),
    [
        ((".", "."), 1, "no valid replay.json"),
        (("other.json", "other.json"), 1, "other.json is not a file from `oiparts eval --save-json`"),
        ((".", "other.json"), 2, "two replay result directories"),
    ],
)
def test_other_inputs_are_rejected(tmp_path, paths, exit_code, cause):
    (tmp_path / "other.json").write_text("{}")
    assert cause in run_command("compare", *paths, exit_code=exit_code).stderr
