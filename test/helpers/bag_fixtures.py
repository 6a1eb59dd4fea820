"""Camera messages, bag writers, and a reader of replay results that uses the official MCAP library."""

from collections import defaultdict

import numpy as np
from helpers import dataset_fixtures
from mcap.reader import make_reader
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from oiparts_ros.geometry import Intrinsics
from oiparts_ros.messages.calibration import create_camera_info_message
from oiparts_ros.messages.factory import BagMessageFactory
from oiparts_ros.messages.images import create_image_message
from oiparts_ros.replay.bag_reader import get_ros1_typestore

MESSAGE_FACTORY = BagMessageFactory()
RGB, LABELS = dataset_fixtures.draw_object("lolly", 0)
CAMERA = Intrinsics(200, 200, 63.5, 47.5, 128, 96)
IMAGE_TOPIC, DEPTH_TOPIC, INFO_TOPIC = "/cam/color/image", "/cam/aligned/image", "/cam/color/camera_info"
EPOCH = 1_700_000_000 * 10**9


def create_header(stamp_ms=0, frame_id="optical"):
    sec, nanosec = divmod(EPOCH + stamp_ms * 10**6, 10**9)
    stamp = MESSAGE_FACTORY("builtin_interfaces/msg/Time", sec=sec, nanosec=nanosec)
    return MESSAGE_FACTORY("std_msgs/msg/Header", stamp=stamp, frame_id=frame_id)


def create_image(pixels=RGB, stamp_ms=0, frame_id="optical"):
    return create_image_message(MESSAGE_FACTORY, pixels, create_header(stamp_ms, frame_id))


def create_depth(meters, stamp_ms=0, frame_id="optical"):
    return create_image(np.full(LABELS.shape, meters, np.float32), stamp_ms, frame_id)


def create_camera_info(stamp_ms=0, camera=CAMERA, frame_id="optical"):
    return create_camera_info_message(MESSAGE_FACTORY, camera, create_header(stamp_ms, frame_id))


def create_tf_message(parent, child, translation, stamp_ms=0):
    transform = MESSAGE_FACTORY(
        "geometry_msgs/msg/TransformStamped", header=create_header(stamp_ms, parent), child_frame_id=child
    )
    offset = transform.transform.translation
    offset.x, offset.y, offset.z = map(float, translation)
    transform.transform.rotation.w = 1.0
    return MESSAGE_FACTORY("tf2_msgs/msg/TFMessage", transforms=[transform])


def create_sequence(count):
    return [
        (IMAGE_TOPIC, create_image(dataset_fixtures.draw_object("lolly", index)[0], 100 * index))
        for index in range(count)
    ]


def write_bag(path, messages, storage="MCAP", compression="NONE"):
    """`messages` are (topic, message), recorded 1 ms apart. A message may be raw bytes."""
    writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    writer.set_compression(rosbag2.CompressionMode[compression], rosbag2.CompressionFormat.ZSTD)
    _write_messages(writer, messages, MESSAGE_FACTORY.typestore, MESSAGE_FACTORY.typestore.serialize_cdr)
    return path


def write_ros1_bag(path, messages, compression=None):
    typestore, writer = get_ros1_typestore(), rosbag1.Writer(path)
    if compression:
        writer.set_compression(writer.CompressionFormat[compression])

    def serialize(message, message_type):
        for stamped in getattr(message, "transforms", [message]):
            stamped.header.seq = 0
        for name in "dkrp" if message_type.endswith("CameraInfo") else "":
            setattr(message, name.upper(), getattr(message, name))
        return typestore.serialize_ros1(message, message_type)

    _write_messages(writer, messages, typestore, serialize)
    return path


def _write_messages(writer, messages, typestore, serialize):
    connections = {}
    with writer:
        for index, (topic, message) in enumerate(messages):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=typestore)
            data = message if isinstance(message, bytes) else serialize(message, message.__msgtype__)
            writer.write(connections[topic], EPOCH + index * 10**6, data)


def read_result(directory):
    """Returns the messages by topic, deserialized with only the definitions in the file."""
    typestore, by_topic = get_typestore(Stores.EMPTY), defaultdict(list)
    with (directory / f"{directory.name}.mcap").open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        for schema in reader.get_summary().schemas.values():
            assert schema.encoding == "ros2msg"
            typestore.register(get_types_from_msg(schema.data.decode(), schema.name))
        for schema, channel, message in reader.iter_messages():
            topic = channel.topic.removeprefix("/oiparts/")
            by_topic[topic].append(typestore.deserialize_cdr(message.data, schema.name))
    return dict(by_topic)


def write_exemplar(directory):
    """Returns the command-line flags that teach the written exemplar."""
    Image.fromarray(RGB).save(directory / "lolly.png")
    Image.fromarray(LABELS).save(directory / "lolly.labels.png")
    return ["--exemplar", str(directory / "lolly.png"), "--parts=disc,bar"]
