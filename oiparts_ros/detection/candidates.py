"""Scored masks: in batches on the device, and one by one on the host, where overlaps are suppressed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from oiparts_ros.detection.close_up import CloseUp
from oiparts_ros.detection.features import CropFeatures
from oiparts_ros.limits import MAX_INSTANCES
from oiparts_ros.ops.masks import compute_overlaps, suppress_overlaps
from oiparts_ros.utils.devices import read_tensors

_MAX_OVERLAP = 0.4  # of the smaller of two instances
_MIN_CONTAINMENT = 0.8  # of a mask that counts as inside another
_SCORE_PER_LOG_AREA = 0.03  # between overlapping masks, so that a whole object wins a tie with its fragment


class CandidateBatch(NamedTuple):
    """B masks on the device. All tensors but `logits` are (B,)."""

    logits: Tensor  # (B, h, w) at SAM's output resolution
    scores: Tensor
    model_indices: Tensor  # of the best matching objects
    is_accepted: Tensor  # it has enough evidence; False for padding
    is_rejected: Tensor  # by a negative view; it still suppresses the weaker masks of the same thing
    has_template_shape: Tensor
    source: CropFeatures | CloseUp  # of the part labels


class Candidate(NamedTuple):
    """An accepted row of a batch, with the values that the host needs."""

    batch: CandidateBatch
    row: int
    mask: Tensor  # (h, w) bool
    score: float
    model_index: int
    is_rejected: bool
    has_template_shape: bool

    @property
    def logits(self) -> Tensor:
        return self.batch.logits[self.row]


def read_candidates(batches: Sequence[CandidateBatch]) -> list[Candidate]:
    """The accepted rows of `batches`, in one read."""
    if not batches:
        return []
    columns = [
        (
            each.logits > 0,
            each.is_accepted,
            each.scores,
            each.model_indices,
            each.is_rejected,
            each.has_template_shape,
        )
        for each in batches
    ]
    masks, *values = read_tensors(*map(torch.cat, zip(*columns, strict=True)))
    origins = [(batch, row) for batch in batches for row in range(len(batch.scores))]
    rows = zip(origins, *(column.tolist() for column in values), strict=True)
    return [
        Candidate(batch, row, masks[index], *fields)
        for index, ((batch, row), is_accepted, *fields) in enumerate(rows)
        if is_accepted
    ]


def suppress_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Non-maximum suppression: the candidates that are instances, best first."""
    if len(candidates) < 2:
        return list(candidates)
    masks = torch.stack([each.mask for each in candidates])
    overlaps = compute_overlaps(masks, masks)[1]
    conflicts = overlaps.maximum(overlaps.T) > _MAX_OVERLAP
    contains = (overlaps.T > _MIN_CONTAINMENT).float()
    pair_counts = (contains @ (~conflicts).float() * contains).sum(1).tolist()
    ranks = []
    for candidate, pair_count, area in zip(candidates, pair_counts, masks.sum((1, 2)).tolist(), strict=True):
        # A mask of the wrong shape that contains two separate candidates is two touching instances.
        is_merged = pair_count and not candidate.has_template_shape
        ranks.append(-math.inf if is_merged else candidate.score + _SCORE_PER_LOG_AREA * math.log(1 + area))
    return [candidates[index] for index in suppress_overlaps(conflicts, ranks)[:MAX_INSTANCES]]
