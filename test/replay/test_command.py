import subprocess
import sys

import pytest
from click.testing import CliRunner
from helpers.bag_fixtures import (
    DEPTH_TOPIC,
    INFO_TOPIC,
    create_camera_info,
    create_depth,
    create_sequence,
    read_result,
    write_bag,
    write_exemplar,
)
from helpers.dataset_fixtures import FAST_FLAGS, load_fast_models
from helpers.node import wait_until

from oiparts_ros.cli import main
from oiparts_ros.cli.commands import replay as replay_command
from oiparts_ros.messages.options import StreamOptions

BLOCK_ROS_IMPORTS = (
    "import sys; sys.modules.update(dict.fromkeys(['rclpy', 'sensor_msgs', 'oiparts_ros.msg']))"
)


@pytest.fixture
def base_arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ["replay", *write_exemplar(tmp_path), *FAST_FLAGS]


def is_writing(output_directory, name):
    return any(output_directory.glob(f".{name}.partial/**/labels/*.png"))


def test_an_invalid_bag_does_not_stop_the_others_and_the_parameter_file_applies(
    base_arguments, tmp_path, monkeypatch
):
    monkeypatch.setattr("oiparts_ros.segmenter.load_models", lambda settings: load_fast_models())
    write_bag(
        tmp_path / "good",
        [
            *create_sequence(1),
            (DEPTH_TOPIC, create_depth(1, stamp_ms=40)),
            (INFO_TOPIC, create_camera_info()),
        ],
    )
    complete_file = write_bag(tmp_path / "complete", create_sequence(4)) / "complete.mcap"
    (tmp_path / "truncated.mcap").write_bytes(complete_file.read_bytes()[:100_000])
    (tmp_path / "bad.mcap").touch()
    (tmp_path / "robot.yaml").write_text(
        "/**: {ros__parameters: {depth_tolerance: 0.05, max_rate: 1.0, tracking: false}}"
    )
    arguments = [
        *base_arguments,
        "bad.mcap",
        "truncated.mcap",
        "good",
        "--out=out",
        "--params-file=robot.yaml",
    ]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 1
    for expected_message in (
        "bad.mcap is empty",
        "truncated.mcap is truncated",
        "truncated: 1/2",
        "1 of 3 bags",
    ):
        assert expected_message in result.stderr
    assert "out/truncated: 2 frames of /cam/color/image" in result.stdout
    part = read_result(tmp_path / "out/good")["parts"][0].parts[0]
    assert (part.has_pose, part.track_id) == (True, 0)


def test_every_stream_option_has_a_flag():
    assert StreamOptions.model_fields.keys() <= {
        parameter.name for parameter in replay_command.command.params
    }


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--outputs=label", "'labels'"),
        ("--depth-tolerance=nan", "depth_tolerance"),
        ("--truth-parts=disc", "needs --truth"),
        ("--truth=masks", "neither a directory nor in the bag"),
        ("--out=.", "would overwrite the input run"),
    ],
)
def test_an_invalid_flag_is_rejected(base_arguments, tmp_path, flag, cause):
    write_bag(tmp_path / "run", create_sequence(1))
    result = CliRunner().invoke(main, [*base_arguments, "run", "--out=out", flag])
    assert result.exit_code != 0
    assert cause in result.stderr


def test_replay_runs_without_ros_and_sigterm_removes_the_partial_result(base_arguments, tmp_path):
    write_bag(tmp_path / "long", create_sequence(2) * 500)
    code = f"{BLOCK_ROS_IMPORTS}; from oiparts_ros.cli import main; main()"
    command = [sys.executable, "-c", code, *base_arguments, "long", "--out=out", "--png"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: is_writing(tmp_path / "out", "long"))
        finally:
            process.terminate()
        assert process.stderr.read().split() == ["long:", "1/1000", "Aborted!"]
    assert process.returncode == 1
    assert not list((tmp_path / "out").iterdir())
