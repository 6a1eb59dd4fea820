"""A client of a running node. It never imports torch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from time import monotonic, sleep
from typing import Any

import numpy as np
from rclpy.action.client import ActionClient
from rclpy.exceptions import InvalidServiceNameException
from rclpy.node import Node

from oiparts_ros.arrays import Labels, Mask, Rgb
from oiparts_ros.errors import InputError, UnavailableError
from oiparts_ros.library.names import normalize_name
from oiparts_ros.messages.factory import Message, create_ros_message
from oiparts_ros.messages.images import IMAGE, create_image_message, split_transport
from oiparts_ros.messages.outputs import SPATIAL_TOPICS
from oiparts_ros.messages.parts import LABEL_INFO
from oiparts_ros.ros.interfaces import (
    DEFAULT_FIND_TIMEOUT,
    LATCHED,
    NODE_NAME,
    RELIABLE,
    SERVICES,
    FindPart,
    list_running_nodes,
)
from oiparts_ros.ros.session import open_helper_node
from oiparts_ros.ros.subscriptions import LazySubscription
from oiparts_ros.teaching.clicks import Click

DISCOVERY_TIMEOUT = 10.0  # seconds
CALL_TIMEOUT = 120.0  # seconds; a first call can include loading or downloading a model
_POLL_PERIOD = 0.05  # seconds
_QOS_POLL_PERIOD = 0.5  # seconds
_OUTPUT_TYPES = SPATIAL_TOPICS | {
    "label_info": LABEL_INFO,
    "diagnostics": "diagnostic_msgs/msg/DiagnosticArray",
}


class Client:
    """Calls block, and may be made from any thread except the one that spins `node`.

    A failed request raises `InputError` with the node's message. A missing node or a timeout raises
    `UnavailableError`.

    Args:
        node: a spinning node to call from.
        target: the name of the node to call.
        timeout: seconds for a whole call. By default, 10 s for discovery and 120 s for the whole call.
    """

    def __init__(self, node: Node, target: str = NODE_NAME, timeout: float | None = None) -> None:
        self.node = node
        self._timeout = timeout
        self._is_canceled = False
        self._action_client_task: Any = None
        self._action_client_lock = threading.Lock()
        try:
            self._services: dict[str, Any] = {
                name: node.create_client(service_type, f"{target}/{name}")
                for name, service_type in SERVICES.items()
            }
        except InvalidServiceNameException:
            raise InputError(f"{target!r} is not a node's name; use a name such as /robot/oiparts") from None
        self.target = node.resolve_service_name(target)

    @property
    def is_available(self) -> bool:
        """Whether all services of the target have been discovered."""
        return all(client.service_is_ready() for client in self._services.values())

    def teach(self, name: str, rgb: Rgb | None = None, labels: Labels | None = None, **fields: Any) -> str:
        """Teaches one view, and returns the node's summary.

        Args:
            name: the object's name.
            rgb: (H, W, 3) uint8; None for the camera's next frame.
            labels: (H, W) uint8; None if `fields` has `clicks` or `file`.
            fields: the other fields of Teach.srv, with `clicks` as a sequence of `Click`.
        """
        return str(self.call("teach", name=name, **_create_request_fields(rgb, labels, **fields)).message)

    def preview_labels(self, rgb: Rgb | None = None, **fields: Any) -> Message:
        """The response, with the `labels` and `parts` that `teach` would learn.

        With only `rgb`, the node computes the image's embedding for later clicks.
        """
        return self.call("preview_labels", **_create_request_fields(rgb, **fields))

    def segment(self, rgb: Rgb | None = None, camera: str = "") -> Message:
        """The response, with `labels`, `parts` and `label_info`. The camera's frame also gives poses."""
        return self.call("segment", **_create_request_fields(rgb, camera=camera))

    def forget(self, name: str) -> str:
        return str(self.call("forget", name=name).message)

    def add_negative_view(
        self, name: str, rgb: Rgb | None = None, mask: Mask | None = None, camera: str = ""
    ) -> str:
        """Teaches that `mask`, or without one everything in `rgb`, is not the object `name`."""
        labels = None if mask is None else (np.asarray(mask) > 0).astype(np.uint8)
        return self.teach(name, rgb, labels, negative=True, camera=camera)

    def list_views(self, name: str) -> list[Message]:
        return list(self.call("list_views", name=name).views)

    def remove_view(self, name: str, view_id: str) -> str:
        return str(self.call("remove_view", name=name, view_id=view_id).message)

    def rename(self, name: str, new_name: str, *, part: str | None = None) -> str:
        """Renames the object `name`, or else its `part`."""
        part = "" if part is None else normalize_name(part, "part")  # an empty one would rename the object
        return str(self.call("rename", name=name, new_name=new_name, part=part).message)

    def restore(self, name: str) -> str:
        return str(self.call("restore", name=name).message)

    def find_part(
        self,
        object_name: str,
        part: str,
        *,
        camera: str = "",
        target_frame: str = "",
        track_id: int = 0,
        min_confidence: float = 0.0,
        timeout: float = DEFAULT_FIND_TIMEOUT,
    ) -> Message:
        """Waits for a part, and returns the result of FindPart.action. Check its `success` and `reason`."""
        goal = FindPart.Goal(
            object=object_name,
            part=part,
            camera=camera,
            target_frame=target_frame,
            track_id=track_id,
            min_confidence=float(min_confidence),
            timeout=float(timeout),
        )
        action_client = self._get_action_client()
        is_ready, start_time = action_client.server_is_ready, monotonic()
        self._wait_for_server(is_ready, start_time)
        handle = self._wait_for_future(action_client.send_goal_async(goal), is_ready, start_time)
        if not handle.accepted:
            raise InputError(
                f"{self.target} rejected the goal: it has too many goals, or timeout is negative"
            )
        try:
            return self._wait_for_future(handle.get_result_async(), is_ready, start_time + timeout).result
        except BaseException:
            handle.cancel_goal_async()
            raise

    def list_objects(self) -> list[Message]:
        return list(self.call("list_objects").objects)

    def export_object(self, name: str) -> bytes:
        return bytes(self.call("export_object", name=name).data)

    def import_object(self, data: bytes, name: str = "", *, add: bool = False, replace: bool = False) -> str:
        return str(self.call("import_object", data=data, name=name, add=add, replace=replace).message)

    def call(self, service: str, **fields: Any) -> Message:
        """Calls one of `SERVICES` with these request fields, and returns the successful response."""
        client, start_time = self._services[service], monotonic()
        self._wait_for_server(client.service_is_ready, start_time)
        future = client.call_async(SERVICES[service].Request(**fields))
        try:
            response = self._wait_for_future(future, client.service_is_ready, start_time)
        finally:
            client.remove_pending_request(future)
        if not response.success:
            raise InputError(response.message, code=response.error_code)
        return response

    def cancel_calls(self) -> None:
        """Makes every waiting call raise, so that a program with pending calls can exit."""
        self._is_canceled = True

    def subscribe_output(
        self, topic: str, callback: Callable[[Message], None]
    ) -> AbstractContextManager[None]:
        """Subscribes to an output of the target for the duration of the block.

        Args:
            topic: such as `labels`, `wrist/overlay`, `label_info` or `/diagnostics`.
            callback: receives each message, on the thread that spins `node`.
        """
        name = topic if topic.startswith("/") else f"{self.target}/{topic}"
        output_name = "mask" if "/masks/" in name else name.rpartition("/")[2]
        qos = LATCHED if output_name == "label_info" else RELIABLE
        return self._keep_subscribed(
            LazySubscription(self.node, name, _OUTPUT_TYPES.get(output_name, IMAGE), callback, qos)
        )

    def subscribe_camera(
        self, topic: str, callback: Callable[[Message], None]
    ) -> AbstractContextManager[None]:
        """Like `subscribe_output`, for a camera's raw or compressed image topic."""
        _, transport = split_transport(topic)
        return self._keep_subscribed(
            LazySubscription.from_image_transport(self.node, topic, transport, callback, RELIABLE)
        )

    def describe_absence(self) -> str:
        """The error message for a target that is not available."""
        advice = "start it with `oiparts node`, and check that ROS_DOMAIN_ID is the same"
        if node_names := list_running_nodes(self.node):
            advice = f"the running nodes are: {', '.join(node_names)}"
        return f"found no node named {self.target}; {advice}"

    def _get_action_client(self) -> Any:
        """Creates it on first use, because its five entities slow down every iteration of the executor."""
        assert self.node.executor
        with self._action_client_lock:
            # On the executor's thread: rclpy 9 adds it to the wait set before it is fully constructed.
            self._action_client_task = self._action_client_task or self.node.executor.create_task(
                ActionClient, self.node, FindPart, f"{self.target}/find_part"
            )
        return self._wait_for_future(self._action_client_task, lambda: True, monotonic())

    def _wait_for_server(self, is_ready: Callable[[], bool], start_time: float) -> None:
        while not is_ready():
            if self._is_canceled or monotonic() - start_time > (self._timeout or DISCOVERY_TIMEOUT):
                raise UnavailableError(self.describe_absence())
            sleep(_POLL_PERIOD)

    def _wait_for_future(self, future: Any, is_ready: Callable[[], bool], start_time: float) -> Message:
        response_ready = threading.Event()
        future.add_done_callback(lambda _: response_ready.set())
        while not (response_ready.wait(_POLL_PERIOD) or future.done()):
            if self._is_canceled:
                raise UnavailableError(f"the call was canceled; {self.target} may still execute it")
            if not is_ready():
                raise UnavailableError(f"{self.target} exited before it responded; see its log")
            if monotonic() - start_time > (timeout := self._timeout or CALL_TIMEOUT):
                raise UnavailableError(
                    f"{self.target} did not answer in {timeout:g} s, and may still execute the "
                    "request; raise the timeout"
                )
        return future.result()

    @contextmanager
    def _keep_subscribed(self, subscription: LazySubscription) -> Iterator[None]:
        """Follows the QoS that the publishers offer, which for the node's outputs may be overridden."""
        subscription.update(True)
        timer = self.node.create_timer(_QOS_POLL_PERIOD, lambda: subscription.update(True))

        def unsubscribe() -> None:
            self.node.destroy_timer(timer)
            subscription.update(False)

        try:
            yield
        finally:
            assert self.node.executor
            self.node.executor.create_task(unsubscribe)


@contextmanager
def connect(
    target: str = NODE_NAME, timeout: float | None = None, domain: int | None = None
) -> Iterator[Client]:
    """Yields a `Client` with its own node and ROS context. `domain` overrides ROS_DOMAIN_ID."""
    with open_helper_node("client", domain=domain) as node:
        yield Client(node, target, timeout)


def _create_request_fields(
    rgb: Rgb | None, labels: Labels | None = None, clicks: Sequence[Click] = (), **fields: Any
) -> dict[str, Any]:
    for name, pixels in (("image", rgb), ("labels", labels)):
        if pixels is not None:
            fields[name] = create_image_message(create_ros_message, pixels)
    if clicks:
        fields["clicks"] = [
            create_ros_message(
                "oiparts_ros/msg/Click",
                part=click.part,
                x=float(click.x),
                y=float(click.y),
                positive=bool(click.positive),
            )
            for click in clicks
        ]
    return fields
