"""Part probabilities by the paper's steps: softmax transfer on each part's channels, then the solver.

Scores are (1 + P, rows, columns): the probability of the object, and then of each part given the object.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from oiparts_ros.backbones import PatchGrid
from oiparts_ros.detection.bank import ContextKeys, LabeledKeys, get_key_dtype
from oiparts_ros.detection.features import CropFeatures
from oiparts_ros.ops.bilateral import BilateralSigmas, solve_bilateral
from oiparts_ros.ops.foreground import compute_thickness, estimate_foreground, find_excluded_keys
from oiparts_ros.ops.masks import get_grid_side, sample_boxes
from oiparts_ros.ops.transfer import compute_dot_products, transfer_labels, transfer_per_part, upsample_scores
from oiparts_ros.settings import LabelingConfig
from oiparts_ros.utils.cuda_graphs import replay_as_graph
from oiparts_ros.utils.pixels import resize_pixels
from oiparts_ros.utils.profiling import profile_stage

_PEAK_BALANCE = 0.7
_LOST_PART_LOGIT, _FOREGROUND_LOGIT = 8.0, 2.0  # what the transfer can add to the logits of a proposal
_COARSE_SMOOTHNESS, _SMOOTHNESS = 300.0, 40.0  # the solver's lambdas
_SOLVER_GRID_SIDE = 29  # vertices across the solved area
_PIXELS_PER_SOLVER_STEP = 10  # of `solver_side`: a larger problem takes more steps
# The patches along a thin object extend past its sides, so it gets other sigmas and a higher threshold.
# In each row: the solver's sigmas for luma and chroma, and the probability at the outline.
_THIN, _COMPACT = (20, 7, 0.72), (10, 4, 0.56)
_BLUR_WEIGHT = 0.21  # of each neighbor along an axis: a Gaussian with a sigma of 0.7 pixels
_PADDING_BIAS = -10.0
_EPSILON = 1e-9


@profile_stage("matching")
@replay_as_graph
def transfer_in_context(features: Tensor, keys: ContextKeys, *, config: LabelingConfig) -> Tensor:
    """The scores of an unmasked image or crop, from its `features` (rows, columns, C)."""
    patches, on_object = features.flatten(0, 1), slice(len(keys.foreground.labels))
    all_keys, labels = map(torch.cat, zip(keys.foreground, keys.background, strict=True))
    similarity = compute_dot_products(patches, all_keys.to(get_key_dtype(patches.device)))
    foreground = estimate_foreground(
        features,
        similarity,
        _compute_key_bias(similarity, labels, config),
        labels,
        find_excluded_keys(all_keys, labels),
        normalize(labels[on_object, 1:].sum(1), p=1, dim=0),
        temperature=config.temperature,
        self_support=config.self_support / keys.view_count.sqrt(),  # more views leave it less to add
    )
    parts = transfer_parts(patches, similarity[:, on_object], keys, config)
    # A visible part should be the argmax somewhere.
    peaks = (parts * foreground.view(-1, 1)).amax(0).clamp_min(0.02)
    parts = normalize(parts * peaks**-_PEAK_BALANCE, p=1, dim=1)
    return torch.cat([foreground[None], parts.T.unflatten(1, foreground.shape)])


@profile_stage("matching")
@replay_as_graph
def combine_with_proposal(
    scores: Tensor,
    box: Tensor,
    logits: Tensor,
    crop: CropFeatures,
    keys: LabeledKeys,
    *,
    config: LabelingConfig,
) -> Tensor:
    """Combine the `scores` of an unmasked crop with the proposal around which it was cut.

    Args:
        box: (2, 2), the corners of the unmasked crop, as fractions of the image's sides.
        logits: (h, w) of the proposal, over the whole image.
        crop: the proposal's masked crop, without a batch axis.
        keys: from `SupportBank.select_crop_keys`.

    Returns:
        Scores at `solver_side` x `solver_side`.
    """
    side, grid_side = config.solver_side, get_grid_side(len(crop.patches))
    # The masked crop tells which of the object's surface the exemplar left without a part.
    similarity = compute_dot_products(crop.patches, keys.features)
    key_bias = _compute_key_bias(similarity, keys.labels, config)
    transferred = transfer_labels(similarity + key_bias, keys.labels, config.temperature)
    transferred = _balance_classes(transferred, keys.labels, config) * crop.coverage[:, None]
    masked = transferred.new_zeros(grid_side**2, 2).index_copy_(0, crop.patch_indices, transferred)
    origin, end = crop.boxes
    masked = sample_boxes(
        masked.T.view(1, -1, grid_side, grid_side), ((box - origin) / (end - origin))[None], side
    )[0]
    scores = upsample_scores(scores, (side, side))
    logits = sample_boxes(logits[None, None], box[None], side)[0, 0]
    # SAM loses thin parts such as a handle, so the transfer restores a part that is outside its mask.
    masses = (scores[0] * scores[1:]).square()
    outside_fractions = (masses * (logits <= 0)).sum((1, 2)) / masses.sum((1, 2)).clamp_min(_EPSILON)
    lost = (scores[0] * scores[1:] * outside_fractions.square()[:, None, None]).sum(0)
    logits = logits + _LOST_PART_LOGIT * lost + _FOREGROUND_LOGIT * (scores[0] - 0.5)
    unlabeled = masked[0] / masked.sum(0).clamp_min(0.01)
    return torch.cat([((2 * logits).sigmoid() * (1 - unlabeled))[None], scores[1:]])


@profile_stage("refining")
def refine_scores(image: Tensor, scores: Tensor, config: LabelingConfig, *, is_coarse: bool) -> Tensor:
    """Snap `scores` to the color edges of `image` (3, H, W).

    Args:
        is_coarse: whether the object's probability has only the resolution of patches.

    Returns:
        (1 + P, h, w): the mask's logits, and the parts' probabilities.
    """
    # The aspect ratio is that of the scores, so that similar cameras share one shape.
    grid = PatchGrid.from_image_size(scores.shape[1], scores.shape[2], config.solver_side**2)
    return _solve_scores(resize_pixels(image[None], *grid)[0], scores, config=config, is_coarse=is_coarse)


@replay_as_graph
def _solve_scores(pixels: Tensor, scores: Tensor, *, config: LabelingConfig, is_coarse: bool) -> Tensor:
    maps = target = upsample_scores(scores, pixels.shape[:2])
    foreground, thickness = target[:1], compute_thickness(scores[0]) if is_coarse else 0
    luma, chroma, level = (
        thin + thickness * (compact - thin) for thin, compact in zip(_THIN, _COMPACT, strict=True)
    )
    if config.refine:
        # The confidence is low where the object is uncertain, and for parts, outside the object.
        confidence = torch.cat(
            [
                foreground.maximum(1 - foreground).square()
                / (_COARSE_SMOOTHNESS if is_coarse else _SMOOTHNESS),
                ((foreground + 1e-3) / _SMOOTHNESS).expand_as(target[1:]),
            ]
        )
        sigmas = BilateralSigmas(config.solver_side / _SOLVER_GRID_SIDE, luma, chroma)
        maps = solve_bilateral(
            pixels, sigmas, target, confidence, config.solver_side // _PIXELS_PER_SOLVER_STEP
        )
    maps = pad(maps.contiguous(), (1, 1, 1, 1), mode="replicate")
    maps = maps[:, 1:-1].lerp((maps[:, :-2] + maps[:, 2:]) / 2, 2 * _BLUR_WEIGHT)
    maps = maps[..., 1:-1].lerp((maps[..., :-2] + maps[..., 2:]) / 2, 2 * _BLUR_WEIGHT)
    # In clutter the solver lowers the whole object, so the level is relative to its most certain pixels.
    is_certain = foreground >= 0.9 * foreground.max()
    peak = (maps[:1] * is_certain).sum() / is_certain.sum()
    return torch.cat([maps[:1] - ((level if is_coarse else 0.5) + config.tightness) * peak, maps[1:]])


def transfer_parts(patches: Tensor, similarity: Tensor, keys: ContextKeys, config: LabelingConfig) -> Tensor:
    """The probabilities (Q, P) of the parts, given that a patch is on the object.

    Args:
        patches: (Q, C) with unit length.
        similarity: (Q, K) to `keys.foreground`.
    """
    labels = keys.foreground.labels[:, 1:]
    scores = transfer_per_part(
        patches,
        keys.foreground.features,
        labels,
        keys.channel_masks,
        similarity=similarity,
        key_bias=_compute_key_bias(similarity, labels, config),
        temperature=config.temperature,
    )
    return _balance_classes(scores, labels, config)


def _balance_classes(scores: Tensor, labels: Tensor, config: LabelingConfig) -> Tensor:
    """Normalize `scores` (Q, P), in favor of the classes that have few keys in `labels` (K, P)."""
    key_counts = labels.sum(0)
    weights = (key_counts > 0) * key_counts.clamp_min(_EPSILON) ** -config.part_balance
    return normalize((scores + _EPSILON) * weights, p=1, dim=1)


def _compute_key_bias(similarity: Tensor, labels: Tensor, config: LabelingConfig) -> Tensor:
    """(K,): a penalty on the keys that match the whole image, which also excludes the padding."""
    return (-config.hub_penalty * similarity.amax(0)).where(labels.any(1), _PADDING_BIAS)
