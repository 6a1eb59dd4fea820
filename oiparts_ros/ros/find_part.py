"""The `~/find_part` action: wait for a part in frames taken after the goal, and return its pose."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from queue import Empty, Full, Queue
from time import monotonic
from typing import Any

from rclpy.action.server import ActionServer, CancelResponse, GoalResponse
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node

from oiparts_ros.errors import InputError, format_error
from oiparts_ros.geometry.transforms import NO_TRANSFORM, transform_part
from oiparts_ros.library.names import normalize_name
from oiparts_ros.messages.factory import Message, create_ros_message
from oiparts_ros.messages.options import normalize_frame_id
from oiparts_ros.messages.parts import create_part_messages
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.results import Part, PartLabel
from oiparts_ros.ros.engine import Engine
from oiparts_ros.ros.interfaces import DEFAULT_FIND_TIMEOUT, FindPart, FindReason
from oiparts_ros.ros.session import run_in_thread
from oiparts_ros.ros.statistics import format_traceback
from oiparts_ros.ros.stream import TRANSFORM_TIMEOUT, CameraStream, LocatedFrame

MAX_GOALS = 32  # at once; further goals are rejected
_POLL_PERIOD = 0.05  # seconds between checks for a cancel request
_MAX_QUEUED_FRAMES = 8
_MAX_CAMERA_DELAY_NS = 5 * 10**9  # a stamp that is further from the goal's time is on another clock


class FindPartServer:
    """Exists in every lifecycle state. Each goal has a thread of its own."""

    def __init__(self, node: Node, get_engine: Callable[[], Engine | None]) -> None:
        self._node, self._get_engine = node, get_engine
        self._pool = ThreadPoolExecutor(MAX_GOALS, "find_part")
        self._goal_count = 0
        self._server: Any = ActionServer(
            node,
            FindPart,
            "~/find_part",
            self._execute_goal,
            callback_group=ReentrantCallbackGroup(),
            goal_callback=self._admit_goal,
            cancel_callback=lambda _: CancelResponse.ACCEPT,
            result_timeout=60,
        )

    def destroy(self) -> None:
        self._pool.shutdown()
        self._server.destroy()

    def _admit_goal(self, goal: Message) -> GoalResponse:
        if self._goal_count < MAX_GOALS and goal.timeout >= 0:
            return GoalResponse.ACCEPT
        self._node.get_logger().warning(
            f"find_part rejected a goal with timeout {goal.timeout:g}, while {self._goal_count} are active; "
            f"timeout must be 0 or more, and the limit is {MAX_GOALS} goals"
        )
        return GoalResponse.REJECT

    async def _execute_goal(self, handle: Any) -> Message:
        search = _PartSearch(handle, self._node.get_clock().now().nanoseconds)
        self._goal_count += 1
        try:
            result = await run_in_thread(self._node, self._pool.submit(search.run, self._get_engine()))
        except _SearchError as error:
            result = _create_failure(error.reason, str(error))
        except Exception as error:  # any error fails this goal only
            self._node.get_logger().warning(
                f"find_part failed: {format_error(error)}{format_traceback(error)}"
            )
            result = _create_failure(search.reason, format_error(error))
        finally:
            self._goal_count -= 1
        if handle.is_cancel_requested:
            handle.canceled()
            return _create_failure(search.reason, "the goal was canceled")
        (handle.succeed if result.success else handle.abort)()
        return result


class _SearchError(Exception):
    """Why a frame, or a whole search, does not answer the goal."""

    def __init__(self, reason: FindReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class _PartSearch:
    """One goal. `reason` and `_status` describe the frame that came closest to an answer."""

    def __init__(self, handle: Any, start_ns: int) -> None:
        self._handle, self._goal = handle, handle.request
        self._start_ns, self._start_time = start_ns, monotonic()
        self._first_stamps: dict[str, int] = {}  # by frame id
        self.reason = FindReason.NO_FRAMES
        self._status = "no frame was processed"

    def run(self, engine: Engine | None) -> Message:
        """Returns the successful result, or raises `_SearchError`."""
        if not (engine and engine.is_active):
            raise _SearchError(FindReason.NO_FRAMES, "the node is not active; activate it")
        label = self._find_label(engine)
        streams = [engine.get_stream(self._goal.camera)] if self._goal.camera else engine.streams
        timeout_s = self._goal.timeout or DEFAULT_FIND_TIMEOUT
        with self._receive_frames(engine, streams) as frames:
            self._publish_feedback()
            while monotonic() - self._start_time < timeout_s and not self._handle.is_cancel_requested:
                if not engine.is_active:
                    raise _SearchError(FindReason.NO_FRAMES, "the node was deactivated")
                try:
                    located = frames.get(timeout=_POLL_PERIOD)
                    self._check_freshness(located)
                    return self._create_result(engine, located, self._select_candidates(located, label))
                except Empty:
                    continue
                except _SearchError as error:
                    self._record_progress(error)
            warnings = [warning for stream in streams for warning in self._get_warnings(stream) if warning]
        raise _SearchError(self.reason, "; ".join([f"after {timeout_s:g} s, {self._status}", *warnings]))

    def _find_label(self, engine: Engine) -> PartLabel:
        try:
            taught = engine.segmenter.catalog.get(self._goal.object)
            part = normalize_name(self._goal.part, "part")
            part_id = taught.get_part_id(part)
        except InputError as error:
            raise _SearchError(FindReason.UNKNOWN_PART, str(error)) from None
        if not engine.segmenter.is_active(taught.name):
            raise _SearchError(
                FindReason.UNKNOWN_PART, f"{taught.name!r} is not in the node's active_objects; add it"
            )
        return PartLabel(part_id, taught.name, part)

    @contextmanager
    def _receive_frames(self, engine: Engine, streams: list[CameraStream]) -> Iterator[Queue[LocatedFrame]]:
        """Keeps `streams` running inside the block, and yields a queue of their results."""
        frames: Queue[LocatedFrame] = Queue(_MAX_QUEUED_FRAMES)

        def enqueue_frame(located: LocatedFrame) -> None:
            if located.frame.arrival_time >= self._start_time:
                with suppress(Full):
                    frames.put_nowait(located)

        with ExitStack() as stack:
            if self._goal.target_frame:
                stack.enter_context(engine.transform_listener.keep_subscribed())
            for stream in streams:
                stack.enter_context(stream.add_listener(enqueue_frame))
            yield frames

    def _check_freshness(self, located: LocatedFrame) -> None:
        """The frame must be taken after the goal arrived. On another clock, its stamp must have advanced."""
        header = located.frame.image.header
        stamp = get_stamp_ns(header)
        if stamp == 0 or stamp >= self._start_ns:
            return
        is_other_clock = stamp < self._start_ns - _MAX_CAMERA_DELAY_NS
        if not (is_other_clock and stamp > self._first_stamps.setdefault(header.frame_id, stamp)):
            raise _SearchError(
                FindReason.NO_FRAMES,
                "every frame was stamped before the goal; check the camera's clock and use_sim_time",
            )

    def _select_candidates(self, located: LocatedFrame, label: PartLabel) -> list[Part]:
        """The frame's parts that meet the goal and have a pose, by descending confidence."""
        goal = self._goal
        subject = repr(label.object) + (f" with track_id {goal.track_id}" if goal.track_id else "")
        parts = [
            part
            for part in located.result.parts
            if part.object == label.object and goal.track_id in (0, part.track_id)
        ]
        if not parts:
            raise _SearchError(FindReason.OBJECT_NOT_SEEN, f"no {subject} was seen")
        parts = [part for part in parts if part.id == label.id and part.confidence >= goal.min_confidence]
        if not parts:
            condition = f" at a confidence of {goal.min_confidence:g}" if goal.min_confidence else ""
            raise _SearchError(
                FindReason.PART_NOT_SEEN, f"{subject} was seen, but no {label.name!r}{condition}"
            )
        if located.depth_error:
            raise self._create_pose_error(located.depth_error)
        if not (parts := [part for part in parts if part.has_pose]):
            raise _SearchError(FindReason.NO_DEPTH, f"{label.name!r} was seen, but without depth")
        return sorted(parts, key=lambda part: -part.confidence)

    def _create_result(self, engine: Engine, located: LocatedFrame, parts: list[Part]) -> Message:
        header = located.frame.image.header
        frame_id = normalize_frame_id(self._goal.target_frame) or located.pose_frame_id
        timeout_s = located.frame.arrival_time + TRANSFORM_TIMEOUT - monotonic()
        try:
            transform = engine.transform_listener.buffer.look_up(
                frame_id, located.pose_frame_id, get_stamp_ns(header), timeout_s
            )
        except InputError as error:
            raise self._create_pose_error(error) from None
        candidates = create_part_messages(
            create_ros_message, [transform_part(part, transform) for part in parts]
        )
        pose = create_ros_message(
            "geometry_msgs/msg/PoseStamped",
            header=create_ros_message("std_msgs/msg/Header", stamp=header.stamp, frame_id=frame_id),
            pose=candidates[0].pose,
        )
        message = f"found {len(parts)} of {parts[0].object}/{parts[0].name}"
        return FindPart.Result(success=True, message=message, pose=pose, candidates=candidates)

    def _create_pose_error(self, cause: Exception) -> _SearchError:
        lacks_transform = isinstance(cause, InputError) and cause.code == NO_TRANSFORM
        reason = FindReason.NO_TRANSFORM if lacks_transform else FindReason.NO_DEPTH
        return _SearchError(reason, f"{self._goal.part!r} was seen, but {format_error(cause)}")

    def _get_warnings(self, stream: CameraStream) -> tuple[str, ...]:
        """The stream's diagnostics that explain `reason`. Empty strings stand for no warning."""
        if self.reason == FindReason.NO_FRAMES:
            return stream.subscriber.get_image_warning(), stream.statistics.get_recent_error("failed")
        return (stream.subscriber.get_depth_warning(),) if self.reason == FindReason.NO_DEPTH else ()

    def _record_progress(self, error: _SearchError) -> None:
        if error.reason >= self.reason and str(error) != self._status:
            self.reason, self._status = error.reason, str(error)
            self._publish_feedback()

    def _publish_feedback(self) -> None:
        self._handle.publish_feedback(FindPart.Feedback(status=f"waiting: {self._status}"))


def _create_failure(reason: FindReason, message: str) -> Message:
    return FindPart.Result(success=False, reason=reason.value, message=message)
