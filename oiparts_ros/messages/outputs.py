"""The per-frame output messages of one camera, which the node publishes and a replay writes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from oiparts_ros.arrays import Rgb
from oiparts_ros.geometry import part_points
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.messages.factory import Message, MessageFactory
from oiparts_ros.messages.images import IMAGE, create_image_message
from oiparts_ros.messages.options import StreamOptions
from oiparts_ros.messages.parts import create_detections_message, create_parts_message, get_mask_topic
from oiparts_ros.messages.transforms import TF_TOPIC, create_tf_message
from oiparts_ros.messages.visualization import (
    create_cloud_message,
    create_markers_message,
)
from oiparts_ros.overlay import draw_result
from oiparts_ros.results import Legend, Result

# Topics are relative to the camera's prefix. These use depth if it is available.
SPATIAL_TOPICS = {
    "parts": "oiparts_ros/msg/Parts",
    "detections": "vision_msgs/msg/Detection3DArray",
    "cloud": "sensor_msgs/msg/PointCloud2",
    "markers": "visualization_msgs/msg/MarkerArray",
}


@dataclass(frozen=True, eq=False)
class SegmentedFrame:
    """A color frame and its segmentation."""

    header: Message
    rgb: Rgb
    result: Result


class OutputBuilder:
    """Builds one camera's outputs lazily, as (topic, message) pairs.

    Args:
        create_message: the message factory.
        is_requested: a predicate on topics. The other outputs are not computed.
        camera: its name, which keeps the TF frames of several cameras apart.
    """

    def __init__(
        self,
        create_message: MessageFactory,
        is_requested: Callable[[str], bool] = lambda topic: True,
        camera: str = "",
    ) -> None:
        self._create_message = create_message
        self._is_requested = is_requested
        self._camera = camera

    def build_image_outputs(self, frame: SegmentedFrame) -> Iterator[tuple[str, Message]]:
        """Yields the outputs that need no depth: the labels, then the masks, then the overlay."""
        labels = frame.result.labels
        if self._is_requested("labels"):
            yield "labels", create_image_message(self._create_message, labels, frame.header)
        for label in frame.result.legend.labels:
            if self._is_requested(topic := get_mask_topic(label)):
                mask = cv2.inRange(labels, np.array(label.id), np.array(label.id))
                yield topic, create_image_message(self._create_message, mask, frame.header)
        if self._is_requested("overlay"):
            overlay = draw_result(frame.rgb, frame.result)
            yield "overlay", create_image_message(self._create_message, overlay, frame.header)

    def build_spatial_outputs(
        self, frame: SegmentedFrame, calibrated_depth: CalibratedDepth | None, options: StreamOptions
    ) -> Iterator[tuple[str, Message]]:
        """Yields the outputs of `SPATIAL_TOPICS`, and `TF_TOPIC` if `options.publish_tf` is set.

        Args:
            frame: its parts have their poses, if there is `calibrated_depth`.
            calibrated_depth: if None, the markers are cleared and there is no cloud.
        """
        create_message, result = self._create_message, frame.result
        pose_frame_id = options.get_pose_frame_id(frame.header.frame_id)
        header = create_message("std_msgs/msg/Header", stamp=frame.header.stamp, frame_id=pose_frame_id)
        camera_pose = calibrated_depth.camera_pose if calibrated_depth else None
        if self._is_requested("parts"):
            yield "parts", create_parts_message(create_message, result, frame.header, pose_frame_id)
        if self._is_requested("detections"):
            yield "detections", create_detections_message(create_message, result.parts, header)
        if (
            options.publish_tf
            and pose_frame_id
            and any(part.has_pose and part.track_id for part in result.parts)
        ):
            yield TF_TOPIC, create_tf_message(create_message, result.parts, header, self._camera)
        if self._is_requested("markers"):
            lifetime = options.marker_lifetime
            yield (
                "markers",
                create_markers_message(create_message, result.parts, header, lifetime, camera_pose),
            )
        if calibrated_depth and self._is_requested("cloud"):
            points = part_points(result, frame.rgb, calibrated_depth.depth, calibrated_depth.intrinsics)
            if camera_pose is not None:
                points = replace(points, xyz=points.xyz @ camera_pose[:3, :3].T + camera_pose[:3, 3])
            yield "cloud", create_cloud_message(create_message, points, header)


def get_output_topics(legend: Legend) -> dict[str, str]:
    """The message type of each per-frame topic."""
    image_topics = ("labels", "overlay", *map(get_mask_topic, legend.labels))
    return dict.fromkeys(image_topics, IMAGE) | SPATIAL_TOPICS
