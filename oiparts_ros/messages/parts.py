"""Conversion of results, legends and taught objects to this package's message types."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from oiparts_ros.library.names import to_topic_token
from oiparts_ros.library.objects import TaughtObject, View
from oiparts_ros.messages.factory import Message, MessageFactory
from oiparts_ros.messages.images import COMPRESSED_IMAGE
from oiparts_ros.overlay import PALETTE, draw_overlay
from oiparts_ros.pictures import encode_jpeg
from oiparts_ros.results import Legend, Part, PartLabel, Pose, Result
from oiparts_ros.utils.resizing import limit_image_size

LABEL_INFO = "oiparts_ros/msg/LabelInfo"

_MAX_THUMBNAIL_SIDE = 192  # pixels
_thumbnail_cache: WeakKeyDictionary[View, tuple[bytes, bytes]] = (
    WeakKeyDictionary()
)  # the id table, and the JPEG


def get_mask_topic(label: PartLabel) -> str:
    """The mask topic of a part, relative to a camera's output prefix."""
    return f"masks/{to_topic_token(label.object)}/{to_topic_token(label.name)}"


def create_label_info_message(create_message: MessageFactory, legend: Legend, prefix: str) -> Message:
    """`prefix` is the namespace of the camera's outputs, such as `/oiparts`."""
    labels = [
        create_message(
            "oiparts_ros/msg/Label",
            id=label.id,
            object=label.object,
            part=label.name,
            color=create_color_message(create_message, label.id),
            mask_topic=f"{prefix}/{get_mask_topic(label)}",
        )
        for label in legend.labels
    ]
    return create_message(LABEL_INFO, revision=legend.revision, labels=labels)


def create_parts_message(
    create_message: MessageFactory, result: Result, header: Message, pose_frame_id: str
) -> Message:
    return create_message(
        "oiparts_ros/msg/Parts",
        header=header,
        revision=result.legend.revision,
        parts=create_part_messages(create_message, result.parts),
        pose_frame_id=pose_frame_id,
    )


def create_detections_message(
    create_message: MessageFactory, parts: Sequence[Part], header: Message
) -> Message:
    """A `Detection3D` for each part with a pose, with the class `object/part` and the track as its id."""

    def create_detection(part: Part) -> Message:
        pose, size = (
            create_pose_message(create_message, part.pose),
            create_vector_message(create_message, "Vector3", part.size),
        )
        hypothesis = create_message(
            "vision_msgs/msg/ObjectHypothesisWithPose",
            hypothesis=create_message(
                "vision_msgs/msg/ObjectHypothesis",
                class_id=f"{part.object}/{part.name}",
                score=float(part.confidence),
            ),
            pose=create_message("geometry_msgs/msg/PoseWithCovariance", pose=pose),
        )
        return create_message(
            "vision_msgs/msg/Detection3D",
            header=header,
            results=[hypothesis],
            bbox=create_message("vision_msgs/msg/BoundingBox3D", center=pose, size=size),
            id=str(part.track_id or ""),
        )

    detections = [create_detection(part) for part in parts if part.has_pose]
    return create_message("vision_msgs/msg/Detection3DArray", header=header, detections=detections)


def create_part_messages(create_message: MessageFactory, parts: Sequence[Part]) -> list[Message]:
    # The casts are required: rclpy's serializer aborts the process on some NumPy scalars.
    return [
        create_message(
            "oiparts_ros/msg/Part",
            object=part.object,
            name=part.name,
            id=int(part.id),
            instance=int(part.instance),
            confidence=float(part.confidence),
            area=int(part.area),
            roi=create_message(
                "sensor_msgs/msg/RegionOfInterest",
                **{name: int(value) for name, value in part.roi._asdict().items()},
            ),
            has_pose=bool(part.has_pose),
            has_axis=bool(part.has_axis),
            pose=create_pose_message(create_message, part.pose),
            size=create_vector_message(create_message, "Vector3", part.size),
            surface_point=create_vector_message(create_message, "Point", part.surface_point),
            track_id=int(part.track_id),
            detection_age=float(part.detection_age),
            truncated=bool(part.truncated),
            approach=create_vector_message(create_message, "Vector3", part.approach),
        )
        for part in parts
    ]


def create_pose_message(create_message: MessageFactory, pose: Pose) -> Message:
    return create_message(
        "geometry_msgs/msg/Pose",
        position=create_vector_message(create_message, "Point", pose.position),
        orientation=create_vector_message(create_message, "Quaternion", pose.orientation),
    )


def create_vector_message(create_message: MessageFactory, type_name: str, vector: Sequence[float]) -> Message:
    return create_message(
        f"geometry_msgs/msg/{type_name}", **dict(zip("xyzw", map(float, vector), strict=False))
    )


def create_color_message(create_message: MessageFactory, part_id: int, opacity: float = 1.0) -> Message:
    red, green, blue = (PALETTE[part_id] / 255).tolist()
    return create_message("std_msgs/msg/ColorRGBA", r=red, g=green, b=blue, a=opacity)


def create_object_message(
    create_message: MessageFactory, taught: TaughtObject, *, is_active: bool = True
) -> Message:
    return create_message(
        "oiparts_ros/msg/TaughtObject",
        name=taught.name,
        parts=list(taught.ids),
        ids=list(taught.ids.values()),
        views=len(taught.views),
        thumbnail=_create_thumbnail(create_message, taught, taught.positive_views[0]),
        is_active=is_active,
    )


def create_view_message(create_message: MessageFactory, taught: TaughtObject, view: View) -> Message:
    return create_message(
        "oiparts_ros/msg/TaughtView",
        view_id=view.view_id,
        is_negative=view.is_negative,
        parts=list(view.parts),
        thumbnail=_create_thumbnail(create_message, taught, view),
    )


def _create_thumbnail(create_message: MessageFactory, taught: TaughtObject, view: View) -> Message:
    """In the colors of the live overlay. The mask of a negative view is drawn in an arbitrary one."""
    ids = np.arange(256, dtype=np.uint8) if view.is_negative else taught.get_id_table(view)
    if view not in _thumbnail_cache or _thumbnail_cache[view][0] != ids.tobytes():
        rgb, labels = (limit_image_size(pixels, _MAX_THUMBNAIL_SIDE) for pixels in (view.rgb, view.labels))
        _thumbnail_cache[view] = ids.tobytes(), encode_jpeg(draw_overlay(rgb, ids[labels]))
    return create_message(COMPRESSED_IMAGE, format="jpeg", data=memoryview(_thumbnail_cache[view][1]))
