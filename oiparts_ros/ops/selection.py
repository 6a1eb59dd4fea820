"""Adaptive channel selection: equations 2 and 3 of the paper, and the criteria of its ablation."""

from collections.abc import Callable

import torch
from torch import Tensor

from oiparts_ros.ops.transfer import MAX_SELECTIONS, MIN_KEPT_FRACTION, transfer_per_part
from oiparts_ros.settings import Criterion

_KEPT_FRACTIONS = (1.0, 0.95, 0.9, MIN_KEPT_FRACTION)
_MAX_HELD_OUT_KEYS = 512
_EPSILON = 1e-12


def compute_variance(features: Tensor) -> Tensor:
    """Equation 3. Like each criterion, it gives the spread (C,) of each channel over a set (N, C)."""
    return features.var(0, correction=0)


def compute_cosine_distance(features: Tensor) -> Tensor:
    """The cosine distance between each channel's values and a constant channel."""
    return 1 - features.mean(0).abs() / features.square().mean(0).sqrt().clamp_min(_EPSILON)


def compute_kl_divergence(features: Tensor) -> Tensor:
    """The KL divergence of each channel's normalized magnitudes from the uniform distribution."""
    return _compute_relative_entropy(*_compute_distributions(features))


def compute_js_divergence(features: Tensor) -> Tensor:
    """The Jensen-Shannon divergence between the distributions of `compute_kl_divergence`."""
    distribution, uniform = _compute_distributions(features)
    mixture = (distribution + uniform) / 2
    return (
        _compute_relative_entropy(distribution, mixture) + _compute_relative_entropy(uniform, mixture)
    ) / 2


CRITERIA: dict[Criterion, Callable[[Tensor], Tensor]] = {
    "variance": compute_variance,
    "cosine": compute_cosine_distance,
    "kl": compute_kl_divergence,
    "js": compute_js_divergence,
}


def select_channels(features: Tensor, inside: Tensor, criterion: Criterion) -> Tensor:
    """Select the channels with the lowest spread inside and outside one part.

    Args:
        features: (N, C).
        inside: (N,) bool, True on the part.

    Returns:
        (K,) channel indices. K is the largest count at which a nearest-centroid classifier
        reaches its best IoU with `inside`.
    """
    channel_count = features.shape[1]
    if criterion == "none" or not 2 <= inside.sum() < len(inside):
        return torch.arange(channel_count, device=features.device)
    order = _rank_channels(features, inside, criterion)
    ranked = features[:, order]
    predicted = _compute_prefix_similarity(ranked, ranked[inside].mean(0)) > _compute_prefix_similarity(
        ranked, ranked[~inside].mean(0)
    )
    iou = (predicted & inside[:, None]).sum(0) / (predicted | inside[:, None]).sum(0)
    dropped_count = iou.flip(0)[: channel_count - int(channel_count * MIN_KEPT_FRACTION) + 1].argmax()
    return order[: channel_count - int(dropped_count)]


def select_channels_held_out(
    features: Tensor, labels: Tensor, groups: Tensor, criterion: Criterion, *, temperature: float
) -> Tensor:
    """Select each part's channels, with the count that best labels held-out augmentations of the exemplar.

    Args:
        features: (K, C) with unit length.
        labels: (K, P) soft labels.
        groups: (K,) the augmentation of each key. Each group is labeled from the others.

    Returns:
        (P, C), 1 for the channels that each part keeps and 0 for the others. Only the `MAX_SELECTIONS`
        parts that gain most drop any.
    """
    part_count, channel_count = labels.shape[1], features.shape[1]
    ranks = features.new_zeros(part_count, channel_count)
    for part, inside in enumerate((labels > 0.5).T):
        if criterion != "none" and 2 <= inside.sum() < len(inside):
            ranks[part] = _rank_channels(features, inside, criterion).argsort() / channel_count
    candidates = torch.stack([ranks < fraction for fraction in _KEPT_FRACTIONS]).float()
    held_out = slice(None, None, -(-len(features) // _MAX_HELD_OUT_KEYS))
    similarity = (features[held_out] @ features.T).masked_fill(groups[held_out, None] == groups, -2)
    scores = transfer_per_part(
        features[held_out],
        features,
        labels.repeat(1, len(candidates)),
        candidates.flatten(0, 1),
        similarity=similarity,
        key_bias=features.new_zeros(len(features)),
        temperature=temperature,
        max_selections=len(candidates) * part_count,
    ).unflatten(1, (-1, part_count))
    expected = labels[held_out, None]
    ious = scores.minimum(expected).sum(0) / scores.maximum(expected).sum(0).clamp_min(_EPSILON)
    best_ious, best = ious.max(0)
    gain_ranks = (best_ious - ious[0]).argsort(descending=True, stable=True).argsort()
    return candidates[best * (gain_ranks < MAX_SELECTIONS), torch.arange(part_count, device=features.device)]


def _rank_channels(features: Tensor, inside: Tensor, criterion: Criterion) -> Tensor:
    """The channel indices (C,), in ascending order of their spread inside and outside the part."""
    compute_spread = CRITERIA[criterion]
    return (compute_spread(features[inside]) + compute_spread(features[~inside])).argsort(stable=True)


def _compute_prefix_similarity(ranked: Tensor, centroid: Tensor) -> Tensor:
    """(N, C): column k is the cosine to `centroid` on the first k + 1 channels, up to a per-row factor."""
    return (ranked * centroid).cumsum(1) / centroid.square().cumsum(0).sqrt()


def _compute_distributions(features: Tensor) -> tuple[Tensor, Tensor]:
    magnitudes = features.abs() + _EPSILON
    return magnitudes / magnitudes.sum(0), torch.full_like(features, 1 / len(features))


def _compute_relative_entropy(distribution: Tensor, reference: Tensor) -> Tensor:
    return (distribution * (distribution / reference).log()).sum(0)
