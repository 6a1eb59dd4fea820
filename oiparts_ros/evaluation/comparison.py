"""Two results side by side, and the comparison of two evaluations' JSON reports."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from heapq import nlargest
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, Field, TypeAdapter

from oiparts_ros.evaluation.datasets.base import read_json
from oiparts_ros.evaluation.scores import INSTANCE_METRICS, PIXEL_METRICS, QueryScore

type Row = dict[str, Any]  # a JSON object, and a row of a table


@dataclass(frozen=True)
class Comparison:
    """The results A and B. In each row, `a` and `b` are their values, and `change` is `b` minus `a`."""

    results: list[Row]  # the path, the preset and the overrides of each
    settings: list[Row]  # those that differ
    scores: list[Row]
    sample_type: Literal["frames", "queries"]
    samples: list[Row]  # those that changed most, in descending order
    warnings: list[str]

    def serialize(self) -> dict[str, Any]:
        return {
            "results": self.results,
            "settings": self.settings,
            "scores": self.scores,
            self.sample_type: self.samples,
            "warnings": self.warnings,
        }


def compare_settings(a: Mapping[str, object], b: Mapping[str, object]) -> list[Row]:
    """Returns a row for each setting that differs. A missing one is None."""
    names = [name for name in {**a, **b} if a.get(name) != b.get(name)]
    return [{"setting": name, "a": a.get(name), "b": b.get(name)} for name in names]


def compare_scores(a: Mapping[str, float | None], b: Mapping[str, float | None]) -> list[Row]:
    """Returns a row for each score that either result defines."""
    names = [name for name in {**a, **b} if (a.get(name), b.get(name)) != (None, None)]
    return [{"score": name, **compare_values(a.get(name), b.get(name))} for name in names]


def compare_values(a: float | None, b: float | None) -> Row:
    return {"a": a, "b": b, "change": None if a is None or b is None else round(b - a, 2)}


def select_largest_changes(rows: Iterable[Row], column: str, count: int) -> list[Row]:
    """Returns at most `count` rows with the largest nonzero magnitudes in `column`."""
    return nlargest(count, (row for row in rows if row[column]), lambda row: abs(row[column]))


class _SavedRow(BaseModel, extra="allow"):
    name: str = Field(validation_alias=AliasChoices("set", "group"))
    method: str
    trials: dict[str, float | None]

    def get_scores(self) -> dict[str, float | None]:
        values = dict(self)
        names = (*PIXEL_METRICS, *INSTANCE_METRICS, "false_alarms", "queries")
        return {name: values[name] for name in names if isinstance(values.get(name), int | float)}


class _SavedEvaluation(BaseModel, extra="allow"):
    """The file that `report.write_json` writes. Earlier releases lack the fields with defaults."""

    preset: str
    overrides: dict[str, Any] | None = None
    settings: dict[str, Any]
    sets: list[_SavedRow]
    groups: list[_SavedRow]
    query_scores: list[QueryScore] = []

    @property
    def methods(self) -> list[str]:
        return sorted({row.method for row in self.sets})

    def get_settings(self) -> dict[str, object]:
        """Returns the settings and the protocol, with the device and the precision that were used."""
        values = dict(self)
        names = ("device", "precision", "shots", "clicks", "objects", "depth")
        seeds = sorted({trial for group in self.groups for trial in group.trials})
        return (
            self.settings
            | {name: values.get(name) for name in names}
            | {"methods": self.methods, "seeds": seeds}
        )


def compare_evaluations(paths: tuple[Path, Path], max_query_count: int) -> Comparison:
    """Pairs the scores by set and method. If each report has one method, the two methods are paired."""
    schema = TypeAdapter(_SavedEvaluation)
    a, b = reports = [read_json(path, schema, "a file from `oiparts eval --save-json`") for path in paths]
    paired_methods = a.methods + b.methods if len(a.methods) == len(b.methods) == 1 else []
    shared_name = " / ".join(dict.fromkeys(paired_methods))
    scores_a, scores_b = (
        {
            (row.name, shared_name or row.method): row.get_scores()
            for row in report.sets + _select_groups(report)
        }
        for report in reports
    )
    mious_a, mious_b = (
        {(each.set, shared_name or each.method, each.query): each.miou for each in report.query_scores}
        for report in reports
    )
    queries = [
        dict(zip(("set", "method", "query"), key, strict=True)) | compare_values(miou, mious_b[key])
        for key, miou in mious_a.items()
        if key in mious_b
    ]
    return Comparison(
        results=[
            {"path": str(path), "preset": report.preset, "overrides": report.overrides}
            for path, report in zip(paths, reports, strict=True)
        ],
        settings=compare_settings(a.get_settings(), b.get_settings()),
        scores=[
            {"set": name, "method": method, **row}
            for name, method in scores_a | scores_b
            for row in compare_scores(scores_a.get((name, method), {}), scores_b.get((name, method), {}))
        ],
        sample_type="queries",
        samples=select_largest_changes(queries, "change", max_query_count),
        warnings=[] if queries else ["no query has a score in both reports"],
    )


def _select_groups(report: _SavedEvaluation) -> list[_SavedRow]:
    """The groups that do not merely repeat the scores of their only set."""
    set_scores = [row.get_scores() for row in report.sets]
    return [group for group in report.groups if group.get_scores() not in set_scores]
