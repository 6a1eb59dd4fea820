"""What every detector offers. A detector is immutable, so that no frame sees a partial update."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import torch

from oiparts_ros.arrays import Rgb
from oiparts_ros.detection.features import FeatureExtractor
from oiparts_ros.detection.result_builder import Instance, ResultBuilder
from oiparts_ros.detection.view_matching import ViewIndex
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.objects import TaughtObject, View
from oiparts_ros.results import Result


@dataclass(frozen=True, eq=False)
class Detector(ABC):
    extractor: FeatureExtractor
    catalog: Catalog = field(default_factory=Catalog, kw_only=True)
    min_evidence: float = field(default=0.0, kw_only=True)  # replaces the setting, as it can change live
    warnings: tuple[str, ...] = field(default=(), kw_only=True)  # about how the model runs
    active_objects: tuple[str, ...] | None = field(default=None, kw_only=True)  # None for all

    @abstractmethod
    def with_catalog(self, catalog: Catalog) -> Self:
        """A detector for `catalog`, which reuses the features that this one has computed."""

    @abstractmethod
    def count_channels(self, name: str) -> dict[str, int]:
        """How many feature channels each part of the object `name` kept."""

    @abstractmethod
    def find_missed_parts(self, taught: TaughtObject, view: View) -> list[str]:
        """The parts that are labeled in a positive view, but that its own features would not reproduce."""

    @abstractmethod
    def _search(self, rgb: Rgb, known: Sequence[Instance]) -> list[Instance]:
        """The instances that the model finds, best first. The catalog is not empty."""

    def is_active(self, name: str) -> bool:
        return self.active_objects is None or name in self.active_objects

    def detect(self, rgb: Rgb) -> Result:
        builder = ResultBuilder(rgb.shape, self.catalog.legend)
        for instance in self.find_instances(rgb):
            builder.add_instance(instance)
        return builder.build()

    @torch.inference_mode()
    def find_instances(self, rgb: Rgb, known: Sequence[Instance] = ()) -> list[Instance]:
        """The instances of the active objects, best first.

        Args:
            known: where a tracker expects instances. They are found with less evidence, as `is_weak`.
        """
        if not any(map(self.is_active, self.catalog.objects)):
            return []
        instances = self._view_index.apply_corrections(rgb, self._search(rgb, known))
        return [instance for instance in instances if self.is_active(instance.taught.name)]

    def verify_instances(self, rgb: Rgb, known: Sequence[Instance]) -> list[bool]:
        """Whether each mask still shows its object, at less cost than a search. False asks for a search."""
        return [False] * len(known)

    @cached_property
    def _view_index(self) -> ViewIndex:
        return ViewIndex.from_catalog(self.catalog)
