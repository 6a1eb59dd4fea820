"""The benchmark's workloads, its result types and its timer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import NamedTuple, Self

import cv2

from oiparts_ros.arrays import Rgb
from oiparts_ros.demo import scene
from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets import PartSet
from oiparts_ros.library.objects import View

ROUND_COUNT = 3  # timed passes over a workload's frames
_MAX_FRAME_COUNT = 20


class Measurement(NamedTuple):
    """One row of the report. The field names are the keys of `--json`."""

    name: str
    value: float
    unit: str
    ratio: float | None = None  # to another measurement of the same run
    meaning: str = ""  # of the ratio


class BaselineTimes(NamedTuple):
    """The seconds that the `--baseline` script takes to teach one view and to segment one frame."""

    teach_s: float
    frame_s: float


@dataclass(frozen=True, eq=False)
class Workload:
    """An exemplar to teach, and 640 x 480 frames to segment."""

    group: str
    object_name: str
    exemplar: View
    frames: Sequence[Rgb]

    @classmethod
    def from_part_set(cls, part_set: PartSet) -> Self:
        if not part_set.exemplars or not part_set.queries:
            raise InputError(f"{part_set.name} needs an exemplar and at least one other image")
        frames = [
            cv2.resize(part_set.read_view(name).rgb, scene.FRAME_SIZE)
            for name in part_set.queries[:_MAX_FRAME_COUNT]
        ]
        exemplar = part_set.samples[part_set.exemplars[0]].read_exemplar()
        return cls(part_set.group, part_set.object_name, exemplar, frames)

    @classmethod
    def from_demo(cls) -> Self:
        frames = [scene.shot(index / _MAX_FRAME_COUNT).rgb for index in range(_MAX_FRAME_COUNT)]
        return cls("demo", scene.NAME, scene.exemplar(), frames)


def compare_with_baseline(name: str, time_s: float, baseline_s: float | None) -> Measurement:
    return Measurement(
        name, 1000 * time_s, "ms", baseline_s and baseline_s / time_s, "faster than the baseline"
    )


def time_call(function: Callable[..., object], *arguments: object) -> float:
    """The wall-clock seconds that `function(*arguments)` takes."""
    start_time = perf_counter()
    function(*arguments)
    return perf_counter() - start_time
