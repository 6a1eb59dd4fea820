"""Poses in a fixed frame, from a camera that moves past a static object."""

import numpy as np
import pytest
from helpers.bag_fixtures import (
    CAMERA,
    DEPTH_TOPIC,
    EPOCH,
    IMAGE_TOPIC,
    INFO_TOPIC,
    RGB,
    create_camera_info,
    create_depth,
    create_image,
    create_tf_message,
    write_bag,
    write_ros1_bag,
)
from rosbags.interfaces import QosDurability
from rosbags.rosbag2 import Reader

from oiparts_ros.messages.options import StreamOptions
from oiparts_ros.replay.bag_reader import open_bag
from oiparts_ros.replay.frames import read_frames
from oiparts_ros.replay.options import ReplayOptions
from oiparts_ros.replay.topics import select_input_channels
from oiparts_ros.utils.warning_aggregator import WarningAggregator

STEP_PIXELS = 2
STEP_METERS = STEP_PIXELS / CAMERA.fx  # at a depth of 1 m
MOUNT = "/tf_static", create_tf_message("wrist", "optical", (0, 0, 0.5))


def create_wrist_transform(step, interval_ms=100):
    return "/tf", create_tf_message("base", "wrist", (step * STEP_METERS, 0, 0), round(step * interval_ms))


def create_frame(step, interval_ms=100):
    stamp_ms = step * interval_ms
    rgb = np.roll(RGB, -STEP_PIXELS * step, axis=1)
    return [(IMAGE_TOPIC, create_image(rgb, stamp_ms)), (DEPTH_TOPIC, create_depth(1, stamp_ms))]


def create_moving_camera_messages(frame_count):
    """Each transform is stamped between two frames, and recorded after the second of them."""
    messages = [(INFO_TOPIC, create_camera_info())]
    for step in range(frame_count):
        messages += [*create_frame(step), create_wrist_transform(step - 0.5)]
    return [*messages, create_wrist_transform(frame_count - 0.5), MOUNT]


def get_disc_positions(result):
    positions = [message.parts[0].pose.position for message in result.messages["parts"]]
    return np.array([(position.x, position.y, position.z) for position in positions])


@pytest.mark.parametrize("write_function", [write_bag, write_ros1_bag])
def test_a_static_object_stays_fixed_in_the_target_frame(replay, tmp_path, write_function):
    bag = write_function(tmp_path / "run.bag", create_moving_camera_messages(6))
    optical_positions = get_disc_positions(replay(bag))
    result = replay(bag, target_frame="base", overwrite=True)
    assert result.warnings == []
    assert np.ptp(optical_positions[:, 0]) == pytest.approx(5 * STEP_METERS, abs=0.005)
    assert np.abs(get_disc_positions(result) - optical_positions[0] - (0, 0, 0.5)).max() < 0.003
    assert {message.pose_frame_id for message in result.messages["parts"]} == {"base"}
    for topic in ("detections", "cloud"):
        assert [message.header.frame_id for message in result.messages[topic]] == ["base"] * 6
    assert [message.transforms[0].transform.translation.x for message in result.messages["/tf"]] == [
        (step - 0.5) * STEP_METERS for step in range(7)
    ]


def test_the_result_has_the_part_frames_and_latches_all_static_transforms(replay):
    tool = "/tf_static", create_tf_message("wrist", "tool", (0, 0, 0.1))
    result = replay([tool, *create_moving_camera_messages(1)], target_frame="base", publish_tf=True)
    edges = {
        (transform.header.frame_id, transform.child_frame_id)
        for message in result.messages["/tf"]
        for transform in message.transforms
    }
    assert edges == {("base", "wrist"), ("base", "lolly_1/disc"), ("base", "lolly_1/bar")}
    assert {each.child_frame_id for each in result.messages["/tf_static"][-1].transforms} == {
        "tool",
        "optical",
    }
    with Reader(result.directory) as reader:
        (qos,) = reader.topics["/tf_static"].connections[0].ext.offered_qos_profiles
        log_times = [log_time for _, log_time, _ in reader.messages()]
    assert qos.durability == QosDurability.TRANSIENT_LOCAL
    assert log_times == sorted(log_times)


def test_a_missing_transform_gives_no_pose_and_a_warning(replay):
    result = replay([*create_moving_camera_messages(1), *create_frame(1)], target_frame="base")
    assert [message.parts[0].has_pose for message in result.messages["parts"]] == [True, False]
    assert [len(message.detections) for message in result.messages["detections"]] == [2, 0]
    (warning,) = result.warnings
    assert "frame 1: the nearest transform from 'wrist' to 'base' is -0.050 s" in warning


def test_a_target_frame_without_depth_gives_a_warning(replay):
    (warning,) = replay([(IMAGE_TOPIC, create_image())], target_frame="base").warnings
    assert "no depth topic" in warning


def test_the_pose_is_kept_when_the_next_frame_comes_after_the_buffer_history(tmp_path):
    messages = [(INFO_TOPIC, create_camera_info()), MOUNT]
    for step in range(81):
        messages += create_frame(step, 1000) if step % 40 == 0 else []
        messages.append(create_wrist_transform(step, 1000))
    with open_bag(write_bag(tmp_path / "run", messages), tmp_path) as bag:
        channels = select_input_channels(bag, ReplayOptions())
        frames = list(read_frames(bag, channels, StreamOptions(target_frame="base"), WarningAggregator()))
    assert [frame.stamp - EPOCH / 1e9 for frame in frames] == [0, 40, 80]
    assert [frame.camera_pose.get_pose()[0, 3] / STEP_METERS for frame in frames] == pytest.approx(
        [0, 40, 80]
    )
