"""The subscriptions to one camera's topics, which produce color frames synchronized with depth."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any

from rclpy.node import Node
from rclpy.qos import QoSProfile

from oiparts_ros.errors import UnavailableError
from oiparts_ros.messages.calibration import CAMERA_INFO
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.images import StreamDecoder
from oiparts_ros.messages.synchronization import DepthSynchronizer, SynchronizedFrame, get_stamp_ns
from oiparts_ros.ros.parameters import NodeOptions
from oiparts_ros.ros.session import LOSSY_CAMERA_ADVICE
from oiparts_ros.ros.subscriptions import LazySubscription, list_image_topics

MAX_FRAMES_AWAITING_DEPTH = 8  # after this many frames without a depth image, depth counts as stopped
# With a history of 1, each new image evicts the one whose lost fragments are being resent.
_IMAGE_QOS = QoSProfile(depth=5)
_NEXT_FRAME_TIMEOUT = 2.0  # seconds
_SILENCE_TIMEOUT = 3.0  # seconds without a frame before a warning


@dataclass(frozen=True, eq=False)
class ReceivedFrame:
    image: Message
    arrival_time: float  # on the monotonic clock
    synchronized: SynchronizedFrame | None  # None if no depth is expected

    @property
    def stamp(self) -> float:
        """In seconds. For a camera that leaves its stamps at zero, the arrival time."""
        return get_stamp_ns(self.image.header) / 1e9 or self.arrival_time


class CameraSubscriber:
    """Runs on the executor's thread, except for `wait_for_frame` and `schedule_update`.

    Args:
        camera: the prefix of the input topics; empty for none.
        on_frame: receives each color frame.
        request_update: must call `update_subscriptions`. It is called on the executor's thread.
    """

    def __init__(
        self,
        node: Node,
        camera: str,
        get_options: Callable[[], NodeOptions],
        on_frame: Callable[[ReceivedFrame], None],
        request_update: Callable[[], None],
    ) -> None:
        self._node = node
        self._get_options = get_options
        self._on_frame = on_frame
        self._request_update = request_update
        self._synchronizer = DepthSynchronizer()
        self.decoder = StreamDecoder()
        self._frame_requests: dict[SimpleQueue[ReceivedFrame], bool] = {}  # whether each needs depth
        self._silence_start = monotonic()
        self.has_offered_depth = False  # whether the current camera has had a depth publisher
        self._frames_since_depth = 0
        self._sequence_number = 0
        self._mean_missed_count = 0.0  # moving average of the frames lost between two received
        prefix = f"{camera}/" if camera else ""
        self.image = LazySubscription.from_image_transport(
            node,
            f"{prefix}image",
            get_options().image_transport,
            self._on_image,
            _IMAGE_QOS,
            on_publisher_change=request_update,
        )
        self.depth = LazySubscription.from_image_transport(
            node,
            f"{prefix}depth",
            get_options().depth_transport,
            self._on_depth,
            _IMAGE_QOS,
            on_publisher_change=request_update,
        )
        self.camera_info = LazySubscription(
            node,
            f"{prefix}camera_info",
            CAMERA_INFO,
            self._synchronizer.add_camera_info,
            QoSProfile(depth=1),
            read_latched=True,
            on_publisher_change=request_update,
        )

    def update_subscriptions(self, *, needs_images: bool, needs_depth: bool) -> None:
        """Subscribes to the needed topics only, and detects a restart of the camera."""
        self.camera_info.update(needs_depth)
        self.depth.update(needs_depth)
        if not self._expects_depth:
            self._frames_since_depth = 0
            self._synchronizer.stop_waiting()
        previous_gids, was_subscribed = self.image.publisher_gids, self.image.is_subscribed
        self.image.update(needs_images or bool(self._frame_requests))
        if previous_gids and previous_gids.isdisjoint(self.image.publisher_gids):
            self.decoder.reset()
            self.has_offered_depth = False
        self.has_offered_depth |= bool(self.image.publisher_gids and self.depth.publisher_gids)
        if not (was_subscribed and self.image.is_subscribed):
            self._sequence_number = 0
            if self.image.publisher_gids:
                self._silence_start = monotonic()  # silence counts only while subscribed

    @property
    def has_depth_requests(self) -> bool:
        return any(tuple(self._frame_requests.values()))

    def schedule_update(self) -> None:
        """Has the executor's thread update the subscriptions."""
        if executor := self._node.executor:
            executor.create_task(self._request_update)

    def wait_for_frame(self, has_depth: Callable[[ReceivedFrame], bool] | None = None) -> ReceivedFrame:
        """The first frame that arrives after this call.

        With `has_depth`, depth is subscribed to, and it is the first that passes, or else the last to arrive.
        """
        frame_queue: SimpleQueue[ReceivedFrame] = SimpleQueue()
        frame, deadline = None, monotonic() + _NEXT_FRAME_TIMEOUT
        self._frame_requests[frame_queue] = has_depth is not None
        self.schedule_update()
        try:
            with suppress(Empty):
                while frame is None or (has_depth and not has_depth(frame) and monotonic() < deadline):
                    frame = frame_queue.get(timeout=max(deadline - monotonic(), 0))
        finally:
            del self._frame_requests[frame_queue]
            self.schedule_update()
        if frame is None:
            advice = self._format_image_advice()
            raise UnavailableError(
                f"no frame arrived on {self.image.topic} in {_NEXT_FRAME_TIMEOUT:g} s; {advice}"
            )
        return frame

    def get_image_warning(self) -> str:
        """The reason why frames do not arrive; empty if they do."""
        if monotonic() - self._silence_start > _SILENCE_TIMEOUT:
            return f"waiting for images on {self.image.topic}; {self._format_image_advice()}"
        if self.image.is_best_effort and len(self.image.publisher_gids) == 1 and self._mean_missed_count > 1:
            return f"most frames on {self.image.topic} are lost: {LOSSY_CAMERA_ADVICE}"
        return ""

    def get_depth_warning(self) -> str:
        """A warning if the image topic has a publisher and the depth topic has none; otherwise empty."""
        if self.depth.publisher_gids or not self.image.publisher_gids:
            return ""
        advice = self._format_remapping_advice("depth")
        return f"no 3D outputs: waiting for depth on {self.depth.topic}; {advice}"

    @property
    def _expects_depth(self) -> bool:
        return self.depth.is_subscribed and bool(self.depth.publisher_gids)

    def _format_image_advice(self) -> str:
        if self.image.publisher_gids:
            return LOSSY_CAMERA_ADVICE if self.image.is_best_effort else "its publisher sends nothing"
        return self._format_remapping_advice("image")

    def _format_remapping_advice(self, name: str) -> str:
        if topics := list_image_topics(self._node):
            return f"remap it, or set {name}_transport; the image topics are: {', '.join(topics)}"
        return "no image topic exists; start the camera, and check ROS_DOMAIN_ID"

    def _on_depth(self, depth: Message) -> None:
        self._frames_since_depth = 0
        self._synchronizer.add_depth(depth)

    def _on_image(self, image: Message, message_info: Mapping[str, Any]) -> None:
        self._silence_start = monotonic()
        sequence_number = message_info.get("publication_sequence_number") or 0
        if 0 < self._sequence_number < sequence_number:
            missed_count = sequence_number - self._sequence_number - 1
            self._mean_missed_count += 0.1 * (missed_count - self._mean_missed_count)
        self._sequence_number = sequence_number
        synchronized = None
        if self._expects_depth:
            synchronized = self._synchronizer.add_frame(image.header, self._get_options().depth_tolerance)
        self._frames_since_depth += 1
        if self._frames_since_depth >= MAX_FRAMES_AWAITING_DEPTH:
            self._synchronizer.stop_waiting()
        frame = ReceivedFrame(image, self._silence_start, synchronized)
        for frame_queue in tuple(self._frame_requests):
            frame_queue.put(frame)
        self._on_frame(frame)
