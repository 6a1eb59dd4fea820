"""The state of a configured node: the segmenter, the thread of its model, and the camera streams."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from rclpy.node import Node
from rclpy.parameter import Parameter

from oiparts_ros.arrays import Rgb
from oiparts_ros.errors import InputError, UnavailableError
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.poses import locate_in_frame
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.images import decode_rgb, is_empty
from oiparts_ros.results import Result
from oiparts_ros.ros.camera_subscriber import ReceivedFrame
from oiparts_ros.ros.parameters import NodeOptions
from oiparts_ros.ros.session import lower_thread_priority
from oiparts_ros.ros.stream import CameraStream
from oiparts_ros.ros.transform_listener import TransformListener
from oiparts_ros.settings import Settings

_DEPTH_WAIT = 0.3  # seconds for the depth of one frame of a request, before the next frame is tried


class Engine:
    """Loads the model and the library, and starts inactive.

    Args:
        get_options: returns the current values of the node's parameters.
        request_update: the callback of DDS events, which must call `update_subscriptions`. It must not be
            bound to the engine: the executor references event handlers until after the cleanup transition,
            and would keep the model in memory.
    """

    def __init__(
        self,
        node: Node,
        settings: Settings,
        get_options: Callable[[], NodeOptions],
        request_update: Callable[[], None],
    ) -> None:
        from oiparts_ros.segmenter import Segmenter  # imports torch, so not before configuration

        self.get_options = get_options
        self.is_active = False
        self._node = node
        self._model_executor = ThreadPoolExecutor(1, "model", lower_thread_priority)
        self.segmenter = self._model_executor.submit(
            Segmenter, library=get_options().library, **settings.model_dump()
        ).result()
        self.segmenter.select_objects(get_options().active_objects or None, allow_unknown=True)
        self.transform_listener = TransformListener(node, request_update)
        shared = self.segmenter, self._model_executor, self.transform_listener.buffer
        self.streams = [
            CameraStream(node, camera, get_options, *shared, request_update)
            for camera in get_options().cameras or ("",)
        ]

    def activate(self) -> None:
        self.is_active = True
        self.update_subscriptions()

    def deactivate(self) -> None:
        self.is_active = False
        self.update_subscriptions()
        for stream in self.streams:
            stream.wait_for_outputs()

    def close(self) -> None:
        self.deactivate()
        for stream in self.streams:
            stream.close()
        self._model_executor.shutdown(cancel_futures=True)

    def update_subscriptions(self) -> None:
        needs_transforms = bool(self.get_options().target_frame) and any(
            each.needs_depth for each in self.streams
        )
        self.transform_listener.update_subscriptions(is_active=self.is_active, is_needed=needs_transforms)
        for stream in self.streams:
            stream.update_subscriptions(self.is_active)

    def publish_changes(self) -> None:
        """Call after each catalog change."""
        for stream in self.streams:
            stream.publish_label_info()
        if (names := self.segmenter.active_objects) and set(names) != set(self.get_options().active_objects):
            self._node.set_parameters([Parameter("active_objects", value=list(names))])  # one was renamed

    def segment_request(self, image: Message, camera: str) -> tuple[Result, Message, str]:
        """Segments a request's `image`, or else the next frame of `camera`, with poses if that has depth.

        Returns:
            The result, the image's header, and why a frame with depth has no poses.
        """
        if not is_empty(image):
            return (
                self._model_executor.submit(self.segmenter.segment, decode_rgb(image)).result(),
                image.header,
                "",
            )
        stream = self._get_active_stream(camera)
        subscriber, depth_errors = stream.subscriber, list[str]()
        depth: CalibratedDepth | None = None

        def has_depth(frame: ReceivedFrame) -> bool:
            nonlocal depth
            try:
                depth = stream.wait_for_depth(
                    frame, subscriber.decoder.decode_rgb(frame.image).shape, _DEPTH_WAIT
                )
            except InputError as error:
                depth_errors[:] = [f"no poses: {error}"]
                return False
            depth_errors.clear()
            return depth is not None or not subscriber.depth.publisher_gids

        frame = subscriber.wait_for_frame(has_depth)
        result = self._model_executor.submit(
            self.segmenter.segment, subscriber.decoder.decode_rgb(frame.image)
        ).result()
        return locate_in_frame(result, depth) if depth else result, frame.image.header, "".join(depth_errors)

    def get_stream(self, camera: str) -> CameraStream:
        """The stream of `camera`, or the first stream if `camera` is empty."""
        for stream in self.streams:
            if camera in ("", stream.camera):
                return stream
        raise InputError(
            f"no camera is named {camera!r}; the node's cameras are {list(self.get_options().cameras)}"
        )

    def get_request_rgb(self, image: Message, camera: str) -> Rgb:
        """Decodes a request's `image`; if it is empty, waits for the next frame of `camera`."""
        if not is_empty(image):
            return decode_rgb(image)
        subscriber = self._get_active_stream(camera).subscriber
        return subscriber.decoder.decode_rgb(subscriber.wait_for_frame().image)

    def _get_active_stream(self, camera: str) -> CameraStream:
        if not self.is_active:
            raise UnavailableError(
                "the node is inactive, so it receives no frames; activate it, or send an image"
            )
        if not camera and len(self.streams) > 1:
            raise InputError(f"set camera to one of {list(self.get_options().cameras)}, or send an image")
        return self.get_stream(camera)
