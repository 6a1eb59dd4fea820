"""`Segmenter`: the Python API, which the node, the bag replay and the evaluation also use."""

import dataclasses
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

from oiparts_ros.arrays import Depth, Labels, Mask, Rgb
from oiparts_ros.backbones import Models, load_models
from oiparts_ros.detection import create_detector
from oiparts_ros.errors import InputError
from oiparts_ros.geometry import Intrinsics
from oiparts_ros.geometry.calibrated_depth import CalibratedDepth
from oiparts_ros.geometry.poses import locate_in_frame
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.names import normalize_name
from oiparts_ros.library.objects import TaughtObject, View, check_rgb
from oiparts_ros.library.store import Library
from oiparts_ros.results import Result
from oiparts_ros.settings import Settings, validate_model
from oiparts_ros.tracking import Tracker
from oiparts_ros.utils.devices import choose_device
from oiparts_ros.utils.profiling import profile_stage


class Segmenter:
    """Finds the parts of taught objects. One thread may teach while another segments.

    Args:
        preset: `realtime`, `accurate` or `paper`.
        library: a directory of taught objects to open; without one, nothing is stored.
        persist: False opens `library` but keeps all changes in memory.
        loaded: the `models` of another segmenter, to share instead of loading the settings' own.
        settings: any field of `Settings`, such as `device`.
    """

    def __init__(
        self,
        preset: str = "realtime",
        *,
        library: str | PathLike[str] | None = None,
        persist: bool = True,
        loaded: Models | None = None,
        **settings: Any,
    ) -> None:
        self.settings = Settings.from_preset(preset, **settings)
        self.device = choose_device(self.settings.device)
        self.models = loaded or load_models(self.settings)
        self._library = None if library is None else Library(Path(library).expanduser())
        self._writable_library = self._library if persist else None
        self._change_lock = threading.Lock()  # held for a whole change to the catalog
        self._swap_lock = threading.Lock()  # held briefly, to replace the detector
        catalog = self._library.load() if self._library else Catalog()
        library_directory = self._writable_library.directory if self._writable_library else None
        self._detector = create_detector(self.settings, self.models, library_directory).with_catalog(catalog)

    @property
    def catalog(self) -> Catalog:
        """The objects that are currently taught."""
        return self._detector.catalog

    @property
    def active_objects(self) -> list[str] | None:
        """The names of the objects that are reported, or None for all. The others still compete."""
        names = self._detector.active_objects
        return None if names is None else list(names)

    @active_objects.setter
    def active_objects(self, names: Iterable[str] | None) -> None:
        self.select_objects(names)

    @property
    def min_evidence(self) -> float:
        """The setting of that name, which can be changed at any time."""
        return self.settings.min_evidence

    @min_evidence.setter
    def min_evidence(self, value: float) -> None:
        with self._swap_lock:
            if value != self.settings.min_evidence:
                self.settings = validate_model(Settings, "setting", dict(self.settings, min_evidence=value))
                self._detector = dataclasses.replace(self._detector, min_evidence=self.min_evidence)

    @property
    def precision(self) -> str:
        """The numeric precisions of the backbones, such as `int8` or `float32+int8`."""
        return "+".join(dict.fromkeys(backbone.precision for backbone in self.models.backbones))

    @property
    def facts(self) -> dict[str, str]:
        """The preset, device and precision, which every report records."""
        return {"preset": self.settings.preset, "device": str(self.device), "precision": self.precision}

    @property
    def library_faults(self) -> tuple[str, ...]:
        """A message for each file in the library that could not be loaded."""
        return self._library.warnings if self._library else ()

    @property
    def device_faults(self) -> tuple[str, ...]:
        """A message if the GPU runs without CUDA graphs, because they failed their check at start."""
        return self._detector.warnings

    def teach(
        self,
        name: str,
        rgb: Rgb,
        labels: Labels,
        parts: Sequence[str],
        *,
        add: bool = False,
        replace: bool = False,
    ) -> TaughtObject:
        """Teach the object `name` from one labeled image.

        Args:
            rgb: (H, W, 3) uint8.
            labels: (H, W) integers. 0 is background, i is `parts[i - 1]` and 255 is unlabeled.
            parts: the part names.
            add: append the view to an object that is already taught.
            replace: discard the object's existing views, if it has any. `restore` brings them back.
        """
        return self.teach_views(name, [View.from_arrays(rgb, labels, parts)], add=add, replace=replace)

    def teach_views(
        self, name: str, views: Sequence[View], *, add: bool = False, replace: bool = False
    ) -> TaughtObject:
        """Like `teach`, for several views in one atomic change."""
        catalog = self._apply_change(
            name, lambda current: current.with_views(name, tuple(views), add=add, replace=replace)
        )
        return catalog.get(name)

    def add_negative_view(self, name: str, rgb: Rgb, mask: Mask | None = None) -> TaughtObject:
        """Teach that `mask` (H, W) is not the object `name`; without a mask, that nothing in `rgb` is."""
        return self.teach_views(name, [View.from_negative(rgb, mask)], add=True)

    def find_missed_parts(self, name: str, view_id: str) -> list[str]:
        """The labeled parts of a view that were not learned: too small, or too similar to another part."""
        detector = self._detector
        view = (taught := detector.catalog.get(name)).get_view(view_id)
        return [] if view.is_negative else detector.find_missed_parts(taught, view)

    def count_channels(self, name: str) -> dict[str, int]:
        """How many feature channels each part of a taught object kept."""
        detector = self._detector
        return detector.count_channels(detector.catalog.get(name).name)

    def forget(self, name: str) -> None:
        self._apply_change(name, lambda current: current.without_object(name))

    def remove_view(self, name: str, view_id: str) -> TaughtObject:
        return self._apply_change(name, lambda current: current.without_view(name, view_id)).get(name)

    def rename(self, name: str, new_name: str, *, part: str | None = None) -> TaughtObject:
        """Give the object `name`, or else its `part`, a new name. The ids stay."""
        if part is not None:
            return self._apply_change(name, lambda current: current.with_part_name(name, part, new_name)).get(
                name
            )
        return self._apply_change(
            new_name, lambda current: current.with_object_name(name, new_name), name
        ).get(new_name)

    def restore(self, name: str) -> TaughtObject:
        """Undo the last forget, replace or view removal of the object `name`."""
        return self._apply_change(name, lambda current: current.with_restored(name)).get(name)

    def select_objects(self, names: Iterable[str] | None, *, allow_unknown: bool = False) -> None:
        """Set `active_objects`. With `allow_unknown`, a name may be taught later."""
        if isinstance(names, str):
            raise InputError(f"active_objects must be a list of names, such as [{names!r}], or None for all")
        if names is not None:
            names = tuple(
                normalize_name(name, "object") if allow_unknown else self.catalog.get(name).name
                for name in names
            )
        with self._swap_lock:
            if names != self._detector.active_objects:
                self._detector = dataclasses.replace(self._detector, active_objects=names)

    def is_active(self, name: str) -> bool:
        return self._detector.is_active(name)

    def create_tracker(self, executor: Executor | None = None, *, tracking: bool = True) -> Tracker:
        """A `Tracker` for one camera, which follows later changes to this segmenter."""
        return Tracker(lambda: self._detector, executor, tracking=tracking)

    def segment(
        self, rgb: Rgb, *, depth: Depth | None = None, intrinsics: Intrinsics | None = None
    ) -> Result:
        """Find the parts of the taught objects in one image.

        Args:
            rgb: (H, W, 3) uint8.
            depth: float32 in meters, aligned to `rgb`. With `intrinsics`, it gives the parts poses.
        """
        check_rgb(rgb)
        calibrated_depth = CalibratedDepth.from_arguments(rgb.shape, depth, intrinsics)
        result = self._detector.detect(rgb)
        if calibrated_depth is None:
            return result
        with profile_stage("locating"):
            return locate_in_frame(result, calibrated_depth)

    def _apply_change(
        self, name: str, change: Callable[[Catalog], Catalog], old_name: str | None = None
    ) -> Catalog:
        # Extract features, save, then swap detectors: a failure at any step leaves memory and disk unchanged.
        library, name = self._writable_library, normalize_name(name, "object")
        old_name = None if old_name is None else normalize_name(old_name, "object")
        with self._change_lock, library.locked() if library else nullcontext(self.catalog) as current:
            catalog = change(current)
            detector = self._detector.with_catalog(catalog)
            if library and catalog is not current:
                library.save(catalog, name, old_name)
            with self._swap_lock:  # the live settings may have changed meanwhile
                active = self._detector.active_objects
                active = active and tuple(name if each == old_name else each for each in active)
                self._detector = dataclasses.replace(
                    detector, min_evidence=self.min_evidence, active_objects=active
                )
        return catalog
