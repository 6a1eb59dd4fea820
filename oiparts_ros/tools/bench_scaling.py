"""The benchmark's measurements of how a detection's time grows with the image and with what is taught."""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from statistics import median

import cv2
import numpy as np

from oiparts_ros.arrays import Rgb, compute_part_mask
from oiparts_ros.library.objects import View
from oiparts_ros.segmenter import Segmenter
from oiparts_ros.tools.bench_base import Measurement, Workload, time_call

_FULL_HD_SIZE = (1920, 1080)
_OBJECT_COUNT, _VIEW_COUNT = 50, 32
_PART_COUNTS = (10, 100)
_DISTRACTOR_PART_COUNT = 4
_MAX_FRAME_COUNT = 7
_DIMMING_STEP = 0.005  # makes each generated view's pixels unique, so that no cache merges two

type _Case = tuple[Segmenter, Sequence[Rgb]]


def measure_scaling(segmenter: Segmenter, workloads: Sequence[Workload]) -> Iterator[Measurement]:
    """Measures on the first workload's frames. `segmenter` provides the settings and the models."""
    exemplar, frames = workloads[0].exemplar, workloads[0].frames[:_MAX_FRAME_COUNT]

    def teach_case(*objects: Sequence[View]) -> _Case:
        taught = Segmenter(loaded=segmenter.models, **segmenter.settings.model_dump())
        for index, views in enumerate(objects):
            taught.teach_views(f"object {index}", views)
        return taught, frames

    single = teach_case([exemplar])
    full_hd = single[0], [cv2.resize(frame, _FULL_HD_SIZE) for frame in frames]
    yield _compare_cases("1920 x 1080", full_hd, single, "at 640 x 480")

    distractors = [[view] for view in _create_distractors(workloads, _OBJECT_COUNT - 1)]
    name = f"{_OBJECT_COUNT} objects taught"
    yield _compare_cases(name, teach_case([exemplar], *distractors), single, "with one")

    few_parts, many_parts = (teach_case([_label_bands(exemplar, count)]) for count in _PART_COUNTS)
    yield _compare_cases(f"{_PART_COUNTS[1]} parts taught", many_parts, few_parts, f"with {_PART_COUNTS[0]}")

    views = [_create_variant(exemplar, index) for index in range(_VIEW_COUNT)]
    yield _compare_cases(f"{_VIEW_COUNT} views taught", teach_case(views), single, "with one")


def _compare_cases(name: str, case: _Case, reference: _Case, reference_name: str) -> Measurement:
    # Interleaved, so that varying system load affects both equally. The median discards the warmup.
    times = [
        (time_call(case[0].segment, frame), time_call(reference[0].segment, reference_frame))
        for frame, reference_frame in zip(case[1], reference[1], strict=True)
    ]
    case_s, reference_s = map(median, zip(*times, strict=True))
    meaning = f"of the time {reference_name}"
    return Measurement(f"segment, {name}", 1000 * case_s, "ms", case_s / reference_s, meaning)


def _create_distractors(workloads: Sequence[Workload], count: int) -> Iterator[View]:
    """Recolored variants of the other objects' exemplars, or of the first's if there is no other."""
    first = workloads[0]
    exemplars = [other.exemplar for other in workloads if other.object_name != first.object_name] or [
        first.exemplar
    ]
    for index, exemplar in enumerate(islice(cycle(exemplars), count), 1):
        recolored = View(np.roll(exemplar.rgb, index, axis=2), exemplar.labels, exemplar.parts)
        yield _label_bands(_create_variant(recolored, index), _DISTRACTOR_PART_COUNT)


def _create_variant(view: View, step_count: int) -> View:
    """Rotates by 90 degrees and dims, each `step_count` times."""
    rgb = cv2.convertScaleAbs(view.rgb, alpha=1 - _DIMMING_STEP * step_count)
    return View.from_arrays(np.rot90(rgb, step_count), np.rot90(view.labels, step_count), view.parts)


def _label_bands(view: View, part_count: int) -> View:
    """Replaces the parts with `part_count` horizontal bands of equal area."""
    labels, mask = view.labels.copy(), compute_part_mask(view.labels)
    labels[mask] = 1 + np.linspace(0, part_count, mask.sum(), endpoint=False).astype(np.uint8)
    return View.from_arrays(view.rgb, labels, [f"band {index}" for index in range(part_count)])
