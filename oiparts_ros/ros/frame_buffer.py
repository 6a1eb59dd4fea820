"""The choice of a camera's next frame, among those that arrived while its stream was busy."""

import threading
from collections import deque
from collections.abc import Callable

from oiparts_ros.ros.camera_subscriber import ReceivedFrame

_MAX_LAG = 0.5  # seconds by which a frame with depth may be older than the newest frame
_SKIPPED_FRAME_INTERVAL = 0.1  # seconds between the dropped frames that the tracker still follows
_MAX_SKIPPED_FRAMES = 200


class FrameBuffer:
    """Prefers the newest frame that has its depth image, and otherwise the newest frame. Thread-safe.

    A camera with Fast DDS's default buffers delivers some depth images late, and some never.

    Args:
        keeps_skipped: retain a sample of the dropped frames. Without them, the tracker could not follow
            the motion during a detection that it waited for, and would have to wait for the next one too.
    """

    def __init__(self, on_drop: Callable[[], None], *, keeps_skipped: bool) -> None:
        self._on_drop = on_drop
        self._lock = threading.Lock()
        self._frames: deque[ReceivedFrame] = deque()
        self._skipped: deque[ReceivedFrame] = deque(maxlen=_MAX_SKIPPED_FRAMES if keeps_skipped else 0)
        self._last_kept_stamp = 0.0

    def add_frame(self, frame: ReceivedFrame) -> None:
        with self._lock:
            while self._frames and (
                not frame.synchronized or frame.arrival_time - self._frames[0].arrival_time > _MAX_LAG
            ):
                self._drop_oldest()
            self._frames.append(frame)

    def take_frames(self) -> list[ReceivedFrame]:
        """Removes and returns the retained dropped frames and then the preferred frame, if there is one."""
        with self._lock:
            if not self._frames:
                return []
            indices_with_depth = [
                index
                for index, frame in enumerate(self._frames)
                if frame.synchronized and frame.synchronized.depth
            ]
            for _ in range(max(indices_with_depth, default=len(self._frames) - 1)):
                self._drop_oldest()
            frames = [*self._skipped, self._frames.popleft()]
            self._skipped.clear()
            self._last_kept_stamp = frames[-1].stamp
            return frames

    def _drop_oldest(self) -> None:
        frame = self._frames.popleft()
        if not 0 <= frame.stamp - self._last_kept_stamp < _SKIPPED_FRAME_INTERVAL:
            self._skipped.append(ReceivedFrame(frame.image, frame.arrival_time, None))  # without its depth
            self._last_kept_stamp = frame.stamp
        self._on_drop()
