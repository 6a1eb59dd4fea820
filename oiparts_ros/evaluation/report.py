"""Evaluation reports: terminal tables, JSON, and a self-contained HTML page with example images."""

import base64
import bisect
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from math import isnan
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from oiparts_ros.arrays import Labels, Rgb
from oiparts_ros.evaluation.metrics import CONFIDENCE_THRESHOLD, ConfusionCounts, InstanceCounts
from oiparts_ros.evaluation.scores import INSTANCE_METRICS, PIXEL_METRICS, QueryScore, ScoreRow
from oiparts_ros.overlay import PALETTE, draw_overlay
from oiparts_ros.pictures import encode_jpeg
from oiparts_ros.settings import Settings
from oiparts_ros.utils.output_files import write_output
from oiparts_ros.utils.resizing import limit_image_size

_THUMBNAIL_SIDE = 280

type _Columns = dict[str, Callable[[ScoreRow], str]]  # each heading, and the formatter of its cells


@dataclass(frozen=True)
class GalleryImage:
    caption: str
    miou: float
    jpeg: bytes  # the ground truth on the left, and the prediction on the right


class Gallery:
    """The `size` worst and `size` best images of a stream by mIoU, in constant memory."""

    def __init__(self, size: int = 4) -> None:
        self._size = size
        self._images: list[GalleryImage] = []  # in ascending order of mIoU

    @property
    def worst(self) -> list[GalleryImage]:
        return self._images[: len(self._images) // 2]

    @property
    def best(self) -> list[GalleryImage]:
        return self._images[len(self._images) // 2 :][::-1]

    def add_image(
        self, caption: str, confusion: ConfusionCounts, rgb: Rgb, ground_truth: Labels, prediction: Labels
    ) -> None:
        """Draws and keeps the image only if it is among the best or the worst so far."""
        if isnan(confusion.class_miou):  # no part in the ground truth or the prediction
            return
        miou, capacity = confusion.miou, 2 * self._size
        rank = bisect.bisect(self._images, miou, key=lambda image: image.miou)
        if len(self._images) < capacity or rank != self._size:
            jpeg = _draw_comparison(rgb, ground_truth, prediction)
            self._images.insert(rank, GalleryImage(caption, miou, jpeg))
        if len(self._images) > capacity:
            del self._images[self._size]


@dataclass(frozen=True)
class EvaluationReport:
    title: str
    metadata: Mapping[str, object]  # at least the preset, its overrides, the device and the precision
    rows: Sequence[ScoreRow]
    galleries: Mapping[str, Gallery] = field(default_factory=dict)  # by heading
    sections: Mapping[str, Markup] = field(default_factory=dict)  # additional HTML, by heading
    query_scores: Sequence[QueryScore] = ()


@dataclass(frozen=True)
class ScoreTable:
    """The first two columns are the set and the method, and the others are numeric."""

    title: str
    headings: list[str]
    rows: list[tuple[list[str], bool]]  # the cells, and whether the row is a group

    def __rich__(self) -> Table:
        table = Table(title=self.title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
        table.collapse_padding = True
        for index, heading in enumerate(self.headings):
            is_numeric = index > 1
            table.add_column(
                heading.replace(" ", "\n", 1),
                justify="right" if is_numeric else "left",
                no_wrap=is_numeric,
                overflow="fold",
            )
        for cells, is_group in self.rows:
            table.add_row(*map(Text, cells), style="bold" if is_group else None)
        return table


def create_console() -> Console:
    """Returns a console that prints text literally."""
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200  # do not wrap redirected output
    return console


def build_tables(rows: Sequence[ScoreRow]) -> list[ScoreTable]:
    """Formats `rows`, and omits empty columns, empty tables and groups of one set."""
    rows = [row for row in rows if not row.is_group or len(row.part_ious) > 1]
    accuracy_columns = _create_metric_columns(PIXEL_METRICS)
    if any(row.empty_frames for row in rows):
        accuracy_columns["false alarms"] = lambda row: (
            f"{row.false_alarms} of {row.empty_frames}" if row.empty_frames else "-"
        )
    if any(row.other_object_percentage > 0 for row in rows):
        accuracy_columns["other objects"] = lambda row: _format_number(row.other_object_percentage)
    instance_columns = _create_metric_columns({"miou": PIXEL_METRICS["miou"], **INSTANCE_METRICS})
    confidence_columns: _Columns = {
        "AUROC": lambda row: _format_number(row.confidence.auroc, 2),
        f"precision at {CONFIDENCE_THRESHOLD}": lambda row: _format_number(row.confidence.precision, 2),
        f"recall at {CONFIDENCE_THRESHOLD}": lambda row: _format_number(row.confidence.recall, 2),
        "right parts": lambda row: str(row.confidence.counts[1]),
        "mean if right": lambda row: _format_number(row.confidence.means[1], 2),
        "wrong parts": lambda row: str(row.confidence.counts[0]),
        "mean if wrong": lambda row: _format_number(row.confidence.means[0], 2),
    }
    rows_with_parts = [row for row in rows if not (row.instance_trials and isnan(row.metrics["miou"].mean))]
    tables = [
        _build_table("Accuracy, %", accuracy_columns, rows_with_parts),
        _build_table("Instances, %", instance_columns, [row for row in rows if row.instance_trials]),
        _build_table("Confidence", confidence_columns, [row for row in rows if any(row.confidence.counts)]),
    ]
    return [table for table in tables if table.rows]


def serialize_row(row: ScoreRow) -> dict[str, Any]:
    """Returns the JSON object of `row`, with None for undefined scores."""
    confidence = row.confidence
    instance_counts = sum((trial.counts for trial in row.instance_trials), InstanceCounts())
    return {
        "group" if row.is_group else "set": row.name,
        "method": row.method,
        **{key: round_score(value.mean) for key, value in row.metrics.items()},
        **({"instances": asdict(instance_counts)} if row.instance_trials else {}),
        "false_alarms": row.false_alarms,
        "empty_frames": row.empty_frames,
        "queries": row.query_count,
        "other_objects": round_score(row.other_object_percentage),
        "spread": {key: round_score(value.std) for key, value in row.metrics.items()},
        "parts": {part: round_score(iou) for part, iou in row.part_ious.items()},
        "trials": {trial: round_score(miou) for trial, miou in row.trial_mious.items()},
        "confidence": {
            "auroc": round_score(confidence.auroc, 3),
            "precision": round_score(confidence.precision, 3),
            "recall": round_score(confidence.recall, 3),
            **{
                key: {"count": confidence.counts[index], "mean": round_score(confidence.means[index], 3)}
                for index, key in enumerate(("wrong", "right"))
            },
        },
    }


def round_score(value: float, digits: int = 2) -> float | None:
    """Returns None for NaN, which JSON cannot represent."""
    return None if isnan(value) else round(value, digits)


def find_overrides(settings: Settings) -> dict[str, Any]:
    """Returns the JSON values of the settings that differ from their preset."""
    preset_values = Settings.from_preset(settings.preset).model_dump(mode="json")
    values = settings.model_dump(mode="json")
    return {name: value for name, value in values.items() if value != preset_values[name]}


def format_value(value: object) -> str:
    """Formats a setting or another metadata value for a table or a page."""
    match value:
        case None | "":
            return "-"
        case dict():
            return " ".join(f"{name}={format_value(each)}" for name, each in value.items()) or "none"
        case list():
            return ",".join(map(format_value, value)) or "none"
    return str(value)


def write_json(report: EvaluationReport, settings: Settings, path: Path) -> None:
    content = {
        **report.metadata,
        "settings": settings.model_dump(),
        "sets": [serialize_row(row) for row in report.rows if not row.is_group],
        "groups": [serialize_row(row) for row in report.rows if row.is_group],
        "query_scores": [asdict(score) for score in report.query_scores],
    }
    write_output(path, json.dumps(content, indent=1).encode(), "JSON report")


def write_html(report: EvaluationReport, path: Path) -> None:
    page = render_template("evaluation/report.html", report=report, tables=build_tables(report.rows))
    write_output(path, page.encode(errors="replace"), "HTML report")


def render_template(template_path: str, **context: object) -> Markup:
    """Renders a Jinja template with autoescaping. `template_path` is relative to the package."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("oiparts_ros", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": _format_number,
        "format_value": format_value,
        "base64": lambda data: base64.b64encode(data).decode(),
        "color": lambda value: f"#{PALETTE[value].tobytes().hex()}",
    }
    return Markup(environment.get_template(template_path).render(context))


def _build_table(title: str, columns: _Columns, rows: Sequence[ScoreRow]) -> ScoreTable:
    formatted_rows = [
        ([row.name, row.method, *(format_cell(row) for format_cell in columns.values())], row.is_group)
        for row in rows
    ]
    return ScoreTable(title, ["set", "method", *columns], formatted_rows)


def _create_metric_columns(headings: Mapping[str, str]) -> _Columns:
    return {heading: partial(_format_metric, key) for key, heading in headings.items()}


def _format_metric(key: str, row: ScoreRow) -> str:
    value = row.metrics[key]
    return _format_number(value.mean) + ("" if isnan(value.std) else f"±{value.std:.1f}")


def _format_number(value: float, digits: int = 1) -> str:
    return "-" if isnan(value) else f"{value:.{digits}f}"


def _draw_comparison(rgb: Rgb, ground_truth: Labels, prediction: Labels) -> bytes:
    thumbnail = limit_image_size(rgb, _THUMBNAIL_SIDE)
    left, right = (
        draw_overlay(thumbnail, limit_image_size(labels, _THUMBNAIL_SIDE))
        for labels in (ground_truth, prediction)
    )
    return encode_jpeg(np.hstack([left, np.full((len(thumbnail), 4, 3), 255, np.uint8), right]))
