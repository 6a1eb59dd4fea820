"""Atomic replacement of files and directories: a crash leaves the old content or the new content."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self
from uuid import uuid4

PARTIAL_SUFFIX = ".partial"
_PARTIAL_PATTERN = f".{'[0-9a-f]' * 32}{PARTIAL_SUFFIX}"  # the names from `_generate_partial_path`


class StagedPath:
    """A temporary `path` whose file or directory replaces `target` on `commit`.

    The caller creates `path`. Leaving the `with` block deletes it unless it has been committed.

    Args:
        target: the final path.
        path: a path on the file system of `target`; by default a unique hidden sibling of `target`.
    """

    def __init__(self, target: Path, path: Path | None = None) -> None:
        self.target = target
        self.path = path or _generate_partial_path(target)
        self._replaced_path = _generate_partial_path(self.path)

    def commit(self) -> None:
        """Renames `path` to `target`. To survive a power loss, its content must have been synced."""
        if self.path.is_dir() and self.target.exists():  # a rename cannot replace a non-empty directory
            self.target.rename(self._replaced_path)
        self.path.replace(self.target)
        sync_directory(self.target.parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        for path in (self.path, self._replaced_path):
            with suppress(OSError):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that replaces `path` if the block raises no exception."""
    with StagedPath(path) as staged:
        with staged.path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        staged.commit()


def sync_directory(directory: Path) -> None:
    """Flushes renames and deletions in `directory` to disk."""
    # The rename has happened, so a file system that cannot sync directories must not report a failure.
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def sync_tree(root: Path) -> None:
    """Flushes every file and directory below `root` to disk."""
    for directory, _, names in root.walk():
        for name in names:
            with (directory / name).open("rb+") as file:
                os.fsync(file.fileno())
        sync_directory(directory)


def remove_partial_files(directory: Path) -> None:
    """Deletes the files of interrupted `atomic_write` calls. No writer may be active in `directory`."""
    for path in directory.glob(_PARTIAL_PATTERN):
        path.unlink(missing_ok=True)


def _generate_partial_path(sibling: Path) -> Path:
    return sibling.with_name(f".{uuid4().hex}{PARTIAL_SUFFIX}")
