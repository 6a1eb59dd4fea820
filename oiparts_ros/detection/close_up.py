"""The proposal for one object that fills the image: dense label transfer, which needs no SAM."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from oiparts_ros.detection.bank import ContextKeys, SupportBank
from oiparts_ros.detection.part_scores import refine_scores, transfer_in_context
from oiparts_ros.detection.similarity import SimilarityMap
from oiparts_ros.ops.masks import compute_axis_ratios, compute_boxes, keep_main_component, pool_masks
from oiparts_ros.settings import Settings
from oiparts_ros.utils.cuda_graphs import replay_as_graph
from oiparts_ros.utils.devices import is_possible
from oiparts_ros.utils.pixels import get_image_size
from oiparts_ros.utils.profiling import profile_stage

_MIN_EXTENT, _MIN_PRIOR = 0.5, 0.35
_MAX_GAP = 3  # for `keep_main_component`
_MAX_THIN_AXIS_RATIO, _THIN_PRIOR = 0.45, 0.6
# Each pair is the range over which a cue rises from 0 to 1.
_AREA_RANGE = 0.2, 0.28  # of the image
_EXTENT_RANGE = 0.95, 1.15  # of the image's mean side
_BACKGROUND_COHERENCE_RANGE = 0.6, 0.7  # the length of the mean feature outside the mask
_COHERENCE_RANGE = 0.84, 0.93  # that inside the mask, over the template's


class CloseUp(NamedTuple):
    """A batch of one proposal."""

    is_valid: Tensor  # (1,) bool
    model_index: Tensor  # (1,)
    logits: Tensor  # (1, h, w) at SAM's output resolution
    context_score: Tensor  # (1,): that of the best template, or 0 if that is another object's
    prior: Tensor  # (1,) from 0 to 1: how much the mask looks like the only subject of the image
    keys: ContextKeys
    scores: Tensor  # from `transfer_in_context`


def propose_close_up(
    image: Tensor, similarity_map: SimilarityMap, bank: SupportBank, settings: Settings
) -> CloseUp | None:
    """The dense mask of the best matching object, if both the image and its exemplar may be close-ups.

    In clutter a dense mask spans several objects. It is therefore valid only if it is coherent,
    and either large, or long and thin on a plain background.
    """
    if not (settings.close_ups and any(model.is_close_up for model in bank.models)):
        return None
    with profile_stage("matching"):
        template_scores = similarity_map.key_similarity.amax(0).mean(1)
        model_index = bank.model_indices[template_scores.argmax(0, keepdim=True)]
        if not is_possible(is_close_up := bank.is_close_up[model_index]):
            return None
        keys = bank.select_context_keys(model_index, template_scores)
    scores = transfer_in_context(similarity_map.features, keys, config=settings)
    logits = refine_scores(image, scores[:1], settings, is_coarse=True)
    with profile_stage("proposing"):
        logits = _convert_logits(logits, side=settings.sam_side // 4)
        context_score, template = similarity_map.find_best_templates(logits > 0)
        template_coherence = bank.prompt_keys[template].float().mean(1).norm()
        prior = _estimate_prior(
            logits > 0, similarity_map.features, template_coherence, get_image_size(image)
        )
        if not is_possible(is_valid := is_close_up & (prior >= _MIN_PRIOR)):
            return None
        own_score = context_score * (bank.model_indices[template] == model_index)
        return CloseUp(is_valid, model_index, logits, own_score, prior, keys, scores)


@replay_as_graph
def _convert_logits(logits: Tensor, *, side: int) -> Tensor:
    """The main component of the solver's `logits` (1, h, w), as logits (1, side, side) of a stable mask."""
    logits = 1000 * interpolate(logits[None], side, mode="bilinear")[0]
    return logits.where(keep_main_component(logits > 0, _MAX_GAP), -logits.abs())


@replay_as_graph
def _estimate_prior(
    masks: Tensor, features: Tensor, template_coherence: Tensor, image_size: Tensor
) -> Tensor:
    """`CloseUp.prior` of `masks` (1, h, w), given the image's `features` (rows, columns, C)."""
    is_inside = pool_masks(masks, (features.shape[0], features.shape[1]))
    weights = normalize(torch.cat([is_inside, ~is_inside]).float(), p=1, dim=1)
    coherence, background_coherence = (weights @ features.flatten(0, 1)).norm(dim=1)
    is_thin = compute_axis_ratios(masks, image_size) < _MAX_THIN_AXIS_RATIO
    thin_prior = _THIN_PRIOR * is_thin * _compute_ramp(background_coherence, *_BACKGROUND_COHERENCE_RANGE)
    extent = (compute_boxes(masks).diff(dim=1) * image_size).max() / (image_size[0] * image_size[1]).sqrt()
    size = _compute_ramp(masks.float().mean(), *_AREA_RANGE).maximum(_compute_ramp(extent, *_EXTENT_RANGE))
    prior = _compute_ramp(coherence / template_coherence, *_COHERENCE_RANGE) * size.maximum(thin_prior)
    return prior * (extent >= _MIN_EXTENT)


def _compute_ramp(value: Tensor, start: float, end: float) -> Tensor:
    return ((value - start) / (end - start)).clamp(0, 1)
