import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner
from helpers.node import TIMEOUT_S, wait_until
from huggingface_hub import constants

from oiparts_ros.cli import main
from oiparts_ros.ros import discovery
from oiparts_ros.ros.camera import CameraPublisher
from oiparts_ros.ros.client import connect
from oiparts_ros.tools.harness import use_private_domain


@pytest.fixture
def camera_node(monkeypatch):
    """A node for cameras in a private domain. Doctor stops discovery at the first color frame."""
    monkeypatch.setattr(discovery, "_MIN_DISCOVERY_TIME", 0)
    with use_private_domain(), connect() as client:
        yield client.node


@pytest.fixture
def without_ros(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    for name in [name for name in sys.modules if name.split(".")[:2] == ["oiparts_ros", "ros"]]:
        monkeypatch.delitem(sys.modules, name)


def run_command(*arguments):
    """Returns the exit status, and the output with normalized whitespace."""
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


def test_the_weights_check_passes_after_a_download(without_ros):
    exit_status, output = run_command("download")
    assert (exit_status, output.count(" MB in ")) == (0, 2)
    assert run_command("doctor")[1].count("ok weights") == 2


def test_a_failed_download_names_every_model(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    exit_status, output = run_command("download", "--preset", "paper")
    assert exit_status == 1
    assert all(name in output for name in ("stable-diffusion", "dinov2-base", "sam2.1"))


def test_a_camera_that_starts_during_discovery_is_found(camera_node, shot, monkeypatch):
    scans, list_topics = [], discovery.list_image_topics
    monkeypatch.setattr(discovery, "list_image_topics", lambda node: scans.append(None) or list_topics(node))
    with ThreadPoolExecutor() as pool:
        doctor = pool.submit(run_command, "doctor", "--wait", TIMEOUT_S)
        wait_until(lambda: len(scans) >= 3 or doctor.done())
        with CameraPublisher(camera_node, "/late") as camera:
            wait_until(lambda: camera.publish(shot.rgb) and doctor.done(), period=0.2)
    assert "ok ROS /late/image: 640 x 480 rgb8" in doctor.result()[1]


def test_each_error_is_reported_with_its_fix(camera_node, shot, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    (tmp_path / "truncated.oiparts").write_bytes(b"PK")
    with (
        CameraPublisher(camera_node, "/silent"),
        CameraPublisher(camera_node, "/working") as camera,  # its frame ends the discovery
        ThreadPoolExecutor() as pool,
    ):
        doctor = pool.submit(run_command, "doctor", "--library", tmp_path, "--device=cuda:99", "--wait=0")
        wait_until(lambda: camera.publish(shot.rgb) and doctor.done(), period=0.2)
    exit_status, output = doctor.result()
    assert exit_status == 1
    for expected in ("set device to cpu", "`oiparts download`", "truncated.oiparts", "check its driver"):
        assert expected in output


def test_the_other_checks_run_without_ros(without_ros):
    exit_status, output = run_command("doctor")
    assert exit_status == 1
    assert "ok device" in output
    assert "fail ROS this needs ROS 2" in output


@pytest.mark.parametrize(
    ("flags", "expected"), [([], "from_file"), (["--library", "from_flag"], "from_flag")]
)
def test_the_library_defaults_to_that_of_the_parameter_file(
    without_ros, tmp_path, monkeypatch, flags, expected
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "robot.yaml").write_text("/**:\n  ros__parameters:\n    library: from_file\n")
    _, output = run_command("doctor", "--params-file", "robot.yaml", *flags)
    assert f"{expected}: nothing is taught yet" in output
