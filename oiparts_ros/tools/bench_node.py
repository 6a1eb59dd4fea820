"""The benchmark's measurements of a real, tracking node, over DDS. Only this part of it needs ROS."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, repeat
from pathlib import Path
from time import monotonic

import cv2
import numpy as np
import psutil

from oiparts_ros.demo.scene import Shot
from oiparts_ros.errors import UnavailableError
from oiparts_ros.messages.images import decode_labels
from oiparts_ros.ros.camera import FRAME_RATE_HZ, CameraPublisher
from oiparts_ros.segmenter import Segmenter
from oiparts_ros.tools.bench_base import BaselineTimes, Measurement, compare_with_baseline, time_call
from oiparts_ros.tools.bench_video import KeyFrame, Video, generate_noisy_shots, loop_shots, resize_shot
from oiparts_ros.tools.harness import RESULT_TIMEOUT_S, FrameStreamer, run_isolated_node

_NAMESPACE = "/oiparts_bench"
_HD_SIZE = (1280, 720)
_MAX_HD_FRAME_COUNT = 60  # each takes 6 MB
_ERASE_KERNEL = np.ones((25, 25), np.uint8)  # covers an object's edges, which its mask may miss


def measure_node(
    segmenter: Segmenter,
    library: Path,
    video: Video,
    key_frame: KeyFrame,
    baseline: BaselineTimes | None,
    result_count: int,
) -> Iterator[Measurement]:
    """Starts one node, and streams RGB-D frames to it at 30 Hz while subscribed to its labels and parts.

    Args:
        segmenter: the in-process reference, with the node's settings and the objects of `library`.
        library: the node's library directory, with the objects of `video`.
        result_count: the number of results to collect from each stream.
    """
    baseline_s = baseline.frame_s if baseline else None
    detection_s = time_call(segmenter.segment, key_frame.shot.rgb)
    yield Measurement("one detector pass on the video", 1000 * detection_s, "ms")
    hd_shots = [resize_shot(shot, _HD_SIZE) for shot in video.shots[:_MAX_HD_FRAME_COUNT]]
    noisy_shots = list(islice(generate_noisy_shots(key_frame.shot), min(result_count, FRAME_RATE_HZ)))
    start_time = monotonic()
    with (
        run_isolated_node(_NAMESPACE, library=library, **segmenter.settings.model_dump()) as (child, client),
        CameraPublisher(client.node, _NAMESPACE, with_depth=True) as camera,
        FrameStreamer(client, camera, ("labels", "parts")) as streamer,
    ):
        process = psutil.Process(child.pid)
        startup_s = next(streamer.stream_results(repeat(video.shots[0]))).arrival_time - start_time
        ratio = baseline_s and startup_s / baseline_s
        yield Measurement("node start to first labels", startup_s, "s", ratio, "of the baseline's frame")

        memory_mb = yield from _measure_stream(streamer, process, video.shots, baseline_s, result_count)
        name, growth = (
            f"node memory after {result_count} results",
            memory_mb[-1] / memory_mb[result_count // 4],
        )
        yield Measurement(name, memory_mb[-1], "MB", growth, "of that after a quarter of them")
        yield from _measure_stream(streamer, process, hd_shots, baseline_s, result_count)

        # The change of resolution ends all tracks, so that the object is new to the node.
        delay_s = _time_first_result(streamer, key_frame)
        name = "a new object's first result"
        yield Measurement(name, 1000 * delay_s, "ms", delay_s / detection_s, "of a detector pass")
        yield _measure_cpu_use(streamer, process, noisy_shots, result_count)


def _measure_stream(
    streamer: FrameStreamer,
    process: psutil.Process,
    shots: Sequence[Shot],
    baseline_s: float | None,
    result_count: int,
) -> Generator[Measurement, None, list[float]]:
    """Yields the rate and the latency, and returns the node's megabytes after each result."""
    results = streamer.stream_steady_results(loop_shots(shots))
    start_time = next(results).arrival_time
    arrival_times, latencies_s, memory_mb, has_pose = np.transpose(
        [
            (
                result.arrival_time,
                result.latency_s,
                process.memory_info().rss / 1e6,
                any(part.has_pose for part in result.outputs["parts"].parts),
            )
            for result in islice(results, result_count)
        ]
    ).tolist()
    size, rate_hz = "{1} x {0}".format(*shots[0].rgb.shape), result_count / (arrival_times[-1] - start_time)
    yield Measurement(
        f"results a second, {size}", rate_hz, "Hz", rate_hz / FRAME_RATE_HZ, "of the camera's rate"
    )
    yield Measurement(f"results with a pose, {size}", 100 * sum(has_pose) / result_count, "%")
    latency_s = float(np.quantile(latencies_s, 0.95))
    yield compare_with_baseline(f"95% of image to labels, {size}", latency_s, baseline_s)
    return list(memory_mb)


def _time_first_result(streamer: FrameStreamer, key_frame: KeyFrame) -> float:
    """The seconds from the appearance of the key frame's objects in a static scene to their first labels."""
    shot, mask = key_frame.shot, key_frame.result.labels > 0
    empty_rgb = shot.rgb.copy()
    empty_rgb[cv2.dilate(mask.view(np.uint8), _ERASE_KERNEL) > 0] = np.median(shot.rgb, axis=(0, 1))
    next(streamer.stream_steady_results(repeat(replace(shot, rgb=empty_rgb))))
    start_time = monotonic()
    for result in streamer.stream_results(repeat(shot)):
        delay_s = result.arrival_time - start_time
        if np.count_nonzero(decode_labels(result.outputs["labels"])[mask]) > mask.sum() / 2:
            return delay_s
        if delay_s > RESULT_TIMEOUT_S:
            break
    raise UnavailableError(f"the node did not report a new object within {RESULT_TIMEOUT_S:g} s")


def _measure_cpu_use(
    streamer: FrameStreamer, process: psutil.Process, shots: Sequence[Shot], result_count: int
) -> Measurement:
    results = streamer.stream_steady_results(cycle(shots))
    process.cpu_percent()  # starts the interval
    for _ in islice(results, result_count):
        continue
    return Measurement("static scene, node's use of one core", process.cpu_percent(), "%")
