"""The library: a directory that persists taught objects.

Each object is one file, and each change takes effect with one rename or one deletion.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from oiparts_ros.errors import InputError, LibraryError
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.history import ObjectSnapshot
from oiparts_ros.library.index import (
    HistoryEntry,
    LibraryIndex,
    LoadResult,
    ObjectFile,
    read_index,
    resolve_conflicts,
    write_index,
)
from oiparts_ros.library.names import to_topic_token
from oiparts_ros.library.object_file import SUFFIX, read_ids, read_object, write_object
from oiparts_ros.library.objects import TaughtObject
from oiparts_ros.utils.files import atomic_write, remove_partial_files, sync_directory

_READ_ATTEMPTS = 5
_HISTORY_DIRECTORY = ".history"

type _Fingerprint = tuple[int, ...]  # changes whenever a file's content may have


def get_default_library() -> Path:
    return Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser() / "oiparts"


class Library:
    """Safe across processes, but not across threads. `timeout_s` limits the wait for the file lock."""

    def __init__(self, directory: Path, *, timeout_s: float = 120.0) -> None:
        self.directory = directory
        self.warnings: tuple[str, ...] = ()  # about the files that the last `load` skipped
        self._timeout_s = timeout_s
        self._load_result = LoadResult()
        self._revision = 0  # the highest seen, so that it never decreases if the index is lost
        self._object_cache: dict[Path, tuple[_Fingerprint, TaughtObject]] = {}

    def load(self) -> Catalog:
        """Read the catalog. Only modified files are read again, and unchanged objects keep their identity."""
        with self._translate_errors("read"):
            for _ in range(_READ_ATTEMPTS):
                fingerprints = self._fingerprint_files()
                index, index_warnings = read_index(self.directory)
                files = [
                    self._read_file(path, fingerprint, index) for path, fingerprint in fingerprints.items()
                ]
                if fingerprints == self._fingerprint_files():  # otherwise another process wrote meanwhile
                    break
        self._object_cache = {
            path: cached for path, cached in self._object_cache.items() if path in fingerprints
        }
        self._revision = max(self._revision, index.revision)
        self._load_result = resolve_conflicts(files, index.model_copy(update={"revision": self._revision}))
        skipped_files = self._load_result.skipped_files
        file_warnings = (f"{file.path} was skipped: {file.error_message}" for file in skipped_files)
        self.warnings = (*index_warnings, *file_warnings)
        history = [
            ObjectSnapshot(entry.name, entry.added_view_ids, entry.byte_count, path)
            for entry in index.history
            if os.path.lexists(path := self.directory / _HISTORY_DIRECTORY / entry.file)
        ]
        return replace(self._load_result.catalog, history=tuple(history))

    @contextmanager
    def locked(self) -> Iterator[Catalog]:
        """Take the file lock, and yield the catalog that is on disk."""
        with ExitStack() as stack:
            with self._translate_errors("write to"):
                self.directory.mkdir(parents=True, exist_ok=True)
                stack.enter_context(FileLock(self.directory / ".lock", timeout=self._timeout_s))
                remove_partial_files(self.directory)
            yield self.load()

    def save(self, catalog: Catalog, name: str, old_name: str | None = None) -> None:
        """Store the change to the object `name`, formerly `old_name`, that led to `catalog`.

        Call it inside `locked`. It writes the current format, so a library migrates one file at a time.
        """
        with self._translate_errors("write to"):
            self._save_reassigned_ids()
            paths = {key: file.path for key, file in self._load_result.files.items()}
            path = paths[name] = paths.get(old_name or name) or self._choose_path(name)
            history = tuple(self._store_snapshot(snapshot, path) for snapshot in catalog.history)

            def create_index() -> LibraryIndex:
                files = {paths[taught.name].name: taught.ids for taught in catalog.objects.values()}
                files |= {file.path.name: file.ids for file in self._load_result.skipped_files if file.ids}
                return LibraryIndex(
                    revision=catalog.revision, used_ids=catalog.used_ids, files=files, history=history
                )

            if name in catalog.objects:
                self._write_file(path, catalog.objects[name], create_index())
            else:
                write_index(self.directory, create_index())
                path.unlink()
                sync_directory(self.directory)
        with suppress(OSError):  # the change is committed, and the library is valid without these steps
            self._remove_unused_snapshots({entry.file for entry in history})
            if old_name and to_topic_token(old_name).lower() != to_topic_token(name).lower():
                paths[name] = path.rename(self._choose_path(name))
                self._object_cache[paths[name]] = _fingerprint_file(paths[name]), catalog.objects[name]
                write_index(self.directory, create_index())
        self._revision = catalog.revision
        with suppress(LibraryError):  # the change is committed; this only updates `warnings`
            self.load()

    def _store_snapshot(self, snapshot: ObjectSnapshot, object_path: Path) -> HistoryEntry:
        """A new snapshot is the object's file before the change. As a hard link, it takes no space."""
        if not isinstance(path := snapshot.source, Path):
            path = self.directory / _HISTORY_DIRECTORY / f"{uuid4().hex}{SUFFIX}"
            path.parent.mkdir(exist_ok=True)
            try:
                path.hardlink_to(object_path.resolve())
            except OSError:  # not every file system has hard links
                with atomic_write(path) as file:
                    write_object(snapshot.load(), file)
            sync_directory(path.parent)
        return HistoryEntry(
            name=snapshot.name,
            file=path.name,
            added_view_ids=snapshot.added_view_ids,
            byte_count=snapshot.byte_count,
        )

    def _remove_unused_snapshots(self, used_names: set[str]) -> None:
        remove_partial_files(directory := self.directory / _HISTORY_DIRECTORY)
        for path in directory.glob("[0-9a-f]" * 32 + SUFFIX):
            if path.name not in used_names:
                path.unlink()

    def _save_reassigned_ids(self) -> None:
        """Persist the ids reassigned to copied-in objects, before a change can free their original ids."""
        for name, file in self._load_result.files.items():
            if (taught := self._load_result.catalog.objects[name]).ids != file.ids:
                self._write_file(file.path, taught)

    def _write_file(self, path: Path, taught: TaughtObject, index: LibraryIndex | None = None) -> None:
        with atomic_write(path) as file:
            write_object(taught, file)
            if index:
                # After the data, which may not fit, and before the rename: a revision is never reused.
                file.flush()
                write_index(self.directory, index)
        self._object_cache[path] = _fingerprint_file(path), taught

    def _choose_path(self, name: str) -> Path:
        """An unused path for the object `name`, even on a case-insensitive file system."""
        existing_names = {path.name.lower() for path in self.directory.iterdir()}
        names = (to_topic_token(name) + (f"-{number}" if number > 1 else "") + SUFFIX for number in count(1))
        return self.directory / next(name for name in names if name.lower() not in existing_names)

    def _fingerprint_files(self) -> dict[Path, _Fingerprint]:
        try:
            paths = list(self.directory.iterdir())
        except FileNotFoundError:
            return {}
        return {
            path: _fingerprint_file(path)
            for path in paths
            if path.suffix.lower() == SUFFIX and not path.name.startswith(".")
        }

    def _read_file(self, path: Path, fingerprint: _Fingerprint, index: LibraryIndex) -> ObjectFile:
        cached_fingerprint, cached = self._object_cache.get(path, (None, None))
        if cached and fingerprint == cached_fingerprint:
            return ObjectFile(path, cached.ids, cached)
        if not path.is_file():
            return ObjectFile(
                path, index.files.get(path.name, {}), error_message="it is not a file; remove it"
            )
        try:
            with path.open("rb") as file:
                taught = read_object(file)
        except (InputError, OSError) as error:
            ids = index.files.get(path.name) or (cached.ids if cached else _recover_ids(path))
            return ObjectFile(path, ids, error_message=str(error))
        if cached:
            views = {(view.view_id, view.digest, view.parts): view for view in cached.views}
            shared_views = (views.get((view.view_id, view.digest, view.parts), view) for view in taught.views)
            taught = replace(taught, views=tuple(shared_views))
        self._object_cache[path] = fingerprint, taught
        return ObjectFile(path, taught.ids, taught)

    @contextmanager
    def _translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except Timeout:
            raise LibraryError(
                f"another process has locked the library {self.directory} for {self._timeout_s:g} s; "
                "try again, or stop that process"
            ) from None
        except OSError as error:
            raise LibraryError(
                f"cannot {action} the library {self.directory}: {error.strerror or error}; "
                "check its disk and permissions, or set library to another directory"
            ) from None


def _fingerprint_file(path: Path) -> _Fingerprint:
    try:
        status = path.stat()
    except OSError:  # just deleted, or a dangling symlink
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _recover_ids(path: Path) -> dict[str, int]:
    try:
        with path.open("rb") as file:
            return read_ids(file)
    except (InputError, OSError):
        return {}
