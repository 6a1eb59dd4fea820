"""One taught object's keys, from all of its views, on the host."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from oiparts_ros.arrays import compute_part_mask
from oiparts_ros.detection.exemplars import ViewFeatures, needs_detail, select_foreground
from oiparts_ros.geometry.rois import compute_extent
from oiparts_ros.library.objects import TaughtObject
from oiparts_ros.ops.selection import select_channels_held_out
from oiparts_ros.settings import Settings

MIN_CLOSE_UP_EXTENT = 0.62


class KeyTable(NamedTuple):
    features: Tensor  # (K, C) float16 with unit length
    labels: Tensor  # (K, L) as in `ViewFeatures`, with the parts in the order of `taught.ids`
    templates: Tensor  # (K,): the index of the template that each key is from


@dataclass(frozen=True, eq=False)
class SupportModel:
    taught: TaughtObject
    views: ViewFeatures  # concatenated
    channel_masks: Tensor  # (P, C)
    part_fractions: dict[int, float]  # of the object's labeled area, by id
    has_detail: bool  # whether the object gets a finer pass
    is_close_up: bool  # whether the object spans most of some view
    negative_tokens: Tensor  # (N, C): the class tokens of what the negative views reject

    @classmethod
    def from_views(
        cls, taught: TaughtObject, features: Mapping[str, ViewFeatures], settings: Settings
    ) -> Self:
        """`features` holds those of the object's views, by digest."""
        views = _concatenate_views(taught, features)
        keys = get_object_keys(views)
        channel_masks = select_channels_held_out(
            keys.features.float(),
            normalize(keys.labels[:, 1:], p=1, dim=1),
            keys.templates,
            settings.selection,
            temperature=settings.temperature,
        )
        part_fractions = normalize(views.context_labels[:, 1:].sum(0), p=1, dim=0).tolist()
        extents = (compute_extent(compute_part_mask(view.labels)) for view in taught.positive_views)
        return cls(
            taught,
            views,
            channel_masks,
            dict(zip(taught.ids.values(), part_fractions, strict=True)),
            has_detail=any(needs_detail(view, settings) for view in taught.positive_views),
            is_close_up=max(extents) >= MIN_CLOSE_UP_EXTENT,
            negative_tokens=torch.empty(0, channel_masks.shape[1]),
        )

    @property
    def channel_counts(self) -> dict[str, int]:
        return dict(zip(self.taught.ids, self.channel_masks.sum(1).int().tolist(), strict=True))


def get_object_keys(views: ViewFeatures) -> KeyTable:
    """The keys on the object in the unmasked crops."""
    return _select_context_keys(views, views.context_foreground)


def get_background_keys(views: ViewFeatures) -> KeyTable:
    return _select_context_keys(views, ~views.context_foreground)


def get_crop_keys(views: ViewFeatures) -> KeyTable:
    """The keys on the object in the masked crops."""
    is_covered = select_foreground(views.crop_labels.sum(2))
    return KeyTable(views.crop_keys[is_covered], views.crop_labels[is_covered], is_covered.nonzero()[:, 0])


def _select_context_keys(views: ViewFeatures, is_selected: Tensor) -> KeyTable:
    columns = views.context_keys, views.context_labels, torch.repeat_interleave(views.context_counts)
    return KeyTable(*(each[is_selected] for each in columns))


def _concatenate_views(taught: TaughtObject, features: Mapping[str, ViewFeatures]) -> ViewFeatures:
    """With the label columns of every view in the order of `taught.ids`."""
    columns = {part: column for column, part in enumerate(taught.ids, 1)}
    views = []
    for view in taught.positive_views:
        view_features = features[view.digest]
        reorder = torch.eye(1 + len(columns))[[0, *(columns[part] for part in view.parts)]]
        views.append(view_features._replace(context_labels=view_features.context_labels @ reorder))
    return ViewFeatures(*map(torch.cat, zip(*views, strict=True)))
