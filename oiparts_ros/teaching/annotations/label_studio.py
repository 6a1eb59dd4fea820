"""The naming conventions of Label Studio's exports."""

import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from oiparts_ros.errors import InputError
from oiparts_ros.teaching.annotations.base import format_names
from oiparts_ros.teaching.annotations.paths import parse_path

COCO_CONTRIBUTOR = "Label Studio"

# task-TASK-annotation-ANNOTATION-by-USER-CONTROL-LABEL-STROKE; only LABEL is expected to contain hyphens.
_STROKE_STEM = re.compile(r"(?P<annotation>task-\d+-annotation-\d+)-by-[^-]*-[^-]+-(?P<label>.+)-\d+")
_LOCAL_FILES_PREFIX = "/data/local-files/?d="
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")


def parse_stroke_labels(paths: Sequence[Path]) -> dict[Path, str]:
    """The label of each of `paths` that is a stroke of a brush export. All must belong to one annotation."""
    strokes = {path: match for path in paths if (match := _STROKE_STEM.fullmatch(path.stem))}
    if len(annotations := sorted({match["annotation"] for match in strokes.values()})) > 1:
        raise InputError(
            f"the masks belong to {len(annotations)} Label Studio annotations ({format_names(annotations)}); "
            "copy the masks of one of them to a separate directory"
        )
    return {path: match["label"] for path, match in strokes.items()}


def list_local_paths(file_name: str) -> list[Path]:
    """Relative paths that a copy of the storage path or URL `file_name` may have, longest first."""
    url_path = unquote(file_name.rpartition(_LOCAL_FILES_PREFIX)[2].partition("?")[0])
    paths = [parse_path(file_name), parse_path(url_path)]
    suffixes = [
        Path(*path.parts[start:]) for path in paths for start in range(bool(path.anchor), len(path.parts))
    ]
    original_names = [Path(_UPLOAD_PREFIX.sub("", path.name)) for path in paths]
    return sorted(dict.fromkeys(suffixes + original_names), key=lambda path: -len(path.parts))
