"""One frame through the three stages: propose masks, verify them, and label the parts of those accepted.

On a GPU a frame is read back after each of at most two rounds of the search, and once for its labels.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import repeat

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from oiparts_ros.arrays import Mask, Rgb
from oiparts_ros.backbones.sam import ImageEmbedding, Sam
from oiparts_ros.detection.bank import SupportBank
from oiparts_ros.detection.candidates import Candidate, CandidateBatch, read_candidates, suppress_candidates
from oiparts_ros.detection.close_up import CloseUp, propose_close_up
from oiparts_ros.detection.features import CropFeatures, FeatureExtractor
from oiparts_ros.detection.labeling import label_candidates
from oiparts_ros.detection.proposals import find_duplicates, propose_masks, refine_masks, select_seeds
from oiparts_ros.detection.result_builder import Instance
from oiparts_ros.detection.similarity import SimilarityMap
from oiparts_ros.detection.support import MIN_CLOSE_UP_EXTENT
from oiparts_ros.detection.verification import verify_crops
from oiparts_ros.geometry.rois import compute_extent
from oiparts_ros.limits import MAX_INSTANCES
from oiparts_ros.ops.masks import compute_axis_ratios, compute_overlaps, pool_masks
from oiparts_ros.ops.transfer import compute_dot_products
from oiparts_ros.utils.cuda_graphs import replay_as_graph
from oiparts_ros.utils.devices import is_possible, needs_static_shapes, pad_rows, read_tensors, select_rows
from oiparts_ros.utils.pixels import get_image_size, upload_image
from oiparts_ros.utils.profiling import profile_stage

# Multiples of `min_evidence`:
_MIN_UNEXPLAINED_RELEVANCE = 0.85  # of a seed beside a close-up
_MIN_CONTEXT_SCORE = 0.5  # of a proposal that gets a crop pass
_CONCLUSIVE_CONTEXT_SCORE = 1.15  # of a close-up that needs none
_KNOWN_EVIDENCE = 0.75  # of an instance that a tracker already follows

_MAX_SCORE = 0.99  # with the bonus of a close-up, so that a `min_evidence` of 1 accepts nothing
_MIN_KNOWN_IOU = 0.5  # of a mask that counts as such an instance
_CROPS_PER_SEED = 2
_QUALITY_WEIGHT = 0.25  # of SAM's predicted IoU, in choosing the proposals that get those crop passes
_SEEDS_PER_INSTANCE = 2  # an estimate of how far into a batch its last instance was found
_STATIC_ROUNDS = ((16,), (16, 16))  # the seeds in each batch of each round, with static shapes
_STATIC_KNOWN_COUNT = 8  # more known instances run without CUDA graphs


class FrameSearch:
    """The state of the search of one frame. On a CPU, each network runs only when a stage needs it.

    Args:
        known: where a tracker expects instances.
    """

    def __init__(
        self,
        rgb: Rgb,
        bank: SupportBank,
        extractor: FeatureExtractor,
        sam: Sam,
        *,
        min_evidence: float,
        known: Sequence[Instance] = (),
    ) -> None:
        self._shape, self._bank, self._extractor, self._sam = rgb.shape, bank, extractor, sam
        self._settings, self._min_evidence, self._known = extractor.settings, min_evidence, known
        with profile_stage("cropping"):
            self._image = upload_image(rgb, extractor.device)
            self._image_size = get_image_size(self._image)
            self._known_logits, self._known_model_indices = self._upload_known()
        features = extractor.extract_fused_maps(self._image[None])[0]
        with profile_stage("matching"):
            self._map = SimilarityMap.from_features(features, bank)
            min_relevance = self._settings.min_relevance * min_evidence
            self._is_unvisited = self._map.patches.relevance.flatten() >= min_relevance
        self.batches: list[CandidateBatch] = []  # all that was scored so far

    def find_instances(self, is_active: Callable[[str], bool]) -> list[Instance]:
        """The accepted instances of the objects whose name `is_active`, best first."""
        return self.label_candidates(
            [
                each
                for each in self.find_candidates()
                if is_active(self._bank.models[each.model_index].taught.name) and not each.is_rejected
            ]
        )

    def find_candidates(self) -> list[Candidate]:
        """The accepted masks, best first: the close-up, the known instances, and those found at seeds."""
        if close_up := propose_close_up(self._image, self._map, self._bank, self._settings):
            self._add_close_up(close_up)
        if self._known:
            self._add_known()
        return self._search_seeds()

    def label_candidates(self, candidates: Sequence[Candidate]) -> list[Instance]:
        instances = label_candidates(self._image, self._shape, candidates, self._bank, self._extractor)
        return [
            instance._replace(is_weak=candidate.score < self._min_evidence)
            for candidate, instance in zip(candidates, instances, strict=True)
            if instance
        ]

    def verify_known(self) -> list[bool]:
        """Whether each known instance passes on its own mask. This needs neither SAM nor part labels."""
        crops, scores, model_indices = self._verify_masks(self._known_logits)
        is_same = model_indices == self._known_model_indices
        (scores,) = read_tensors(
            scores.where(is_same & ~self._bank.is_rejected(crops.class_tokens, model_indices), -1)
        )
        extents = (compute_extent(instance.to_mask(self._shape)) for instance in self._known)
        return [
            score + (extent >= MIN_CLOSE_UP_EXTENT) * self._settings.close_up_prior
            >= _KNOWN_EVIDENCE * self._min_evidence
            for score, extent in zip(scores.tolist(), extents, strict=False)
        ]

    def _upload_known(self) -> tuple[Tensor, Tensor]:
        """The known instances' logits (N, h, w), and their objects' indices (N,), or -1 for padding."""
        side, device = self._settings.sam_side // 4, self._image.device
        if not self._known:
            return torch.empty(0, side, side, device=device), torch.empty(0, device=device)
        logits = convert_masks([each.to_mask(self._shape) for each in self._known], side, device)
        indices = {model.taught: index for index, model in enumerate(self._bank.models)}
        model_indices = torch.tensor([indices[each.taught] for each in self._known]).to(device)
        return pad_rows(logits, _STATIC_KNOWN_COUNT), pad_rows(model_indices, _STATIC_KNOWN_COUNT, value=-1)

    @cached_property
    def _sam_embedding(self) -> ImageEmbedding:
        with profile_stage("backbone"):
            return self._sam.encode_image(self._image)

    def _add_close_up(self, close_up: CloseUp) -> None:
        """An accepted close-up leaves only those patches to search that it does not explain."""
        model_index, score, is_valid = close_up.model_index, close_up.context_score, close_up.is_valid
        has_negatives = (self._bank.negative_model_indices == model_index).any()
        needs_crop = is_valid & (has_negatives | (score < _CONCLUSIVE_CONTEXT_SCORE * self._min_evidence))
        bonus, is_rejected = self._settings.close_up_prior * close_up.prior, torch.zeros_like(is_valid)
        if is_possible(needs_crop):
            crops, crop_score, crop_model_index = self._verify_masks(close_up.logits)
            is_other = needs_crop & (crop_model_index != model_index)
            if len(self._bank.models) > 1 and is_possible(is_other):
                self._add_batch(
                    close_up.logits,
                    crops,
                    (crop_score + bonus).clamp_max(_MAX_SCORE),
                    crop_model_index,
                    is_other,
                )
            # A dense mask is rough, which lowers its crop score more than its context score.
            score, is_valid = score.lerp(crop_score, needs_crop / 2), is_valid & ~is_other
            is_rejected = self._bank.is_rejected(crops.class_tokens, model_index)
        score = (score + bonus).clamp_max(_MAX_SCORE)
        self._add_batch(close_up.logits, close_up, score, model_index, is_valid, is_rejected)
        is_explained = torch.cat([each.is_accepted & each.has_template_shape for each in self.batches]).any()
        with profile_stage("proposing"):
            relevance, background = self._map.patches.relevance.flatten(), close_up.keys.background.features
            is_unexplained = relevance >= _MIN_UNEXPLAINED_RELEVANCE * self._min_evidence
            if len(background) and is_possible(is_unexplained & self._is_unvisited):
                similarity = compute_dot_products(self._map.features.flatten(0, 1), background)
                is_unexplained &= self._map.template_similarity.amax(1) > similarity.amax(1)
            self._is_unvisited &= is_unexplained | ~is_explained

    def _add_known(self) -> None:
        """Let SAM outline the known instances that no accepted close-up continues."""
        is_valid = self._known_model_indices >= 0
        for batch in self.batches:
            is_valid &= ~(
                self._match_known(batch.logits, batch.model_indices) & batch.is_accepted[:, None]
            ).any(0)
        if is_possible(is_valid):
            rows, embedding = select_rows(is_valid), self._sam_embedding
            with profile_stage("proposing"):
                logits = refine_masks(self._sam, embedding, self._known_logits[rows] > 0)
            self._add_batch(logits, *self._verify_masks(logits), is_valid[rows])

    def _search_seeds(self) -> list[Candidate]:
        """Add seeds until about `seed_count` in a row give no instance. Returns the instances."""
        candidates, instances = list[Candidate](), list[Candidate]()
        remaining_count, read_count = self._settings.seed_count, 0
        for batch_sizes in _STATIC_ROUNDS if needs_static_shapes(self._image.device) else repeat((1,)):
            for batch_size in batch_sizes:
                self._add_seeds(batch_size)
            remaining_count, previous_count = remaining_count - sum(batch_sizes), len(instances)
            with profile_stage("verifying"):
                if new_candidates := read_candidates(self.batches[read_count:]):
                    candidates += new_candidates
                    instances = suppress_candidates(candidates)
            read_count = len(self.batches)
            if (new_count := len(instances) - previous_count) > 0:
                later_count = max(sum(batch_sizes) - _SEEDS_PER_INSTANCE * new_count, 0)
                remaining_count = self._settings.seed_count - later_count
            if remaining_count <= 0 or len(instances) == MAX_INSTANCES or not is_possible(self._is_unvisited):
                break
        return instances

    def _add_seeds(self, count: int) -> None:
        """Prompt SAM at the `count` most relevant unvisited patches, and verify the most promising masks."""
        if not is_possible(self._is_unvisited):
            return
        embedding = self._sam_embedding
        with profile_stage("proposing"):
            seeds, is_seed, self._is_unvisited = select_seeds(
                self._map.patches, self._is_unvisited, count=count
            )
            proposals = propose_masks(self._sam, embedding, self._map, seeds, self._settings)
            is_new = ~find_duplicates(proposals, [each.logits > 0 for each in self.batches])
            scores = self._map.find_best_templates(proposals.logits > 0)[0]
            is_valid = is_new & is_seed.repeat(len(scores) // count)
            is_valid &= scores >= _MIN_CONTEXT_SCORE * self._min_evidence
            ranks = (scores + _QUALITY_WEIGHT * proposals.quality).where(is_valid, -1)
            order = ranks.topk(min(_CROPS_PER_SEED * count, len(ranks))).indices
            rows = select_rows(is_valid := is_valid[order])
        if is_possible(is_valid):
            logits = proposals.logits[order[rows]]
            self._add_batch(logits, *self._verify_masks(logits), is_valid[rows])

    def _verify_masks(self, logits: Tensor) -> tuple[CropFeatures, Tensor, Tensor]:
        """The crops of `logits` (B, h, w), their scores (B,), and their best objects' indices (B,)."""
        crops = self._extractor.extract_crops(self._image, logits)
        with profile_stage("verifying"):
            return crops, *verify_crops(crops, logits, self._map, self._bank, self._settings)

    @profile_stage("verifying")
    def _add_batch(
        self,
        logits: Tensor,
        source: CropFeatures | CloseUp,
        scores: Tensor,
        model_indices: Tensor,
        is_valid: Tensor,
        is_rejected: Tensor | None = None,
    ) -> None:
        """Keep the scored masks, and search no further on those that are whole instances.

        Args:
            is_valid: (B,), False for padding.
            is_rejected: (B,), if `source` has no class tokens to decide it by.
        """
        is_accepted = scores >= self._min_evidence
        if self._known:
            is_known = self._match_known(logits, model_indices).any(1)
            is_accepted |= is_known & (scores >= _KNOWN_EVIDENCE * self._min_evidence)
        if is_rejected is None:
            assert isinstance(source, CropFeatures)
            is_rejected = self._bank.is_rejected(source.class_tokens, model_indices)
        axis_ratios, is_covered = _measure_masks(logits, self._image_size, grid=self._map.grid)
        is_accepted, has_shape = is_accepted & is_valid, self._bank.matches_shape(axis_ratios, model_indices)
        self._is_unvisited &= ~(is_covered & (is_accepted & has_shape)[:, None]).any(0)
        logits = logits.where(is_valid[:, None, None], -1)  # so that padding duplicates no later proposal
        self.batches.append(
            CandidateBatch(logits, scores, model_indices, is_accepted, is_rejected, has_shape, source)
        )

    def _match_known(self, logits: Tensor, model_indices: Tensor) -> Tensor:
        """(B, N) bool: which masks continue which known instances."""
        ious = compute_overlaps(logits > 0, self._known_logits > 0)[0]
        return (ious > _MIN_KNOWN_IOU) & (model_indices[:, None] == self._known_model_indices)


def convert_masks(masks: Sequence[Mask], side: int, device: torch.device) -> Tensor:
    """Masks of an image's size as logits (N, side, side). A thin mask is kept."""
    coverage = np.array(
        [cv2.resize(mask.astype(np.float32), (side, side), interpolation=cv2.INTER_AREA) for mask in masks]
    )
    return torch.from_numpy(10 * (2 * coverage - coverage.max((1, 2), keepdims=True))).to(device)


@replay_as_graph
def _measure_masks(logits: Tensor, image_size: Tensor, *, grid: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """The axis ratios (B,) of the masks of `logits` (B, h, w), and the patches (B, Q) on or next to them."""
    covered = pool_masks(logits > 0, grid).unflatten(1, grid).float()
    return compute_axis_ratios(logits > 0, image_size), max_pool2d(covered, 3, 1, 1).flatten(1) > 0
