"""One camera's pipeline: subscribe, detect or track, estimate poses, publish."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from math import inf
from time import monotonic
from typing import TYPE_CHECKING, NamedTuple

from rclpy.node import Node

from oiparts_ros.errors import InputError
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.transforms import TransformBuffer
from oiparts_ros.messages.calibration import decode_calibrated_depth
from oiparts_ros.messages.factory import create_ros_message
from oiparts_ros.messages.outputs import SPATIAL_TOPICS, OutputBuilder, SegmentedFrame
from oiparts_ros.results import Result
from oiparts_ros.ros.camera_subscriber import MAX_FRAMES_AWAITING_DEPTH, CameraSubscriber, ReceivedFrame
from oiparts_ros.ros.frame_buffer import FrameBuffer
from oiparts_ros.ros.parameters import NodeOptions
from oiparts_ros.ros.publishers import OutputPublishers
from oiparts_ros.ros.statistics import StreamStatistics

if TYPE_CHECKING:
    from oiparts_ros.segmenter import Segmenter

TRANSFORM_TIMEOUT = 0.2  # seconds after a frame's arrival in which its transform may still come
_NEARER_DEPTH_TIMEOUT = 0.05  # seconds that a frame that has depth waits for depth with a nearer stamp
_DEPTH_GRACE_PERIOD = 1.0  # seconds after subscribing to depth in which depth errors are not reported


class LocatedFrame(NamedTuple):
    """A frame's final result, for the listeners within the node."""

    frame: ReceivedFrame
    result: Result
    pose_frame_id: str
    depth_error: Exception | None  # why the parts have no poses, if the cause is known


class CameraStream:
    """Receives on the executor's thread, tracks on a second thread, and estimates poses on a third.

    Args:
        model_executor: runs the detections of all cameras, one at a time.
        request_update: must call `update_subscriptions`. It is called on the executor's thread.
    """

    def __init__(
        self,
        node: Node,
        camera: str,
        get_options: Callable[[], NodeOptions],
        segmenter: "Segmenter",
        model_executor: Executor,
        transforms: TransformBuffer,
        request_update: Callable[[], None],
    ) -> None:
        options = get_options()
        self.camera = camera
        self.subscriber = CameraSubscriber(node, camera, get_options, self._submit_frame, request_update)
        self.statistics = StreamStatistics(node.get_logger(), self.subscriber.image.topic)
        # The ids are the same for all cameras, so ~/label_info exists whatever their names.
        extra_label_info_topics = ["~/label_info"] if options.cameras[:1] == (camera,) else []
        self.publishers = OutputPublishers(
            node,
            f"~/{camera}" if camera else "~",
            segmenter.catalog.legend,
            request_update,
            extra_label_info_topics,
            publishes_tf=options.publish_tf,
        )
        self._get_options, self._segmenter, self._transforms = get_options, segmenter, transforms
        self._tracker = segmenter.create_tracker(model_executor, tracking=options.tracking)
        self._output_builder = OutputBuilder(create_ros_message, self.publishers.has_subscribers, camera)
        self._frame_buffer = FrameBuffer(
            lambda: self.statistics.increment_counter("dropped"), keeps_skipped=options.tracking
        )
        self._listeners: list[Callable[[LocatedFrame], None]] = []
        self._is_active = False
        self._last_slot_time = -inf
        self._frame_done = threading.Condition()
        self._revision_in_progress = inf  # of the catalog, when the frame in progress began
        self._tracking_executor = ThreadPoolExecutor(1, "tracking")
        # Waiting for late depth has a thread of its own, so that it does not delay the masks.
        self._spatial_executor = ThreadPoolExecutor(1, "spatial")
        self._spatial_capacity = threading.Semaphore(MAX_FRAMES_AWAITING_DEPTH)  # bounds that thread's queue

    @property
    def needs_poses(self) -> bool:
        has_subscribers = any(map(self.publishers.has_subscribers, SPATIAL_TOPICS))
        return has_subscribers or bool(self._listeners) or self._get_options().publish_tf

    @property
    def needs_depth(self) -> bool:
        return self.needs_poses or self.subscriber.has_depth_requests

    def update_subscriptions(self, is_active: bool) -> None:
        """Subscribes only to the inputs that the outputs' current subscribers need."""
        self._is_active = is_active
        self.subscriber.update_subscriptions(
            needs_images=self._needs_frames, needs_depth=is_active and self.needs_depth
        )

    @contextmanager
    def add_listener(self, listener: Callable[[LocatedFrame], None]) -> Iterator[None]:
        """Inside the block, `listener` gets each frame's result, and counts as a subscriber of the poses."""
        self._listeners.append(listener)
        self.subscriber.schedule_update()
        try:
            yield
        finally:
            self._listeners.remove(listener)
            self.subscriber.schedule_update()

    def publish_label_info(self) -> None:
        """Call after each catalog change. The frame in progress is published first, with the old ids."""
        legend = self._segmenter.catalog.legend
        with self._frame_done:
            self._frame_done.wait_for(lambda: self._revision_in_progress >= legend.revision)
        self.publishers.publish_label_info(legend)

    def get_warnings(self) -> tuple[str, ...]:
        """The reasons why subscribers get no outputs. Empty strings stand for no warning."""
        needs_depth = any(map(self.publishers.has_subscribers, SPATIAL_TOPICS.keys() - {"parts"}))
        needs_depth |= self.subscriber.has_offered_depth and self.publishers.has_subscribers("parts")
        needs_depth |= self._get_options().publish_tf
        return self.subscriber.get_image_warning(), self.subscriber.get_depth_warning() if needs_depth else ""

    def wait_for_depth(
        self, frame: ReceivedFrame, image_shape: tuple[int, ...], timeout_s: float
    ) -> CalibratedDepth | None:
        """Waits for the depth and the transform of `frame`. None if the camera offers no depth."""
        if not (synchronized := frame.synchronized):
            return None
        while (remaining := frame.arrival_time + timeout_s - monotonic()) > 0:
            if synchronized.settled.wait(min(remaining, _NEARER_DEPTH_TIMEOUT)) or synchronized.depth:
                break
        timeout_s = frame.arrival_time + TRANSFORM_TIMEOUT - monotonic()
        return decode_calibrated_depth(
            synchronized, image_shape, self._get_options(), self._transforms, timeout_s
        )

    def wait_for_outputs(self) -> None:
        """Blocks until the frames in progress have been published."""
        for executor in (self._tracking_executor, self._spatial_executor):
            executor.submit(lambda: None).result()

    def close(self) -> None:
        self._tracking_executor.shutdown()
        self._spatial_executor.shutdown()
        self._tracker.reset()  # cancels a background detection
        self.publishers.close()

    @property
    def _needs_frames(self) -> bool:
        return self._is_active and (self.publishers.has_any_subscribers() or self.needs_poses)

    def _submit_frame(self, frame: ReceivedFrame) -> None:
        self.statistics.increment_counter("received")
        if rate := self._get_options().max_rate:
            if frame.arrival_time < self._last_slot_time + 1 / rate:
                self.statistics.increment_counter("dropped")
                return
            # Slots advance by a fixed period; otherwise arrival jitter would lower the rate.
            self._last_slot_time = max(self._last_slot_time + 1 / rate, frame.arrival_time - 0.5 / rate)
        self._frame_buffer.add_frame(frame)
        if self._is_active:
            self._tracking_executor.submit(self._process_next_frame)

    def _process_next_frame(self) -> None:
        if not (frames := self._frame_buffer.take_frames()) or not self._needs_frames:
            return
        *skipped_frames, frame = frames
        try:
            for skipped in skipped_frames:
                with suppress(InputError):
                    self._tracker.advance(self.subscriber.decoder.decode_rgb(skipped.image), skipped.stamp)
            segmented = self._publish_image_outputs(frame)
            self.statistics.record_processed(frame.arrival_time)
            if self.needs_poses:
                self._spatial_capacity.acquire()
                self._spatial_executor.submit(self._publish_spatial_outputs, frame, segmented)
        except Exception as error:  # any error drops this frame only
            self.statistics.record_failure(error)

    def _publish_image_outputs(self, frame: ReceivedFrame) -> SegmentedFrame:
        rgb = self.subscriber.decoder.decode_rgb(frame.image)

        def get_available_depth() -> CalibratedDepth | None:
            with suppress(Exception):  # the spatial thread reports it
                if frame.synchronized:
                    options = self._get_options()
                    return decode_calibrated_depth(frame.synchronized, rgb.shape, options, self._transforms)
            return None

        with self._frame_done:
            self._revision_in_progress = self._segmenter.catalog.revision
        try:
            result = self._tracker.update_masks(rgb, frame.stamp, get_available_depth)
            segmented = SegmentedFrame(frame.image.header, rgb, result)
            self.publishers.publish_label_info(result.legend)
            self.publishers.publish(self._output_builder.build_image_outputs(segmented))
        finally:
            with self._frame_done:
                self._revision_in_progress = inf
                self._frame_done.notify_all()
        return segmented

    def _publish_spatial_outputs(self, frame: ReceivedFrame, segmented: SegmentedFrame) -> None:
        options, depth_error = self._get_options(), None
        try:
            try:
                depth = self.wait_for_depth(frame, segmented.rgb.shape, options.depth_wait)
                segmented = replace(
                    segmented, result=self._tracker.update_poses(segmented.result, frame.stamp, depth)
                )
            except Exception as error:  # after any error, the parts are published without poses
                depth, depth_error = None, error
                if frame.arrival_time - self.subscriber.depth.subscribe_time > _DEPTH_GRACE_PERIOD:
                    self.statistics.record_depth_error(error)
            pose_frame_id = options.get_pose_frame_id(frame.image.header.frame_id)
            for listener in tuple(self._listeners):
                listener(LocatedFrame(frame, segmented.result, pose_frame_id, depth_error))
            self.publishers.publish(self._output_builder.build_spatial_outputs(segmented, depth, options))
        except Exception as error:
            self.statistics.record_failure(error)
        finally:
            self._spatial_capacity.release()
