import subprocess
import sys
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from helpers.node import (
    SCRIPT_DIRECTORY,
    SEAT_POSITION,
    TIMEOUT_S,
    find_seat,
    get_position,
    publish_until,
    wait_until,
)

from oiparts_ros.messages.factory import create_ros_message
from oiparts_ros.messages.images import create_image_message
from oiparts_ros.messages.visualization import decode_cloud
from oiparts_ros.ros.interfaces import LATCHED


@pytest.fixture
def parts(live_node, publish_rgbd):
    """Records ~/parts. The node has received depth and camera_info, and the recorder has a result."""
    parts, clouds = live_node.subscribe("parts"), live_node.subscribe("cloud")
    live_node.publish_until_outputs(publish_rgbd, parts, clouds)
    return parts


def publish_array(camera, topic, pixels, header):
    camera.publishers[topic].publish(create_image_message(create_ros_message, pixels, header))
    return header


def test_parts_cloud_and_markers_locate_the_seat(live_node, publish_rgbd):
    recorders = map(live_node.subscribe, ("cloud", "parts", "markers"))
    cloud, parts, markers = live_node.publish_until_outputs(publish_rgbd, *recorders)

    seat, points = find_seat(parts), decode_cloud(cloud)
    assert (seat.has_pose, seat.has_axis) == (True, True)
    assert get_position(seat) == pytest.approx(SEAT_POSITION, abs=0.1)
    assert 0.3 < seat.size.x < 0.8
    assert np.median(points.xyz[points.id == seat.id], axis=0) == pytest.approx(get_position(seat), abs=0.1)
    assert f"motorcycle/seat#{seat.track_id}" in [marker.text for marker in markers.markers]


def test_labels_are_published_at_once_and_parts_wait_for_late_depth(
    live_node, camera, publish_rgbd, parts, shot
):
    assert live_node.get_parameter("depth_wait") > 3  # the default covers a Fast DDS heartbeat period
    live_node.override_parameter("depth_wait", 10.0)
    labels, diagnostics = live_node.subscribe("labels"), live_node.subscribe("/diagnostics")
    live_node.publish_until_outputs(publish_rgbd, labels, parts)

    header = camera.publish(shot.rgb)
    wait_until(lambda: labels.find_by_header(header))
    diagnostics.clear()
    wait_until(lambda: len(diagnostics) >= 2)  # they are one second apart
    assert parts.find_by_header(header) is None
    publish_array(camera, "depth", shot.depth, header)
    assert find_seat(wait_until(lambda: parts.find_by_header(header))).has_pose


def test_sparse_half_resolution_depth_in_millimeters_gives_the_same_position(live_node, camera, parts, shot):
    millimeters = np.nan_to_num(1000 * shot.depth[::2, ::2], posinf=0).astype("<u2")
    millimeters[::3, ::3] = 0
    depth = create_image_message(create_ros_message, millimeters.view(np.uint8))
    depth.width, depth.encoding = 320, "16UC1"

    def publish():
        depth.header = camera.publish(shot.rgb)
        camera.publishers["depth"].publish(depth)
        return depth.header

    (message,) = live_node.publish_until_outputs(publish, parts)
    assert get_position(find_seat(message)) == pytest.approx(SEAT_POSITION, abs=0.1)


def test_depth_from_before_a_jump_back_in_time_is_not_used(live_node, camera, parts, shot):
    live_node.override_parameter("depth_wait", 0.1)
    header = next(message.header for message in parts if find_seat(message).has_pose)
    earlier_header = deepcopy(header)
    earlier_header.stamp.sec -= 100

    live_node.publish_until_outputs(lambda: publish_array(camera, "image", shot.rgb, earlier_header), parts)
    parts.clear()
    (message,) = live_node.publish_until_outputs(
        lambda: publish_array(camera, "image", shot.rgb, header), parts
    )
    assert not find_seat(message).has_pose


def test_zero_stamps_give_poses_only_while_depth_is_published(
    live_node, camera, publish_rgbd, parts, shot, monkeypatch
):
    live_node.override_parameter("depth_wait", 0.1)
    header = create_ros_message("std_msgs/msg/Header", frame_id=camera.create_header().frame_id)
    monkeypatch.setattr(camera, "create_header", lambda: header)
    publish_rgb = partial(camera.publish, shot.rgb)

    def list_recent_pose_flags():
        return [find_seat(message).has_pose for message in parts if message.header == header][-3:]

    publish_until(publish_rgbd, lambda: list_recent_pose_flags() == [True] * 3)
    publish_until(publish_rgb, lambda: list_recent_pose_flags() == [False] * 3)
    live_node.wait_for_status("camera", lambda status: "no depth image" in status["message"], publish_rgb)


def test_unaligned_depth_gives_parts_without_poses_and_a_warning(live_node, camera, parts, shot):
    def publish():
        header = camera.create_header()
        depth_header = deepcopy(header)
        depth_header.frame_id = "depth_optical_frame"
        publish_array(camera, "depth", shot.depth, depth_header)
        return publish_array(camera, "image", shot.rgb, header)

    (message,) = live_node.publish_until_outputs(publish, parts)
    assert not find_seat(message).has_pose
    status = live_node.wait_for_status(
        "camera", lambda status: "aligned_depth_to_color" in status["message"], publish
    )
    assert int(status["without_depth"]) > 0


def test_warns_when_the_depth_publisher_disappears(live_node, camera, publish_rgbd):
    parts = live_node.subscribe("parts")
    publish_until(publish_rgbd, lambda: any(find_seat(message).has_pose for message in parts))
    live_node.client.node.destroy_publisher(camera.publishers.pop("depth"))
    status = live_node.wait_for_status("camera", lambda s: "waiting for depth on /depth" in s["message"])
    assert status["level"] > 0


def test_warns_when_markers_are_requested_and_depth_has_no_publisher(live_node):
    live_node.create_camera()
    live_node.subscribe("markers")
    status = live_node.wait_for_status("camera", lambda s: "waiting for depth on /depth" in s["message"])
    assert status["level"] > 0


def test_camera_info_that_was_latched_before_the_subscription_is_used(live_node, shot):
    live_node.wait_until_unsubscribed("/camera_info")
    camera = live_node.create_camera(with_depth=True, qos=LATCHED)
    camera.publish(shot.rgb, shot.depth, replace(shot.intrinsics, fx=shot.intrinsics.fx / 4))
    parts, expected_x = live_node.subscribe("parts"), pytest.approx(4 * SEAT_POSITION[0], abs=0.25)
    publish_until(
        lambda: camera.publish(shot.rgb, shot.depth),
        lambda: any(find_seat(message).pose.position.x == expected_x for message in parts),
    )


def test_only_live_parameters_change_and_only_within_their_range(live_node):
    live_node.override_parameter("marker_lifetime", 2.0)
    assert not live_node.set_parameter("marker_lifetime", -1.0)
    assert not live_node.set_parameter("marker_lifetime", float("nan"))
    assert not live_node.set_parameter("preset", "paper")
    assert live_node.get_parameter("marker_lifetime") == 2.0


def test_the_example_node_prints_a_pose(live_node, camera, publish_rgbd, shot, tmp_path):
    live_node.override_parameter("depth_wait", 0.1)
    script, output_path = SCRIPT_DIRECTORY / "print_pose", tmp_path / "output"
    parameters = ["object:=motorcycle", "part:=seat", f"max_age:={TIMEOUT_S}.0", "min_confidence:=0.1"]
    command = [sys.executable, script, "--ros-args", *(word for each in parameters for word in ("-p", each))]

    def get_last_line():
        return output_path.read_text().rstrip().rpartition("\n")[2]

    with output_path.open("w") as file, subprocess.Popen(command, stdout=file) as example:
        try:
            publish_until(publish_rgbd, lambda: "motorcycle/seat: at -0." in get_last_line())
            publish_until(lambda: camera.publish(shot.rgb), lambda: "without depth" in get_last_line())
        finally:
            example.terminate()
