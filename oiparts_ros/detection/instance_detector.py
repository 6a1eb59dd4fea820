"""The default detector: the support features of the taught views, and a `FrameSearch` for each frame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from oiparts_ros.arrays import Rgb
from oiparts_ros.backbones.sam import Sam
from oiparts_ros.detection.bank import SupportBank
from oiparts_ros.detection.base import Detector
from oiparts_ros.detection.exemplars import ViewFeatures
from oiparts_ros.detection.features import FeatureExtractor
from oiparts_ros.detection.part_scores import transfer_parts
from oiparts_ros.detection.result_builder import Instance
from oiparts_ros.detection.search import FrameSearch, convert_masks
from oiparts_ros.detection.support import SupportModel, get_object_keys
from oiparts_ros.detection.support_cache import SupportCache
from oiparts_ros.geometry.rois import group_components
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.objects import TaughtObject, View
from oiparts_ros.ops.transfer import compute_dot_products
from oiparts_ros.utils.pixels import upload_image

_MAX_NEGATIVE_MASKS = 4  # of one negative view
_NEGATIVE_EVIDENCE = 0.85  # times `min_evidence`: what a negative view without a mask rejects


@dataclass(frozen=True, eq=False)
class InstanceDetector(Detector):
    """For any number of instances, anywhere in the image."""

    sam: Sam
    cache: SupportCache
    views: dict[str, ViewFeatures] = field(default_factory=dict)  # of the positive views, by digest
    negatives: dict[tuple[str, int], Tensor] = field(default_factory=dict)  # by digest and lowest part id
    bank: SupportBank | None = None

    def with_catalog(self, catalog: Catalog) -> Self:
        extractor = self.extractor.with_catalog(catalog)
        is_reusable = extractor == self.extractor
        cached_views, cached_negatives = (self.views, self.negatives) if is_reusable else ({}, {})
        cached_models = (
            {model.taught: model for model in self.bank.models} if is_reusable and self.bank else {}
        )
        views = {
            view.digest: cached_views.get(view.digest) or self.cache.load_features(view, extractor, self.sam)
            for taught in catalog.objects.values()
            for view in taught.positive_views
        }
        models, negatives = [], {}
        for taught in catalog.objects.values():
            model = cached_models.get(taught) or SupportModel.from_views(taught, views, extractor.settings)
            keys = {
                (view.digest, min(taught.ids.values())): view for view in taught.views if view.is_negative
            }
            for key, view in keys.items():
                tokens = cached_negatives.get(key)
                negatives[key] = (
                    self._load_negative_tokens(view, model, extractor) if tokens is None else tokens
                )
            if keys:
                model = replace(model, negative_tokens=torch.cat([negatives[key] for key in keys]))
            models.append(model)
        self.cache.retain_views({view.digest for taught in catalog.objects.values() for view in taught.views})
        bank = SupportBank.from_models(models, extractor.device) if models else None
        return replace(
            self, extractor=extractor, catalog=catalog, views=views, negatives=negatives, bank=bank
        )

    def count_channels(self, name: str) -> dict[str, int]:
        return self._get_bank().models[self._get_model_index(name)].channel_counts

    @torch.inference_mode()
    def find_missed_parts(self, taught: TaughtObject, view: View) -> list[str]:
        bank, features, device = self._get_bank(), self.views[view.digest], self.extractor.device
        keys = bank.select_context_keys(
            torch.tensor([self._get_model_index(taught.name)], device=device),
            bank.class_tokens @ features.class_tokens[0].to(device).float(),
        )
        patches, labels, _ = get_object_keys(features)
        patches = patches.to(device).float()
        similarity = compute_dot_products(patches, keys.foreground.features)
        columns = transfer_parts(patches, similarity, keys, self.extractor.settings).argmax(1).cpu()
        return [
            part
            for value, part in enumerate(view.parts, 1)
            if view.areas[part] and not labels[columns == list(taught.ids).index(part), value].any()
        ]

    @torch.inference_mode()
    def verify_instances(self, rgb: Rgb, known: Sequence[Instance]) -> list[bool]:
        return self._create_search(rgb, known).verify_known() if known else []

    def _search(self, rgb: Rgb, known: Sequence[Instance]) -> list[Instance]:
        return self._create_search(rgb, known).find_instances(self.is_active)

    def _create_search(self, rgb: Rgb, known: Sequence[Instance]) -> FrameSearch:
        return FrameSearch(
            rgb, self._get_bank(), self.extractor, self.sam, min_evidence=self.min_evidence, known=known
        )

    def _get_bank(self) -> SupportBank:
        assert self.bank
        return self.bank

    def _get_model_index(self, name: str) -> int:
        return list(self.catalog.objects).index(name)

    @torch.inference_mode()
    def _load_negative_tokens(self, view: View, model: SupportModel, extractor: FeatureExtractor) -> Tensor:
        """The class tokens (N, C) of the masks that `view` rejects: upright, mirrored and on both sides."""
        device = extractor.device

        def compute_tokens() -> dict[str, Tensor]:
            if view.labels.any():
                masks = group_components(view.labels > 0)[:_MAX_NEGATIVE_MASKS]
                logits = list(convert_masks(masks, self.sam.side // 4, device))
            else:  # what the detector reports there, or nearly does
                bank = SupportBank.from_models([model], device)
                min_evidence = _NEGATIVE_EVIDENCE * self.min_evidence
                search = FrameSearch(view.rgb, bank, extractor, self.sam, min_evidence=min_evidence)
                logits = [candidate.logits for candidate in search.find_candidates()]
            if not logits:
                return {"tokens": torch.empty(0, model.views.class_tokens.shape[1])}
            inputs = [upload_image(view.rgb, device), torch.stack(logits[:_MAX_NEGATIVE_MASKS])]
            variants = [inputs, [each.flip(2) for each in inputs]]
            variants += [[each.rot90(turns, (1, 2)) for each in inputs] for turns in (1, 3)]
            return {
                "tokens": torch.cat([extractor.extract_crops(*each).class_tokens for each in variants]).cpu()
            }

        return self.cache.load_tensors(
            view, extractor, self.sam, compute_tokens, min(model.taught.ids.values())
        )["tokens"]
