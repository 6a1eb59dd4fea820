"""`oiparts soak`: load a real node for a long time, and monitor its results, memory and diagnostics."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import count, cycle, islice
from math import inf
from statistics import median
from threading import Event
from time import monotonic, time_ns
from typing import Any

import cv2
import numpy as np
import psutil

from oiparts_ros.arrays import UNLABELED, Rgb
from oiparts_ros.demo import scene
from oiparts_ros.messages.factory import Message, create_ros_message
from oiparts_ros.messages.images import create_image_message, decode_labels
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.ros.camera import FRAME_RATE_HZ, CameraPublisher
from oiparts_ros.ros.client import Client
from oiparts_ros.ros.interfaces import BEST_EFFORT, RELIABLE
from oiparts_ros.settings import Settings
from oiparts_ros.tools.harness import RESULT_TIMEOUT_S, FrameStreamer, run_isolated_node

MALFORMED_FRAME_ID = "malformed"  # marks the images that must produce no result
_NAMESPACE = "/oiparts_soak"
_CONTINUOUS_CAMERA, _INTERMITTENT_CAMERA = _CAMERAS = ("continuous", "intermittent")
_INVALID_FIELDS = (("height", 4000), ("width", 0), ("encoding", "h264"), ("step", 1))
_CAMERA_PAUSE_S = 1.5  # between two runs of the intermittent camera
_LIBRARY_PAUSE_S = 1.5  # between library changes, each of which restarts the search
_CHANGES_PER_CHECK = 4  # after this many, the next one waits until the continuous camera has parts again
_MAX_UNMATCHED_MESSAGES = 100  # for each topic; older ones are discarded
_PROGRESS_LINE_COUNT = 10
_MIN_MEMORY_SAMPLES = 300  # one per second; in a shorter run, the allocator's warmup looks like a leak
_MAX_MEMORY_GROWTH = 0.05


class ConsistencyChecker:
    """Checks one camera's `labels` and `parts` against each other, `label_info` and earlier track ids.

    Messages on different topics arrive in any order, so a frame is checked once all three have arrived.
    """

    def __init__(self) -> None:
        self.checked_count = 0
        self.nonempty_count = 0  # of checked results with at least one part
        self.errors: Counter[str] = Counter()
        self._legends: dict[int, dict[int, tuple[str, str]]] = {}  # by revision, then by part id
        self._superseded_ns: dict[int, int] = {}  # by revision: when the next revision arrived
        self._label_ids: dict[int, set[int]] = {}  # by stamp: the part ids in the label image
        self._parts: dict[int, Message] = {}  # by stamp
        self._track_objects: dict[int, str] = {}  # by track id: the object name that it first had

    @property
    def track_count(self) -> int:
        return len(self._track_objects)

    def add_label_info(self, label_info: Message, arrival_ns: int) -> None:
        """`arrival_ns` is on the clock that stamps the frames."""
        legend = {label.id: (label.object, label.part) for label in label_info.labels}
        if self._legends.setdefault(label_info.revision, legend) != legend:
            self.errors["label_info had different labels for one revision"] += 1
        self._superseded_ns.setdefault(label_info.revision - 1, arrival_ns)
        for stamp in list(self._parts):
            self._check_frame(stamp)

    def add_labels(self, image: Message) -> None:
        stamp = get_stamp_ns(image.header)
        self._label_ids[stamp] = set(
            np.flatnonzero(cv2.calcHist([decode_labels(image)], [0], None, [256], [0, 256])).tolist()
        ) - {0}
        self._check_frame(stamp)
        if len(self._label_ids) > _MAX_UNMATCHED_MESSAGES:
            del self._label_ids[next(iter(self._label_ids))]

    def add_parts(self, parts: Message) -> None:
        stamp = get_stamp_ns(parts.header)
        self._parts[stamp] = parts
        self._check_frame(stamp)
        if len(self._parts) > _MAX_UNMATCHED_MESSAGES:
            oldest = self._parts.pop(next(iter(self._parts)))
            if oldest.revision not in self._legends:
                self.errors["a result had a revision that label_info never published"] += 1

    def _check_frame(self, stamp: int) -> None:
        if stamp not in self._label_ids or stamp not in self._parts:
            return
        if (legend := self._legends.get(self._parts[stamp].revision)) is None:
            return
        label_ids, result = self._label_ids.pop(stamp), self._parts.pop(stamp)
        instance_ids = {part.instance for part in result.parts}
        track_ids = {part.track_id for part in result.parts} - {0}
        id_pairs = {(part.instance, part.track_id) for part in result.parts}
        for part in result.parts:
            self._track_objects.setdefault(part.track_id, part.object)
        conditions = {
            "a malformed frame produced a result": result.header.frame_id == MALFORMED_FRAME_ID,
            "a result had an outdated revision": stamp > self._superseded_ns.get(result.revision, inf),
            "labels and parts had different ids": label_ids != {part.id for part in result.parts},
            "a part's names differed from label_info's": any(
                legend.get(part.id) != (part.object, part.name) for part in result.parts
            ),
            "an instance had no track id of its own": not len(instance_ids)
            == len(track_ids)
            == len(id_pairs),
            "a track id was reused for another object": any(
                self._track_objects[part.track_id] != part.object for part in result.parts
            ),
        }
        self.errors.update(error for error, has_occurred in conditions.items() if has_occurred)
        self.checked_count += 1
        self.nonempty_count += bool(label_ids)


@dataclass
class SoakStatistics:
    """The measurements of a run. Each field is written by only one thread."""

    stall_timeout_s: float  # a longer gap between results is a stall
    checkers: dict[str, ConsistencyChecker]  # by camera
    memory_samples_mb: list[float] = field(default_factory=list)  # the node's resident memory, every second
    frame_count: int = 0  # published by the continuous camera
    malformed_count: int = 0  # of those frames
    failed_count: int = 0  # of frames, according to the node's diagnostics
    library_change_count: int = 0
    camera_start_count: int = 0  # of the intermittent camera
    stall_count: int = 0
    longest_gap_s: float = 0.0
    first_result_s: float = inf  # of the continuous camera, whose first frame waits for its own detection
    longest_search_s: float = 0.0  # from a library change to that camera's next result with parts
    exit_status: int | None = None

    @property
    def checked_count(self) -> int:
        return sum(checker.checked_count for checker in self.checkers.values())

    @property
    def nonempty_count(self) -> int:
        return sum(checker.nonempty_count for checker in self.checkers.values())

    @property
    def track_count(self) -> int:
        return sum(checker.track_count for checker in self.checkers.values())

    @property
    def consistency_errors(self) -> Counter[str]:
        # Copied, since the executor's thread may add a key during the sum.
        return sum((checker.errors.copy() for checker in self.checkers.values()), Counter())

    @property
    def cameras_without_parts(self) -> list[str]:
        return [camera for camera, checker in self.checkers.items() if not checker.nonempty_count]

    @property
    def memory_medians_mb(self) -> tuple[float, float]:
        """The median memory in the second quarter of the run, and in the last quarter."""
        samples = self.memory_samples_mb
        quarter = max(len(samples) // 4, 1)
        return median(samples[: 2 * quarter][-quarter:]), median(samples[-quarter:])

    def add_gap(self, gap_s: float) -> None:
        """Records the time between two results of the continuous camera."""
        self.longest_gap_s = max(self.longest_gap_s, gap_s)
        self.stall_count += gap_s > self.stall_timeout_s

    def add_diagnostics(self, diagnostics: Message) -> None:
        pairs = (pair for status in diagnostics.status for pair in status.values)
        failed_count = sum(int(pair.value) for pair in pairs if pair.key == "failed")
        self.failed_count = max(self.failed_count, failed_count)

    def list_failures(self) -> list[str]:
        """A message for each criterion that the run failed."""
        failures = []
        if self.exit_status:
            failures.append(f"the node exited with status {self.exit_status}")
        if self.stall_count:
            failures.append(f"{self.stall_count} stalls of over {self.stall_timeout_s:g} s")
        if self.longest_search_s > RESULT_TIMEOUT_S:
            failures.append(f"no part was found within {RESULT_TIMEOUT_S:g} s of a library change")
        failures += [f"{error}, {total} times" for error, total in self.consistency_errors.items()]
        failures += [f"no part was found for the {camera} camera" for camera in self.cameras_without_parts]
        if self.failed_count > self.malformed_count:
            failures.append(
                f"{self.failed_count} frames failed, but only {self.malformed_count} were malformed"
            )
        early_mb, late_mb = self.memory_medians_mb
        if len(self.memory_samples_mb) >= _MIN_MEMORY_SAMPLES and late_mb > early_mb * (
            1 + _MAX_MEMORY_GROWTH
        ):
            failures.append(f"memory grew from {early_mb:.0f} to {late_mb:.0f} MB")
        return failures


def run_soak(
    settings: Settings, duration_s: float, stall_timeout_s: float, log: Callable[[str], None]
) -> SoakStatistics:
    """Runs a node under load for `duration_s`, or until it exits. `log` receives a table of progress."""
    statistics = SoakStatistics(stall_timeout_s, {camera: ConsistencyChecker() for camera in _CAMERAS})
    with run_isolated_node(_NAMESPACE, cameras=_CAMERAS, **settings.model_dump()) as (process, client):
        load = _LoadGenerator(client, statistics)
        load.apply_library_change()  # the timing starts once an object is taught
        with ThreadPoolExecutor(3) as pool, ExitStack() as cleanup:
            _subscribe_outputs(client, statistics, cleanup)
            cleanup.callback(load.stop_event.set)
            tasks = load.run_continuous_camera, load.run_intermittent_camera, load.run_library_changes
            futures = [pool.submit(task) for task in tasks]
            start_time, samples_per_line = monotonic(), max(round(duration_s / _PROGRESS_LINE_COUNT), 1)
            log("seconds  frames results changes stalls errors     MB")
            while process.poll() is None:
                # On a slow machine, a short run is extended until each camera has a result with parts.
                extension_s = stall_timeout_s if statistics.cameras_without_parts else 0
                if monotonic() - start_time >= duration_s + extension_s:
                    break
                statistics.memory_samples_mb.append(psutil.Process(process.pid).memory_info().rss / 1e6)
                if wait(futures, 1, FIRST_EXCEPTION).done:
                    break
                if len(statistics.memory_samples_mb) % samples_per_line == 0:
                    log(_format_progress(statistics, monotonic() - start_time, samples_per_line))
    statistics.exit_status = process.returncode
    if not statistics.exit_status:  # otherwise the tasks' exceptions are only consequences of the crash
        for future in futures:
            future.result()
    return statistics


class _LoadGenerator:
    """Each `run_*` method runs on its own thread until `stop_event` is set."""

    def __init__(self, client: Client, statistics: SoakStatistics) -> None:
        self.stop_event = Event()
        self._client, self._statistics = client, statistics
        self._last_parts_time = (
            -inf
        )  # when the continuous camera sent its last frame in which parts were found
        self._library_changes = _generate_library_changes(client)
        self._shots = [scene.shot(index / FRAME_RATE_HZ) for index in range(FRAME_RATE_HZ)]

    def run_continuous_camera(self) -> None:
        """Streams RGB-D frames without interruption, and records the gaps between their results."""
        start_time, previous_time = monotonic(), None
        with (
            _FaultInjectingCamera(self._client, self._statistics) as camera,
            FrameStreamer(self._client, camera, (topic := f"{_CONTINUOUS_CAMERA}/parts",)) as streamer,
        ):
            for results in streamer.stream_frames(cycle(self._shots)):
                for result in results:
                    if previous_time is None:
                        self._statistics.first_result_s = result.arrival_time - start_time
                    else:
                        self._statistics.add_gap(result.arrival_time - previous_time)
                    previous_time = result.arrival_time
                    if result.outputs[topic].parts:
                        self._last_parts_time = result.publication_time
                if self.stop_event.is_set():
                    break
        self._statistics.add_gap(monotonic() - (previous_time or start_time))

    def run_intermittent_camera(self) -> None:
        """Streams RGB frames in runs of two seconds, each with another resolution and reliability."""
        prefix = f"{_NAMESPACE}/{_INTERMITTENT_CAMERA}"
        for qos, stride in cycle(((RELIABLE, 2), (BEST_EFFORT, 4), (RELIABLE, 1))):
            frames = [shot.rgb[::stride, ::stride] for shot in self._shots]
            with (
                CameraPublisher(self._client.node, prefix, qos=qos) as camera,
                FrameStreamer(self._client, camera) as streamer,
            ):
                self._statistics.camera_start_count += 1
                for _ in streamer.stream_frames(islice(cycle(frames), 2 * FRAME_RATE_HZ)):
                    continue
            if self.stop_event.wait(_CAMERA_PAUSE_S):
                return

    def run_library_changes(self) -> None:
        while not self.stop_event.wait(_LIBRARY_PAUSE_S):
            self.apply_library_change()
            if self._statistics.library_change_count % _CHANGES_PER_CHECK == 0:
                self._wait_for_parts()

    def _wait_for_parts(self) -> None:
        start_time, statistics = monotonic(), self._statistics
        while self._last_parts_time < start_time and not self.stop_event.wait(0.1):
            statistics.longest_search_s = max(
                statistics.longest_search_s, elapsed_s := monotonic() - start_time
            )
            if elapsed_s > RESULT_TIMEOUT_S:
                return

    def apply_library_change(self) -> None:
        next(self._library_changes)()
        self._statistics.library_change_count += 1


class _FaultInjectingCamera(CameraPublisher):
    """Replaces two frames per second with a malformed image message."""

    def __init__(self, client: Client, statistics: SoakStatistics) -> None:
        super().__init__(client.node, f"{_NAMESPACE}/{_CONTINUOUS_CAMERA}", with_depth=True)
        self._statistics = statistics
        self._invalid_fields = cycle(_INVALID_FIELDS)

    def publish(self, rgb: Rgb, *args: Any, **kwargs: Any) -> Message:
        is_malformed = self._statistics.frame_count % (FRAME_RATE_HZ // 2) == 0
        self._statistics.frame_count += 1
        if not is_malformed:
            return super().publish(rgb, *args, **kwargs)
        image = create_image_message(create_ros_message, rgb, self.create_header())
        image.header.frame_id = MALFORMED_FRAME_ID
        setattr(image, *next(self._invalid_fields))
        self.publishers["image"].publish(image)
        self._statistics.malformed_count += 1
        return image.header


def _generate_library_changes(client: Client) -> Iterator[Callable[[], str]]:
    """Service calls that keep one or two objects taught. New names exhaust the part ids, forcing reuse."""
    view = scene.exemplar()
    for index in count():
        parity = index % 2
        labels = np.where((view.labels > 0) & (view.labels % 2 == parity), UNLABELED, view.labels)
        rgb = view.rgb.copy()
        rgb[0, :4, 0] = tuple(index.to_bytes(4))  # each image is unique, which exposes an unbounded cache
        teach_object = partial(client.teach, f"half {index}", parts=view.parts)
        yield partial(teach_object, rgb, labels)
        if index:
            yield partial(client.forget, f"half {index - 1}")
        yield partial(teach_object, rgb[:, ::-1], labels[:, ::-1], add=bool(parity), replace=not parity)


def _subscribe_outputs(client: Client, statistics: SoakStatistics, subscriptions: ExitStack) -> None:
    def subscribe_output(topic: str, callback: Callable[[Message], None]) -> None:
        subscriptions.enter_context(client.subscribe_output(topic, callback))

    def subscribe_checker(camera: str, checker: ConsistencyChecker) -> None:
        subscribe_output(f"{camera}/label_info", lambda message: checker.add_label_info(message, time_ns()))
        subscribe_output(f"{camera}/labels", checker.add_labels)
        subscribe_output(f"{camera}/parts", checker.add_parts)

    for camera, checker in statistics.checkers.items():
        subscribe_checker(camera, checker)
    subscribe_output("/diagnostics", statistics.add_diagnostics)
    # The node computes only the outputs that have a subscriber.
    for output in ("overlay", "detections", "cloud", "markers"):
        subscribe_output(f"{_CONTINUOUS_CAMERA}/{output}", lambda _: None)


def _format_progress(statistics: SoakStatistics, elapsed_s: float, sample_count: int) -> str:
    """One row of the progress table, with the median of the last `sample_count` memory samples."""
    memory_mb = median(statistics.memory_samples_mb[-sample_count:])
    return (
        f"{elapsed_s:7.0f} {statistics.frame_count:7} {statistics.checked_count:7} "
        f"{statistics.library_change_count:7} {statistics.stall_count:6} "
        f"{statistics.consistency_errors.total():6} {memory_mb:6.0f}"
    )
