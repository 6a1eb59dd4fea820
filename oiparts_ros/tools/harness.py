"""An isolated node process, and a camera that streams frames to it: for demo, bench, soak and the tests."""

import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import dropwhile
from pathlib import Path
from queue import SimpleQueue
from time import monotonic, sleep
from typing import IO, Any, NamedTuple, Self

from filelock import FileLock, Timeout

from oiparts_ros.arrays import Rgb
from oiparts_ros.demo.scene import Shot
from oiparts_ros.errors import UnavailableError
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.ros.camera import FRAME_RATE_HZ, CameraPublisher, generate_ticks
from oiparts_ros.ros.client import Client, connect

_DOMAIN_IDS = range(60, 101)  # higher ids can collide with Linux's ephemeral ports
_STARTUP_TIMEOUT_S = 3600.0  # a first start downloads the model, which can exceed a client's timeout
RESULT_TIMEOUT_S = 120.0


class StreamResult(NamedTuple):
    """One frame's outputs, and the timing of that on the first of a `FrameStreamer`'s topics."""

    frame_index: int  # among the frames that were streamed
    outputs: dict[str, Message]  # by topic
    arrival_time: float  # on the clock of `time.monotonic`
    latency_s: float  # since the frame's publication

    @property
    def publication_time(self) -> float:
        """Of the frame, on the clock of `arrival_time`."""
        return self.arrival_time - self.latency_s


class _ReceivedOutput(NamedTuple):
    topic: str
    message: Message
    arrival_time: float


class _PendingFrame(NamedTuple):
    frame_index: int
    publication_time: float
    outputs: dict[str, _ReceivedOutput]  # so far, by topic


class FrameStreamer:
    """Publishes RGB or RGB-D frames at a fixed rate, and records each result with its latency.

    A frame has a result once its output has arrived on every topic. Each call ignores the results of frames
    that earlier calls published. Use an instance as a context manager, from one thread.

    Args:
        client: a client of the node.
        camera: publishes the frames; for RGB-D frames it needs `with_depth`.
        topics: the outputs to subscribe to, as named for `Client.subscribe_output`.
        rate_hz: the camera's frame rate.
    """

    def __init__(
        self,
        client: Client,
        camera: CameraPublisher,
        topics: Sequence[str] = (),
        rate_hz: float = FRAME_RATE_HZ,
    ) -> None:
        self._client, self._camera, self._topics, self._rate_hz = client, camera, topics, rate_hz
        self._subscriptions = ExitStack()
        self._queue: SimpleQueue[_ReceivedOutput] = SimpleQueue()  # filled by the executor's thread
        self._pending_frames: dict[int, _PendingFrame] = {}  # by stamp, in order of publication

    def __enter__(self) -> Self:
        for topic in self._topics:
            callback = partial(self._enqueue_output, topic)
            self._subscriptions.enter_context(self._client.subscribe_output(topic, callback))
        return self

    def __exit__(self, *_: object) -> None:
        self._subscriptions.close()

    def stream_frames(self, frames: Iterable[Rgb | Shot]) -> Iterator[list[StreamResult]]:
        """Publishes `frames`, and yields the new results after each one."""
        self._pending_frames.clear()
        for frame, frame_index in zip(frames, generate_ticks(self._rate_hz), strict=False):
            self._publish_frame(frame, frame_index)
            outputs = [self._queue.get() for _ in range(self._queue.qsize())]
            yield [result for output in outputs if (result := self._match_output(output))]

    def stream_results(self, frames: Iterable[Rgb | Shot]) -> Iterator[StreamResult]:
        """Publishes `frames`, and yields each result. Raises `UnavailableError` if results stop."""
        previous_time = monotonic()
        for results in self.stream_frames(frames):
            yield from results
            previous_time = results[-1].arrival_time if results else previous_time
            if monotonic() - previous_time > RESULT_TIMEOUT_S:
                raise UnavailableError(
                    f"the node published no result for {RESULT_TIMEOUT_S:g} s; see its log above"
                )

    def stream_steady_results(self, frames: Iterable[Rgb | Shot]) -> Iterator[StreamResult]:
        """Like `stream_results`, without the frames that were published before the first detection ended."""
        results = self.stream_results(frames)
        first_arrival_time = next(results).arrival_time
        return dropwhile(lambda result: result.publication_time < first_arrival_time, results)

    def _publish_frame(self, frame: Rgb | Shot, frame_index: int) -> None:
        publication_time = monotonic()
        if isinstance(frame, Shot):
            header = self._camera.publish(frame.rgb, frame.depth, frame.intrinsics)
        else:
            header = self._camera.publish(frame)
        self._pending_frames[get_stamp_ns(header)] = _PendingFrame(frame_index, publication_time, {})

    def _enqueue_output(self, topic: str, message: Message) -> None:
        self._queue.put(_ReceivedOutput(topic, message, monotonic()))

    def _match_output(self, output: _ReceivedOutput) -> StreamResult | None:
        """Adds `output` to its frame, and returns the frame's result if no other output is missing."""
        if (stamp := get_stamp_ns(output.message.header)) not in self._pending_frames:
            return None
        frame_index, publication_time, outputs = self._pending_frames[stamp]
        outputs[output.topic] = output
        if len(outputs) < len(self._topics):
            return None
        # Each topic is ordered, so earlier frames that are still pending were dropped.
        while stamp in self._pending_frames:
            del self._pending_frames[next(iter(self._pending_frames))]
        messages = {topic: received.message for topic, received in outputs.items()}
        arrival_time = outputs[self._topics[0]].arrival_time
        return StreamResult(frame_index, messages, arrival_time, arrival_time - publication_time)


@contextmanager
def use_private_domain() -> Iterator[int]:
    """Inside the block, new ROS contexts and child processes use an unused, localhost-only domain."""
    for domain_id in random.sample(_DOMAIN_IDS, len(_DOMAIN_IDS)):
        lock = FileLock(Path(tempfile.gettempdir()) / f"oiparts-{os.getuid()}-domain-{domain_id}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        overrides = {
            "ROS_DOMAIN_ID": str(domain_id),
            "ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST",
            "ROS_STATIC_PEERS": "",
            "ROS_DISCOVERY_SERVER": "",
        }
        previous_values = {name: os.environ[name] for name in overrides if name in os.environ}
        os.environ.update(overrides)
        try:
            yield domain_id
        finally:
            for name in overrides:
                os.environ.pop(name, None)
            os.environ.update(previous_values)
            lock.release()
        return
    raise UnavailableError(
        f"all ROS domain ids from {_DOMAIN_IDS[0]} to {_DOMAIN_IDS[-1]} are in use; stop other demos or tests"
    )


@contextmanager
def run_node_process(
    ros_arguments: Sequence[str] = (), *, log: IO[bytes] | None = None, **parameters: Any
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs `oiparts node` for the duration of the block.

    Args:
        ros_arguments: the arguments after `--ros-args`.
        log: receives the node's output; by default it goes to this process's.
        parameters: the node's ROS parameters. `library` defaults to a temporary directory.
    """
    with tempfile.TemporaryDirectory(prefix="oiparts-") as library:
        command = [sys.executable, "-m", "oiparts_ros", "node", "--ros-args", *ros_arguments]
        for name, value in ({"library": library} | parameters).items():
            command += ["-p", f"{name}:={json.dumps(value, default=str, ensure_ascii=False)}"]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                yield process
            finally:
                process.send_signal(signal.SIGTERM)


@contextmanager
def run_isolated_node(namespace: str, **parameters: Any) -> Iterator[tuple[subprocess.Popen[bytes], Client]]:
    """Runs a node in a private domain, and yields its process and a client once its model is loaded."""
    with (
        use_private_domain(),
        run_node_process(["-r", f"__ns:={namespace}", "--log-level", "error"], **parameters) as process,
        connect(f"{namespace}/oiparts") as client,
    ):
        deadline = monotonic() + _STARTUP_TIMEOUT_S
        while process.poll() is None and monotonic() < deadline:
            if client.is_available and client.node.count_publishers(f"{client.target}/label_info"):
                break
            sleep(0.1)
        yield process, client
