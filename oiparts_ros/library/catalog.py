"""An immutable snapshot of the taught objects, and the rules for changing them."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from oiparts_ros.errors import NAME_TAKEN, InputError
from oiparts_ros.library.history import ObjectSnapshot, count_view_bytes, limit_history
from oiparts_ros.library.names import check_distinct_names, normalize_name
from oiparts_ros.library.objects import TaughtObject, View, make_view_ids_unique
from oiparts_ros.limits import MAX_OBJECT_BYTES, MAX_OBJECTS, MAX_PARTS, MAX_VIEWS
from oiparts_ros.results import Legend, PartLabel


@dataclass(frozen=True, eq=False)
class Catalog:
    """Each change returns a new catalog, so that no frame sees a partial update."""

    objects: dict[str, TaughtObject] = field(default_factory=dict)
    revision: int = 0
    used_ids: tuple[int, ...] = ()  # every id ever assigned, the least recently changed first
    reserved_ids: frozenset[int] = frozenset()  # of objects whose files could not be loaded
    history: tuple[ObjectSnapshot, ...] = ()  # the oldest first

    @cached_property
    def legend(self) -> Legend:
        labels = (
            PartLabel(id_, taught.name, part)
            for taught in self.objects.values()
            for part, id_ in taught.ids.items()
        )
        return Legend(self.revision, tuple(sorted(labels, key=lambda label: label.id)))

    def get(self, name: str) -> TaughtObject:
        name = normalize_name(name, "object")
        if name not in self.objects:
            names = ", ".join(map(repr, self.objects)) or "none"
            raise InputError(f"no object is named {name!r}; the taught objects are: {names}")
        return self.objects[name]

    def with_views(self, name: str, views: tuple[View, ...], *, add: bool, replace: bool) -> "Catalog":
        """A catalog in which the object `name` has `views`. See `Segmenter.teach` for the options."""
        name = normalize_name(name, "object")
        existing = self.objects.get(name)
        if add and replace:
            raise InputError("add and replace are mutually exclusive; choose one")
        if existing and not (add or replace):
            raise InputError(
                f"{name!r} is already taught; set add to append the view, or replace to discard its views",
                code=NAME_TAKEN,
            )
        if not views:
            raise InputError(f"{name!r} has no view; give at least one labeled image")
        if not add:
            history = (
                (*self.history, ObjectSnapshot.from_change(existing, views)) if existing else self.history
            )
            return self._with_object(name, views, history)
        existing = self.get(name)
        new_views = [view for view in views if not existing.find_equal_view(view)]
        return self._with_object(name, (*existing.views, *new_views), self.history) if new_views else self

    def without_object(self, name: str) -> "Catalog":
        removed = self.get(name)
        objects = {key: taught for key, taught in self.objects.items() if taught is not removed}
        history = (*self.history, ObjectSnapshot.from_change(removed, ()))
        return self._create_next_revision(objects, list(removed.ids.values()), history)

    def without_view(self, name: str, view_id: str) -> "Catalog":
        taught = self.get(name)
        removed = taught.get_view(view_id)
        if taught.positive_views == (removed,):
            raise InputError(
                f"{view_id} is the only labeled view of {taught.name!r}; forget the object instead"
            )
        views = tuple(view for view in taught.views if view is not removed)
        return self._with_object(
            taught.name, views, (*self.history, ObjectSnapshot.from_change(taught, views))
        )

    def with_object_name(self, name: str, new_name: str) -> "Catalog":
        taught, new_name = self.get(name), normalize_name(new_name, "object")
        if new_name == taught.name:
            return self
        if new_name in self.objects:
            raise InputError(f"{new_name!r} is already taught; choose another name", code=NAME_TAKEN)
        renamed = dataclasses.replace(taught, name=new_name)
        objects = {each.name: each for each in (self.objects | {taught.name: renamed}).values()}
        check_distinct_names(list(objects), "object", code=NAME_TAKEN)
        history = [
            dataclasses.replace(each, name=new_name) if each.name == taught.name else each
            for each in self.history
        ]
        return self._create_next_revision(objects, [], history)

    def with_part_name(self, name: str, part: str, new_name: str) -> "Catalog":
        taught, part, new_name = (
            self.get(name),
            normalize_name(part, "part"),
            normalize_name(new_name, "part"),
        )
        taught.get_part_id(part)
        if new_name == part:
            return self
        if new_name in taught.ids:
            raise InputError(f"{taught.name!r} already has a part {new_name!r}; choose another name")
        renamed = _rename_parts(taught, {part: new_name})
        check_distinct_names(list(renamed.ids), "part")
        return self._create_next_revision(self.objects | {taught.name: renamed}, [], self.history)

    def with_restored(self, name: str) -> "Catalog":
        """Undo the last change that removed views of `name`. Later additions and renames stay.

        Views that had replaced the old ones go into the history, so that they are not lost.
        """
        name = normalize_name(name, "object")
        snapshot = next((each for each in reversed(self.history) if each.name == name), None)
        if snapshot is None:
            names = ", ".join(dict.fromkeys(repr(each.name) for each in self.history)) or "none"
            raise InputError(f"there is nothing to restore for {name!r}; the restorable objects are: {names}")
        before, current = snapshot.load(), self.objects.get(name)
        history = [each for each in self.history if each is not snapshot]
        if current is None:
            return self._with_object(name, before.views, history, before.ids)
        current_names = {id_: part for part, id_ in current.ids.items()}
        new_names = {part: current_names[id_] for part, id_ in before.ids.items() if id_ in current_names}
        if len({new_names.get(part, part) for part in before.ids}) == len(before.ids):
            before = _rename_parts(before, new_names)
        is_another_object = not (new_names or snapshot.added_view_ids)  # taught under the forgotten name
        later_views = [
            view
            for view in current.views
            if not (is_another_object or view.view_id in snapshot.added_view_ids)
        ]
        views = (*before.views, *later_views)
        if len(later_views) < len(current.views):
            history.insert(0, ObjectSnapshot.from_change(current, views))
        return self._with_object(name, views, history, before.ids)

    def _with_object(
        self,
        name: str,
        views: Sequence[View],
        history: Sequence[ObjectSnapshot],
        preferred_ids: Mapping[str, int] | None = None,
    ) -> "Catalog":
        """The object `name` gets `views`, without repeats. New parts get their `preferred_ids` if free."""
        existing_ids = self.objects[name].ids if name in self.objects else {}
        if not existing_ids:
            check_distinct_names([*self.objects, name], "object", code=NAME_TAKEN)
        distinct_views: dict[object, View] = {}
        for view in views:
            distinct_views.setdefault((view.digest, view.parts), view)
        views = make_view_ids_unique(distinct_views.values())
        if not (parts := list(dict.fromkeys(part for view in views for part in view.parts))):
            raise InputError(f"{name!r} has only negative views; teach a labeled view first")
        check_distinct_names(parts, "part")
        ids = self._assign_ids(parts, existing_ids, preferred_ids or {})
        objects = self.objects | {name: TaughtObject(name, ids, views)}
        _check_limits(objects, views)
        return self._create_next_revision(objects, [*existing_ids.values(), *ids.values()], history)

    def _assign_ids(
        self, parts: list[str], existing_ids: Mapping[str, int], preferred_ids: Mapping[str, int]
    ) -> dict[str, int]:
        assigned_ids = {label.id for label in self.legend.labels} | self.reserved_ids
        ids = {part: id_ for part, id_ in preferred_ids.items() if id_ not in assigned_ids} | dict(
            existing_ids
        )
        released_ids = [id_ for part, id_ in existing_ids.items() if part not in parts]
        free_ids = list_free_ids(self.used_ids, assigned_ids | {*ids.values()}) + released_ids
        if sum(part not in ids for part in parts) > len(free_ids):
            raise InputError(
                f"the change would exceed the limit of {MAX_PARTS} parts in total; forget an object first"
            )
        return {part: ids.get(part) or free_ids.pop(0) for part in parts}

    def _create_next_revision(
        self, objects: dict[str, TaughtObject], affected_ids: list[int], history: Sequence[ObjectSnapshot]
    ) -> "Catalog":
        used_ids = (*(id_ for id_ in self.used_ids if id_ not in affected_ids), *dict.fromkeys(affected_ids))
        return Catalog(objects, self.revision + 1, used_ids, self.reserved_ids, limit_history(history))


def list_free_ids(used_ids: Sequence[int], assigned_ids: Collection[int]) -> list[int]:
    """The free ids in assignment order: those never used, then the least recently freed."""
    unused_ids = (id_ for id_ in range(1, MAX_PARTS + 1) if id_ not in used_ids)
    return [id_ for id_ in (*unused_ids, *used_ids) if id_ not in assigned_ids]


def _rename_parts(taught: TaughtObject, new_names: Mapping[str, str]) -> TaughtObject:
    ids = {new_names.get(part, part): id_ for part, id_ in taught.ids.items()}
    return TaughtObject(taught.name, ids, tuple(view.with_part_names(new_names) for view in taught.views))


def _check_limits(objects: dict[str, TaughtObject], views: tuple[View, ...]) -> None:
    if len(objects) > MAX_OBJECTS:
        raise InputError(f"the change would exceed the limit of {MAX_OBJECTS} objects; forget one first")
    if len(views) > MAX_VIEWS:
        raise InputError(
            f"the change would exceed the limit of {MAX_VIEWS} views per object; remove one first"
        )
    if count_view_bytes(views) > MAX_OBJECT_BYTES:
        raise InputError(
            f"the change would exceed the limit of {MAX_OBJECT_BYTES >> 20} MiB per object; "
            "use smaller images"
        )
