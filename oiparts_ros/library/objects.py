"""Taught objects as immutable values: images, labels and names."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, count
from typing import Self

import numpy as np

from oiparts_ros.arrays import Labels, Mask, Rgb, compute_part_mask
from oiparts_ros.errors import InputError
from oiparts_ros.library.names import check_distinct_names, normalize_name
from oiparts_ros.limits import MAX_PARTS, check_image_size


@dataclass(frozen=True, eq=False)
class View:
    """One labeled image. In `labels`, 0 is background, i is `parts[i - 1]` and 255 is unlabeled.

    A negative view has no parts. Its labels are 1 on what is not the object, or 0 everywhere if nothing
    in the image is.
    """

    rgb: Rgb
    labels: Labels
    parts: tuple[str, ...]
    stored_id: str = ""  # overrides the `view_id` that follows from the content

    @classmethod
    def from_arrays(cls, rgb: Rgb, labels: Labels, parts: Sequence[str]) -> Self:
        """Validate and copy the arrays. Raises `InputError` if they are invalid."""
        check_rgb(rgb)
        names = validate_parts(parts)
        labels = np.asarray(labels)
        if labels.ndim != 2 or labels.dtype.kind not in "biu":
            raise InputError(f"the labels must be an (H, W) integer array, not {labels.shape} {labels.dtype}")
        check_same_size(rgb, labels)
        values = labels[compute_part_mask(labels)]
        if values.size == 0:
            raise InputError(
                f"the labels show no part; mark at least one with a value from 1 to {len(names)}"
            )
        if (unknown := values[(values < 0) | (values > len(names))]).size:
            raise InputError(
                f"unknown label value {unknown[0]}: use 0 for background, 1 to {len(names)} for "
                f"{', '.join(names)}, and 255 for unlabeled, or list more parts"
            )
        return cls(rgb.copy(), labels.astype(np.uint8, order="C"), names)

    @classmethod
    def from_negative(cls, rgb: Rgb, mask: Mask | None = None) -> Self:
        """A negative view. `mask` is (H, W), and nonzero on what is not the object."""
        check_rgb(rgb)
        if mask is None:
            return cls(rgb.copy(), np.zeros(rgb.shape[:2], np.uint8), ())
        mask = np.asarray(mask)
        if mask.ndim != 2 or mask.dtype.kind not in "biu":
            raise InputError(
                f"the mask must be an (H, W) bool or integer array, not {mask.shape} {mask.dtype}"
            )
        check_same_size(rgb, mask, ("the image", "the mask"))
        if not mask.any():
            raise InputError(
                "the mask is empty; mark the false detection, or omit the mask for the whole image"
            )
        return cls(rgb.copy(), (mask != 0).astype(np.uint8, order="C"), ())

    @property
    def is_negative(self) -> bool:
        return not self.parts

    @cached_property
    def view_id(self) -> str:
        """Identifies the view within its object, across restarts, exports and renames."""
        return self.stored_id or hashlib.sha256(repr((self.digest, self.parts)).encode()).hexdigest()[:8]

    def with_part_names(self, new_names: Mapping[str, str]) -> "View":
        parts = tuple(new_names.get(part, part) for part in self.parts)
        return self if parts == self.parts else replace(self, parts=parts, stored_id=self.view_id)

    @cached_property
    def digest(self) -> str:
        """A SHA-256 hash of all that the view's features depend on: its pixels and its part count."""
        digest = hashlib.sha256(repr((self.labels.shape, len(self.parts))).encode())
        digest.update(self.rgb.data)
        digest.update(self.labels.data)
        return digest.hexdigest()

    @cached_property
    def areas(self) -> dict[str, int]:
        """The pixel count of each part."""
        counts = np.bincount(self.labels.ravel(), minlength=len(self.parts) + 1)
        return {part: int(counts[value]) for value, part in enumerate(self.parts, 1)}


@dataclass(frozen=True, eq=False)
class TaughtObject:
    name: str
    ids: dict[str, int]  # part name -> id in results, in teaching order
    views: tuple[View, ...]  # at least one of them is positive

    @property
    def positive_views(self) -> tuple[View, ...]:
        return tuple(view for view in self.views if not view.is_negative)

    def get_view(self, view_id: str) -> View:
        for view in self.views:
            if view.view_id == view_id:
                return view
        view_ids = ", ".join(view.view_id for view in self.views)
        raise InputError(f"{self.name!r} has no view {view_id!r}; its views are: {view_ids}")

    def get_part_id(self, part: str) -> int:
        if part not in self.ids:
            raise InputError(f"{self.name!r} has no part {part!r}; its parts are: {', '.join(self.ids)}")
        return self.ids[part]

    def get_id_table(self, view: View) -> Labels:
        """(256,): the part id for each label value of a positive view."""
        ids = np.zeros(256, np.uint8)
        ids[1 : len(view.parts) + 1] = [self.ids[part] for part in view.parts]
        return ids

    def find_equal_view(self, view: View) -> View | None:
        return next(
            (each for each in self.views if (each.digest, each.parts) == (view.digest, view.parts)), None
        )


def make_view_ids_unique(views: Iterable[View]) -> tuple[View, ...]:
    """`views`, with a suffix on each id that an earlier one has."""
    unique: dict[str, View] = {}
    for view in views:
        candidates = chain([view.view_id], (f"{view.view_id}-{number}" for number in count(2)))
        view_id = next(each for each in candidates if each not in unique)
        unique[view_id] = view if view_id == view.view_id else replace(view, stored_id=view_id)
    return tuple(unique.values())


def format_missed_parts(parts: Sequence[str]) -> str:
    return (
        f"not learned from this view: {', '.join(parts)} (too small, or too similar to another part); "
        "add a closer view"
    )


def validate_parts(parts: Sequence[str]) -> tuple[str, ...]:
    """The normalized part names of one view. Raises `InputError` if they are invalid or not distinct."""
    if isinstance(parts, str) or not 1 <= len(parts) <= MAX_PARTS:
        raise InputError(f"parts must be a list of 1 to {MAX_PARTS} names, such as ['handle', 'rim']")
    names = [normalize_name(part, "part") for part in parts]
    check_distinct_names(names, "part")
    return tuple(names)


def check_rgb(rgb: Rgb) -> None:
    if not isinstance(rgb, np.ndarray) or rgb.dtype != np.uint8 or rgb.ndim != 3 or rgb.shape[2] != 3:
        actual = f"{rgb.shape} {rgb.dtype}" if isinstance(rgb, np.ndarray) else type(rgb).__name__
        raise InputError(f"the image must be an (H, W, 3) uint8 RGB array, not {actual}")
    check_image_size(rgb.shape[1], rgb.shape[0])


def check_same_size(
    rgb: Rgb, labels: Labels, names: tuple[object, object] = ("the image", "the labels")
) -> None:
    """Raise an `InputError`, which calls the two arrays by `names`, if their sizes differ."""
    if labels.shape != rgb.shape[:2]:
        raise InputError(
            f"the sizes differ: {rgb.shape[1]} x {rgb.shape[0]} for {names[0]} and "
            f"{labels.shape[1]} x {labels.shape[0]} for {names[1]}; label the image at its own size"
        )
