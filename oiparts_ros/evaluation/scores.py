"""Aggregation of counts into the rows of a report: a set over its trials, and a group over its sets."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isnan, nan
from typing import NamedTuple, Self

from oiparts_ros.evaluation.metrics import (
    ConfidenceHistogram,
    ConfusionCounts,
    InstanceCounts,
    compute_fb_iou,
    compute_nanmean,
)

# The JSON key and the table heading of each metric.
PIXEL_METRICS = {
    "miou": "mIoU",
    "class_miou": "class mIoU",
    "fb_iou": "FB-IoU",
    "boundary_iou": "boundary IoU",
}
INSTANCE_METRICS = {
    "f1": "F1",
    "recall": "recall",
    "phantoms_per_100": "phantoms per 100",
    "part_miou": "part mIoU",
}


@dataclass(frozen=True)
class MetricValue:
    mean: float
    std: float = nan  # the sample standard deviation over trials

    @classmethod
    def from_trials(cls, values: Sequence[float]) -> Self:
        """NaN values are ignored."""
        defined = [value for value in values if not isnan(value)]
        return cls(compute_nanmean(defined), statistics.stdev(defined) if len(defined) > 1 else nan)


class InstanceTrial(NamedTuple):
    """The pooled result of one trial on a set with instance annotations."""

    counts: InstanceCounts
    part_miou: float


@dataclass(frozen=True, eq=False)
class ScoreRow:
    """The scores of one method on one set or group. They are percentages, and NaN where undefined."""

    name: str
    method: str
    metrics: dict[str, MetricValue]  # the keys of `PIXEL_METRICS`, and of `INSTANCE_METRICS` if they apply
    part_ious: dict[str, float]  # the background first; a group has the class mIoU of each set instead
    trial_mious: dict[str, float]
    query_count: int
    false_alarms: int
    empty_frames: int
    other_object_percentage: float
    confidence: ConfidenceHistogram
    instance_trials: Sequence[InstanceTrial]  # empty if instances are not scored
    is_group: bool = False


@dataclass(frozen=True)
class QueryScore:
    """The mIoU of one method on one query image, averaged over the episodes that contain it."""

    set: str
    method: str
    query: str
    miou: float | None  # None if no pixel is labeled


def score_set(
    name: str,
    method: str,
    parts: Sequence[str],
    confusion_by_trial: Mapping[str, ConfusionCounts],
    confidence: ConfidenceHistogram,
    instance_counts_by_trial: Mapping[str, InstanceCounts] | None = None,
) -> ScoreRow:
    """Averages the metrics of one set over its trials, of which there must be at least one."""
    confusions = list(confusion_by_trial.values())
    pooled = sum(confusions[1:], confusions[0])
    ious_by_class = zip(*(confusion.ious for confusion in confusions), strict=True)
    instance_trials = [
        InstanceTrial(counts, confusion_by_trial[trial].class_miou)
        for trial, counts in (instance_counts_by_trial or {}).items()
    ]
    pixel_metrics = _compute_pixel_metrics([[confusion] for confusion in confusions])
    return ScoreRow(
        name=name,
        method=method,
        metrics=pixel_metrics | _compute_instance_metrics(instance_trials),
        part_ious=dict(zip(("background", *parts), map(compute_nanmean, ious_by_class), strict=True)),
        trial_mious={trial: confusion.miou for trial, confusion in confusion_by_trial.items()},
        query_count=pooled.image_count,
        false_alarms=pooled.false_alarms,
        empty_frames=pooled.empty_frames,
        other_object_percentage=pooled.other_object_percentage,
        confidence=confidence,
        instance_trials=instance_trials,
    )


def score_group(
    name: str, set_rows: Sequence[ScoreRow], confusions_by_seed: Mapping[str, Sequence[ConfusionCounts]]
) -> ScoreRow:
    """Averages the metrics of one method over the sets of a group.

    Args:
        name: the group's name.
        set_rows: the result of `score_set` for each set.
        confusions_by_seed: the counts of each set for each seed. It is empty for fixed episodes, where
            the sets have no common trials, and the group then has no standard deviation.
    """
    if confusions_by_seed:
        pixel_metrics = _compute_pixel_metrics(list(confusions_by_seed.values()))
    else:
        pixel_metrics = {
            key: MetricValue(compute_nanmean(row.metrics[key].mean for row in set_rows))
            for key in PIXEL_METRICS
        }
    # Instance metrics weight every trial equally, so a set with more exemplars has more weight.
    instance_trials = [trial for row in set_rows for trial in row.instance_trials]
    instance_metrics = {
        key: MetricValue(value.mean) for key, value in _compute_instance_metrics(instance_trials).items()
    }
    return ScoreRow(
        name=name,
        method=set_rows[0].method,
        metrics=pixel_metrics | instance_metrics,
        part_ious={row.name: row.metrics["class_miou"].mean for row in set_rows},
        trial_mious={
            seed: compute_nanmean(confusion.miou for confusion in confusions)
            for seed, confusions in confusions_by_seed.items()
        },
        query_count=sum(row.query_count for row in set_rows),
        false_alarms=sum(row.false_alarms for row in set_rows),
        empty_frames=sum(row.empty_frames for row in set_rows),
        other_object_percentage=compute_nanmean(row.other_object_percentage for row in set_rows),
        confidence=sum((row.confidence for row in set_rows), ConfidenceHistogram.from_detections()),
        instance_trials=instance_trials,
        is_group=True,
    )


def _compute_pixel_metrics(trials: Sequence[Sequence[ConfusionCounts]]) -> dict[str, MetricValue]:
    """Each trial has the counts of each set."""
    values_by_key = {
        "miou": [compute_nanmean(counts.miou for counts in trial) for trial in trials],
        "class_miou": [compute_nanmean(counts.class_miou for counts in trial) for trial in trials],
        "fb_iou": [compute_fb_iou(trial) for trial in trials],
        "boundary_iou": [compute_nanmean(counts.boundary_iou for counts in trial) for trial in trials],
    }
    return {key: MetricValue.from_trials(values) for key, values in values_by_key.items()}


def _compute_instance_metrics(trials: Sequence[InstanceTrial]) -> dict[str, MetricValue]:
    if not trials:
        return {}
    return {
        "f1": MetricValue.from_trials([trial.counts.f1 for trial in trials]),
        "recall": MetricValue.from_trials([trial.counts.recall for trial in trials]),
        "phantoms_per_100": MetricValue.from_trials([trial.counts.phantoms_per_100 for trial in trials]),
        "part_miou": MetricValue.from_trials([trial.part_miou for trial in trials]),
    }
