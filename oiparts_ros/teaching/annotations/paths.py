"""Path resolution for annotation readers: case-insensitive, and optionally confined to a root directory."""

import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from oiparts_ros.errors import InputError

_MAX_PATH_DEPTH = 64  # the case-insensitive search lists each directory of a path


@dataclass(frozen=True)
class PathResolver:
    """With a `root`, paths outside it are treated as missing, also those reached through a symlink."""

    root: Path | None = None
    accessed_paths: list[Path] = field(default_factory=list)  # the results of `require_path`

    def find_path(self, path: Path) -> Path | None:
        """The file or directory at `path`, which may differ in case or in Unicode normalization."""
        try:
            if len(path.parts) > _MAX_PATH_DEPTH or not self._is_inside_root(path):
                return None
            if path.is_file() or path.is_dir():
                return path
            directory = self.find_path(path.parent)
            entries, name = self.list_entries(directory) if directory else [], normalize_file_name(path.name)
            matches = [entry for entry in entries if normalize_file_name(entry.name) == name]
        except (OSError, ValueError):  # an invalid path, or no permission
            return None
        return matches[0] if len(matches) == 1 else None

    def find_first_file(self, candidates: Iterable[Path]) -> Path | None:
        """The first of `candidates` that is a file."""
        found = next((path for path in map(self.find_path, candidates) if path and path.is_file()), None)
        return found and self.require_path(found)

    def require_path(self, path: Path) -> Path:
        """Like `find_path`, but records the result, and raises `InputError` if there is none."""
        if found := self.find_path(path):
            self.accessed_paths.append(found)
            return found
        if self.root is None:
            raise InputError(f"there is no file {path}")
        raise InputError(
            f"there is no file {path} inside the exemplar directory {self.root}; copy it there, "
            "as nothing outside that directory is read"
        )

    def list_entries(self, directory: Path) -> list[Path]:
        """The visible files and directories in `directory`, sorted by name."""
        visible = (
            entry
            for entry in directory.iterdir()
            if not entry.name.startswith(".") and self._is_inside_root(entry)
        )
        return sorted(
            (entry for entry in visible if entry.is_file() or entry.is_dir()),
            key=lambda entry: normalize_file_name(entry.name),
        )

    def _is_inside_root(self, path: Path) -> bool:
        return self.root is None or Path(os.path.realpath(path)).is_relative_to(self.root.resolve())


def normalize_file_name(name: str) -> str:
    """A key that is equal for file names that Windows or macOS treat as the same."""
    return unicodedata.normalize("NFC", name).casefold()


def parse_path(text: str) -> Path:
    """A path that may have been written on Windows."""
    return Path(text.replace("\\", "/"))
