"""A bag's /tf and /tf_static, and the camera's pose at each frame."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass

from oiparts_ros.errors import InputError
from oiparts_ros.geometry.transforms import Transform, TransformBuffer
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.synchronization import SynchronizedFrame, get_stamp_ns
from oiparts_ros.messages.transforms import TF_STATIC_TOPIC, TF_TOPIC, add_tf_message
from oiparts_ros.replay.bag_reader import TF_MESSAGE_TYPES, BagReader, deserialize_message
from oiparts_ros.replay.storage import Channel

_TRANSFORM_TIMEOUT_NS = 5 * 10**9  # of log time after a frame, in which its transform may still be recorded


@dataclass(eq=False)
class CameraPoseLookup:
    """The pose of one frame's camera in the target frame."""

    frame: SynchronizedFrame
    deadline_ns: int  # in log time
    outcome: Transform | str = ""  # the pose, or the reason why there is none
    is_settled: bool = False

    def get_pose(self) -> Transform:
        """Raises `InputError` if the transform is missing."""
        if isinstance(self.outcome, str):
            raise InputError(self.outcome)
        return self.outcome


class CameraPoseResolver:
    """Resolves each lookup as soon as its transforms are read.

    A lookup cannot wait until its frame is segmented: by then, the reader may be further ahead than the
    history of the `TransformBuffer` reaches.
    """

    def __init__(self, bag: BagReader, target_frame: str) -> None:
        self._target_frame = target_frame
        self._buffer = TransformBuffer()
        self.channels = find_tf_channels(bag)
        # A recorder can receive a latched message late, so each first static transform holds from the start.
        static_channels = {channel: topic for channel, topic in self.channels.items() if topic != TF_TOPIC}
        for channel, _, message in reversed(list(read_tf_messages(bag, static_channels))):
            self.add_message(channel, message)

    def add_message(self, channel: Channel, message: Message) -> None:
        add_tf_message(self._buffer, message, is_static=self.channels[channel] == TF_STATIC_TOPIC)

    def create_lookup(self, frame: SynchronizedFrame, log_time_ns: int) -> CameraPoseLookup:
        return CameraPoseLookup(frame, log_time_ns + _TRANSFORM_TIMEOUT_NS)

    def update_lookup(self, lookup: CameraPoseLookup, log_time_ns: int) -> None:
        """Call it after each message, with that message's `log_time_ns`."""
        if lookup.is_settled:
            return
        header, camera_info = lookup.frame.header, lookup.frame.camera_info
        source = header.frame_id or (camera_info.header.frame_id if camera_info else "")
        try:
            lookup.outcome = self._buffer.look_up(self._target_frame, source, get_stamp_ns(header))
            lookup.is_settled = True
        except InputError as error:
            lookup.outcome, lookup.is_settled = str(error), log_time_ns > lookup.deadline_ns


def find_tf_channels(bag: BagReader) -> dict[Channel, str]:
    """Returns `TF_TOPIC` or `TF_STATIC_TOPIC` for each of their channels. ROS 1 may omit the slash."""
    return {
        channel: topic
        for channel in sorted(bag.message_counts)
        if (topic := "/" + channel.topic.lstrip("/")) in (TF_TOPIC, TF_STATIC_TOPIC)
        and channel.message_type in TF_MESSAGE_TYPES
    }


def read_tf_messages(bag: BagReader, channels: Collection[Channel]) -> Iterator[tuple[Channel, int, Message]]:
    """Yields each readable message with its channel and its log time in nanoseconds."""
    for raw_message in bag.read_messages(channels):
        with suppress(InputError):
            yield raw_message.channel, raw_message.log_time_ns, deserialize_message(raw_message)
