"""The comparison of two replays' result directories."""

import csv
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count, filterfalse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from oiparts_ros.arrays import Labels
from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.comparison import (
    Comparison,
    Row,
    compare_scores,
    compare_settings,
    compare_values,
    select_largest_changes,
)
from oiparts_ros.messages.factory import BagMessageFactory, Message
from oiparts_ros.messages.images import decode_labels
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.replay.bag_reader import BagReader, open_bag
from oiparts_ros.replay.result_directory import ReplaySummary
from oiparts_ros.replay.scoring import FRAME_SCORES_FILE
from oiparts_ros.replay.writers import TOPIC_PREFIX


class _LabeledFrame(NamedTuple):
    frame_index: int
    stamp_ns: int
    labels: Labels  # with ids that mean the same parts in both results
    miou: float | None


def compare_replays(directories: tuple[Path, Path], max_frame_count: int) -> Comparison:
    """Pairs the frames that have the same index, stamp and size.

    A frame's `changed_pixels` is the percentage of its pixels that have another part name in B than in A.
    If both replays have ground truth, its `a` and `b` are its mIoU.
    """
    a, b = summaries = [_read_summary(directory) for directory in directories]
    with ExitStack() as cleanup:
        temporary_directory = Path(cleanup.enter_context(TemporaryDirectory()))
        bags = [cleanup.enter_context(open_bag(directory, temporary_directory)) for directory in directories]
        reader = _LabelReader()
        frames = list(_compare_frames(*map(reader.read_frames, directories, bags, summaries)))
        warnings = [warning for bag in bags for warning in bag.warnings]
    if len(frames) < (frame_count := max(a.frames, b.frames)):
        warnings.append(
            f"only {len(frames)} of {frame_count} frames have labels in both results; "
            "replay the same bag and image topic, with labels in --outputs"
        )
    return Comparison(
        results=[
            {"path": str(directory), "preset": summary.preset, "overrides": summary.overrides}
            for directory, summary in zip(directories, summaries, strict=True)
        ],
        settings=compare_settings(_get_settings(a), _get_settings(b)),
        scores=compare_scores(_get_scores(a), _get_scores(b)),
        sample_type="frames",
        samples=select_largest_changes(frames, "changed_pixels", max_frame_count),
        warnings=warnings,
    )


class _LabelReader:
    """Reads the labels of several results, and gives each part name one id in all of them."""

    def __init__(self) -> None:
        self._typestore = BagMessageFactory().typestore
        self._shared_ids: dict[tuple[str, str], int] = {}

    def read_frames(self, directory: Path, bag: BagReader, summary: ReplaySummary) -> Iterator[_LabeledFrame]:
        id_table = np.zeros(256, np.uint16)
        for label_info in self._read_topic(bag, "label_info"):
            for label in label_info.labels:
                name = label.object, label.part
                id_table[label.id] = self._shared_ids.setdefault(name, len(self._shared_ids) + 1)
        mious = _read_frame_mious(directory / FRAME_SCORES_FILE)
        indices = filterfalse(set(summary.skipped_frames).__contains__, count())
        for index, message in zip(indices, self._read_topic(bag, "labels"), strict=False):
            labels = id_table[decode_labels(message)]
            yield _LabeledFrame(index, get_stamp_ns(message.header), labels, mious.get(index))

    def _read_topic(self, bag: BagReader, topic: str) -> Iterator[Message]:
        channels = [channel for channel in bag.message_counts if channel.topic == f"{TOPIC_PREFIX}/{topic}"]
        for channel, _, data in bag.read_messages(channels):
            yield self._typestore.deserialize_cdr(data, channel.message_type)


def _compare_frames(frames_a: Iterator[_LabeledFrame], frames_b: Iterator[_LabeledFrame]) -> Iterator[Row]:
    b = next(frames_b, None)
    for a in frames_a:
        while b and b.frame_index < a.frame_index:
            b = next(frames_b, None)
        if b and (a.frame_index, a.stamp_ns, a.labels.shape) == (b.frame_index, b.stamp_ns, b.labels.shape):
            changed_pixels = round(100 * float(np.mean(a.labels != b.labels)), 4)
            row = {"frame": a.frame_index, "stamp": a.stamp_ns, "changed_pixels": changed_pixels}
            yield row | compare_values(a.miou, b.miou)


def _read_summary(directory: Path) -> ReplaySummary:
    if (summary := ReplaySummary.from_directory(directory)) is None:
        raise InputError(f"{directory} has no valid replay.json; give a replay's result, OUT/<bag name>")
    return summary


def _read_frame_mious(path: Path) -> dict[int, float]:
    if not path.exists():
        return {}
    with path.open(encoding="utf-8", newline="") as file:
        try:
            return {int(row["frame"]): float(row["miou"]) for row in csv.DictReader(file) if row["miou"]}
        except (KeyError, ValueError):
            raise InputError(f"{path} has no numeric columns frame and miou; restore or remove it") from None


def _get_settings(summary: ReplaySummary) -> dict[str, object]:
    return (
        summary.settings
        | summary.model_dump(include={"preset", "device", "precision"})
        | {f"{role} topic": topic for role, topic in summary.topics.items()}
        | {f"views of {name}": view_ids for name, view_ids in summary.objects.items()}
    )


def _get_scores(summary: ReplaySummary) -> dict[str, float | None]:
    return (
        summary.scores | dict(summary.tracking) | summary.model_dump(include={"frames", "skipped", "seconds"})
    )
