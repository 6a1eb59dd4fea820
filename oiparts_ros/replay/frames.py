"""The images of a bag, synchronized with depth, camera_info, transforms and ground truth."""

from collections import deque
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

from oiparts_ros.arrays import Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.transforms import TransformBuffer
from oiparts_ros.messages.calibration import decode_calibrated_depth
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.images import StreamDecoder
from oiparts_ros.messages.options import StreamOptions
from oiparts_ros.messages.synchronization import DepthSynchronizer, SynchronizedFrame, get_stamp_ns
from oiparts_ros.replay.bag_reader import BagReader, deserialize_message
from oiparts_ros.replay.topics import InputChannels
from oiparts_ros.replay.transforms import CameraPoseLookup, CameraPoseResolver
from oiparts_ros.utils.warning_aggregator import WarningAggregator

GROUND_TRUTH_TOLERANCE_S = 0.005  # below the frame period of any camera, because labels may be sparse
NO_3D_OUTPUTS = "without 3D outputs"  # the effect of an error, for `WarningAggregator`
_MAX_BUFFERED_FRAMES = 30  # that wait for messages which were recorded after them


@dataclass(frozen=True, eq=False)
class BagFrame:
    index: int  # among all messages of the image topic, from 0
    log_time_ns: int
    image: Message
    depth: SynchronizedFrame | None  # None without a depth topic
    ground_truth: SynchronizedFrame | None  # None without a label topic; its `depth` is the label image
    camera_pose: CameraPoseLookup | None  # None without a depth topic or a target frame

    @property
    def stamp(self) -> float:
        """In seconds. For a camera that leaves its stamps at zero, the log time."""
        return (get_stamp_ns(self.image.header) or self.log_time_ns) / 1e9

    @property
    def is_complete(self) -> bool:
        """Whether its depth has a camera_info, and no later message can be a closer match."""
        is_settled = all(match.settled.is_set() for match in (self.depth, self.ground_truth) if match)
        is_awaiting_transform = self.camera_pose and not self.camera_pose.is_settled
        return (
            is_settled and not is_awaiting_transform and not (self.depth and self.depth.camera_info is None)
        )


class DecodedFrame(NamedTuple):
    frame: BagFrame
    rgb: Rgb
    calibrated_depth: CalibratedDepth | None


def read_frames(
    bag: BagReader, channels: InputChannels, options: StreamOptions, warnings: WarningAggregator
) -> Iterator[BagFrame]:
    """Yields the frames in recording order. Messages that cannot be deserialized go to `warnings`."""
    depth_synchronizer, label_synchronizer = DepthSynchronizer(), DepthSynchronizer()
    resolver = CameraPoseResolver(bag, options.target_frame) if options.target_frame else None
    tf_channels = resolver.channels if resolver else {}
    buffered: deque[BagFrame] = deque()
    index = -1
    for raw_message in bag.read_messages([*filter(None, vars(channels).values()), *tf_channels]):
        channel, log_time_ns, _ = raw_message
        is_image = channel == channels.image
        index += is_image
        try:
            message = deserialize_message(raw_message)
        except InputError as error:
            warnings.add("skipped" if is_image else "next to an unreadable message", error, max(index, 0))
            continue
        arrival_time = log_time_ns / 1e9
        if is_image:
            depth = ground_truth = camera_pose = None
            if channels.depth:
                depth = depth_synchronizer.add_frame(message.header, options.depth_tolerance, arrival_time)
                camera_pose = resolver.create_lookup(depth, log_time_ns) if resolver else None
            if channels.truth:
                ground_truth = label_synchronizer.add_frame(
                    message.header, GROUND_TRUTH_TOLERANCE_S, arrival_time
                )
            buffered.append(BagFrame(index, log_time_ns, message, depth, ground_truth, camera_pose))
        if channel == channels.depth:
            depth_synchronizer.add_depth(message, arrival_time)
        if channel == channels.camera_info:
            depth_synchronizer.add_camera_info(message)
        if channel == channels.truth:
            label_synchronizer.add_depth(message, arrival_time)
        if resolver:
            if channel in tf_channels:
                resolver.add_message(channel, message)
            for lookup in filter(None, (frame.camera_pose for frame in buffered)):
                resolver.update_lookup(lookup, log_time_ns)
        # The newest frame stays buffered, because its camera_info may be the next message.
        while len(buffered) > _MAX_BUFFERED_FRAMES or (len(buffered) > 1 and buffered[0].is_complete):
            frame = buffered.popleft()
            # The synchronizers keep updating the originals.
            yield replace(frame, depth=copy(frame.depth), ground_truth=copy(frame.ground_truth))
    yield from buffered


def decode_frames(
    frames: Iterator[BagFrame], options: StreamOptions, warnings: WarningAggregator
) -> Iterator[DecodedFrame]:
    """Skips a frame whose image is invalid, and omits invalid depth. The errors go to `warnings`."""
    decoder = StreamDecoder()
    for frame in frames:
        try:
            rgb = decoder.decode_rgb(frame.image)
        except InputError as error:
            warnings.add("skipped", error, frame.index)
            continue
        try:
            calibrated_depth = _decode_depth(frame, rgb.shape, options)
        except Exception as error:  # any error in the depth, the calibration or the transform
            calibrated_depth = None
            warnings.add(NO_3D_OUTPUTS, error, frame.index)
        yield DecodedFrame(frame, rgb, calibrated_depth)


def _decode_depth(
    frame: BagFrame, image_shape: tuple[int, ...], options: StreamOptions
) -> CalibratedDepth | None:
    if frame.depth is None:
        return None
    # `read_frames` has already looked up the target frame.
    optical_options = options.model_copy(update={"target_frame": ""})
    depth = decode_calibrated_depth(frame.depth, image_shape, optical_options, TransformBuffer())
    return replace(depth, camera_pose=frame.camera_pose.get_pose()) if frame.camera_pose else depth
