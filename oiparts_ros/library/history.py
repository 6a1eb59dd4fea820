"""The earlier states of objects, from which `restore` undoes a forget, a replace or a view's removal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from oiparts_ros.errors import InputError, LibraryError
from oiparts_ros.library.object_file import read_object
from oiparts_ros.library.objects import TaughtObject, View
from oiparts_ros.limits import MAX_HISTORY, MAX_HISTORY_BYTES


@dataclass(frozen=True, eq=False)
class ObjectSnapshot:
    """An object as it was before a change that removed views."""

    name: str  # follows later renames
    added_view_ids: tuple[str, ...]  # of the views that the change put in their place
    byte_count: int  # of the decoded views
    source: TaughtObject | Path  # a path once the library has stored it

    @classmethod
    def from_change(cls, before: TaughtObject, views_after: Sequence[View]) -> Self:
        added_view_ids = tuple(view.view_id for view in views_after if not before.find_equal_view(view))
        return cls(before.name, added_view_ids, count_view_bytes(before.views), before)

    def load(self) -> TaughtObject:
        if isinstance(self.source, TaughtObject):
            return self.source
        try:
            with self.source.open("rb") as file:
                return read_object(file)
        except (InputError, OSError) as error:
            raise LibraryError(
                f"cannot restore {self.name!r} from {self.source}: {error}; delete that file to skip it"
            ) from None


def limit_history(history: Sequence[ObjectSnapshot]) -> tuple[ObjectSnapshot, ...]:
    """The newest snapshots, which come last, within the limits of count and size."""
    kept = list(history[-MAX_HISTORY:])
    while sum(snapshot.byte_count for snapshot in kept) > MAX_HISTORY_BYTES:
        del kept[0]
    return tuple(kept)


def count_view_bytes(views: Sequence[View]) -> int:
    return sum(view.rgb.nbytes + view.labels.nbytes for view in views)
