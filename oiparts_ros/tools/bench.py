"""`oiparts bench`: the sequence of measurements, and those of the detector and its backbone.

Each ratio compares two measurements of the same run. The references are the baseline script, plain PyTorch,
and the machine's peak matrix multiplication rate.
"""

import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from oiparts_ros.arrays import Rgb
from oiparts_ros.backbones import PatchGrid
from oiparts_ros.backbones.dinov2 import load_dinov2_model
from oiparts_ros.backbones.weights import resolve_model_directory
from oiparts_ros.demo.scene import FRAME_SIZE
from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets.part_set import read_part_set
from oiparts_ros.segmenter import Segmenter
from oiparts_ros.teaching.clicks import Click
from oiparts_ros.teaching.sam import ClickLabeller
from oiparts_ros.tools.bench_base import (
    ROUND_COUNT,
    BaselineTimes,
    Measurement,
    Workload,
    compare_with_baseline,
    time_call,
)
from oiparts_ros.tools.bench_scaling import measure_scaling
from oiparts_ros.tools.bench_scenes import measure_scenes
from oiparts_ros.tools.bench_tracker import measure_tracker
from oiparts_ros.tools.bench_video import Video
from oiparts_ros.utils.pixels import resize_pixels, upload_image
from oiparts_ros.utils.profiling import record_stages

_MATRIX_SIDE = 1024  # of the square matrices that measure the peak rate
_REPEAT_COUNT = 7  # of a backbone pass or a matrix multiplication


def run_benchmark(
    segmenter: Segmenter,
    groups: Collection[str],
    *,
    set_directories: Sequence[Path],
    video_directory: Path | None,
    scene_directory: Path | None,
    baseline_script: Path | None,
    reference_script: Path | None,
    result_count: int,
) -> Iterator[Measurement]:
    """Yields each measurement as soon as it is taken.

    Args:
        segmenter: a segmenter without taught objects.
        groups: which of `detector`, `backbone`, `tracking` and `scaling` to measure.
        set_directories: part sets to use as workloads; if empty, the demo's images are used.
        video_directory: the RGB-D video to track; if None, the demo's simulated camera is used.
        scene_directory: cluttered RGB-D scenes for the `detector` group, if any.
        baseline_script: a script to time on the first set, for comparison.
        reference_script: a script whose segmenter to time on those scenes, for comparison.
        result_count: the number of results in each stream through a node; 0 skips the node's measurements.
    """
    workloads = [Workload.from_part_set(read_part_set(directory)) for directory in set_directories]
    workloads = workloads or [Workload.from_demo()]
    video = Video.from_directory(video_directory) if video_directory else None
    baseline = None
    if baseline_script:
        baseline = _run_baseline(baseline_script, set_directories[0], segmenter.device)
        yield Measurement("baseline, teaching", 1000 * baseline.teach_s, "ms")
        yield Measurement("baseline, frame", 1000 * baseline.frame_s, "ms")
    if "detector" in groups:
        yield from _measure_segmenter(segmenter, workloads, baseline)
        if scene_directory:
            yield from measure_scenes(segmenter, scene_directory, reference_script)
        yield from _measure_clicks(segmenter, workloads[0].frames)
        help_command = [sys.executable, "-m", "oiparts_ros", "--help"]
        help_s = time_call(partial(subprocess.run, help_command, capture_output=True, check=True))
        yield Measurement("oiparts --help", 1000 * help_s, "ms")
    if "backbone" in groups:
        yield from _measure_backbone(segmenter, workloads[0].frames[0])
    if "tracking" in groups:
        yield from _measure_tracking(segmenter, video or Video.from_demo(), baseline, result_count)
    if "scaling" in groups:
        yield from measure_scaling(segmenter, workloads)


def _run_baseline(script: Path, set_directory: Path, device: torch.device) -> BaselineTimes:
    command = [sys.executable, str(script), "--time", "--device", str(device), str(set_directory)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    try:
        times = json.loads(process.stdout)
        return BaselineTimes(times["teach_s"], times["frame_s"])
    except (ValueError, KeyError):
        raise InputError(
            f"{script} printed no JSON with teach_s and frame_s:\n{process.stderr[-2000:]}"
        ) from None


def _measure_segmenter(
    segmenter: Segmenter, workloads: Sequence[Workload], baseline: BaselineTimes | None
) -> Iterator[Measurement]:
    """The median times of teaching, of a frame of each group, and of each stage in the first group."""
    teach_times: list[float] = []
    frame_times: defaultdict[str, list[float]] = defaultdict(list)  # by group
    frame_profiles: defaultdict[str, list[dict[str, float]]] = defaultdict(list)  # by group
    for workload in workloads:
        teach_object = partial(segmenter.teach_views, "timed", [workload.exemplar])
        for _ in range(2):  # the first iteration also compiles the networks
            teach_s = time_call(teach_object)
            segmenter.segment(workload.frames[0])
            segmenter.forget("timed")
        teach_times.append(teach_s)
        teach_object()
        for frame in [*workload.frames] * ROUND_COUNT:
            with record_stages() as profile:
                frame_times[workload.group].append(time_call(segmenter.segment, frame))
            frame_profiles[workload.group].append(profile)
        segmenter.forget("timed")

    baseline_teach_s, baseline_frame_s = baseline or (None, None)
    yield compare_with_baseline("teaching one view", median(teach_times), baseline_teach_s)
    for group, times in frame_times.items():
        yield compare_with_baseline(f"segment, {group} frames", median(times), baseline_frame_s)

    times, profiles = frame_times[workloads[0].group], frame_profiles[workloads[0].group]
    for stage in dict.fromkeys(stage for profile in profiles for stage in profile):
        stage_s = median(profile.get(stage, 0) for profile in profiles)
        yield Measurement(f"stage: {stage}", 1000 * stage_s, "ms", stage_s / median(times), "of the frame")
    other_s = median(total_s - profile["backbone"] for total_s, profile in zip(times, profiles, strict=True))
    yield Measurement("all but the backbone", 1000 * other_s, "ms", other_s / median(times), "of the frame")


def _measure_clicks(segmenter: Segmenter, frames: Sequence[Rgb]) -> Iterator[Measurement]:
    labeler = ClickLabeller(segmenter.settings)
    clicks = [Click("part", FRAME_SIZE[0] // 2 + offset, FRAME_SIZE[1] // 2) for offset in (0, 20)]
    times = [
        [time_call(labeler.label, frame, clicks[:count]) for count in (1, 2)]
        for frame in frames[:ROUND_COUNT]
    ]
    for name, column in zip(
        ("first click on a frame", "further click"), zip(*times, strict=True), strict=True
    ):
        yield Measurement(name, 1000 * median(column), "ms")


def _measure_tracking(
    segmenter: Segmenter, video: Video, baseline: BaselineTimes | None, result_count: int
) -> Iterator[Measurement]:
    with TemporaryDirectory(prefix="oiparts-") as library:
        segmenter = Segmenter(library=library, loaded=segmenter.models, **segmenter.settings.model_dump())
        for name, exemplar in video.exemplars.items():
            segmenter.teach_views(name, [exemplar])
        key_frame = video.find_key_frame(segmenter)
        yield from measure_tracker(segmenter, video, key_frame)
        if result_count:
            from oiparts_ros.tools.bench_node import measure_node

            yield from measure_node(segmenter, Path(library), video, key_frame, baseline, result_count)


@torch.inference_mode()
def _measure_backbone(segmenter: Segmenter, frame: Rgb) -> Iterator[Measurement]:
    """One DINOv2 pass, against the same model in plain PyTorch and against the machine's peak rate."""
    settings, device = segmenter.settings, segmenter.device
    if "dinov2" not in settings.backbones:
        return
    backbone = segmenter.models.backbones[settings.backbones.index("dinov2")]
    grid = PatchGrid.from_image_size(frame.shape[0], frame.shape[1], settings.tokens)
    model = load_dinov2_model(resolve_model_directory(settings.dinov2_model)).to(device)
    pixels = torch.rand(1, 3, *(side * model.config.patch_size for side in grid), device=device)
    image = resize_pixels(upload_image(frame, device)[None], *pixels.shape[2:])
    backbone_s = median(_time_repeatedly(lambda: backbone(image, "an object")))
    pytorch_s = median(_time_repeatedly(lambda: model(pixels).last_hidden_state))
    speedup = pytorch_s / backbone_s
    yield Measurement("one backbone pass", 1000 * backbone_s, "ms", speedup, "faster than plain PyTorch")

    patch_count, channel_count = grid.rows * grid.columns, model.config.hidden_size
    layer_operations = patch_count * channel_count * (24 * channel_count + 4 * patch_count)
    rate = model.config.num_hidden_layers * layer_operations / backbone_s
    peak_fraction = rate / _measure_peak_rate(device)
    yield Measurement("its arithmetic", rate / 1e9, "Gop/s", peak_fraction, "of the matrix-multiply peak")


def _measure_peak_rate(device: torch.device) -> float:
    """Operations per second of a matrix multiplication, in the fastest of float32, bfloat16 and int8."""
    side = _MATRIX_SIDE * (8 if device.type == "cuda" else 1)
    times = []
    for dtype, multiply in (
        (torch.float32, torch.mm),
        (torch.bfloat16, torch.mm),
        (torch.int8, torch._int_mm),
    ):
        matrix = torch.ones(side, side, dtype=dtype, device=device)
        times += _time_repeatedly(partial(multiply, matrix, matrix.T))
    return max(2 * side**3 / min(times), _measure_openvino_peak_rate() if device.type == "cpu" else 0)


def _measure_openvino_peak_rate() -> float:
    """Operations per second of one large int8 layer, since PyTorch has no fast int8 kernel for AVX2."""
    from oiparts_ros.backbones import int8
    from oiparts_ros.backbones.openvino_import import openvino, ops

    side = 2 * _MATRIX_SIDE
    values, tokens = torch.randn(1, side, side), ops.parameter([1, side, side])
    layer = ops.add(ops.matmul(tokens, values[0].numpy(), False, True), values[:, :1].numpy())
    int8.quantize_graph(graph := openvino.Model([layer], [tokens]), [(values,)])
    compiled_model = openvino.compile_model(graph, "CPU")
    return 2 * side**3 / min(time_call(compiled_model, values.numpy()) for _ in range(_REPEAT_COUNT))


def _time_repeatedly(compute: Callable[[], Tensor]) -> list[float]:
    """The seconds of each of several calls. Reading one element of the result synchronizes with a GPU."""

    def compute_and_synchronize() -> None:
        result = compute()
        result[(0,) * result.ndim].item()

    return [time_call(compute_and_synchronize) for _ in range(_REPEAT_COUNT)]
