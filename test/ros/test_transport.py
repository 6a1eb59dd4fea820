"""Large images with no DDS setting. Peers in other processes keep Fast DDS's default buffers."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psutil
import pytest
from helpers.node import TIMEOUT_S, publish_until, wait_until
from rclpy.node import Node

from oiparts_ros.errors import UnavailableError
from oiparts_ros.messages.images import decode_labels
from oiparts_ros.ros.client import connect
from oiparts_ros.ros.interfaces import SERVICES
from oiparts_ros.ros.session import PROFILE_PATH, open_ros_context, use_default_dds_profile
from oiparts_ros.tools.harness import use_private_domain

PEER_PRELUDE = "import rclpy; rclpy.init(); node = rclpy.create_node('peer')\n"
CAMERA = """
from oiparts_ros.demo import scene
from oiparts_ros.ros.camera import CameraPublisher, generate_ticks
camera, shot = CameraPublisher(node, with_depth=True), scene.shot()
for _ in generate_ticks(2):
    camera.publish(shot.rgb, shot.depth, shot.intrinsics)
"""
SUBSCRIBER = """
from sensor_msgs.msg import Image
for topic in ("/oiparts/labels", "/oiparts/overlay"):
    node.create_subscription(Image, topic, lambda _: print(flush=True), 5)
rclpy.spin(node)
"""


@contextmanager
def run_peer(code, stop_signal=signal.SIGINT, **options):
    with subprocess.Popen([sys.executable, "-c", PEER_PRELUDE + code], **options) as process:
        try:
            yield process
        finally:
            process.send_signal(stop_signal)


@pytest.mark.parametrize(
    ("environment", "added_variable"),
    [
        ({}, "FASTDDS_DEFAULT_PROFILES_FILE"),
        ({"ROS_DISTRO": "lyrical"}, "FASTDDS_DEFAULT_PROFILES_FILE"),
        ({"ROS_DISTRO": "jazzy"}, "FASTRTPS_DEFAULT_PROFILES_FILE"),
        ({"FASTDDS_DEFAULT_PROFILES_FILE": "robot.xml"}, None),
        ({"FASTRTPS_DEFAULT_PROFILES_FILE": "robot.xml"}, None),
        ({"FASTDDS_BUILTIN_TRANSPORTS": "UDPv4"}, None),
    ],
)
def test_the_users_environment_overrides_the_profile(monkeypatch, environment, added_variable):
    monkeypatch.setattr(os, "environ", dict(environment))
    with use_default_dds_profile():
        assert os.environ == environment | ({added_variable: str(PROFILE_PATH)} if added_variable else {})
    assert os.environ == environment


def test_a_file_in_the_working_directory_overrides_the_profile(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.chdir(tmp_path)
    Path("DEFAULT_FASTRTPS_PROFILES.xml").touch()
    with use_default_dds_profile():
        assert not os.environ


def test_the_node_and_its_client_have_shared_memory_for_whole_images(live_node):
    live_node.client.list_objects()  # the node maps the client's segment to read this request
    mappings = psutil.Process(live_node.process.pid).memory_maps()
    assert (
        sum(
            mapping.path.startswith("/dev/shm/fast") and mapping.size > 3 * 1920 * 1080
            for mapping in mappings
        )
        >= 2
    )


def test_a_call_has_a_default_timeout(monkeypatch):
    monkeypatch.setattr("oiparts_ros.ros.client.CALL_TIMEOUT", 0.5)
    with use_private_domain(), open_ros_context() as context, connect() as client:
        node = Node("oiparts", context=context)  # never spins
        node.create_service(SERVICES["list_objects"], "~/list_objects", lambda _, response: response)
        wait_until(lambda: client.node.count_services("/oiparts/list_objects"))
        with pytest.raises(UnavailableError, match=r"did not answer in 0\.5 s"):
            client.list_objects()
        node.destroy_node()


def test_a_reliable_camera_with_default_buffers_gives_poses(live_node):
    parts = live_node.subscribe("parts")
    with run_peer(CAMERA):
        assert wait_until(lambda: sum(any(part.has_pose for part in message.parts) for message in parts) >= 3)


def test_segment_responds_after_subscribers_stall_and_are_killed(live_node, shot, cup, tmp_path):
    camera, labels = live_node.create_camera(), live_node.subscribe("labels")
    publish = partial(camera.publish, shot.rgb)
    output_paths = [tmp_path / f"subscriber{index}.txt" for index in range(4)]
    with ExitStack() as stack:
        files = [stack.enter_context(path.open("w")) for path in output_paths]
        peers = [stack.enter_context(run_peer(SUBSCRIBER, signal.SIGKILL, stdout=file)) for file in files]
        publish_until(publish, lambda: all(path.stat().st_size > 1 for path in output_paths))
        for peer in peers:
            peer.send_signal(signal.SIGSTOP)
            labels.clear()
            publish_until(publish, lambda: len(labels) >= 3)
            peer.kill()
    live_node.client.teach("cup", *cup, parts=["inside", "handle"])
    with connect(timeout=TIMEOUT_S / 4) as client:
        assert decode_labels(client.segment(shot.rgb).labels).any()
