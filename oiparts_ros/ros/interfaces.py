"""The node's name, QoS and services, shared by the node and its client."""

from collections.abc import Callable
from copy import copy
from enum import IntEnum
from typing import Any

from rclpy.event_handler import PublisherEventCallbacks
from rclpy.node import Node
from rclpy.publisher import Publisher
from rclpy.qos import DurabilityPolicy, QoSPolicyKind, QoSProfile, ReliabilityPolicy
from rclpy.qos_overriding_options import QoSOverridingOptions

from oiparts_ros.messages.factory import get_ros_type

NODE_NAME = "oiparts"
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
RELIABLE = QoSProfile(depth=5)
BEST_EFFORT = QoSProfile(depth=5, reliability=ReliabilityPolicy.BEST_EFFORT)
TF_QOS = QoSProfile(depth=100)  # as in tf2_ros
_OVERRIDABLE_POLICIES = (
    QoSPolicyKind.HISTORY,
    QoSPolicyKind.DEPTH,
    QoSPolicyKind.RELIABILITY,
    QoSPolicyKind.DURABILITY,
)
SERVICES: dict[str, Any] = {
    name: get_ros_type(f"oiparts_ros/srv/{name.title().replace('_', '')}")
    for name in (
        "teach",
        "preview_labels",
        "forget",
        "list_objects",
        "segment",
        "export_object",
        "import_object",
        "list_views",
        "remove_view",
        "rename",
        "restore",
    )
}
FindPart = get_ros_type("oiparts_ros/action/FindPart")
DEFAULT_FIND_TIMEOUT = 10.0  # seconds


class FindReason(IntEnum):
    """The `reason` of FindPart's result. Among the failures, a higher value is closer to success."""

    OK = FindPart.Result.OK
    UNKNOWN_PART = FindPart.Result.UNKNOWN_PART
    NO_FRAMES = FindPart.Result.NO_FRAMES
    OBJECT_NOT_SEEN = FindPart.Result.OBJECT_NOT_SEEN
    PART_NOT_SEEN = FindPart.Result.PART_NOT_SEEN
    NO_DEPTH = FindPart.Result.NO_DEPTH
    NO_TRANSFORM = FindPart.Result.NO_TRANSFORM


def create_publisher(
    node: Node,
    message_type: str,
    name: str,
    qos: QoSProfile | int,
    *,
    overridable: bool = True,
    on_matched: Callable[[], None] | None = None,
) -> "Publisher[Any]":
    """Creates a publisher without rclpy's default event handlers, which slow down every executor iteration.

    Args:
        message_type: such as `sensor_msgs/msg/Image`.
        overridable: whether the parameters `qos_overrides.<topic>.publisher.<policy>` override `qos`.
        on_matched: called on the executor's thread when a subscription matches or unmatches.
    """
    matched = (lambda _: on_matched()) if on_matched else None
    events = PublisherEventCallbacks(matched=matched, use_default_callbacks=False)
    overrides = QoSOverridingOptions(_OVERRIDABLE_POLICIES if overridable else ())
    # rclpy writes the overrides into the profile that it is given.
    return node.create_publisher(
        get_ros_type(message_type),
        name,
        copy(qos),
        event_callbacks=events,
        qos_overriding_options=overrides,
    )


def list_running_nodes(node: Node) -> list[str]:
    """The full names of the oiparts nodes that `node` has discovered."""
    return [
        name.removesuffix("/teach")
        for name, service_types in node.get_service_names_and_types()
        if "oiparts_ros/srv/Teach" in service_types and node.count_services(name)
    ]
