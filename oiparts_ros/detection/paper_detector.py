"""OIParts as published: one object fills the view, and each part has its own channels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from scipy.ndimage import binary_fill_holes
from torch import Tensor

from oiparts_ros.arrays import UNLABELED, Labels, Rgb
from oiparts_ros.detection.base import Detector
from oiparts_ros.detection.features import FeatureExtractor
from oiparts_ros.detection.result_builder import Instance
from oiparts_ros.geometry.rois import get_full_roi
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.objects import TaughtObject, View
from oiparts_ros.ops.bilateral import BilateralSigmas, solve_bilateral
from oiparts_ros.ops.selection import select_channels
from oiparts_ros.ops.transfer import (
    compute_cosine_similarity,
    fuse_features,
    transfer_nearest,
    upsample_scores,
)
from oiparts_ros.utils.pixels import upload_image
from oiparts_ros.utils.profiling import profile_stage
from oiparts_ros.utils.resizing import resize_image

_WORKING_SIZE = (512, 512)
_PART_THRESHOLD = 0.1
_SIGMAS = BilateralSigmas(space=10, luma=9, chroma=3)
_SMOOTHNESS = 256.0
_SOLVER_STEPS = 25


class _PartModel(NamedTuple):
    id: int
    channels: Tensor  # (K,)
    inside: Tensor  # (N,): 1 for the part's keys, else 0


@dataclass(frozen=True, eq=False)
class PaperDetector(Detector):
    maps: dict[str, list[Tensor]] = field(default_factory=dict)  # by view digest
    keys: Tensor = field(default_factory=Tensor)  # (N, C): the labeled patches of all views
    parts: tuple[_PartModel, ...] = ()

    def with_catalog(self, catalog: Catalog) -> Self:
        extractor = self.extractor.with_catalog(catalog)
        views = [(taught, view) for taught in catalog.objects.values() for view in taught.positive_views]
        if not views:
            return replace(self, extractor=extractor, catalog=catalog, maps={}, parts=())
        cached_maps = self.maps if extractor == self.extractor else {}
        maps = {
            view.digest: cached_maps.get(view.digest) or _extract_maps(extractor, view.rgb)
            for _, view in views
        }
        features = [fuse_features(maps[view.digest]) for _, view in views]
        ids = torch.cat(
            [
                _compute_patch_ids(*pair, feature_map)
                for pair, feature_map in zip(views, features, strict=True)
            ]
        )
        keys, ids = (
            torch.cat([feature_map.flatten(0, 1) for feature_map in features])[ids != UNLABELED],
            ids[ids != UNLABELED],
        )
        channel_counts = [feature_map.shape[-1] for feature_map in maps[views[0][1].digest]]
        parts = []
        for id_ in ids[ids > 0].unique().tolist():
            backbone_keys = zip(
                keys.split(channel_counts, dim=1), accumulate(channel_counts, initial=0), strict=False
            )
            criterion = extractor.settings.selection
            channels = [start + select_channels(each, ids == id_, criterion) for each, start in backbone_keys]
            parts.append(_PartModel(id_, torch.cat(channels), (ids == id_).float()))
        return replace(self, extractor=extractor, catalog=catalog, maps=maps, keys=keys, parts=tuple(parts))

    def count_channels(self, name: str) -> dict[str, int]:
        counts = {part.id: len(part.channels) for part in self.parts}
        return {part: counts.get(part_id, 0) for part, part_id in self.catalog.get(name).ids.items()}

    def find_missed_parts(self, taught: TaughtObject, view: View) -> list[str]:
        patch_ids = _compute_patch_ids(taught, view, self.maps[view.digest][0]).tolist()
        return [part for part, area in view.areas.items() if area and taught.ids[part] not in patch_ids]

    def _search(self, rgb: Rgb, known: Sequence[Instance]) -> list[Instance]:
        if not self.parts:
            return []
        query = fuse_features(_extract_maps(self.extractor, rgb))
        with profile_stage("matching"):
            scores = upsample_scores(
                torch.stack([self._score_part(part, query) for part in self.parts]), _WORKING_SIZE
            )
            best_scores, part_indices = (values.cpu().numpy() for values in scores.max(0))
            labels = np.array([part.id for part in self.parts], np.uint8)[part_indices] * (
                best_scores >= _PART_THRESHOLD
            )
        if self.extractor.settings.refine and labels.any():
            with profile_stage("refining"):
                labels = _refine_labels(rgb, labels, query.device)
        confidence = {
            part.id: min(cv2.mean(score, (labels == part.id).view(np.uint8))[0], 1)
            for part, score in zip(self.parts, scores.cpu().numpy(), strict=True)
        }
        instances = (
            Instance.from_labels(
                taught,
                labels * np.isin(labels, list(taught.ids.values())),
                get_full_roi(rgb.shape),
                confidence,
            )
            for taught in self.catalog.objects.values()
        )
        return list(filter(None, instances))

    def _score_part(self, part: _PartModel, query: Tensor) -> Tensor:
        similarity = compute_cosine_similarity(
            query.flatten(0, 1)[:, part.channels], self.keys[:, part.channels]
        )
        scores = transfer_nearest(similarity, part.inside, self.extractor.settings.temperature)
        return scores.view(query.shape[:2])


def _extract_maps(extractor: FeatureExtractor, rgb: Rgb) -> list[Tensor]:
    return [maps[0] for maps in extractor.extract_maps(upload_image(rgb, extractor.device)[None])]


def _compute_patch_ids(taught: TaughtObject, view: View, features: Tensor) -> Tensor:
    """The id of each patch whose center is well inside a part, and 0 or 255 for the others."""
    size = features.shape[1], features.shape[0]
    resized_labels = cv2.resize(view.labels, _WORKING_SIZE, interpolation=cv2.INTER_NEAREST)
    ids = np.zeros(features.shape[:2], np.int64)
    for value, id_ in ((UNLABELED, UNLABELED), *enumerate((taught.ids[part] for part in view.parts), 1)):
        ids[cv2.resize((resized_labels == value).astype(np.float32), size) > 0.999] = id_
    return torch.from_numpy(ids).flatten().to(features.device)


def _refine_labels(rgb: Rgb, coarse: Labels, device: torch.device) -> Labels:
    """Dilate each part, snap it to color edges, and draw the small parts over the large ones."""
    ids = np.unique(coarse[coarse > 0])
    dilated_masks = []
    for mask in (coarse == id_ for id_ in ids):
        kernel_size = 4 if mask.mean() > 0.01 else 6
        dilated_masks.append(
            cv2.dilate(
                mask.view(np.uint8), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (kernel_size, kernel_size))
            )
        )
    target = torch.tensor(np.array(dilated_masks), dtype=torch.float32, device=device)
    confidence = torch.full_like(target, 1 / _SMOOTHNESS)
    smoothed = solve_bilateral(
        torch.tensor(resize_image(rgb, *_WORKING_SIZE), device=device),
        _SIGMAS,
        target,
        confidence,
        _SOLVER_STEPS,
    )
    masks = [binary_fill_holes(mask) for mask in (smoothed > 0.5).cpu().numpy()]
    labels = np.zeros_like(coarse)
    for index in np.argsort([-mask.sum() for mask in masks]):
        labels[masks[index]] = ids[index]
    return labels
