import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from oiparts_ros.geometry import Intrinsics
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.poses import locate_in_frame
from oiparts_ros.geometry.transforms import create_transform
from oiparts_ros.messages.images import decode_labels
from oiparts_ros.messages.options import StreamOptions
from oiparts_ros.messages.outputs import SPATIAL_TOPICS, OutputBuilder, SegmentedFrame, get_output_topics
from oiparts_ros.messages.parts import LABEL_INFO, create_label_info_message
from oiparts_ros.messages.transforms import TF_MESSAGE, TF_TOPIC
from oiparts_ros.messages.visualization import decode_cloud
from oiparts_ros.results import Legend, Part, PartLabel, Result, Roi

LEGEND = Legend(7, (PartLabel(3, "mug", "wrap-grasp"), PartLabel(4, "mug", "rim")))
CALIBRATED_DEPTH = CalibratedDepth(
    np.full((60, 80), 2, np.float32), Intrinsics(100, 100, 39.5, 29.5), (60, 80)
)


@pytest.fixture
def frame(create_message):
    labels = np.zeros((60, 80), np.uint8)
    labels[20:40, 10:70] = 3
    part = Part("mug", "wrap-grasp", 3, 1, np.float32(0.75), np.int64(1200), Roi(10, 20, 60, 20))
    header = create_message(
        "std_msgs/msg/Header", frame_id="camera", stamp=create_message("builtin_interfaces/msg/Time", sec=5)
    )
    rgb = np.full((60, 80, 3), (10, 20, 30), np.uint8)
    return SegmentedFrame(header, rgb, Result(labels, labels // 3, (part,), LEGEND))


def locate_frame(frame, depth, track_id=0):
    result = replace(frame.result, parts=(replace(frame.result.parts[0], track_id=track_id),))
    return replace(frame, result=locate_in_frame(result, depth))


def test_every_output_round_trips_through_serialization(create_message, frame, round_trip):
    from sensor_msgs.msg import PointField

    outputs, message_types = OutputBuilder(create_message), get_output_topics(LEGEND)
    frame, options = locate_frame(frame, CALIBRATED_DEPTH), StreamOptions(marker_lifetime=1.5)
    built = dict(outputs.build_image_outputs(frame))
    built |= outputs.build_spatial_outputs(frame, CALIBRATED_DEPTH, options)
    received = {
        topic: round_trip(built[topic], message_type) for topic, message_type in message_types.items()
    }

    assert next(iter(built)) == "labels"
    assert {
        (message.header.frame_id, message.header.stamp.sec)
        for topic, message in received.items()
        if topic != "markers"
    } == {("camera", 5)}
    assert np.array_equal(decode_labels(received["masks/mug/wrap_grasp"]), frame.result.labels * 85)
    assert not decode_labels(received["masks/mug/rim"]).any()
    (part,) = received["parts"].parts
    assert (received["parts"].revision, part.confidence, part.area, part.roi.x_offset) == (7, 0.75, 1200, 10)
    assert (part.pose.position.z, part.size.x) == pytest.approx((2, 1.2), abs=0.1)

    delete_all, box, name = received["markers"].markers
    assert (delete_all.action, box.type, name.type) == (delete_all.DELETEALL, box.CUBE, name.TEXT_VIEW_FACING)
    assert (box.pose, name.text, box.lifetime.nanosec) == (part.pose, "mug/wrap-grasp", 500_000_000)
    assert box.scale.z > 0

    cloud, formats = received["cloud"], {PointField.FLOAT32: "<f", PointField.UINT16: "<H"}
    first_point = {
        field.name: np.frombuffer(cloud.data, formats[field.datatype], 1, field.offset)
        for field in cloud.fields
    }
    assert (first_point["z"], first_point["id"], first_point["instance"], first_point["rgb"].view("<u4")) == (
        2,
        3,
        1,
        0x0A141E,
    )
    assert len(cloud.data) == cloud.width * cloud.point_step


def test_only_requested_outputs_are_built(create_message, frame):
    outputs = OutputBuilder(create_message, {"overlay", "markers", "cloud"}.__contains__)
    built = dict(
        [*outputs.build_image_outputs(frame), *outputs.build_spatial_outputs(frame, None, StreamOptions())]
    )
    assert list(built) == ["overlay", "markers"]
    assert len(built["markers"].markers) == 1  # only DELETEALL


def test_spatial_outputs_are_in_the_target_frame(create_message, frame, round_trip):
    camera_pose = create_transform((10, 0, 0), (0, 1, 0, 0))  # the optical axis points along -z
    depth = replace(CALIBRATED_DEPTH, camera_pose=camera_pose)
    options = StreamOptions(target_frame="/base_link", publish_tf=True)
    outputs = OutputBuilder(create_message, camera="wrist")
    built = dict(outputs.build_spatial_outputs(locate_frame(frame, depth, track_id=9), depth, options))
    parts, detections, cloud, markers, tf = (
        round_trip(built[topic], message_type)
        for topic, message_type in (SPATIAL_TOPICS | {TF_TOPIC: TF_MESSAGE}).items()
    )

    (part,), (detection,), (transform,) = parts.parts, detections.detections, tf.transforms
    assert (parts.header.frame_id, parts.pose_frame_id) == ("camera", "base_link")
    stamped = (detections, detection, cloud, transform, *markers.markers)
    assert {(each.header.frame_id, each.header.stamp.sec) for each in stamped} == {("base_link", 5)}
    assert decode_cloud(cloud).xyz.mean(axis=0) == pytest.approx((10, 0, -2), abs=0.05)
    assert (part.track_id, part.approach.z) == (9, pytest.approx(-1))
    (result,) = detection.results
    assert (detection.id, result.hypothesis.class_id, result.hypothesis.score) == (
        "9",
        "mug/wrap-grasp",
        0.75,
    )
    assert (detection.bbox.center, detection.bbox.size, result.pose.pose) == (part.pose, part.size, part.pose)
    assert transform.child_frame_id == "wrist/mug_9/wrap_grasp"
    assert (transform.transform.translation.z, transform.transform.rotation) == (
        part.pose.position.z,
        part.pose.orientation,
    )


def test_a_part_without_a_pose_has_no_detection_and_no_tf_frame(create_message, frame):
    options = StreamOptions(publish_tf=True)
    built = dict(OutputBuilder(create_message).build_spatial_outputs(frame, None, options))
    assert (len(built["parts"].parts), len(built["detections"].detections)) == (1, 0)
    assert TF_TOPIC not in built


def test_label_info_names_each_mask_topic(create_message, round_trip):
    info = round_trip(create_label_info_message(create_message, LEGEND, "/oiparts"), LABEL_INFO)
    label = info.labels[0]
    assert (label.id, label.part, label.mask_topic) == (3, "wrap-grasp", "/oiparts/masks/mug/wrap_grasp")


def test_needs_neither_ros_nor_torch():
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['rclpy', 'torch', 'oiparts_ros.msg']))\n"
        "from oiparts_ros.messages import factory, outputs, synchronization\n"
        "print(factory.BagMessageFactory()('oiparts_ros/msg/Parts').revision)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0\n"
