"""`tf2_msgs/TFMessage`: the robot's transforms in, and a frame for each tracked part out."""

from collections.abc import Sequence

from oiparts_ros.geometry.transforms import TransformBuffer
from oiparts_ros.library.names import to_topic_token
from oiparts_ros.messages.factory import Message, MessageFactory
from oiparts_ros.messages.parts import create_vector_message
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.results import Part, Pose, Quaternion, Vector

TF_MESSAGE = "tf2_msgs/msg/TFMessage"
TF_TOPIC, TF_STATIC_TOPIC = "/tf", "/tf_static"


def add_tf_message(buffer: TransformBuffer, message: Message, *, is_static: bool) -> None:
    for each in message.transforms:
        offset, rotation = each.transform.translation, each.transform.rotation
        pose = Pose(
            Vector(offset.x, offset.y, offset.z), Quaternion(rotation.x, rotation.y, rotation.z, rotation.w)
        )
        stamp = get_stamp_ns(each.header)
        buffer.add_transform(each.header.frame_id, each.child_frame_id, stamp, pose, is_static=is_static)


def create_tf_message(
    create_message: MessageFactory, parts: Sequence[Part], header: Message, camera: str
) -> Message:
    """A frame such as `mug_3/handle`, or `wrist/mug_3/handle`, for each tracked part that has a pose."""
    prefix = f"{camera}/" if camera else ""
    transforms = [
        create_message(
            "geometry_msgs/msg/TransformStamped",
            header=header,
            child_frame_id=f"{prefix}{to_topic_token(part.object)}_{part.track_id}/{to_topic_token(part.name)}",
            transform=create_message(
                "geometry_msgs/msg/Transform",
                translation=create_vector_message(create_message, "Vector3", part.pose.position),
                rotation=create_vector_message(create_message, "Quaternion", part.pose.orientation),
            ),
        )
        for part in parts
        if part.has_pose and part.track_id
    ]
    return create_message(TF_MESSAGE, transforms=transforms)
