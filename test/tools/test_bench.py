import json
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner
from helpers import dataset_fixtures

from oiparts_ros.cli import main
from oiparts_ros.errors import InputError
from oiparts_ros.tools import bench_scenes
from oiparts_ros.tools.bench_video import Video, resize_shot

REDUCED_SIZES = {
    "bench._MATRIX_SIDE": 64,
    "bench._REPEAT_COUNT": 1,
    "bench.ROUND_COUNT": 1,
    "bench_scaling._MAX_FRAME_COUNT": 1,
    "bench_scaling._OBJECT_COUNT": 2,
    "bench_scaling._PART_COUNTS": (2, 3),
    "bench_scaling._VIEW_COUNT": 2,
    "bench_tracker._FRAME_COUNT": 4,
    "bench_video._MAX_FRAME_COUNT": 3,
}
REFERENCE_CODE = "from unittest.mock import Mock as ReferenceSegmenter"
BASELINE_CODE = """print('{"teach_s": 5, "frame_s": 7}')"""


@pytest.fixture
def run_bench(tmp_path, monkeypatch, fast_detector_flags):
    for name, value in REDUCED_SIZES.items():
        monkeypatch.setattr(f"oiparts_ros.tools.{name}", value)
    monkeypatch.setattr("oiparts_ros.segmenter.load_models", lambda _: dataset_fixtures.load_fast_models())

    def run_with_baseline(baseline_code, *flags):
        (script := tmp_path / "baseline.py").write_text(baseline_code)
        arguments = [dataset_fixtures.write_part_set(tmp_path), "--baseline", script, "--json", *flags]
        return CliRunner().invoke(
            main, ["bench", *map(str, arguments), *fast_detector_flags], catch_exceptions=False
        )

    return run_with_baseline


def parse_rows(result):
    assert result.exit_code == 0, result.output
    return {row["name"]: row for row in map(json.loads, result.stdout.splitlines())}


def write_video(directory, camera):
    """Three frames in the RGB-D layout, in an order that differs from that of their names."""
    rgb, labels = dataset_fixtures.draw_object("lolly", 0)
    dataset_fixtures.save_image(directory / "exemplars" / "view.jpg", rgb)
    dataset_fixtures.save_image(directory / "exemplars" / "view.labels.png", labels)
    names = ["9", "10", "11"]
    for name in names:
        depth = np.full(labels.shape, 100 * int(name), np.uint16)
        dataset_fixtures.save_image(directory / "frames" / f"{name}.jpg", rgb)
        dataset_fixtures.save_image(directory / "frames" / f"{name}.depth.png", depth)
        dataset_fixtures.save_image(directory / "lolly" / f"{name}.instances.png", labels)
    exemplars = [{"name": "view", "category": "lolly", "parts": ["disc", "bar"]}]
    frames = [{"name": name, "camera": camera} for name in names]
    (directory / "index.json").write_text(json.dumps({"exemplars": exemplars, "frames": frames}))
    return directory


def test_the_detector_is_compared_with_the_baseline_script(run_bench):
    rows = parse_rows(run_bench(BASELINE_CODE, "--only=detector", "--only=backbone", "--only=scaling"))
    for name, baseline_ms in (("segment, toy frames", 7000), ("teaching one view", 5000)):
        assert rows[name]["value"] * rows[name]["ratio"] == pytest.approx(baseline_ms)
    scaling_names = {f"segment, {name} taught" for name in ("2 objects", "3 parts", "2 views")}
    assert {"stage: backbone", "one backbone pass", "first click on a frame", *scaling_names} < rows.keys()
    assert "Tracker.update, 1 instance" not in rows


def test_cluttered_frames_are_compared_with_the_reference_script(tmp_path, monkeypatch):
    (script := tmp_path / "reference.py").write_text(REFERENCE_CODE)
    segmenter = Mock()
    durations_s = {segmenter.segment: 0.5}
    monkeypatch.setattr(bench_scenes, "time_call", lambda function, _: durations_s.get(function, 2))
    directory = write_video(tmp_path, None)
    (row,) = bench_scenes.measure_scenes(segmenter, directory, script)
    assert (row.value, row.ratio) == (500, 4)
    script.write_text("")
    with pytest.raises(InputError, match="defines no class ReferenceSegmenter"):
        list(bench_scenes.measure_scenes(segmenter, directory, script))


def test_tracking_is_measured_in_this_process_and_through_a_node(run_bench):
    rows = parse_rows(run_bench(BASELINE_CODE, "--only=tracking", "--results=4"))
    for size in ("640 x 480", "1280 x 720"):
        latency = rows[f"95% of image to labels, {size}"]
        assert latency["value"] * latency["ratio"] == pytest.approx(7000)
        assert rows[f"results with a pose, {size}"]["value"] > 0
    startup = rows["node start to first labels"]
    assert startup["value"] / startup["ratio"] == pytest.approx(7)
    first_result = rows["a new object's first result"]
    detection_ms = rows["one detector pass on the video"]["value"]
    assert first_result["value"] / first_result["ratio"] == pytest.approx(detection_ms)
    assert rows["static scene, largest position jitter"]["value"] > 0
    assert {"Tracker.update, 8 instances", "static scene, node's use of one core"} < rows.keys()
    assert "teaching one view" not in rows


def test_the_stderr_of_a_failing_baseline_script_is_reported(run_bench):
    result = run_bench("raise SystemExit('no weights')")
    assert result.exit_code == 1
    assert "no weights" in result.stderr


def test_a_video_keeps_its_order_and_its_geometry_at_each_size(tmp_path):
    video = Video.from_directory(write_video(tmp_path, {"fx": 100, "fy": 100, "cx": 63.5, "cy": 47.5}))
    assert list(video.exemplars) == ["lolly"]
    assert [shot.depth[479, 639] for shot in video.shots] == pytest.approx([0.9, 1.0, 1.1])
    intrinsics = resize_shot(video.shots[0], (1280, 720)).intrinsics
    assert (intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy) == (1000, 1000, 639.5, 359.5)


def test_a_video_without_a_camera_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"9\.jpg has no camera"):
        Video.from_directory(write_video(tmp_path, None))
