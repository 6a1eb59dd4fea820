"""A subscription that exists only while it is needed, and takes its QoS from the publishers."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from rclpy.event_handler import SubscriptionEventCallbacks
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.subscription import Subscription

from oiparts_ros.messages.factory import get_ros_type
from oiparts_ros.messages.images import COMPRESSED_IMAGE, IMAGE


class LazySubscription:
    """Call `update` on the executor's thread, whenever the demand or the publishers may have changed.

    Args:
        qos: the preferred profile, which is lowered to what every publisher offers.
        read_latched: also receive what a transient-local publisher sent before the subscription, even if
            `qos` is volatile. Not for images: a camera that publishes only while subscribed retains a
            frame of an earlier scene.
        on_publisher_change: called on the executor's thread when, while subscribed, a publisher matches,
            unmatches or offers an incompatible QoS.
    """

    def __init__(
        self,
        node: Node,
        name: str,
        message_type: str,
        callback: Callable[..., None],
        qos: QoSProfile,
        *,
        read_latched: bool = False,
        on_publisher_change: Callable[[], None] | None = None,
    ) -> None:
        self.topic = node.resolve_topic_name(name)
        self.publisher_gids: set[bytes] = set()
        self.subscribe_time = 0.0  # on the monotonic clock
        self._node = node
        self._name = name
        self._message_type = message_type
        self._callback = callback
        self._qos = qos
        self._read_latched = read_latched
        on_event = (lambda _: on_publisher_change()) if on_publisher_change else None
        self._events = SubscriptionEventCallbacks(
            matched=on_event, incompatible_qos=on_event, use_default_callbacks=False
        )
        self._subscription: Subscription[Any] | None = None

    @classmethod
    def from_image_transport(
        cls,
        node: Node,
        name: str,
        transport: str,
        callback: Callable[..., None],
        qos: QoSProfile,
        *,
        on_publisher_change: Callable[[], None] | None = None,
    ) -> "LazySubscription":
        message_type = IMAGE
        if transport != "raw":
            # As in image_transport, the sub-topic follows the remapping of its base.
            base = node.resolve_topic_name(name).removesuffix(f"/{transport}")
            name, message_type = f"{base}/{transport}", COMPRESSED_IMAGE
        return cls(node, name, message_type, callback, qos, on_publisher_change=on_publisher_change)

    @property
    def is_subscribed(self) -> bool:
        return self._subscription is not None

    @property
    def is_best_effort(self) -> bool:
        subscription = self._subscription
        return subscription is not None and subscription.qos_profile.reliability != ReliabilityPolicy.RELIABLE

    def update(self, is_needed: bool) -> None:
        """Creates or destroys the subscription, or recreates it if the publishers' QoS has changed."""
        endpoints = [
            endpoint
            for endpoint in self._node.get_publishers_info_by_topic(self._name)
            if endpoint.topic_type == self._message_type
        ]
        self.publisher_gids = {bytes(endpoint.endpoint_gid) for endpoint in endpoints}
        qos = self._select_qos([endpoint.qos_profile for endpoint in endpoints])
        if self._subscription and (not is_needed or self._subscription.qos_profile != qos):
            self._node.destroy_subscription(self._subscription)
            self._subscription = None
        if is_needed and not self._subscription:
            self.subscribe_time = monotonic()
            self._subscription = self._node.create_subscription(
                get_ros_type(self._message_type),
                self._name,
                self._callback,
                qos,
                event_callbacks=self._events,
            )

    def _select_qos(self, offered: list[QoSProfile]) -> QoSProfile:
        # Best effort and volatile match every publisher, but best effort loses most large frames.
        is_reliable = all(profile.reliability == ReliabilityPolicy.RELIABLE for profile in offered)
        transient_local = DurabilityPolicy.TRANSIENT_LOCAL
        prefers_latched = self._qos.durability == transient_local or (self._read_latched and offered)
        is_latched = prefers_latched and all(profile.durability == transient_local for profile in offered)
        return QoSProfile(
            depth=self._qos.depth,
            reliability=ReliabilityPolicy.RELIABLE if is_reliable else ReliabilityPolicy.BEST_EFFORT,
            durability=transient_local if is_latched else DurabilityPolicy.VOLATILE,
        )


def list_image_topics(node: Node) -> list[str]:
    """The raw and compressed image topics that have a publisher, except the outputs of `node`."""
    output_prefix = f"{node.get_fully_qualified_name()}/"
    return sorted(
        topic
        for topic, message_types in node.get_topic_names_and_types()
        if {IMAGE, COMPRESSED_IMAGE} & set(message_types)
        and not topic.startswith(output_prefix)
        and node.count_publishers(topic)
    )
