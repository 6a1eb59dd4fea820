"""The subscriptions to /tf and /tf_static, which exist only while a pose needs a transform."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile

from oiparts_ros.geometry.transforms import TransformBuffer
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.transforms import TF_MESSAGE, TF_STATIC_TOPIC, TF_TOPIC, add_tf_message
from oiparts_ros.ros.interfaces import TF_QOS
from oiparts_ros.ros.subscriptions import LazySubscription

_STATIC_QOS = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class TransformListener:
    """`request_update` must call `update_subscriptions`. It is called on the executor's thread."""

    def __init__(self, node: Node, request_update: Callable[[], None]) -> None:
        self.buffer = TransformBuffer()
        self._holders: list[object] = []
        self._subscriptions = [
            LazySubscription(
                node,
                topic,
                TF_MESSAGE,
                partial(self._add_message, topic == TF_STATIC_TOPIC),
                qos,
                on_publisher_change=request_update,
            )
            for topic, qos in ((TF_TOPIC, TF_QOS), (TF_STATIC_TOPIC, _STATIC_QOS))
        ]

    def update_subscriptions(self, *, is_active: bool, is_needed: bool) -> None:
        for subscription in self._subscriptions:
            subscription.update(is_active and (is_needed or bool(self._holders)))

    @contextmanager
    def keep_subscribed(self) -> Iterator[None]:
        """For a request with a frame of its own. It takes effect with the next update."""
        self._holders.append(holder := object())
        try:
            yield
        finally:
            self._holders.remove(holder)

    def _add_message(self, is_static: bool, message: Message) -> None:
        add_tf_message(self.buffer, message, is_static=is_static)
