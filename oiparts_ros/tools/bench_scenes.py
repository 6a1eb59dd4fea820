"""The benchmark's measurement of a detection on real, cluttered scenes."""

import math
import runpy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets.rgbd import read_rgbd_sets
from oiparts_ros.pictures import read_rgb
from oiparts_ros.segmenter import Segmenter
from oiparts_ros.tools.bench_base import Measurement, time_call

_FRAME_COUNT = 5  # of each category, evenly spaced
_REFERENCE_CLASS = "ReferenceSegmenter"


def measure_scenes(
    segmenter: Segmenter, directory: Path, reference_script: Path | None
) -> Iterator[Measurement]:
    """The mean time of a frame, with each category's first exemplar taught in turn, on other scenes.

    The mean, unlike the median, counts the frames with several instances.
    """
    segmenters = [segmenter, *([_load_reference(reference_script)] if reference_script else [])]
    times: list[list[float]] = []
    for part_set in read_rgbd_sets(directory):
        exemplar = part_set.samples[part_set.exemplars[0]].read_exemplar()
        for each in segmenters:
            each.teach("timed", exemplar.rgb, exemplar.labels, parts=exemplar.parts)
            if not times:
                each.segment(exemplar.rgb)  # compiles the networks
        queries = part_set.list_queries_outside(part_set.exemplars[:1])
        for name in queries[:: math.ceil(len(queries) / _FRAME_COUNT) or 1]:
            rgb = read_rgb(part_set.samples[name].image_path)
            times.append([time_call(each.segment, rgb) for each in segmenters])
        for each in segmenters:
            each.forget("timed")
    if not times:
        raise InputError(f"{directory} has no frame outside the scenes of its first exemplars")
    mean_s, *reference_s = np.mean(times, 0).tolist()
    ratio = reference_s[0] / mean_s if reference_s else None
    yield Measurement(
        "segment, cluttered frames, mean", 1000 * mean_s, "ms", ratio, "faster than the reference"
    )


def _load_reference(script: Path) -> Any:
    if (reference_class := runpy.run_path(str(script)).get(_REFERENCE_CLASS)) is None:
        raise InputError(f"{script} defines no class {_REFERENCE_CLASS} with teach, segment and forget")
    return reference_class()
