"""From the accepted candidates of a frame to instances with part labels, in one read from the device."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from oiparts_ros.detection.bank import ContextKeys, SupportBank
from oiparts_ros.detection.candidates import Candidate
from oiparts_ros.detection.close_up import CloseUp
from oiparts_ros.detection.exemplars import CONTEXT_SCALE
from oiparts_ros.detection.features import CropFeatures, FeatureExtractor
from oiparts_ros.detection.part_scores import combine_with_proposal, refine_scores, transfer_in_context
from oiparts_ros.detection.result_builder import Instance, rasterize_instance
from oiparts_ros.ops.masks import compute_boxes, keep_main_component, sample_boxes
from oiparts_ros.ops.transfer import upsample_scores
from oiparts_ros.results import Roi
from oiparts_ros.utils.cuda_graphs import replay_as_graph
from oiparts_ros.utils.devices import needs_static_shapes, read_tensors
from oiparts_ros.utils.pixels import get_image_size
from oiparts_ros.utils.profiling import profile_stage

_DETAIL_MULTIPLE, _DETAIL_WEIGHT = 4, 0.67  # of the finer pass; the multiple is of `tokens`
_CROP_SIDE, _MIN_BOX_SIDE = 560, 48  # pixels of an unmasked crop, and of the image region that it shows
_MAX_GAP = 1  # for `keep_main_component`


class _Surroundings(NamedTuple):
    """An unmasked crop around a proposal."""

    box: Tensor  # (2, 2): its corners, as fractions of the image's sides
    pixels: Tensor  # (3, S, S)
    features: Tensor  # (rows, columns, C)


def label_candidates(
    image: Tensor,
    image_shape: tuple[int, ...],
    candidates: Sequence[Candidate],
    bank: SupportBank,
    extractor: FeatureExtractor,
) -> list[Instance | None]:
    """The instance of each candidate, or None if no pixel of it is labeled.

    Args:
        image: from `upload_image`.
        image_shape: that of the original image.
    """
    if not candidates:
        return []
    proposals = [each for each in candidates if isinstance(each.batch.source, CropFeatures)]
    surroundings = iter(_encode_surroundings(image, proposals, extractor))
    outputs: list[Tensor] = []
    for candidate in candidates:
        source, model = candidate.batch.source, bank.models[candidate.model_index]
        if isinstance(source, CloseUp):
            box = torch.arange(2.0, device=image.device)[:, None].repeat(1, 2)
            pixels, scores = image, source.scores
            if model.has_detail:
                scores = _add_detail(image, scores, source.keys, extractor)
        else:
            box, pixels, _ = crop = next(surroundings)
            scores = _score_proposal(candidate, source.select(candidate.row), crop, bank, extractor)
        own_channels = slice(1 + len(model.part_fractions))  # the others are padding
        scores = scores if needs_static_shapes(image.device) else scores[own_channels]
        maps = refine_scores(pixels, scores, extractor.settings, is_coarse=isinstance(source, CloseUp))
        outputs += [box, maps[own_channels]]
    outputs, instances = read_tensors(*outputs), []
    with profile_stage("assembling"):
        for candidate, box, maps in zip(candidates, outputs[::2], outputs[1::2], strict=True):
            model = bank.models[candidate.model_index]
            start, end = (box.numpy() * image_shape[1::-1]).round().astype(int)
            roi = Roi(*start.tolist(), *(end - start).tolist())
            instances.append(
                rasterize_instance(model.taught, maps.numpy(), roi, model.part_fractions, candidate.score)
            )
    return instances


def _score_proposal(
    candidate: Candidate,
    crop: CropFeatures,
    surroundings: _Surroundings,
    bank: SupportBank,
    extractor: FeatureExtractor,
) -> Tensor:
    """The scores over `surroundings` of a candidate whose masked crop is `crop`."""
    with profile_stage("matching"):
        model_index = candidate.batch.model_indices[candidate.row, None]
        template_scores = bank.class_tokens @ crop.class_tokens
        context_keys = bank.select_context_keys(model_index, template_scores)
        crop_keys = bank.select_crop_keys(model_index, template_scores)
    scores = transfer_in_context(surroundings.features, context_keys, config=extractor.settings)
    if bank.models[candidate.model_index].has_detail:
        scores = _add_detail(surroundings.pixels, scores, context_keys, extractor)
    return combine_with_proposal(
        scores, surroundings.box, candidate.logits, crop, crop_keys, config=extractor.settings
    )


def _encode_surroundings(
    image: Tensor, candidates: Sequence[Candidate], extractor: FeatureExtractor
) -> list[_Surroundings]:
    if not candidates:
        return []
    with profile_stage("cropping"):
        image_size = get_image_size(image)
        boxes = torch.cat([_locate_surroundings(each.logits[None], image_size) for each in candidates])
        crops = sample_boxes(image.expand(len(boxes), -1, -1, -1), boxes, _CROP_SIDE)
    return list(map(_Surroundings, boxes, crops, extractor.extract_fused_maps(crops)))


@replay_as_graph
def _locate_surroundings(logits: Tensor, image_size: Tensor) -> Tensor:
    """Square boxes (N, 2, 2) around the masks of `logits` (N, h, w), shifted and clipped to the image."""
    bounds = compute_boxes(keep_main_component(logits > 0, _MAX_GAP))
    sides = (CONTEXT_SCALE * (bounds[:, 1] - bounds[:, 0]) * image_size).amax(1, keepdim=True)
    extents = (sides.clamp_min(_MIN_BOX_SIDE) / image_size).clamp_max(1)
    starts = (bounds.mean(1) - extents / 2).clamp_min(0).minimum(1 - extents)
    return torch.stack([starts, starts + extents], 1)


def _add_detail(image: Tensor, scores: Tensor, keys: ContextKeys, extractor: FeatureExtractor) -> Tensor:
    """Blend `scores` with those of a finer pass, which is mirrored to decorrelate their errors."""
    features = extractor.extract_fused_maps(image[None].flip(3), _DETAIL_MULTIPLE)[0].flip(1)
    detail = transfer_in_context(features, keys, config=extractor.settings)
    return upsample_scores(scores, features.shape[:2]).lerp(detail, _DETAIL_WEIGHT)
