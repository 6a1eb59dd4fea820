"""The publishers of one camera's outputs, with one mask topic for each taught part."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from rclpy.node import Node
from rclpy.publisher import Publisher

from oiparts_ros.messages.factory import Message, create_ros_message
from oiparts_ros.messages.outputs import get_output_topics
from oiparts_ros.messages.parts import LABEL_INFO, create_label_info_message
from oiparts_ros.messages.transforms import TF_MESSAGE, TF_TOPIC
from oiparts_ros.results import Legend
from oiparts_ros.ros.interfaces import LATCHED, RELIABLE, TF_QOS, create_publisher


class OutputPublishers:
    """Thread-safe.

    Args:
        prefix: `~` or `~/<camera>`.
        legend: the initial one.
        on_matched: called when a per-frame topic other than a mask gains or loses a subscriber.
        extra_label_info_topics: further topics on which to publish label_info.
    """

    def __init__(
        self,
        node: Node,
        prefix: str,
        legend: Legend,
        on_matched: Callable[[], None],
        extra_label_info_topics: Iterable[str] = (),
        *,
        publishes_tf: bool = False,
    ) -> None:
        self._node = node
        self._prefix = prefix
        self._on_matched = on_matched
        self._lock = threading.RLock()
        self._revision = -1
        self._publishers: dict[str, Publisher[Any]] = {}
        self._label_info_publishers = [
            create_publisher(self._node, LABEL_INFO, name, LATCHED)
            for name in (f"{prefix}/label_info", *extra_label_info_topics)
        ]
        self._tf_publisher = None
        if publishes_tf:
            self._tf_publisher = create_publisher(node, TF_MESSAGE, TF_TOPIC, TF_QOS, overridable=False)
        self.publish_label_info(legend)

    def publish_label_info(self, legend: Legend) -> None:
        """If `legend` is a newer revision, updates the mask topics and publishes it."""
        with self._lock:
            if legend.revision > self._revision:
                self._revision = legend.revision
                self._set_topics(get_output_topics(legend))
                message = self.create_label_info(legend)
                for publisher in self._label_info_publishers:
                    publisher.publish(message)

    def create_label_info(self, legend: Legend) -> Message:
        node_name = self._node.get_fully_qualified_name()
        message = create_label_info_message(create_ros_message, legend, self._prefix.replace("~", node_name))
        for label in message.labels:
            label.mask_topic = self._node.resolve_topic_name(label.mask_topic)
        return message

    def has_subscribers(self, topic: str) -> bool:
        with self._lock:
            return topic in self._publishers and self._publishers[topic].get_subscription_count() > 0

    def has_any_subscribers(self) -> bool:
        with self._lock:
            return any(map(self.has_subscribers, self._publishers))

    def publish(self, outputs: Iterable[tuple[str, Message]]) -> None:
        for topic, message in outputs:
            with self._lock:
                publisher = self._tf_publisher if topic == TF_TOPIC else self._publishers.get(topic)
                if publisher:  # absent if its part has been forgotten
                    publisher.publish(message)

    def close(self) -> None:
        with self._lock:
            self._set_topics({})
            for publisher in filter(None, (*self._label_info_publishers, self._tf_publisher)):
                self._node.destroy_publisher(publisher)

    def _set_topics(self, topics: dict[str, str]) -> None:
        for topic in self._publishers.keys() - topics.keys():
            self._node.destroy_publisher(self._publishers.pop(topic))
        for topic in topics.keys() - self._publishers.keys():
            # The executor polls every event handler at each message. With one for each of up to 254 masks,
            # an iteration takes over 10 times as long, so the node's timer finds the masks' subscribers.
            on_matched = None if topic.startswith("masks/") else self._on_matched
            self._publishers[topic] = create_publisher(
                self._node, topics[topic], f"{self._prefix}/{topic}", RELIABLE, on_matched=on_matched
            )
