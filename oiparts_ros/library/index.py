"""The index file, library.json, and conflict resolution among copied, renamed or damaged object files."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from oiparts_ros.errors import LibraryError
from oiparts_ros.library.catalog import Catalog, list_free_ids
from oiparts_ros.library.names import to_topic_token
from oiparts_ros.library.object_file import FORMAT_VERSION, FormatHeader, PartId
from oiparts_ros.library.objects import TaughtObject
from oiparts_ros.limits import MAX_OBJECTS, MAX_PARTS
from oiparts_ros.settings import format_validation_error
from oiparts_ros.utils.files import atomic_write

INDEX_NAME = "library.json"


class HistoryEntry(BaseModel):
    """An `ObjectSnapshot` whose object is in `file`, in the library's history directory."""

    name: str
    file: str = Field(pattern=r"^[0-9a-f]{32}\.oiparts$")
    added_view_ids: tuple[str, ...] = ()
    byte_count: int = Field(ge=0)


class LibraryIndex(FormatHeader):
    """The content of library.json."""

    format: int = FORMAT_VERSION
    revision: int = Field(default=0, ge=0)
    used_ids: tuple[PartId, ...] = ()
    # Each file's ids when last seen. They survive damage to the file, and identify newly added files.
    files: dict[str, dict[str, PartId]] = Field(default_factory=dict)
    history: tuple[HistoryEntry, ...] = ()  # the oldest first; not in format 1


@dataclass(frozen=True)
class ObjectFile:
    path: Path
    ids: dict[str, int]  # as stored; of a damaged file, as far as they are known
    taught: TaughtObject | None = None
    error_message: str = ""  # why `taught` is None


@dataclass(frozen=True)
class LoadResult:
    catalog: Catalog = field(default_factory=Catalog)
    files: dict[str, ObjectFile] = field(default_factory=dict)  # by object name
    skipped_files: tuple[ObjectFile, ...] = ()  # each with the ids that are reserved for it


def read_index(directory: Path) -> tuple[LibraryIndex, list[str]]:
    """The index and a list of warnings. A missing or invalid file gives an empty index."""
    path = directory / INDEX_NAME
    try:
        text = path.read_bytes()
        if message := FormatHeader.model_validate_json(text).describe_unsupported_format():
            raise LibraryError(f"cannot open {path}: {message}")
        return LibraryIndex.model_validate_json(text), []
    except FileNotFoundError:
        return LibraryIndex(), []
    except (OSError, ValidationError) as error:
        cause = format_validation_error(error) if isinstance(error, ValidationError) else error.strerror
        return LibraryIndex(), [
            f"{path} is damaged, or belongs to another program ({cause}); no object is lost, and the next "
            f"change renames it to {_choose_backup_path(path).name} and rebuilds it"
        ]


def write_index(directory: Path, index: LibraryIndex) -> None:
    """Replace library.json. An existing file that may hold other data is first renamed to a backup."""
    path = directory / INDEX_NAME
    with atomic_write(path) as file:
        file.write(index.model_dump_json(indent=2).encode())
        file.flush()  # fails on a full disk, before anything is renamed
        if path.is_file() and not _is_own_index(path):
            path.rename(_choose_backup_path(path))


def resolve_conflicts(files: Sequence[ObjectFile], index: LibraryIndex) -> LoadResult:
    """Build the catalog of `files`. In a conflict of names or ids, the file that was indexed first wins.

    The result is deterministic, so that all processes assign the same ids.
    """
    insertion_order = {name: position for position, name in enumerate(index.files)}

    def get_sort_key(file: ObjectFile) -> tuple[bool, bool, int, int, str]:
        name = file.path.name
        has_changed = index.files.get(name) != file.ids
        return name not in insertion_order, has_changed, insertion_order.get(name, 0), len(name), name

    loaded: dict[str, tuple[ObjectFile, TaughtObject]] = {}  # by topic token
    skipped_files: list[ObjectFile] = []
    owners: dict[int, Path] = {}
    id_count = 0  # assigned ids, including the replacements for conflicting ones
    for file in sorted(files, key=get_sort_key):
        if (taught := file.taught) is None:
            unclaimed = [(part, id_) for part, id_ in file.ids.items() if id_ not in owners]
            file = replace(file, ids=dict(unclaimed[: MAX_PARTS - id_count]))
        elif duplicate := loaded.get(to_topic_token(taught.name)):
            error_message = (
                f"{duplicate[0].path.name} already contains an object named {duplicate[1].name!r}; "
                "remove one of the two"
            )
            file = replace(file, ids={}, taught=None, error_message=error_message)
        elif len(loaded) == MAX_OBJECTS or id_count + len(file.ids) > MAX_PARTS:
            error_message = (
                f"it would exceed the limit of {MAX_OBJECTS} objects or {MAX_PARTS} parts; forget an object"
            )
            file = replace(file, ids={}, taught=None, error_message=error_message)
        else:
            loaded[to_topic_token(taught.name)] = file, taught
        if file.taught is None:
            skipped_files.append(file)
        owners = dict.fromkeys(file.ids.values(), file.path) | owners
        id_count += len(file.ids)

    free_ids = iter(list_free_ids(list(dict.fromkeys(index.used_ids)), owners))
    objects = {}
    for file, taught in loaded.values():
        ids = {part: id_ if owners[id_] == file.path else next(free_ids) for part, id_ in file.ids.items()}
        objects[taught.name] = taught if ids == taught.ids else replace(taught, ids=ids)
    assigned_ids = (id_ for taught in objects.values() for id_ in taught.ids.values())
    used_ids = tuple(dict.fromkeys((*index.used_ids, *owners, *assigned_ids)))
    reserved_ids = frozenset(id_ for file in skipped_files for id_ in file.ids.values())
    catalog = Catalog(objects, index.revision, used_ids, reserved_ids)
    return LoadResult(catalog, {taught.name: file for file, taught in loaded.values()}, tuple(skipped_files))


def _is_own_index(path: Path) -> bool:
    """Whether `path` is a valid index without unknown keys."""
    try:
        index = LibraryIndex.model_validate_json(path.read_bytes(), extra="forbid")
    except (OSError, ValidationError):
        return False
    return "format" in index.model_fields_set


def _choose_backup_path(path: Path) -> Path:
    """The first unused one of library.json.1.bak, library.json.2.bak and so on."""
    candidates = (path.with_name(f"{path.name}.{number}.bak") for number in count(1))
    return next(candidate for candidate in candidates if not os.path.lexists(candidate))
