"""A node with `target_frame`, whose wrist camera moves along the base's y axis."""

import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from geometry_msgs.msg import Quaternion, Transform, TransformStamped, Vector3
from helpers.node import (
    SCRIPT_DIRECTORY,
    SEAT_POSITION,
    TIMEOUT_S,
    call_while_publishing,
    find_seat,
    get_position,
    publish_until,
)
from rclpy.time import Time
from scipy.spatial.transform import Rotation
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.messages.visualization import decode_cloud
from oiparts_ros.ros.interfaces import LATCHED, FindReason

OPTICAL_ROTATION = Quaternion(x=-0.5, y=0.5, z=-0.5, w=0.5)  # z forward and y down, to x forward and z up


def get_expected_position(wrist_y):
    x, y, z = SEAT_POSITION
    return pytest.approx((z, wrist_y - x, -y), abs=0.1)


def create_tf_message(parent, child, stamp_ns, **transform):
    header = Header(stamp=Time(nanoseconds=stamp_ns).to_msg(), frame_id=parent)
    stamped = TransformStamped(header=header, child_frame_id=child, transform=Transform(**transform))
    return TFMessage(transforms=[stamped])


@pytest.fixture(scope="module")
def _robot_node(run_active_node):
    with run_active_node(cameras="[head, wrist]", target_frame="base_link", publish_tf=True) as (_, fixture):
        fixture.teach_motorcycle()
        static_publisher = fixture.client.node.create_publisher(TFMessage, "/tf_static", LATCHED)
        static_publisher.publish(
            create_tf_message("wrist", "camera_optical_frame", 0, rotation=OPTICAL_ROTATION)
        )
        yield fixture


@pytest.fixture
def robot(_robot_node):
    with ExitStack() as cleanup:
        yield replace(_robot_node, cleanup=cleanup)


@pytest.fixture
def publish_image(robot, shot):
    return partial(
        robot.create_camera("/wrist", with_depth=True).publish, shot.rgb, shot.depth, shot.intrinsics
    )


@pytest.fixture
def publish_at(robot, publish_image):
    """Publishes a frame, and then two poses of the wrist that interpolate to `y` at the frame's stamp."""
    publisher = robot.client.node.create_publisher(TFMessage, "/tf", 100)

    def publish(y):
        header = publish_image()
        for offset in (-1, 3):
            stamp_ns = get_stamp_ns(header) + offset * 10**6
            publisher.publish(
                create_tf_message("base_link", "wrist", stamp_ns, translation=Vector3(y=y + offset))
            )
        return header

    return publish


def test_every_output_is_in_the_target_frame_at_the_images_stamp(robot, publish_at):
    recorders = [robot.subscribe(f"wrist/{topic}") for topic in ("cloud", "parts", "detections", "markers")]
    transforms = []
    robot.client.node.create_subscription(TFMessage, "/tf", lambda tf: transforms.extend(tf.transforms), 100)
    for y in (2.0, 5.0):
        cloud, parts, detections, markers = robot.publish_until_outputs(partial(publish_at, y), *recorders)
        seat, points, expected = find_seat(parts), decode_cloud(cloud), get_expected_position(y)
        assert get_position(seat) == expected
        assert np.median(points.xyz[points.id == seat.id], axis=0) == expected

    assert (parts.header.frame_id, parts.pose_frame_id) == ("camera_optical_frame", "base_link")
    assert {each.header.frame_id for each in (cloud, detections, *markers.markers)} == {"base_link"}
    assert seat.pose in [marker.pose for marker in markers.markers]
    by_class = {each.results[0].hypothesis.class_id: each for each in detections.detections}
    assert (by_class["motorcycle/seat"].id, by_class["motorcycle/seat"].bbox.center) == (
        str(seat.track_id),
        seat.pose,
    )

    transforms.clear()
    frame_id = f"wrist/motorcycle_{seat.track_id}/seat"
    transform = publish_until(
        partial(publish_at, y),
        lambda: next((each for each in transforms if each.child_frame_id == frame_id), None),
    )
    assert (transform.header.frame_id, transform.transform.translation.y) == (
        "base_link",
        pytest.approx(seat.pose.position.y, abs=0.1),
    )


def test_a_missing_transform_gives_no_pose_and_a_diagnostic(robot, publish_image):
    parts, detections = robot.subscribe("wrist/parts"), robot.subscribe("wrist/detections")
    status = robot.wait_for_status(
        "camera wrist", lambda status: "transform" in status["message"], publish_image
    )
    assert status["level"] == 1
    assert "base_link" in status["message"]
    parts, detections = robot.publish_until_outputs(publish_image, parts, detections)
    assert {part.has_pose for part in parts.parts} == {False}
    assert detections.detections == []


def test_find_part_and_segment_answer_in_the_requested_frame(robot, publish_at):
    publish = partial(publish_at, 2.0)
    find_part = partial(robot.client.find_part, "motorcycle", "seat", timeout=TIMEOUT_S)
    for target_frame, frame_id, y in (("", "base_link", 2), ("/wrist", "wrist", 0)):
        result = call_while_publishing(publish, find_part, target_frame=target_frame)
        assert result.pose.header.frame_id == frame_id
        assert get_position(result.pose) == get_expected_position(y)
    assert (
        call_while_publishing(publish, find_part, camera="head", timeout=0.5).reason == FindReason.NO_FRAMES
    )

    response = call_while_publishing(publish, robot.client.segment, camera="wrist")
    assert response.pose_frame_id == "base_link"
    assert get_position(find_seat(response)) == get_expected_position(2)


def test_the_example_node_approaches_the_part_along_the_grippers_z_axis(robot, publish_at):
    def run_example(*parameters):
        arguments = [word for each in ("object:=motorcycle", *parameters) for word in ("-p", each)]
        command = [sys.executable, SCRIPT_DIRECTORY / "pick_part", "--ros-args", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=2 * TIMEOUT_S)

    parameters = "part:=seat", "min_confidence:=0.1", "standoff:=0.2", f"timeout:={TIMEOUT_S}.0"
    process = call_while_publishing(partial(publish_at, 2.0), run_example, *parameters)
    assert process.stdout.startswith("pre-grasp in base_link: "), process.stderr
    pre_grasp, grasp = (
        np.array(re.findall(r"-?\d+\.\d+", line), float) for line in process.stdout.splitlines()
    )
    approach = Rotation.from_quat(pre_grasp[3:]).apply([0, 0, 1])
    assert grasp[:3] == get_expected_position(2)
    assert grasp[:3] - pre_grasp[:3] == pytest.approx(0.2 * approach, abs=0.005)

    failure = run_example("part:=sidecar")
    assert (failure.returncode, failure.stdout) == (1, "")
    assert "has no part 'sidecar'" in failure.stderr
