"""How the patches of a frame resemble the taught templates and each other."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from oiparts_ros.detection.bank import SupportBank
from oiparts_ros.ops.masks import pool_masks
from oiparts_ros.ops.transfer import compute_dot_products
from oiparts_ros.utils.cuda_graphs import replay_as_graph
from oiparts_ros.utils.devices import select_top

SHORTLIST_SIZE = 8  # templates that are compared with a mask, so that the cost is bounded for any library
_RELEVANT_TEMPLATE_COUNT, _RELEVANT_KEY_COUNT = 6, 24


class PatchGraph(NamedTuple):
    """The Q patches of a frame. No shape depends on the library."""

    relevance: Tensor  # (rows, columns): similarity to the nearest keys, smoothed over similar neighbors
    affinity: Tensor  # (Q, Q)
    centers: Tensor  # (Q, 2): x and y as fractions of the image's sides
    distances: Tensor  # (Q, Q) as fractions of the image's mean side


@dataclass(frozen=True, eq=False)
class SimilarityMap:
    features: Tensor  # (rows, columns, C) with unit length
    key_similarity: Tensor  # (Q, T, PROMPT_KEY_COUNT)
    template_similarity: Tensor  # (Q, T): that of each template's best key
    cohort_scores: Tensor  # (T,): the similarity that a tenth of the patches reach
    patches: PatchGraph

    @classmethod
    def from_features(cls, features: Tensor, bank: SupportBank) -> Self:
        similarity = compute_dot_products(features.flatten(0, 1), bank.prompt_keys.flatten(0, 1))
        similarity = similarity.unflatten(1, bank.prompt_keys.shape[:2])
        by_template = similarity.amax(2)
        # A lookalike patch matches a few keys well, but a patch on the object matches many.
        templates = select_top(by_template, _RELEVANT_TEMPLATE_COUNT)
        nearest = similarity.take_along_dim(templates[..., None], 1).flatten(1).topk(_RELEVANT_KEY_COUNT)
        patches = _build_graph(features, nearest.values.mean(1))
        cohort_scores = by_template.topk(1 + len(similarity) // 10, dim=0).values[-1]
        return cls(features, similarity, by_template, cohort_scores, patches)

    @property
    def grid(self) -> tuple[int, int]:
        return self.features.shape[0], self.features.shape[1]

    def score_masks(self, masks: Tensor, templates: Tensor) -> Tensor:
        """How `masks` (N, h, w) resemble their `templates` (N, S) in their context: a mean cosine (N, S).

        It averages each patch's best match with each key's best match among the patches.
        """
        return self._score_patches(pool_masks(masks, self.grid), templates)

    def find_best_templates(self, masks: Tensor) -> tuple[Tensor, Tensor]:
        """The highest `score_masks` (N,) of each of `masks` (N, h, w), and its template (N,)."""
        is_inside = pool_masks(masks, self.grid)
        templates = select_top(is_inside.float() @ self.template_similarity, SHORTLIST_SIZE)
        scores, best = self._score_patches(is_inside, templates).max(1)
        return scores, templates.gather(1, best[:, None])[:, 0]

    def _score_patches(self, is_inside: Tensor, templates: Tensor) -> Tensor:
        """`score_masks` of the masks that cover the patches `is_inside` (N, Q)."""
        weights = is_inside.T[..., None]
        precision = (self.template_similarity[:, templates] * weights).sum(0) / weights.sum(0).clamp_min(1)
        recall = self.key_similarity[:, templates].mul_(weights[..., None]).amax(0).mean(2)
        return (precision + recall) / 2


@replay_as_graph
def _build_graph(features: Tensor, key_similarity: Tensor) -> PatchGraph:
    (rows, columns), patches = features.shape[:2], features.flatten(0, 1)
    indices = torch.arange(len(patches), device=patches.device)
    x, y = indices % columns + 0.5, indices // columns + 0.5
    distances, affinity = (x - x[:, None]).hypot(y - y[:, None]) / len(patches) ** 0.5, patches @ patches.T
    weights = find_neighbors(distances) * affinity.clamp_min(0).square().square()
    relevance = (key_similarity + weights @ key_similarity / weights.sum(1)) / 2
    return PatchGraph(
        relevance.view(rows, columns), affinity, torch.stack([x / columns, y / rows], 1), distances
    )


def find_neighbors(distances: Tensor) -> Tensor:
    """(Q, Q) bool: the pairs of patches that touch, given `PatchGraph.distances`."""
    is_neighbor: Tensor = distances < 1.5 / len(distances) ** 0.5
    return is_neighbor
