"""How much a masked crop resembles the taught objects."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from oiparts_ros.detection.bank import SupportBank
from oiparts_ros.detection.exemplars import select_foreground
from oiparts_ros.detection.features import CropFeatures
from oiparts_ros.detection.similarity import SHORTLIST_SIZE, SimilarityMap
from oiparts_ros.ops.masks import get_grid_side
from oiparts_ros.settings import VerificationConfig
from oiparts_ros.utils.cuda_graphs import replay_as_graph
from oiparts_ros.utils.devices import select_top

_MATCH_TEMPERATURE = 0.03
_DISPLACEMENT_TOLERANCE = 0.1  # of the template's size
_NEUTRAL_CONTEXT_SCORE, _TYPICAL_STABILITY, _TYPICAL_COHORT_SCORE = 0.62, 0.85, 0.48
_RELIABLE_CONTEXT_AREA = 0.05  # of the image: a smaller mask has too few patches in the full-frame pass


class _Shortlist(NamedTuple):
    """The S templates whose class tokens are nearest to each of B crops. All shapes start with (B, S)."""

    model_indices: Tensor
    class_scores: Tensor
    context_scores: Tensor
    cohort_scores: Tensor
    keys: Tensor  # (B, S, N, C)
    key_indices: Tensor  # (B, S, N)
    is_key: Tensor  # (B, S, N) bool


def verify_crops(
    crops: CropFeatures,
    logits: Tensor,
    similarity_map: SimilarityMap,
    bank: SupportBank,
    config: VerificationConfig,
) -> tuple[Tensor, Tensor]:
    """Score B crops against all templates.

    The score is a weighted mean of three cosines: of the class tokens, of the matched patches, and of the
    same mask in its context.

    Args:
        logits: (B, h, w) of the masks.

    Returns:
        The best object's score (B,), and its index in `bank.models` (B,).
    """
    class_scores = crops.class_tokens @ bank.class_tokens.T
    templates = select_top(class_scores, SHORTLIST_SIZE)
    shortlist = _Shortlist(
        bank.model_indices[templates],
        class_scores.gather(1, templates),
        similarity_map.score_masks(logits > 0, templates),
        similarity_map.cohort_scores[templates],
        bank.crop_keys[templates],
        bank.crop_indices[templates],
        bank.crop_foreground[templates],
    )
    return _score_shortlist(crops, logits, shortlist, config=config)


@replay_as_graph
def _score_shortlist(
    crops: CropFeatures, logits: Tensor, shortlist: _Shortlist, *, config: VerificationConfig
) -> tuple[Tensor, Tensor]:
    patch_scores = match_patches(
        torch.einsum("bnc,bskc->bsnk", crops.patches, shortlist.keys.float()),
        _locate_patches(crops.patch_indices[:, None]),
        select_foreground(crops.coverage[:, None]),
        _locate_patches(shortlist.key_indices),
        shortlist.is_key,
        displacement_cost=config.displacement_cost,
    )
    # Each term is the best among the shortlisted templates of one object.
    models = shortlist.model_indices
    terms = torch.stack(
        [shortlist.class_scores, patch_scores, shortlist.context_scores, shortlist.cohort_scores]
    )
    class_scores, patch_scores, context_scores, cohort_scores = (
        terms[:, :, None] * (models[..., None] == models[:, None])
    ).amax(3)
    reliability = ((logits > 0).float().mean((1, 2)) / _RELIABLE_CONTEXT_AREA).clamp_max(1)[:, None]
    context_scores = reliability * context_scores + (1 - reliability) * _NEUTRAL_CONTEXT_SCORE
    scores = patch_scores.lerp(class_scores, config.class_token_weight).lerp(
        context_scores, config.context_weight
    )
    # Everything in an image scores higher against an exemplar from the same camera and scene.
    scores = scores - config.cohort_weight * (cohort_scores - _TYPICAL_COHORT_SCORE)
    stability = (logits > 1).sum((1, 2)) / (logits > -1).sum((1, 2)).clamp_min(1)
    scores = scores + config.stability_weight * (stability.clamp_max(0.95)[:, None] - _TYPICAL_STABILITY)
    scores, best = scores.max(1)
    return scores, models.gather(1, best[:, None])[:, 0]


def match_patches(
    similarity: Tensor,
    patch_positions: Tensor,
    is_patch: Tensor,
    key_positions: Tensor,
    is_key: Tensor,
    *,
    displacement_cost: float,
) -> Tensor:
    """The mean similarity of the best matches in both directions, under one affine map.

    Two objects of one category match in a consistent layout. A lookalike texture matches anywhere.

    Args:
        similarity: (..., N, K).
        patch_positions: (..., N, 2), and `is_patch` (..., N) bool for those that count.
        key_positions: (..., K, 2), and `is_key` (..., K) likewise.
        displacement_cost: similarity lost by a match that is one template size off the fitted map.
    """
    is_pair = is_patch[..., None] & is_key[..., None, :]
    targets = (similarity * is_pair / _MATCH_TEMPERATURE).softmax(-1) @ key_positions
    sources = pad(patch_positions, (0, 1), value=1) * is_patch[..., None]
    gram = sources.mT @ sources + 0.01 * torch.eye(3, device=sources.device)
    mapped = sources @ _invert_symmetric(gram) @ (sources.mT @ targets)
    key_counts = is_key.sum(-1).clamp_min(1)
    displacements = torch.cdist(mapped, key_positions) / key_counts[..., None, None].sqrt()
    similarity = (
        similarity - displacement_cost * (displacements - _DISPLACEMENT_TOLERANCE).clamp_min(0)
    ) * is_pair
    precision = similarity.amax(-1).sum(-1) / is_patch.sum(-1).clamp_min(1)
    return (precision + similarity.amax(-2).sum(-1) / key_counts) / 2


def _invert_symmetric(matrices: Tensor) -> Tensor:
    """The inverses of `matrices` (..., 3, 3) by their cofactors, since not every solver can be captured."""
    matrices = matrices.double()
    cofactors: Tensor = torch.linalg.cross(matrices.roll(-1, -2), matrices.roll(-2, -2))
    return (cofactors / (cofactors * matrices).sum(-1, keepdim=True)).float()


def _locate_patches(patch_indices: Tensor) -> Tensor:
    """The column and row (..., N, 2) of a crop's patches (..., N)."""
    side = get_grid_side(patch_indices.shape[-1])
    return torch.stack([patch_indices % side, patch_indices // side], -1).float()
