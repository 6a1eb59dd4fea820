"""Scoring of a replay against ground truth: frames.csv, and the evaluation report with charts over time."""

import csv
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from math import ceil, isnan, nan
from pathlib import Path
from typing import Any, NamedTuple, TextIO

import numpy as np
from markupsafe import Markup
from numpy.typing import NDArray

from oiparts_ros.arrays import Labels
from oiparts_ros.evaluation.metrics import ConfidenceHistogram, ConfusionCounts, TemporalConsistency
from oiparts_ros.evaluation.report import (
    EvaluationReport,
    Gallery,
    render_template,
    round_score,
    write_html,
    write_json,
)
from oiparts_ros.evaluation.scores import score_set
from oiparts_ros.library.objects import check_same_size
from oiparts_ros.messages.outputs import SegmentedFrame
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.replay.ground_truth import ClassMapping
from oiparts_ros.replay.track_statistics import TrackStatistics
from oiparts_ros.settings import Settings

FRAME_SCORES_FILE = "frames.csv"
_MAX_CHART_POINTS = 400  # per series; each point is the mean of a bin of frames
_CONSISTENCY_CAPTION = (
    "The percentage of pixels with the same label in two consecutive frames, among those predicted as a "
    "part in either. Overlap counts all of them. Stability excludes motion: it counts only the pixels whose "
    "ground truth did not change."
)


class _FrameLabels(NamedTuple):
    frame_index: int
    prediction: Labels
    ground_truth: Labels | None


class SequenceScorer:
    """Accumulates the scores of frames that are added in order, and writes a row for each to `csv_file`."""

    def __init__(self, mapping: ClassMapping, frame_count: int, csv_file: TextIO) -> None:
        self._mapping = mapping
        self._csv_writer = csv.writer(csv_file)
        # The prefix also prevents a spreadsheet from evaluating a part name as a formula.
        iou_columns = [f"iou {name}" for name in mapping.class_names]
        self._csv_writer.writerow(["frame", "stamp", "miou", "stability", "overlap", *iou_columns])
        self._confusion: ConfusionCounts | None = None
        self._confidence = ConfidenceHistogram.from_detections()
        self._consistency = TemporalConsistency()
        self._gallery = Gallery()
        self._iou_timeline = Timeline(frame_count, mapping.class_names)
        self._consistency_timeline = Timeline(frame_count, ["stability", "overlap"])
        self._previous: _FrameLabels | None = None

    @property
    def has_scores(self) -> bool:
        return self._confusion is not None

    @property
    def warnings(self) -> list[str]:
        if self._confusion is None:
            return ["no frame has ground truth, so there is no report; check the stamps or file names"]
        if not np.any(self._confusion.matrix[1:]):
            return ["the ground truth contains no part; if 255 marks one, give --truth-parts NAME=255"]
        return []

    def convert_ground_truth(self, values: Labels, frame: SegmentedFrame) -> Labels:
        """Validates a label image of `frame`, and returns the class indices that `add_frame` takes."""
        check_same_size(frame.rgb, values, ("the frame", "its ground truth"))
        return self._mapping.map_ground_truth(values)

    def add_frame(self, index: int, frame: SegmentedFrame, ground_truth: Labels | None) -> None:
        prediction = self._mapping.map_prediction(frame.result.labels)
        part_count = len(self._mapping.class_names)
        previous, self._previous = self._previous, _FrameLabels(index, prediction, ground_truth)
        consistency = TemporalConsistency()
        if previous and previous.frame_index == index - 1 and previous.prediction.shape == prediction.shape:
            consistency = TemporalConsistency.from_labels(
                previous.prediction, prediction, previous.ground_truth, ground_truth
            )
            self._consistency += consistency
            self._consistency_timeline.add_values(index, [consistency.stability, consistency.overlap])
        miou, ious = nan, [nan] * part_count
        if ground_truth is not None:
            confusion = ConfusionCounts.from_labels(ground_truth, prediction, part_count)
            miou, ious = confusion.miou, confusion.ious[1:].tolist()
            self._confusion = self._confusion + confusion if self._confusion else confusion
            self._confidence += ConfidenceHistogram.from_result(frame.result, ground_truth, prediction)
            self._gallery.add_image(f"frame {index}", confusion, frame.rgb, ground_truth, prediction)
            self._iou_timeline.add_values(index, ious)
        scores = map(round_score, (miou, consistency.stability, consistency.overlap, *ious))
        self._csv_writer.writerow([index, get_stamp_ns(frame.header), *scores])

    def write_report(
        self,
        bag_name: str,
        metadata: Mapping[str, object],
        tracking: TrackStatistics,
        settings: Settings,
        directory: Path,
    ) -> dict[str, float | None]:
        """Writes report.html and report.json if any frame was scored, and returns the summary scores."""
        if self._confusion is None:
            return {}
        row = score_set(
            bag_name, "oiparts", self._mapping.class_names, {bag_name: self._confusion}, self._confidence
        )
        consistency_scores = {
            "stability": round_score(self._consistency.stability),
            "overlap": round_score(self._consistency.overlap),
        }
        report = EvaluationReport(
            title=f"Replay of {bag_name}",
            metadata={**metadata, "scored": row.query_count, **consistency_scores, **dict(tracking)},
            rows=[row],
            galleries={bag_name: self._gallery},
            sections={
                "IoU over time": self._iou_timeline.render_chart("Each part's IoU, in percent."),
                "Temporal consistency": self._consistency_timeline.render_chart(_CONSISTENCY_CAPTION),
            },
        )
        write_html(report, directory / "report.html")
        write_json(report, settings, directory / "report.json")
        return {"miou": round_score(self._confusion.miou), **consistency_scores}


class Timeline:
    """Series of percentages by frame index, binned to constant memory. NaN leaves a gap in the chart."""

    def __init__(self, frame_count: int, series_names: Sequence[str]) -> None:
        self._last_frame = max(frame_count - 1, 1)
        self._bin_size = ceil((self._last_frame + 1) / _MAX_CHART_POINTS)
        self._series_names = series_names
        # Row 0 has the sums, and row 1 the counts.
        self._bins: dict[int, NDArray[Any]] = defaultdict(lambda: np.zeros((2, len(series_names))))

    def add_values(self, frame_index: int, values: Sequence[float]) -> None:
        """`values` has one entry per series."""
        self._bins[frame_index // self._bin_size] += np.nan_to_num(values), np.isfinite(values)

    def render_chart(self, caption: str) -> Markup:
        bin_centers = [index * self._bin_size + (self._bin_size - 1) / 2 for index in self._bins]
        xs = [min(100, 100 * center / self._last_frame) for center in bin_centers]
        with np.errstate(invalid="ignore"):
            means = [sums / counts for sums, counts in self._bins.values()]
        series = np.reshape(means, (-1, len(self._series_names))).T
        paths = {name: _format_svg_path(xs, ys) for name, ys in zip(self._series_names, series, strict=True)}
        return render_template(
            "replay/timeline.html", paths=paths, last_frame=self._last_frame, caption=caption
        )


def _format_svg_path(xs: Sequence[float], percentages: NDArray[Any]) -> str:
    """Path data in a 100 x 100 box. Each segment repeats its first point, so that one point is visible."""
    runs = groupby(zip(xs, percentages, strict=True), lambda point: isnan(point[1]))
    segments = ([f"{x:.2f},{100 - y:.1f}" for x, y in run] for is_gap, run in runs if not is_gap)
    return " ".join(f"M{points[0]} L{' '.join(points)}" for points in segments)
