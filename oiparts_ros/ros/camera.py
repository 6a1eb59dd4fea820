"""A simulated camera driver that publishes arrays, for demos, benchmarks and tests."""

from collections.abc import Iterator
from itertools import count
from time import monotonic, sleep
from typing import Any, Self

from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import QoSProfile

from oiparts_ros.arrays import Depth, Rgb
from oiparts_ros.geometry import Intrinsics
from oiparts_ros.messages.calibration import CAMERA_INFO, create_camera_info_message
from oiparts_ros.messages.factory import Message, create_ros_message
from oiparts_ros.messages.images import IMAGE, create_image_message
from oiparts_ros.ros.interfaces import create_publisher

FRAME_RATE_HZ = 30  # Hz


def generate_ticks(rate: float = FRAME_RATE_HZ) -> Iterator[int]:
    """Yields frame indices at `rate` Hz. After a delay, it continues at that rate without a burst."""
    next_time = monotonic()
    for index in count():
        yield index
        next_time = max(next_time + 1 / rate, monotonic())
        sleep(max(0, next_time - monotonic()))


class CameraPublisher:
    """Publishes `image` under `prefix` and, if `with_depth`, also `depth` and `camera_info`."""

    def __init__(
        self, node: Node, prefix: str = "", *, with_depth: bool = False, qos: QoSProfile | int = 5
    ) -> None:
        self._node = node
        topics = {"image": IMAGE} | ({"depth": IMAGE, "camera_info": CAMERA_INFO} if with_depth else {})
        self.publishers: dict[str, Publisher[Any]] = {
            topic: create_publisher(node, message_type, f"{prefix}/{topic}", qos, overridable=False)
            for topic, message_type in topics.items()
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        assert self._node.executor
        for publisher in self.publishers.values():
            self._node.executor.create_task(self._node.destroy_publisher, publisher)

    @property
    def has_subscribers(self) -> bool:
        """Whether all of its topics have a subscriber."""
        return all(publisher.get_subscription_count() for publisher in self.publishers.values())

    def create_header(self) -> Message:
        stamp = self._node.get_clock().now().to_msg()
        return create_ros_message("std_msgs/msg/Header", stamp=stamp, frame_id="camera_optical_frame")

    def publish(self, rgb: Rgb, depth: Depth | None = None, intrinsics: Intrinsics | None = None) -> Message:
        """Publishes one frame, and returns its header, which the node copies to its outputs."""
        header = self.create_header()
        if intrinsics is not None:
            self.publishers["camera_info"].publish(
                create_camera_info_message(create_ros_message, intrinsics, header)
            )
        if depth is not None:
            self.publishers["depth"].publish(create_image_message(create_ros_message, depth, header))
        self.publishers["image"].publish(create_image_message(create_ros_message, rgb, header))
        return header
