"""The ground truth of a replay: a directory of label images, and the meaning of their values."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from oiparts_ros.arrays import BACKGROUND, UNLABELED, Labels
from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets.base import list_images, read_label_image
from oiparts_ros.library.names import normalize_name
from oiparts_ros.messages.synchronization import get_stamp_ns
from oiparts_ros.replay.frames import GROUND_TRUTH_TOLERANCE_S, BagFrame
from oiparts_ros.results import Legend, PartLabel
from oiparts_ros.teaching.annotations.base import format_names

_LAST_NUMBER_PATTERN = re.compile(r"(\d+(\.\d+)?)\D*$")
_NAME_VALUE_PATTERN = re.compile(r"(?P<name>.+?)\s*=\s*(?P<value>\d{1,5})")
_MIN_STAMP_NS = 10**7  # smaller numbers in file names are frame indices
_LABEL_VALUE_COUNT = 1 << 16


class GroundTruthDirectory:
    """Label images whose names end in a frame's index, or in its stamp in nanoseconds or seconds."""

    def __init__(self, directory: Path, frame_count: int) -> None:
        self._paths: dict[int, Path] = {}  # by frame index, or by stamp in nanoseconds
        for stem, path in list_images(directory).items():
            if not (match := _LAST_NUMBER_PATTERN.search(stem)):
                raise InputError(f"{path} has no frame index in its name; rename it, as in 000012.png")
            key = int(Decimal(match[1]) * 10**9) if match[2] else int(match[1])
            if (other_path := self._paths.setdefault(key, path)) != path:
                raise InputError(f"{other_path} and {path.name} name the same frame; remove one")
        if not self._paths:
            raise InputError(f"{directory} contains no label image; give the directory with the PNG files")
        self._keys = sorted(self._paths)
        self._has_stamps = self._keys[-1] >= _MIN_STAMP_NS
        # Indices start at 0, unless N frames have N images and the last one is numbered N.
        self._first_index = self._keys[0] if self._keys[-1] == len(self._keys) == frame_count else 0
        self.unused_paths = set(self._paths.values())

    def read_labels(self, frame: BagFrame) -> Labels | None:
        """Returns None if `frame` has no label image."""
        if self._has_stamps:
            stamp, tolerance = get_stamp_ns(frame.image.header), round(GROUND_TRUTH_TOLERANCE_S * 1e9)
            start, stop = (bisect_left(self._keys, stamp + offset) for offset in (-tolerance, tolerance))
            key = min(self._keys[start:stop], key=lambda key: abs(key - stamp), default=-1)
        else:
            key = frame.index + self._first_index
        if key not in self._paths:
            return None
        self.unused_paths.discard(self._paths[key])
        return read_label_image(self._paths[key])


class _ScoredClass(NamedTuple):
    name: str
    value: int  # in the ground-truth images
    labels: list[PartLabel]  # the taught parts that count as this class


class ClassMapping:
    """Maps ground-truth values and predicted part ids to the class indices of `ConfusionCounts`.

    Args:
        legend: the taught parts.
        entries: the values of `--truth-parts`. Each is `part`, `object/part` or `object`, optionally with
            `=VALUE`; the default value is the entry's 1-based index. If empty, the values are part ids.
    """

    def __init__(self, legend: Legend, entries: Sequence[str]) -> None:
        self._classes = [_parse_entry(legend, entry, index) for index, entry in enumerate(entries, 1)] or [
            _ScoredClass(f"{label.object}/{label.name}", label.id, [label]) for label in legend.labels
        ]
        self.class_names = [scored.name for scored in self._classes]
        values = [scored.value for scored in self._classes]
        part_ids = [label.id for scored in self._classes for label in scored.labels]
        if len(set(values)) < len(values) or len(set(part_ids)) < len(part_ids):
            raise InputError("--truth-parts has a part or a value twice; list each once")
        self._class_by_id = np.full(256, len(self._classes) + 1, np.uint8)
        self._class_by_value = np.full(_LABEL_VALUE_COUNT, -1, np.int16)
        self._class_by_id[BACKGROUND] = self._class_by_value[BACKGROUND] = BACKGROUND
        self._class_by_value[UNLABELED] = UNLABELED
        for index, (_, value, labels) in enumerate(self._classes, 1):
            self._class_by_id[[label.id for label in labels]] = self._class_by_value[value] = index
        # With one class, 255 means that class as in an exemplar, until an image has the class's own value.
        self._is_binary_mask = len(self._classes) == 1

    def map_prediction(self, part_ids: Labels) -> Labels:
        return cv2.LUT(part_ids, self._class_by_id)

    def map_ground_truth(self, values: Labels) -> Labels:
        """Raises `InputError` if `values` has a value that belongs to no class."""
        classes = self._class_by_value.take(values, mode="clip")
        if classes.min() < 0:
            known = format_names([f"{scored.name}={scored.value}" for scored in self._classes])
            raise InputError(
                f"the ground truth contains the value {values[classes < 0][0]}, which is none of 0, {known} "
                "and 255; define the values with --truth-parts"
            )
        self._is_binary_mask = self._is_binary_mask and not (classes == 1).any()
        return (classes > 0 if self._is_binary_mask else classes).astype(np.uint8)


def _parse_entry(legend: Legend, entry: str, default_value: int) -> _ScoredClass:
    match = _NAME_VALUE_PATTERN.fullmatch(entry)
    name, value = (match["name"], int(match["value"])) if match else (entry, default_value)
    name = "/".join(normalize_name(component, "part") for component in name.split("/"))
    if value >= _LABEL_VALUE_COUNT:
        raise InputError(f"--truth-parts {entry} exceeds the maximum label value, {_LABEL_VALUE_COUNT - 1}")
    parts = [label for label in legend.labels if name in (label.name, f"{label.object}/{label.name}")]
    object_parts = [label for label in legend.labels if label.object == name]
    if len(parts) > 1 or not (parts or object_parts):
        known = format_names([f"{label.object}/{label.name}" for label in parts or legend.labels])
        raise InputError(f"--truth-parts {name!r} is {'ambiguous' if parts else 'not taught'}; use {known}")
    return _ScoredClass(name, value, parts or object_parts)
