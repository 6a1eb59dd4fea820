"""All taught objects on the device, and the selection of a bounded number of their keys for one instance.

What a stage gets from here has the same shape for any library, so teaching never needs a new CUDA graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import inf
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from oiparts_ros.detection.exemplars import select_foreground
from oiparts_ros.detection.support import (
    KeyTable,
    SupportModel,
    get_background_keys,
    get_crop_keys,
    get_object_keys,
)
from oiparts_ros.utils.devices import has_bfloat16, needs_static_shapes, pad_rows, select_rows

# About two views' keys. Beyond that, those of the templates that resemble the instance most are used.
_MAX_OBJECT_KEYS, _MAX_BACKGROUND_KEYS, _MAX_CROP_KEYS = 2560, 2048, 1536
_STATIC_PART_COUNT = 15  # a library with a larger object is labeled without CUDA graphs
_AXIS_RATIO_TOLERANCE = 0.25
_NEGATIVE_MARGIN = 0.03  # by which a class token must be nearer to a positive view than to any negative one


class LabeledKeys(NamedTuple):
    """A row of zeros in both tensors is padding."""

    features: Tensor  # (K, C) with unit length
    labels: Tensor  # (K, 1 + P) soft labels, where P is that of the library's largest object


class ContextKeys(NamedTuple):
    """What labels an unmasked image as one object."""

    foreground: LabeledKeys
    background: LabeledKeys
    channel_masks: Tensor  # (P, C)
    view_count: Tensor  # ()


@dataclass(frozen=True, eq=False)
class SupportBank:
    """The T templates of M objects, so that one product compares an image with the whole library."""

    models: Sequence[SupportModel]
    # By template:
    model_indices: Tensor  # (T,)
    prompt_keys: Tensor  # (T, PROMPT_KEY_COUNT, C)
    class_tokens: Tensor  # (T, C)
    axis_ratios: Tensor  # (T,)
    crop_keys: Tensor  # (T, N, C) float16
    crop_indices: Tensor  # (T, N)
    crop_foreground: Tensor  # (T, N) bool
    # By object:
    channel_masks: Tensor  # (M, P, C)
    view_counts: Tensor  # (M,)
    is_close_up: Tensor  # (M,) bool
    # By key:
    object_table: KeyTable
    background_table: KeyTable
    crop_table: KeyTable
    negative_tokens: Tensor  # (R, C)
    negative_model_indices: Tensor  # (R,)

    @classmethod
    def from_models(cls, models: Sequence[SupportModel], device: torch.device) -> Self:
        views = [model.views for model in models]
        template_counts = [len(each.class_tokens) for each in views]
        part_count = max(len(model.part_fractions) for model in models)
        if needs_static_shapes(device):
            part_count = max(part_count, _STATIC_PART_COUNT)

        def upload(tensors: Sequence[Tensor], dtype: torch.dtype | None = None) -> Tensor:
            return torch.cat(list(tensors)).to(device, dtype)

        def upload_table(tables: Sequence[KeyTable], column_count: int = 1 + part_count) -> KeyTable:
            offsets = accumulate(template_counts, initial=0)
            return KeyTable(
                upload([each.features for each in tables]),
                upload([pad(each.labels, (0, column_count - each.labels.shape[1])) for each in tables]),
                upload([each.templates + next(offsets) for each in tables]),
            )

        channel_masks = torch.ones(len(models), part_count, models[0].channel_masks.shape[1])
        for index, model in enumerate(models):
            channel_masks[index, : len(model.channel_masks)] = model.channel_masks
        negative_counts = torch.tensor([len(model.negative_tokens) for model in models])
        return cls(
            models,
            model_indices=torch.repeat_interleave(torch.tensor(template_counts)).to(device),
            prompt_keys=upload([each.prompt_keys for each in views], get_key_dtype(device)),
            class_tokens=upload([each.class_tokens for each in views], torch.float32),
            axis_ratios=upload([each.axis_ratios for each in views]),
            crop_keys=upload([each.crop_keys for each in views]),
            crop_indices=upload([each.crop_indices for each in views]),
            crop_foreground=upload([select_foreground(each.crop_labels.sum(2)) for each in views]),
            channel_masks=channel_masks.to(device),
            view_counts=torch.tensor([len(model.taught.positive_views) for model in models]).to(device),
            is_close_up=torch.tensor([model.is_close_up for model in models]).to(device),
            object_table=upload_table([get_object_keys(each) for each in views]),
            background_table=upload_table([get_background_keys(each) for each in views]),
            crop_table=upload_table([get_crop_keys(each) for each in views], 2),
            negative_tokens=upload([model.negative_tokens for model in models]),
            negative_model_indices=torch.repeat_interleave(negative_counts).to(device),
        )

    def select_context_keys(self, model_index: Tensor, template_scores: Tensor) -> ContextKeys:
        """The keys of the object at `model_index` (1,), preferring the high `template_scores` (T,)."""
        scores = template_scores.where(self.model_indices == model_index, -inf)
        return ContextKeys(
            _select_keys(self.object_table, scores, _MAX_OBJECT_KEYS),
            _select_keys(self.background_table, scores, _MAX_BACKGROUND_KEYS),
            self.channel_masks[model_index][0],
            self.view_counts[model_index][0],
        )

    def select_crop_keys(self, model_index: Tensor, template_scores: Tensor) -> LabeledKeys:
        """Likewise for the masked crops. The two labels are the object's area without a part and with one."""
        scores = template_scores.where(self.model_indices == model_index, -inf)
        return _select_keys(self.crop_table, scores, _MAX_CROP_KEYS)

    def matches_shape(self, axis_ratios: Tensor, model_indices: Tensor) -> Tensor:
        """Whether each mask (B,) is about as elongated as a template. Two instances side by side are not."""
        is_similar = (self.axis_ratios - axis_ratios[:, None]).abs() < _AXIS_RATIO_TOLERANCE
        return (is_similar & (self.model_indices == model_indices[:, None])).any(1)

    def is_rejected(self, class_tokens: Tensor, model_indices: Tensor) -> Tensor:
        """Whether a negative view of its object rejects each of the crops with `class_tokens` (B, C)."""
        is_own_template = self.model_indices == model_indices[:, None]
        positive_scores = (
            (class_tokens @ self.class_tokens.T).where(is_own_template, -1).amax(1, keepdim=True)
        )
        is_nearer = class_tokens @ self.negative_tokens.T > positive_scores - _NEGATIVE_MARGIN
        return (is_nearer & (self.negative_model_indices == model_indices[:, None])).any(1)


def get_key_dtype(device: torch.device) -> torch.dtype:
    """The type in which `device` multiplies keys fastest."""
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def _select_keys(table: KeyTable, template_scores: Tensor, count: int) -> LabeledKeys:
    """At most `count` keys, of the templates whose score is finite."""
    scores, indices = template_scores[table.templates].topk(min(count, len(table.templates)), sorted=False)
    rows = select_rows(is_valid := scores > -inf)
    indices, is_valid = indices[rows], is_valid[rows, None]
    return LabeledKeys(*(pad_rows(each[indices].float() * is_valid, count) for each in table[:2]))
