"""Instance masks from SAM, prompted where the image resembles a taught object."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from oiparts_ros.backbones.sam import BOX_END, BOX_START, FOREGROUND_POINT, ImageEmbedding, Sam
from oiparts_ros.detection.similarity import PatchGraph, SimilarityMap, find_neighbors
from oiparts_ros.ops.masks import compute_boxes, compute_overlaps
from oiparts_ros.settings import ProposalConfig
from oiparts_ros.utils.cuda_graphs import replay_as_graph
from oiparts_ros.utils.devices import select_top

# Distances are fractions of the image's mean side.
_SEED_SPACING, _SIMILAR_SEED_SPACING, _SIMILAR_SEED_AFFINITY = 0.075, 0.2, 0.75
_REGION_STEPS = 12
_LEVEL_OFFSETS = {"region": 0.0, "wide_region": -0.1}  # from `region_level`, by prompt
_VOTING_TEMPLATE_COUNT = 6
_VOTE_DISTANCE_COST, _MIN_VOTES = 0.4, 0.008
_WHOLE_OBJECT_BONUS = 0.15  # of predicted IoU, for each step from SAM's smallest alternative to its largest
_DUPLICATE_IOU = 0.95


class Proposals(NamedTuple):
    logits: Tensor  # (N, h, w) over the whole image, positive inside each mask
    quality: Tensor  # (N,): the IoU that SAM predicts for its mask


@replay_as_graph
def select_seeds(patches: PatchGraph, is_unvisited: Tensor, *, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The peaks of the relevance among the unvisited patches (Q,), best first.

    Returns:
        Patch indices (count,), whether each is a peak rather than padding (count,), and the patches that
        are still unvisited after them (Q,).
    """
    spacings = torch.where(patches.affinity > _SIMILAR_SEED_AFFINITY, _SIMILAR_SEED_SPACING, _SEED_SPACING)
    is_far, seeds, values = patches.distances >= spacings, [], []
    for _ in range(count):
        value, seed = patches.relevance.flatten().where(is_unvisited, -1).max(0, keepdim=True)
        is_unvisited = is_unvisited & is_far[seed][0]
        seeds.append(seed)
        values.append(value)
    return torch.cat(seeds), torch.cat(values) > -1, is_unvisited


def propose_masks(
    sam: Sam, embedding: ImageEmbedding, similarity_map: SimilarityMap, seeds: Tensor, config: ProposalConfig
) -> Proposals:
    """One mask for each of `config.prompts` and each seed (S,), with the seeds varying fastest."""
    patches, proposals = similarity_map.patches, []
    box_prompts = []
    offsets = [_LEVEL_OFFSETS[each] for each in config.prompts if each in _LEVEL_OFFSETS]
    if levels := tuple(config.region_level + offset for offset in offsets):
        box_prompts.append(_create_region_prompts(patches, similarity_map.features, seeds, levels=levels))
    if "votes" in config.prompts:
        templates = select_top(similarity_map.template_similarity[seeds], _VOTING_TEMPLATE_COUNT)
        box_prompts.append(_create_vote_prompts(patches, seeds, similarity_map.key_similarity[:, templates]))
    for prompts in box_prompts:
        logits, quality = sam.predict_masks(embedding, prompts, [BOX_START, BOX_END, FOREGROUND_POINT])
        proposals.append(_select_alternatives(logits, quality, quality))
    if "point" in config.prompts:
        # A region spans two instances that touch, but a point does not. It is ambiguous, though, and its
        # largest alternative is the most likely to be a whole object.
        logits, quality = sam.predict_masks(embedding, patches.centers[seeds, None], [FOREGROUND_POINT])
        bonuses = _WHOLE_OBJECT_BONUS * torch.arange(4, device=quality.device)
        proposals.append(_select_alternatives(logits, quality, quality + bonuses))
    return Proposals(*map(torch.cat, zip(*proposals, strict=True)))


def refine_masks(sam: Sam, embedding: ImageEmbedding, masks: Tensor) -> Tensor:
    """SAM's logits (N, h, w) for the objects that approximate `masks` (N, h, w) cover."""
    logits, quality = sam.predict_masks(embedding, compute_boxes(masks), [BOX_START, BOX_END])
    alternatives, masks = logits > 0, masks[:, None]
    ious = (alternatives & masks).sum((2, 3)) / (alternatives | masks).sum((2, 3)).clamp_min(1)
    return _select_alternatives(logits, quality, quality + ious).logits


def find_duplicates(proposals: Proposals, earlier_masks: Sequence[Tensor]) -> Tensor:
    """(N,) bool: the proposals that are empty, or repeat a better one or one of `earlier_masks` (M, h, w)."""
    masks, ranks = proposals.logits > 0, proposals.quality.argsort(descending=True, stable=True).argsort()
    is_same = compute_overlaps(masks, torch.cat([masks, *earlier_masks]))[0] > _DUPLICATE_IOU
    is_same[:, : len(masks)] &= ranks < ranks[:, None]
    return is_same.any(1) | ~masks.flatten(1).any(1)


def _select_alternatives(logits: Tensor, quality: Tensor, ranks: Tensor) -> Proposals:
    """For each prompt, the one of SAM's masks (N, 4, h, w) with the highest of `ranks` (N, 4)."""
    index = torch.arange(len(logits), device=logits.device), ranks.argmax(1)
    return Proposals(logits[index], quality[index])


@replay_as_graph
def _create_region_prompts(
    patches: PatchGraph, features: Tensor, seeds: Tensor, *, levels: tuple[float, ...]
) -> Tensor:
    """A box's corners and a point (L * S, 3, 2), for the region around each seed at each of L levels.

    A patch's membership is the mean of its relevance and of its similarity to the seed. Both are 0 for a
    typical patch of this image and 1 for the seed, so one level suits any object and background.
    """
    relevance, centered = patches.relevance.flatten(), features.flatten(0, 1) - features.mean((0, 1))
    relevance, centered = relevance - relevance.sort().values[len(relevance) // 2], normalize(centered)
    membership = (relevance / relevance[seeds, None].clamp_min(1e-3) + centered[seeds] @ centered.T) / 2
    is_seed = (seeds[:, None] == torch.arange(len(relevance), device=seeds.device)).repeat(len(levels), 1)
    margins = torch.cat([membership - level for level in levels]).clamp_min(0) + 1e-6 * is_seed
    regions, is_allowed, adjacency = is_seed.float(), margins > 0, find_neighbors(patches.distances).float()
    for _ in range(_REGION_STEPS):
        regions = (regions @ adjacency).clamp_max_(1) * is_allowed
    # A seed often lies on an object's edge, so the point is the region's most central patch.
    medoids = ((regions * margins) @ patches.distances.square()).where(regions > 0, torch.inf).argmin(1)
    boxes = compute_boxes(regions.unflatten(1, patches.relevance.shape) > 0)
    return torch.cat([boxes, patches.centers[medoids, None]], 1)


@replay_as_graph
def _create_vote_prompts(patches: PatchGraph, seeds: Tensor, key_similarity: Tensor) -> Tensor:
    """Likewise (S, 3, 2), for the patches near each seed that the keys of its best templates match.

    Unlike a region, these include a part that is much less relevant than the seed.

    Args:
        key_similarity: (Q, S, templates, PROMPT_KEY_COUNT).
    """
    similarity, centers = key_similarity.flatten(2).permute(1, 2, 0).contiguous(), seeds
    for _ in range(2):  # mean shift
        matches = (similarity - _VOTE_DISTANCE_COST * patches.distances[centers, None]).argmax(2)
        votes = similarity.new_zeros(len(seeds), len(patches.centers))
        votes.scatter_add_(1, matches, torch.full_like(matches, 1 / matches.shape[1], dtype=votes.dtype))
        centers = (votes @ patches.distances.square()).argmin(1)
    boxes = compute_boxes(votes.unflatten(1, patches.relevance.shape) > _MIN_VOTES)
    return torch.cat([boxes, patches.centers[seeds, None]], 1)
