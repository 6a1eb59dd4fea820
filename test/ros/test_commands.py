import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from click.testing import CliRunner
from helpers.node import SEAT_POSITION, TIMEOUT_S, call_while_publishing, run_oiparts, wait_until

from oiparts_ros.cli import main
from oiparts_ros.pictures import encode_png, read_rgb
from oiparts_ros.tools.harness import use_private_domain


def run_command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def run_and_list_imports(*arguments):
    """Runs `oiparts` in a new process. Returns the process, and the top-level packages that it imported."""
    process = run_oiparts(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    return process, {
        line.rpartition("|")[2].strip().partition(".")[0] for line in process.stderr.splitlines()
    }


def test_teach_list_export_forget_and_import(live_node, cup, tmp_path):
    image_path, labels_path, export_path = (
        tmp_path / name for name in ("cup.png", "labels.png", "cup.oiparts")
    )
    image_path.write_bytes(encode_png(cup[0]))
    labels_path.write_bytes(encode_png(cup[1]))

    result = run_command("teach", "--exemplar", image_path, "--labels", labels_path, "--parts", "a,b")
    assert "taught 'cup'" in result.output
    assert run_command("export", "motorcycle", "--out", export_path).exit_code == 0
    assert run_command("export", "cup", "--out", export_path, "--force").exit_code == 0
    assert "--force" in run_command("export", "motorcycle", "--out", export_path).output
    assert run_command("forget", "cup").exit_code == 0
    assert run_command("import", export_path).exit_code == 0
    objects = [json.loads(line) for line in run_command("list", "--json").stdout.splitlines()]
    assert {taught["name"] for taught in objects} == {"motorcycle", "cup"}
    imported = next(taught for taught in objects if taught["name"] == "cup")
    assert (imported["views"], list(imported["parts"])) == (1, ["a", "b"])


def test_views_remove_view_rename_and_restore(live_node, cup, tmp_path):
    live_node.client.teach("cup", cup[0][::2, ::2], cup[1][::2, ::2], parts=["a", "b"], replace=True)
    live_node.client.add_negative_view("cup", cup[0][:100, :100])
    output = run_command("views", "cup", "--json", "--thumbnails", tmp_path / "views").stdout
    positive, negative = map(json.loads, output.splitlines())
    assert (positive["parts"], positive["is_negative"], negative["is_negative"]) == (["a", "b"], False, True)
    assert read_rgb(tmp_path / f"views/view-{positive['view_id']}.jpg").shape == (128, 192, 3)

    assert run_command("remove-view", "cup", negative["view_id"]).exit_code == 0
    assert run_command("rename", "cup", "grip", "--part", "b").exit_code == 0
    assert run_command("rename", "cup", "beaker").exit_code == 0
    live_node.override_parameter("active_objects", ["motorcycle"])
    listing = run_command("list")
    assert "beaker, 1 view, inactive: a (id" in listing.stdout
    assert "motorcycle, 1 view: " in listing.stdout
    assert "`oiparts restore`: beaker" in listing.stderr
    assert run_command("restore", "beaker").exit_code == 0
    expected = f"{positive['view_id']}: a, grip\n{negative['view_id']}: (negative)\n"
    assert run_command("views", "beaker").stdout == expected


def test_find_part_prints_the_pose_or_exits_with_the_reason(live_node, shot):
    publish = partial(live_node.create_camera(with_depth=True).publish, shot.rgb, shot.depth, shot.intrinsics)
    arguments = "find-part", "motorcycle", "seat", "--timeout", TIMEOUT_S
    text = call_while_publishing(publish, run_command, *arguments).stdout
    assert text.startswith("motorcycle/seat in camera_optical_frame: position -0.")
    result = json.loads(call_while_publishing(publish, run_command, *arguments, "--json").stdout)
    assert tuple(result["pose"]["pose"]["position"].values()) == pytest.approx(SEAT_POSITION, abs=0.1)
    assert (result["reason_name"], result["candidates"][0]["name"]) == ("OK", "seat")

    failure = run_command("find-part", "motorcycle", "sidecar", "--json")
    assert (failure.exit_code, json.loads(failure.stdout)["success"]) == (1, False)
    assert "UNKNOWN_PART: 'motorcycle' has no part 'sidecar'" in failure.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["list", "--node", "other", "--timeout", "0.3"], "found no node named /other"),
        (["list", "--node", "a b"], "not a node's name"),
        (["teach", "cup"], "--exemplar FILE, or --click"),
        (["teach", "cup", "--click", "handle"], "handle:320,240"),
        (["teach", "--click", "handle:1,2"], "name the object"),
        (["teach", "--negative"], "NAME --negative"),
        (["rename", "cup", "grip", "--part", ""], "name is empty"),
        (["find-part", "cup", "handle", "--track-id", "-1"], "--track-id"),
        (["node", "--preset", "paper"], "--ros-args"),
        (["objects"], "No such command"),
    ],
)
def test_a_usage_error_names_the_fix(arguments, expected_message):
    with use_private_domain():
        result = run_command(*arguments)
    assert result.exit_code != 0
    assert expected_message in result.output


def test_help_lists_every_command_without_importing_a_slow_library():
    process, packages = run_and_list_imports("--help")
    command_names = [line.split()[0] for line in process.stdout.partition("Commands:\n")[2].splitlines()]
    assert " ".join(command_names) == (
        "bench compare demo doctor download eval export find-part forget import list node remove-view rename "
        "replay restore segment soak studio teach views"
    )
    assert "click" in packages
    assert not packages & {"torch", "rclpy", "numpy", "cv2"}


@pytest.mark.parametrize(
    ("arguments", "expected_response"),
    [
        (["list"], "motorcycle, 1 view"),
        (["teach", "x", "--click", "a:1,1", "--camera", "head"], "no camera is named 'head'"),
    ],
)
def test_client_commands_do_not_import_torch(live_node, arguments, expected_response):
    process, packages = run_and_list_imports(*arguments)
    assert expected_response in process.stdout + process.stderr
    assert "rclpy" in packages
    assert "torch" not in packages


def test_a_client_command_without_ros_names_the_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    monkeypatch.delitem(sys.modules, "oiparts_ros.ros")
    assert 'pip install ".[ros]"' in run_command("list").output


@pytest.mark.parametrize(
    ("parameter", "expected_message"),
    [
        ("tokens:=1", "setting tokens = 1"),
        ("cameras:=[a-b]", "parameter cameras"),
        ("qos_overrides./oiparts/masks/a/b.publisher.reliability:=fast", "reliability = 'fast'"),
        ("no_value", "ROS cannot start"),
    ],
)
def test_the_node_exits_on_an_invalid_parameter(parameter, expected_message):
    with use_private_domain():
        process = run_oiparts("node", "--ros-args", "-p", parameter)
    assert process.returncode == 1
    assert expected_message in process.stderr
    assert "Traceback" not in process.stderr


def test_doctor_passes_with_a_running_node_and_a_camera(live_node, shot):
    camera = live_node.create_camera("/wrist", with_depth=True)
    with ThreadPoolExecutor() as pool:
        library = live_node.directory / "library"
        doctor = pool.submit(run_command, "doctor", "--library", library, "--wait", TIMEOUT_S)
        wait_until(lambda: camera.publish(shot.rgb, shot.depth) and doctor.done(), period=0.2)
    output = " ".join(doctor.result().output.split())
    assert doctor.result().exit_code == 0, output
    assert "library: motorcycle" in output
    assert "oiparts nodes: /oiparts" in output
    assert "ok ROS /wrist/image: 640 x 480 rgb8" in output
    assert "/oiparts/labels" not in output
