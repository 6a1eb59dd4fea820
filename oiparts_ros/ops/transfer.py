"""Feature fusion and label transfer: equations 1, 4 and 5 of the paper."""

from collections.abc import Iterable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import conv2d, interpolate, normalize

from oiparts_ros.utils.devices import select_rows

NEIGHBOR_COUNT = 9
MAX_SELECTIONS = 6  # parts of one object that drop channels; each costs a transfer of its own
MIN_KEPT_FRACTION = 0.85  # of the channels; fewer would fit the exemplar better and the queries worse


def fuse_features(maps: Iterable[Tensor]) -> Tensor:
    """Feature maps (..., C_i), each L2-normalized, concatenated to (..., sum of C_i)."""
    return torch.cat([normalize(features, dim=-1) for features in maps], dim=-1)


def compute_dot_products(query: Tensor, keys: Tensor) -> Tensor:
    """`query @ keys.T`, computed in the precision of `keys`."""
    if keys.is_cpu and keys.dtype == torch.float32:  # as a convolution it is twice as fast on many CPUs
        return conv2d(query[None, None].permute(0, 3, 1, 2), keys[..., None, None])[0, :, 0].T
    return (query.to(keys.dtype) @ keys.T).to(query.dtype)


def compute_cosine_similarity(query: Tensor, keys: Tensor) -> Tensor:
    """The cosines (Q, K) between the rows of `query` (Q, C) and those of `keys` (K, C)."""
    return compute_dot_products(normalize(query, dim=1), normalize(keys, dim=1))


def transfer_labels(similarity: Tensor, values: Tensor, temperature: float) -> Tensor:
    """The mean (Q, V) of `values` (K, V), weighted by each query's softmax over `similarity` (Q, K)."""
    weights = (similarity / temperature).softmax(1)
    return (values.T.contiguous() @ weights.T).T  # with few values, this operand order is faster


def transfer_per_part(
    query: Tensor,
    keys: Tensor,
    labels: Tensor,
    channel_masks: Tensor,
    *,
    similarity: Tensor,
    key_bias: Tensor,
    temperature: float,
    max_selections: int = MAX_SELECTIONS,
) -> Tensor:
    """Softmax transfer in which each part compares features on its own channels.

    Each part's products are the shared ones minus those of its few dropped channels.

    Args:
        query: (Q, C).
        keys: (K, C).
        labels: (K, P) soft labels.
        channel_masks: (P, C), 1 for the channels that each part keeps, at least `MIN_KEPT_FRACTION` of them.
        similarity: (Q, K) the dot products over all channels.
        key_bias: (K,), added to every similarity.
        max_selections: how many of the parts may drop channels.

    Returns:
        (Q, P) scores from 0 to 1.
    """
    channel_count = channel_masks.shape[1]
    dropped_counts, parts = (channel_count - channel_masks.sum(1)).topk(
        min(max_selections, len(channel_masks))
    )
    parts = parts[select_rows(dropped_counts > 0)]
    channel_masks = channel_masks[parts]
    query_scales, key_scales = (
        (channel_masks @ each.square().T).clamp_min(1e-12).rsqrt() for each in (query, keys)
    )
    is_dropped, channels = (1 - channel_masks).topk(channel_count - int(MIN_KEPT_FRACTION * channel_count))
    scores = transfer_labels(similarity + key_bias, labels, temperature)
    for row, part_labels in enumerate(labels.T[parts]):
        dropped_query, dropped_keys = query[:, channels[row]] * is_dropped[row], keys[:, channels[row]]
        products = torch.addmm(similarity, dropped_query, dropped_keys.T, alpha=-1).mul_(
            query_scales[row, :, None]
        )
        logits = torch.addcmul(key_bias / temperature, products, key_scales[row] / temperature)
        scores.index_copy_(1, parts[row, None], logits.softmax(1) @ part_labels[:, None])
    return scores


def transfer_nearest(similarity: Tensor, values: Tensor, temperature: float) -> Tensor:
    """Softmax transfer from each query's `NEIGHBOR_COUNT` nearest keys.

    Args:
        similarity: (Q, K).
        values: (K,).
        temperature: relative to the range of `similarity`.

    Returns:
        (Q,) weighted means of `values`.
    """
    nearest, index = similarity.topk(min(NEIGHBOR_COUNT, len(values)), dim=1)
    span = (similarity.max() - similarity.min()).clamp_min(1e-6)
    return ((nearest / (span * temperature)).softmax(1) * values[index]).sum(1)


def upsample_scores(scores: Tensor, size: Sequence[int]) -> Tensor:
    """Resize `scores` (C, h, w) bilinearly to (C, *size)."""
    return interpolate(scores[None], size, mode="bilinear")[0]
