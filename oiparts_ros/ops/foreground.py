"""Foreground probability by dense label transfer, for an object that fills much of the image."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize

from oiparts_ros.ops.transfer import transfer_labels

_CLASS_BALANCE = 0.25  # exponent of the weight that makes up for unequal key counts
_MIN_RELATIVE_SIMILARITY, _SUFFICIENT_SIMILARITY = 0.8, 0.4  # of a foreground patch to its nearest key
_PART_PROTOTYPE_WEIGHT, _PART_PROTOTYPE_MARGIN = 0.6, 0.06
_IDENTICAL_SIMILARITY, _UNCERTAINTY_RANGE = 0.95, 0.3
_EXCLUDED_KEY_WEIGHT = 1.5
_FULL_THICKNESS = 0.4
_EPSILON = 1e-9


def estimate_foreground(
    query: Tensor,
    similarity: Tensor,
    key_bias: Tensor,
    labels: Tensor,
    excluded: Tensor,
    key_weights: Tensor,
    *,
    temperature: float,
    self_support: float | Tensor,
) -> Tensor:
    """Transfer object against background, then correct it with the query's own prototypes.

    Args:
        query: (rows, columns, C) with unit length, Q patches in all.
        similarity: (Q, K) to the keys, of which the first F lie on the object.
        key_bias: (K,), added to the similarities in the softmax.
        labels: (K, 1 + P) soft labels of the background and the parts.
        excluded: (K,), from `find_excluded_keys`.
        key_weights: (F,) with a sum of 1.
        self_support: log odds per unit of prototype margin.

    Returns:
        (rows, columns) probabilities.
    """
    transferred = transfer_labels(similarity + key_bias, torch.column_stack([labels, excluded]), temperature)
    scores, key_counts = transferred[:, :-1] + _EPSILON, labels.sum(0)
    balance = (key_counts[0].clamp_min(1) / key_counts[1:].sum()) ** _CLASS_BALANCE
    logits = torch.log(balance * scores[:, 1:].sum(1) / scores[:, 0]).clamp(-8, 8)
    # A patch that resembles no key is background, even if its nearest key is on the object.
    on_object = similarity[:, : len(key_weights)]
    min_similarity = (_MIN_RELATIVE_SIMILARITY * key_weights @ on_object.amax(0)).clamp_max(
        _SUFFICIENT_SIMILARITY
    )
    logits = logits.minimum((on_object.amax(1) - min_similarity) / temperature)
    # Self-support is attenuated near an almost identical key, and near keys that the exemplar excludes.
    uncertainty = ((_IDENTICAL_SIMILARITY - similarity.amax(1)) / _UNCERTAINTY_RANGE).clamp(0, 1)
    weight = self_support * uncertainty * (1 - _EXCLUDED_KEY_WEIGHT * transferred[:, -1]).clamp_min(0)
    foreground, patches = logits.sigmoid(), query.flatten(0, 1)
    # A part that is unlike the rest, such as hair, is far from the object's prototype but near its own.
    part_weights = normalize(scores[:, 1:], p=1, dim=1).T.square() * foreground
    margin = _compute_prototype_margin(patches, foreground, 1 - foreground).lerp(
        _compute_prototype_margin(patches, part_weights, 1 - foreground) - _PART_PROTOTYPE_MARGIN,
        _PART_PROTOTYPE_WEIGHT,
    )
    # A thin object has no pure patches to take a prototype from.
    thickness = compute_thickness(foreground.view(query.shape[:2]))
    return (logits + weight * thickness * margin).sigmoid().view(query.shape[:2])


def find_excluded_keys(keys: Tensor, labels: Tensor) -> Tensor:
    """(K,): 1 for the background keys that resemble the object, such as a part that was not labeled."""
    background, foreground = labels[:, 0], labels[:, 1:].sum(1)
    is_similar = _compute_prototype_margin(keys, foreground, background) > 0
    return (is_similar & (background > 9 * foreground)).float()


def compute_thickness(foreground: Tensor) -> Tensor:
    """From 0 for an object one patch wide to 1 for a compact one, given its probability (rows, columns)."""
    interior: Tensor = -max_pool2d(-foreground[None], 3, 1, 1)
    return (interior.sum() / (foreground.sum() * _FULL_THICKNESS + _EPSILON)).clamp_max(1)


def _compute_prototype_margin(patches: Tensor, inside: Tensor, outside: Tensor) -> Tensor:
    """How much nearer each of `patches` (N, C) is to their mean weighted by `inside` than by `outside` (N,).

    If `inside` has several rows of weights, the nearest of their means counts.
    """
    similarity: Tensor = normalize(torch.vstack([outside, inside]) @ patches, dim=1) @ patches.T
    return similarity[1:].amax(0) - similarity[0]
