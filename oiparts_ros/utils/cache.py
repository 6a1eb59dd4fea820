"""The disk cache under `$XDG_CACHE_HOME/oiparts`. Any entry can be deleted, and is then rebuilt."""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from oiparts_ros.utils.files import StagedPath

_CHECKSUM_FILE = "checksums"


def get_cache_directory(category: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "oiparts" / category


def compute_cache_key(*dependencies: object) -> str:
    """Hashes the `repr` of `dependencies` to a file name."""
    return hashlib.sha256(repr(dependencies).encode()).hexdigest()[:32]


def fingerprint_directory(directory: Path) -> object:
    """Returns an argument for `compute_cache_key` that changes with any file below `directory`."""
    files = {file: file.stat() for file in directory.resolve().rglob("*") if file.is_file()}
    return sorted((file, status.st_size, status.st_mtime_ns) for file, status in files.items())


@contextmanager
def open_cache_entry(category: str, name: str, build: Callable[[Path], None]) -> Iterator[Path]:
    """Yields the entry's directory, which is valid only inside the block.

    If the entry is missing or corrupt, `build` is called to write its files into an empty directory.
    """
    target = get_cache_directory(category) / name
    with ExitStack() as cleanup:
        is_valid = _is_valid_entry(target)
        if not is_valid:
            with suppress(OSError):  # a second process waits for the first, instead of building it too
                cleanup.enter_context(FileLock(target.with_name(f".{name}.lock")))
                is_valid = _is_valid_entry(target)
        if is_valid:
            yield target
            return
        staged = cleanup.enter_context(StagedPath(target))
        try:
            staged.path.mkdir(0o700, parents=True)
            directory = staged.path
        except OSError:  # a robot's home directory may be read-only
            directory = Path(cleanup.enter_context(TemporaryDirectory()))
        build(directory)
        (directory / _CHECKSUM_FILE).write_bytes(_compute_checksums(directory))
        yield directory
        with suppress(OSError):
            staged.commit()


def _is_valid_entry(directory: Path) -> bool:
    try:
        return (directory / _CHECKSUM_FILE).read_bytes() == _compute_checksums(directory)
    except OSError:
        return False


def _compute_checksums(directory: Path) -> bytes:
    files = sorted(path for path in directory.iterdir() if path.name != _CHECKSUM_FILE)
    return repr([(path.name, zlib.crc32(path.read_bytes())) for path in files]).encode()
