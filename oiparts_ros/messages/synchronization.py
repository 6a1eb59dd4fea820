"""Time synchronization of color frames with their depth images and `CameraInfo`."""

import threading
from collections import deque
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple
from weakref import WeakSet

from oiparts_ros.messages.factory import Message

DEFAULT_DEPTH_TOLERANCE = 0.020  # seconds between the stamps of a frame and its depth
DEFAULT_DEPTH_WAIT = 3.5  # seconds; Fast DDS retransmits lost data at its heartbeat, every 3 s

_MAX_PENDING = 30  # unpaired messages of one topic that are kept: one second at 30 Hz
_MAX_INTERVAL = 1.0  # seconds between the arrivals of a pair whose stamps are zero or repeated
_REASSIGN_RATIO = 5  # how many times closer in time a message must be to break up the last pair
_MIN_REASSIGN_INTERVAL = 0.010  # seconds; shorter intervals are scheduling jitter
_MAX_OPEN_GROUPS = 300  # stamps that wait for depth: the longest depth_wait at 30 Hz


@dataclass(eq=False)
class SynchronizedFrame:
    """A color frame's header with its best `CameraInfo` and depth so far. Later messages may replace them."""

    header: Message
    camera_info: Message
    depth: Message = None
    settled: threading.Event = field(default_factory=threading.Event)  # set when waiting for depth ends


class DepthSynchronizer:
    """Synchronizes one camera's topics. Add each topic's messages in order, from one thread.

    A frame gets the depth image with the nearest stamp; equal stamps pair by arrival order. `arrival_time`
    is in seconds, and defaults to the monotonic clock.
    """

    def __init__(self) -> None:
        self._depths: deque[_Arrival] = deque(maxlen=_MAX_PENDING)
        self._camera_info: Message = None
        self._frames: WeakSet[SynchronizedFrame] = WeakSet()
        self._open_groups: deque[_FrameGroup] = deque(maxlen=_MAX_OPEN_GROUPS)
        self._last_group: _FrameGroup | None = None
        self._last_depth_stamp = 0
        # 1 while only the depth stamps have jumped back (a bag's loop), -1 while only the color stamps have.
        self._rewind_balance = 0

    def add_frame(
        self, header: Message, tolerance: float = DEFAULT_DEPTH_TOLERANCE, arrival_time: float | None = None
    ) -> SynchronizedFrame:
        """Later messages update the returned frame. `tolerance` is the maximum stamp offset in seconds."""
        stamp, group = get_stamp_ns(header), self._last_group
        if group and stamp < (previous_stamp := group.stamp):
            if self._rewind_balance <= 0 or self._last_depth_stamp > (stamp + previous_stamp) / 2:
                self._depths.clear()  # the depth stamps have not jumped back yet
            self._close_groups_before_rewind(stamp, previous_stamp)
            self._rewind_balance = max(self._rewind_balance - 1, -1)
        self._frames.add(frame := SynchronizedFrame(header, self._camera_info))
        arrival = _create_arrival(frame, arrival_time)
        is_repeat = group is not None and group.stamp == stamp
        if group and is_repeat and group.is_open:
            group.add_frame(arrival)
            return frame
        self._last_group = group = _FrameGroup(stamp, tolerance)
        for depth in () if is_repeat else self._depths:  # an earlier frame with this stamp used them
            group.add_depth(depth)
        group.add_frame(arrival)
        if group.is_open:
            self._open_groups.append(group)
        else:
            group.close()
        return frame

    def add_depth(self, depth: Message, arrival_time: float | None = None) -> None:
        stamp, previous_stamp = get_stamp_ns(depth.header), self._last_depth_stamp
        self._last_depth_stamp = stamp
        if stamp < previous_stamp:
            self._depths.clear()
            self._close_groups_before_rewind(stamp, previous_stamp)
            self._rewind_balance = min(self._rewind_balance + 1, 1)
        self._depths.append(arrival := _create_arrival(depth, arrival_time))
        self._open_groups = deque((group for group in self._open_groups if group.is_open), _MAX_OPEN_GROUPS)
        for group in self._open_groups:
            group.add_depth(arrival)

    def add_camera_info(self, camera_info: Message) -> None:
        self._camera_info = camera_info
        for frame in self._frames:
            if frame.camera_info is None or get_stamp_ns(camera_info.header) == get_stamp_ns(frame.header):
                frame.camera_info = camera_info

    def stop_waiting(self) -> None:
        """Sets `settled` on all frames so far. Call it when the depth stream has stopped."""
        for frame in self._frames:
            frame.settled.set()

    def _close_groups_before_rewind(self, stamp: int, previous_stamp: int) -> None:
        """After a jump back in time, earlier frames must not match the depth of a bag's next loop."""
        for group in self._open_groups:
            if group.stamp > (stamp + previous_stamp) / 2:
                group.close()


def get_stamp_ns(header: Message) -> int:
    return int(header.stamp.sec) * 10**9 + int(header.stamp.nanosec)


class _Arrival(NamedTuple):
    time: float  # seconds
    item: SynchronizedFrame | Message  # a color frame, or a depth image

    @property
    def is_frame(self) -> bool:
        return isinstance(self.item, SynchronizedFrame)


def _create_arrival(item: SynchronizedFrame | Message, time: float | None) -> _Arrival:
    return _Arrival(monotonic() if time is None else time, item)


class _FrameGroup:
    """Consecutive frames with one stamp, usually a single frame, and the nearest depth stamp so far."""

    def __init__(self, stamp: int, tolerance: float) -> None:
        self.stamp = stamp
        self.is_open = True  # False once no further depth can belong to it
        self._frames: deque[_Arrival] = deque(maxlen=_MAX_PENDING + 1)
        self._max_offset = round(tolerance * 1e9)
        self._depth_stamp: int | None = None
        self._matcher: _ArrivalOrderMatcher | None = None

    def add_frame(self, frame: _Arrival) -> None:
        self._frames.append(frame)
        if self._matcher:
            self._matcher.add(frame)

    def add_depth(self, depth: _Arrival) -> None:
        stamp = get_stamp_ns(depth.item.header)
        offset = stamp - self.stamp
        if stamp != self._depth_stamp and abs(offset) <= self._max_offset:
            self._depth_stamp, self._max_offset = stamp, abs(offset)
            self._matcher = _ArrivalOrderMatcher(is_stamp_zero=stamp == 0, is_final=offset >= 0)
            for frame in self._frames:
                self._matcher.add(frame)
        if self._matcher and stamp == self._depth_stamp:
            self._matcher.add(depth)
        elif offset > 0:
            self.close()

    def close(self) -> None:
        self.is_open = False
        for frame in self._frames:
            frame.item.settled.set()


class _ArrivalOrderMatcher:
    """Pairs the frames of one stamp with the depth images of one stamp, each at most once.

    Consecutive messages of one topic form a run. The first n messages of a run pair, in order, with the
    last n unpaired messages of the run before it. Older unpaired messages are discarded, so that a lost
    message or a faster topic does not shift all later pairs.

    Args:
        is_stamp_zero: whether the stamps are unset, so that even the first pair is ambiguous.
        is_final: whether a complete pair is final; False while a nearer depth stamp may still arrive.
    """

    def __init__(self, *, is_stamp_zero: bool, is_final: bool) -> None:
        self._is_stamp_zero = is_stamp_zero
        self._is_final = is_final
        self._message_count = 0
        self._unpaired: list[_Arrival] = []  # the previous run's unpaired messages
        self._paired: list[_Arrival] = []  # the current run's first messages
        self._surplus: deque[_Arrival] = deque(maxlen=_MAX_PENDING)  # the rest of the current run

    def add(self, arrival: _Arrival) -> None:
        run = self._paired or self._surplus
        if run and run[0].is_frame != arrival.is_frame:
            self._start_run(arrival.time)
        self._message_count += 1
        if len(self._paired) == len(self._unpaired):
            self._surplus.append(arrival)
            return
        self._paired.append(arrival)
        self._assign_depths()
        if len(self._paired) == len(self._unpaired):
            self._settle_frames()

    def _assign_depths(self) -> None:
        is_ambiguous = self._is_stamp_zero or self._message_count > 2
        for earlier, later in zip(self._unpaired[-len(self._paired) :], self._paired, strict=True):
            frame, depth = (earlier, later) if earlier.is_frame else (later, earlier)
            is_stale = is_ambiguous and later.time - earlier.time > _MAX_INTERVAL
            frame.item.depth = None if is_stale else depth.item

    def _start_run(self, time: float) -> None:
        if len(self._paired) == 1 and not self._surplus:
            earlier, later = self._unpaired[-1], self._paired[0]
            interval = later.time - earlier.time
            if interval > max(_REASSIGN_RATIO * (time - later.time), _MIN_REASSIGN_INTERVAL):
                # The partner of `earlier` was lost, and `later` belongs to the message at `time`.
                (earlier if earlier.is_frame else later).item.depth = None
                self._surplus.append(self._paired.pop())
        self._settle_frames()
        self._unpaired, self._paired = list(self._surplus), []
        self._surplus.clear()

    def _settle_frames(self) -> None:
        for arrival in (*self._unpaired, *self._paired):
            if self._is_final and arrival.is_frame:
                arrival.item.settled.set()
