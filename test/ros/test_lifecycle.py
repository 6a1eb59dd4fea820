"""Tests that need their own node. It runs in this process, unless the test is about signals."""

import gc
import shutil
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cv2
import numpy as np
import pytest
import torch
from helpers.node import (
    TIMEOUT_S,
    call_while_publishing,
    publish_until,
    run_node_fixture,
    run_node_in_process,
    wait_until,
)
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage

from oiparts_ros.detection.paper_detector import PaperDetector
from oiparts_ros.errors import InputError
from oiparts_ros.messages.images import decode_labels
from oiparts_ros.settings import PRESETS


@pytest.fixture
def unconfigured_node(tmp_path):
    with run_node_in_process(tmp_path) as node_and_fixture:
        yield node_and_fixture


def raise_out_of_memory(*_):
    raise torch.OutOfMemoryError("CUDA out of memory")


def test_every_transition_and_recovery_from_out_of_memory(unconfigured_node, shot, monkeypatch):
    node, fixture = unconfigured_node
    with pytest.raises(InputError, match="unconfigured"):
        fixture.client.list_objects()
    fixture.trigger_transitions("configure")
    fixture.wait_for_status("model", lambda status: "nothing is taught" in status["message"])
    fixture.teach_motorcycle()
    with pytest.raises(InputError, match="inactive"):
        fixture.client.segment()

    camera, labels = fixture.create_camera(), fixture.subscribe("labels")
    publish = partial(camera.publish, shot.rgb)
    fixture.trigger_transitions("activate")
    with monkeypatch.context() as patch:
        patch.setattr(PaperDetector, "_search", raise_out_of_memory)
        fixture.wait_for_status("camera", lambda status: "OutOfMemory" in status["last_error"], publish)
    fixture.publish_until_outputs(publish, labels)
    fixture.trigger_transitions("deactivate")
    wait_until(lambda: not camera.has_subscribers)

    model = weakref.ref(node._engine.segmenter.models.backbones[0])
    gc.disable()  # only the node's own collection may free the model
    fixture.cleanup.callback(gc.enable)
    fixture.trigger_transitions("cleanup")
    assert model() is None

    fixture.trigger_transitions("configure", "activate")
    (image,) = fixture.publish_until_outputs(publish, labels)
    assert decode_labels(image).any()  # the motorcycle was loaded from the library
    fixture.trigger_transitions("shutdown")
    wait_until(lambda: not fixture.client.node.count_publishers("/oiparts/labels"))


def test_events_update_the_subscriptions_without_the_timer(start_active_node, shot, monkeypatch):
    monkeypatch.setattr("oiparts_ros.ros.node._GRAPH_POLL_PERIOD", 100 * TIMEOUT_S)
    _, fixture = start_active_node()
    rgb, camera = shot.rgb[::4, ::4], fixture.create_camera()
    response = call_while_publishing(lambda: camera.publish(rgb), fixture.client.segment)
    assert decode_labels(response.labels).shape == rgb.shape[:2]
    wait_until(lambda: not camera.has_subscribers)

    with fixture.client.subscribe_output("labels", lambda _: None):
        wait_until(lambda: camera.has_subscribers)
        best_effort_camera = fixture.create_camera(qos=qos_profile_sensor_data)
        wait_until(lambda: best_effort_camera.has_subscribers)
    fixture.wait_until_unsubscribed("/image")


def test_an_error_in_pose_estimation_gives_parts_without_poses(start_active_node, shot, monkeypatch):
    monkeypatch.setattr("oiparts_ros.geometry.poses.locate", lambda *_: np.linalg.inv(np.zeros((3, 3))))
    _, fixture = start_active_node()
    fixture.teach_motorcycle()
    camera, parts = fixture.create_camera(with_depth=True), fixture.subscribe("parts")
    publish = partial(camera.publish, shot.rgb, shot.depth, shot.intrinsics)

    status = fixture.wait_for_status("camera", lambda status: "LinAlgError" in status["message"], publish)
    (message,) = fixture.publish_until_outputs(publish, parts)
    assert {part.has_pose for part in message.parts} == {False}
    assert status["failed"] == "0"


def test_a_frame_in_progress_during_a_forget_is_published_with_its_own_ids(
    start_active_node, shot, monkeypatch
):
    node, fixture = start_active_node(tracking=False)
    fixture.teach_motorcycle()
    segmenter, forget_calls = node._engine.segmenter, []
    camera, labels = fixture.create_camera(), fixture.subscribe("labels")
    fixture.publish_until_outputs(lambda: camera.publish(shot.rgb), labels)
    pool = fixture.cleanup.enter_context(ThreadPoolExecutor())
    marked_rgb = shot.rgb.copy()
    marked_rgb[0] = 0

    detect = PaperDetector.detect

    def detect_and_forget(detector, rgb):
        result = detect(detector, rgb)
        if np.array_equal(rgb, marked_rgb):
            forget_calls.append(pool.submit(fixture.client.forget, "motorcycle"))
            wait_until(lambda: not segmenter.catalog.objects)
        return result

    monkeypatch.setattr(PaperDetector, "detect", detect_and_forget)
    header = camera.publish(marked_rgb)
    assert decode_labels(wait_until(lambda: labels.find_by_header(header))).any()
    assert [call.result(TIMEOUT_S) for call in forget_calls] == ["forgot 'motorcycle'"]
    (next_labels,) = fixture.publish_until_outputs(lambda: camera.publish(shot.rgb), labels)
    assert not decode_labels(next_labels).any()


def test_output_qos_is_overridden_per_topic_and_the_client_follows(start_active_node, shot):
    topics = ("overlay", "masks/motorcycle/seat", "labels", "masks/motorcycle/front_wheel")
    overrides = {
        f"qos_overrides./oiparts/{topic}.publisher.reliability": "best_effort" for topic in topics[:2]
    }
    _, fixture = start_active_node(**overrides)
    fixture.teach_motorcycle()
    fixture.client.forget("motorcycle")
    fixture.teach_motorcycle()  # recreates the mask publishers, whose parameters are already declared
    camera, node = fixture.create_camera(), fixture.client.node
    fixture.publish_until_outputs(lambda: camera.publish(shot.rgb), *map(fixture.subscribe, topics))
    profiles = [node.get_publishers_info_by_topic(f"/oiparts/{topic}")[-1].qos_profile for topic in topics]
    assert [profile.reliability.name for profile in profiles] == ["BEST_EFFORT"] * 2 + ["RELIABLE"] * 2


def test_unset_parameters_follow_the_preset(tmp_path):
    with run_node_in_process(tmp_path, preset="paper", temperature=1) as (node, _):
        assert node.get_parameter("dinov2_model").value == PRESETS["paper"]["dinov2_model"]
        assert node.get_parameter("temperature").value == 1.0
        assert node.describe_parameter("temperature").floating_point_range


def test_a_restart_with_two_remapped_compressed_cameras_in_a_namespace(live_node, shot, tmp_path):
    library = shutil.copytree(live_node.directory / "library", tmp_path / "library")
    (library / "truncated.oiparts").write_bytes(b"PK")
    arguments = ["-r", "__ns:=/arm", "-r", "head/image:=/mast/color"]
    parameters = {"cameras": ["wrist", "head"], "image_transport": "compressed", "use_sim_time": True}
    topics = {"wrist": "/arm/wrist/image/compressed", "head": "/mast/color/compressed"}
    jpeg = cv2.imencode(".jpg", shot.rgb[..., ::-1])[1].tobytes()

    with run_node_fixture(tmp_path, arguments, "/arm/oiparts", **parameters) as arm:
        assert arm.client.list_objects()[0].ids == live_node.client.list_objects()[0].ids
        node, label_infos = arm.client.node, arm.subscribe("head/label_info")
        publishers = {name: node.create_publisher(CompressedImage, topics[name], 1) for name in topics}
        recorders = {name: arm.subscribe(f"{name}/labels") for name in topics}
        status = arm.wait_for_status("model", lambda status: "truncated.oiparts" in status["message"])
        assert status["level"] == 1
        assert "truncated.oiparts" in arm.log

        def publish():
            for name, publisher in publishers.items():
                image = CompressedImage(format="jpeg", data=jpeg)
                image.header.frame_id = name
                publisher.publish(image)

        publish_until(publish, lambda: all(len(recorder) >= 2 for recorder in recorders.values()))
        for name, recorder in recorders.items():
            assert {image.header.frame_id for image in recorder} == {name}
            assert decode_labels(recorder[0]).any()
        label = wait_until(lambda: label_infos)[0].labels[0]
        assert label.mask_topic == "/arm/oiparts/head/masks/motorcycle/seat"

        arm.process.send_signal(signal.SIGINT)
        assert arm.process.wait(TIMEOUT_S) == 0
        assert "Traceback" not in arm.log


def test_a_typo_is_logged_and_sigterm_during_loading_exits_cleanly(tmp_path):
    with run_node_fixture(tmp_path, libary="x", wheel_base=0.4) as fixture:
        wait_until(lambda: "loading" in fixture.log)
        assert "libary is unknown, and ignored; did you mean library?" in fixture.log
        assert "wheel_base" not in fixture.log
        fixture.process.terminate()
        assert fixture.process.wait(TIMEOUT_S) == 0
        assert "Traceback" not in fixture.log
