"""The part of an evaluation that holds the models: it teaches, segments one query and counts the errors."""

import functools
import hashlib
import pkgutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from cachetools import LRUCache
from torch import Tensor

from oiparts_ros.arrays import BACKGROUND, Labels
from oiparts_ros.backbones import Backbone, Models, load_backbones, load_sam
from oiparts_ros.detection.features import FeatureExtractor
from oiparts_ros.evaluation.baselines import BaselineSegmenter
from oiparts_ros.evaluation.datasets import Sample
from oiparts_ros.evaluation.metrics import (
    ConfidenceHistogram,
    ConfusionCounts,
    InstanceCounts,
    match_instances,
)
from oiparts_ros.evaluation.simulated_clicks import simulate_clicks
from oiparts_ros.evaluation.variants import Variant
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.names import normalize_name
from oiparts_ros.library.objects import View
from oiparts_ros.results import Result
from oiparts_ros.segmenter import Segmenter
from oiparts_ros.settings import Settings
from oiparts_ros.teaching.sam import ClickLabeller
from oiparts_ros.utils.devices import choose_device

_MAX_CACHED_EXEMPLARS = 64  # simulating clicks is slow, and many episodes can use one exemplar
_OTHER_OBJECT_LABEL = 254


@dataclass(frozen=True)
class EvaluationConfig:
    """The variants must not differ from `settings` in a field that changes a backbone's features."""

    settings: Settings
    variants: Sequence[Variant]
    points_per_class: int  # for the `points` baseline
    clicks_per_part: int | None  # if set, simulated clicks replace the exemplars' labels
    cache_bytes: int


@dataclass(frozen=True)
class SupportSet:
    """The exemplars of one object."""

    object_name: str
    samples: tuple[Sample, ...]


@dataclass(frozen=True)
class Query:
    """One image to segment, and the objects to teach first."""

    support_sets: tuple[SupportSet, ...]
    object_name: str  # the object that `sample` has labels for
    sample: Sample


@dataclass(frozen=True, eq=False)
class Prediction:
    """The output of one variant on one query, and its comparison with the ground truth."""

    method: str
    device: str
    precisions: list[str]
    labels: Labels  # with the query's label values, and 254 for the parts of other objects
    confusion: ConfusionCounts
    confidence: ConfidenceHistogram
    instance_counts: InstanceCounts | None  # None if the query or the method has no instances


class Evaluator:
    """Runs all variants on one query before the next, so that they share its cached features."""

    def __init__(self, config: EvaluationConfig) -> None:
        self._config, settings = config, config.settings
        self._device = str(choose_device(settings.device))
        self._backbones = {
            name: CachedBackbone(backbone, config.cache_bytes // len(settings.backbones))
            for name, backbone in zip(settings.backbones, load_backbones(settings), strict=True)
        }
        sam_models = (load_sam(variant.settings) for variant in config.variants if not variant.baseline)
        self._sam = next(filter(None, sam_models), None)
        self._labeler = ClickLabeller(settings)
        self._get_exemplar = functools.lru_cache(_MAX_CACHED_EXEMPLARS)(self._read_exemplar)
        self._get_segmenters = functools.lru_cache(1)(self._create_segmenters)

    def __call__(self, query: Query) -> list[Prediction]:
        """Returns one prediction per variant."""
        view, predictions = query.sample.read_view(), []
        true_instances, depth_file = query.sample.read_instances(view), query.sample.depth
        depth = depth_file.read_meters(view.rgb.shape) if depth_file else None
        intrinsics = depth_file.intrinsics if depth_file else None
        segmenters = self._get_segmenters(query.support_sets)
        for variant, segmenter in zip(self._config.variants, segmenters, strict=True):
            instance_counts = None
            if isinstance(segmenter, BaselineSegmenter):
                result = segmenter.segment(view.rgb)
            else:
                result = segmenter.segment(view.rgb, depth=depth, intrinsics=intrinsics)
                if true_instances:
                    predicted_ids = _select_instances(result, query.object_name)
                    instance_counts = match_instances(
                        true_instances.ids, predicted_ids, true_instances.ignored
                    )
            labels = _remap_labels(result, query.object_name, view.parts)
            predictions.append(
                Prediction(
                    method=variant.name,
                    device=self._device,
                    precisions=[self._backbones[name].precision for name in variant.settings.backbones],
                    labels=labels,
                    confusion=ConfusionCounts.from_labels(view.labels, labels, len(view.parts)),
                    confidence=ConfidenceHistogram.from_result(result, view.labels, labels),
                    instance_counts=instance_counts,
                )
            )
        return predictions

    def _read_exemplar(self, sample: Sample) -> View:
        view, click_count = sample.read_exemplar(), self._config.clicks_per_part
        return simulate_clicks(self._labeler, view, click_count) if click_count else view

    def _create_segmenters(self, support_sets: tuple[SupportSet, ...]) -> list[Segmenter | BaselineSegmenter]:
        views_by_object = {
            support.object_name: tuple(map(self._get_exemplar, support.samples)) for support in support_sets
        }
        return [self._create_segmenter(variant, views_by_object) for variant in self._config.variants]

    def _create_segmenter(
        self, variant: Variant, views_by_object: dict[str, tuple[View, ...]]
    ) -> Segmenter | BaselineSegmenter:
        settings = variant.settings
        backbones = tuple(self._backbones[name] for name in settings.backbones)
        if variant.baseline is None:
            segmenter = Segmenter(loaded=Models(backbones, self._sam), **settings.model_dump())
            for object_name, views in views_by_object.items():
                for index, view in enumerate(views):
                    segmenter.teach_views(object_name, [view], add=index > 0)
            return segmenter
        catalog = Catalog()
        for object_name, views in views_by_object.items():
            catalog = catalog.with_views(object_name, views, add=False, replace=False)
        return BaselineSegmenter(
            pkgutil.resolve_name(variant.baseline),
            catalog,
            FeatureExtractor(settings, backbones),
            points_per_class=self._config.points_per_class,
        )


class CachedBackbone:
    """A `Backbone` with an LRU cache of at most `max_bytes` of feature maps."""

    def __init__(self, backbone: Backbone, max_bytes: int) -> None:
        self._backbone = backbone
        self.patch_side, self.encode_patches = backbone.patch_side, backbone.encode_patches
        self._cache: LRUCache[tuple[object, ...], Tensor] = LRUCache(max_bytes, lambda tensor: tensor.nbytes)

    @property
    def precision(self) -> str:
        return self._backbone.precision

    @property
    def cache_key(self) -> str:
        return self._backbone.cache_key

    def __call__(self, pixels: Tensor, prompt: str) -> Tensor:
        key = (hashlib.sha256(pixels.cpu().numpy().tobytes()).digest(), pixels.shape, prompt)
        if (features := self._cache.get(key)) is None:
            features = self._backbone(pixels, prompt)
            with suppress(ValueError):  # the feature map is larger than `max_bytes`
                self._cache[key] = features
        return features.clone()  # the caller may modify it in place


def _select_instances(result: Result, object_name: str) -> Labels:
    """Returns `result.instances` with the instances of all other objects set to 0."""
    object_name = normalize_name(object_name, "object")
    instance_ids = [part.instance for part in result.parts if part.object == object_name]
    return np.where(np.isin(result.instances, instance_ids), result.instances, BACKGROUND)


def _remap_labels(result: Result, object_name: str, parts: Sequence[str]) -> Labels:
    """Returns `result.labels` with i for the object's `parts[i - 1]`, and 254 for any other part."""
    object_name = normalize_name(object_name, "object")
    values = {(object_name, normalize_name(part, "part")): value for value, part in enumerate(parts, 1)}
    lookup_table = np.full(256, BACKGROUND, np.uint8)
    for label in result.legend.labels:
        lookup_table[label.id] = values.get((label.object, label.name), _OTHER_OBJECT_LABEL)
    return lookup_table[result.labels]
