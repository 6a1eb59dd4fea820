"""`oiparts demo`: teach a real node over DDS, stream a moving camera to it, and collect its outputs."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, cycle, islice, repeat
from statistics import median

from oiparts_ros.arrays import Labels, Rgb
from oiparts_ros.demo import moving_camera, scene
from oiparts_ros.geometry import PartPoints
from oiparts_ros.library.objects import View
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.images import decode_labels, decode_rgb
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.messages.visualization import decode_cloud
from oiparts_ros.ros.camera import FRAME_RATE_HZ, CameraPublisher
from oiparts_ros.ros.client import Client
from oiparts_ros.settings import Settings
from oiparts_ros.tools.harness import FrameStreamer, run_isolated_node

_NAMESPACE = "/oiparts_demo"


@dataclass(frozen=True, eq=False)
class DemoResult:
    exemplar: View
    shot: scene.Shot  # the camera's first frame, which is the input of `labels`, `parts` and `cloud`
    labels: Labels
    parts: list[Message]
    cloud: PartPoints
    # While the camera moved:
    overlays: dict[int, Rgb]  # by frame index, for one period of its path, without the dropped frames
    track_ids: list[int]
    rate_hz: float
    latency_s: float  # the median, from publishing an image to receiving its labels


class _SlowMotionCamera(CameraPublisher):
    """Its stamps advance at `speed` times the clock's rate, like those of a bag that is played slowly."""

    def __init__(self, client: Client, speed: float) -> None:
        super().__init__(client.node, _NAMESPACE, with_depth=True)
        self._speed, self._start_ns = speed, get_stamp_ns(super().create_header())

    def create_header(self) -> Message:
        header = super().create_header()
        stamp_ns = self._start_ns + round(self._speed * (get_stamp_ns(header) - self._start_ns))
        header.stamp.sec, header.stamp.nanosec = divmod(stamp_ns, 10**9)
        return header


def run_demo(settings: Settings, frame_count: int, rate_hz: int, log: Callable[[str], None]) -> DemoResult:
    """The camera rests until the first detection, and then moves for `frame_count` frames at `rate_hz`.

    `log` receives progress messages.
    """
    exemplar = scene.exemplar()
    shots = [moving_camera.render_frame(index) for index in range(min(frame_count, moving_camera.PERIOD))]
    # The last frame is repeated until it has a result, since the node may drop any one frame.
    frames = chain(islice(cycle(shots), frame_count), repeat(shots[(frame_count - 1) % len(shots)]))
    overlays: dict[int, Rgb] = {}
    track_ids: set[int] = set()
    timings: list[tuple[float, float]] = []
    log("Starting a node; the first run also downloads and compiles its model.")
    with (
        run_isolated_node(_NAMESPACE, **settings.model_dump()) as (_, client),
        _SlowMotionCamera(client, rate_hz / FRAME_RATE_HZ) as camera,
        FrameStreamer(client, camera, ("labels", "parts", "overlay"), rate_hz) as streamer,
    ):
        log(client.teach(scene.NAME, exemplar.rgb, exemplar.labels, parts=exemplar.parts))
        log(
            f"Streaming a simulated camera, with depth, at 640 x 480 and {rate_hz} Hz. Its frames are the "
            "stereo pair's other\nphotograph, reprojected by its measured depth, with a drawn ball in front."
        )
        with FrameStreamer(client, camera, ("labels", "parts", "cloud"), rate_hz) as still_streamer:
            still_outputs = next(still_streamer.stream_steady_results(repeat(shots[0]))).outputs
        for result in streamer.stream_results(frames):
            if result.frame_index < len(shots) or not overlays:
                overlays[result.frame_index] = decode_rgb(result.outputs["overlay"])
            track_ids.update(part.track_id for part in result.outputs["parts"].parts)
            timings.append((result.arrival_time, result.latency_s))
            if result.frame_index >= frame_count - 1 and len(timings) > 1:
                break
    arrival_times, latencies_s = zip(*timings, strict=True)
    return DemoResult(
        exemplar,
        shots[0],
        decode_labels(still_outputs["labels"]),
        still_outputs["parts"].parts,
        decode_cloud(still_outputs["cloud"]),
        overlays,
        sorted(track_ids),
        rate_hz=(len(timings) - 1) / (arrival_times[-1] - arrival_times[0]),
        latency_s=median(latencies_s),
    )
