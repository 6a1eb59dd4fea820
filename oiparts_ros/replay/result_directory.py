"""The result directory of a replay: its summary, its checksums and its atomic replacement."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict, ValidationError

from oiparts_ros.errors import InputError, UnavailableError
from oiparts_ros.replay.track_statistics import TrackStatistics
from oiparts_ros.utils.files import PARTIAL_SUFFIX, StagedPath, sync_tree
from oiparts_ros.utils.warning_aggregator import format_frame_count

_SUMMARY_FILE = "replay.json"
_CHECKSUM_FILE = ".checksums.json"
_IGNORED_NAMES = {_CHECKSUM_FILE, ".DS_Store", "Thumbs.db"}  # file managers create the last two
_RESULT_NAMES = r"metadata\.yaml|replay\.json|overlay\.mp4|frames\.csv|report\.(html|json)|labels/\d{6,}\.png"


class ReplaySummary(BaseModel):
    """The content of replay.json, which also marks a directory as a finished result.

    The fields with defaults are missing from the results of earlier releases.
    """

    model_config = ConfigDict(frozen=True)

    topics: dict[str, str]  # the input topics, by role
    frames: int
    skipped: int
    skipped_frames: list[int] = []  # their indices among the messages of the image topic
    seconds: float  # excludes loading the model
    preset: str
    device: str
    precision: str
    overrides: dict[str, Any] = {}  # those of `settings` that differ from the preset or their default
    settings: dict[str, Any] = {}  # also the options that affect the parts or their scores
    objects: dict[str, list[str]] = {}  # the view ids of each taught object
    scores: dict[str, float | None]
    tracking: TrackStatistics = TrackStatistics()
    warnings: list[str]
    fingerprint: str  # a hash of everything that the result depends on

    def __str__(self) -> str:
        inputs = f"{format_frame_count(self.frames)} of {' + '.join(self.topics.values())}"
        scores = [f"{name} {value:.1f}" for name, value in self.scores.items() if value is not None]
        tracking = [f"{name} {value}" for name, value in self.tracking if value is not None]
        return ", ".join([inputs, f"{self.frames / self.seconds:.1f} a second", *scores, *tracking])

    @classmethod
    def from_directory(cls, directory: Path) -> Self | None:
        """Returns None if `directory` is not the result of a replay."""
        try:
            return cls.model_validate_json((directory / _SUMMARY_FILE).read_bytes())
        except (FileNotFoundError, NotADirectoryError, ValidationError):
            return None

    def write_json(self, directory: Path) -> None:
        (directory / _SUMMARY_FILE).write_text(self.model_dump_json(indent=1), "utf-8")


@dataclass(frozen=True)
class StagingPaths:
    output_directory: Path  # not created yet; it has the final name, because rosbags names files after it
    temporary_directory: Path


@contextmanager
def stage_result_directory(target: Path) -> Iterator[StagingPaths]:
    """Yields paths whose `output_directory` replaces `target` if the block raises no exception.

    Raises:
        InputError: `target` has added or modified files, on entry or at the end of the block.
        UnavailableError: another replay is writing `target`.
    """
    _check_unmodified(target)
    staging_directory = target.with_name(f".{target.name}{PARTIAL_SUFFIX}")
    work_directory = staging_directory / "work"
    staging_directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(staging_directory / "lock").acquire(blocking=False)
    except Timeout:
        raise UnavailableError(f"another replay is writing {target}; wait for it to end") from None
    with lock:
        try:
            shutil.rmtree(work_directory, ignore_errors=True)  # left by a killed replay
            paths = StagingPaths(work_directory / "output" / target.name, work_directory / "temporary")
            paths.temporary_directory.mkdir(parents=True)
            with StagedPath(target, paths.output_directory) as staged:
                yield paths
                _write_checksums(staged.path)
                sync_tree(staged.path)
                if target.exists():
                    _check_unmodified(target)
                staged.commit()
        finally:
            shutil.rmtree(staging_directory, ignore_errors=True)


def _write_checksums(directory: Path) -> None:
    checksums = {name: _hash_file(directory / name) for name in _list_files(directory)}
    (directory / _CHECKSUM_FILE).write_text(json.dumps(checksums, indent=1), "utf-8")


def _check_unmodified(directory: Path) -> None:
    """Raises `InputError` if a file in the result `directory` was added or modified after its replay."""
    try:
        checksums = json.loads((directory / _CHECKSUM_FILE).read_bytes())
    except (FileNotFoundError, ValueError):  # the result of an earlier release: only the names are known
        checksums = None
    for name in _list_files(directory):
        if checksums is None:
            is_unmodified = name == f"{directory.name}.mcap" or bool(re.fullmatch(_RESULT_NAMES, name))
        else:
            is_unmodified = name in checksums and checksums[name] == _hash_file(directory / name)
        if not is_unmodified:
            raise InputError(
                f"{directory / name} was added or modified after the replay, and replacing {directory} "
                "would delete it; move it, or choose another --out"
            )


def _list_files(directory: Path) -> list[str]:
    """Relative paths of everything below `directory` except directories. Symlinks count as files."""
    paths = (parent / name for parent, _, names in directory.walk() for name in names)
    return sorted(path.relative_to(directory).as_posix() for path in paths if path.name not in _IGNORED_NAMES)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
