"""From a taught view to the features of its instances, each in several augmentations."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import avg_pool2d

from oiparts_ros.arrays import BACKGROUND, UNLABELED, Labels, Mask, Rgb, compute_part_mask
from oiparts_ros.backbones import PatchGrid
from oiparts_ros.backbones.sam import BOX_END, BOX_START, FOREGROUND_POINT, ImageEmbedding, Sam
from oiparts_ros.detection.features import FeatureExtractor
from oiparts_ros.geometry.rois import (
    compute_roi,
    expand_roi,
    group_components,
    pool_labels,
)
from oiparts_ros.library.objects import View
from oiparts_ros.ops.masks import compute_axis_ratios, get_grid_side, sample_boxes
from oiparts_ros.settings import Settings
from oiparts_ros.utils.pixels import get_image_size, upload_image
from oiparts_ros.utils.resizing import limit_image_size

FEATURE_VERSION = 7  # increment it with any change to what `extract_view_features` returns
PROMPT_KEY_COUNT = 48

_SMALL_PART_FRACTION = 0.04  # of its object
CONTEXT_SCALE = 1.5  # an unmasked crop's side over its object's
_MIN_ZOOM = 1.3  # below it, the whole image serves as the unmasked crop
_MAX_SIDE = 896
_MAX_INSTANCES = 4
_MIN_INSTANCE_WIDTH = 1 / 56  # of its crop's longer side
_MIN_INSTANCE_FRACTION = 0.15  # of the largest instance
_MIN_UNLABELED_FRACTION = 1.0  # of the labeled area, for an enclosing object to count
_MAX_UNLABELED_FRACTION = 5.0  # likewise, for the labeled area to count as well
_MIN_ENCLOSING_QUALITY, _MIN_ENCLOSING_OVERLAP = 0.9, 0.7
_MAX_BORDER_CONTACT = 0.1  # of the image's perimeter; a mask with more is a table or a wall
_MIN_COVERAGE = 0.3  # of a patch on the object, relative to the best covered one


class Augmentation(NamedTuple):
    degrees: int
    is_mirrored: bool


_AUGMENTATIONS = (
    Augmentation(0, False),
    Augmentation(0, True),
    Augmentation(90, False),
    Augmentation(270, False),
    Augmentation(45, True),
    Augmentation(225, True),
)


class ViewFeatures(NamedTuple):
    """A template is one of T combinations of an instance and an augmentation.

    Features are float16, as they are cached. `context_labels` have the background in column 0, and then the
    view's P parts. The field names are the keys of the cache's files.
    """

    context_keys: Tensor  # (K, C): patches of the unmasked crops
    context_labels: Tensor  # (K, 1 + P)
    context_foreground: Tensor  # (K,) bool
    context_counts: Tensor  # (T,): how many of those keys each template has
    prompt_keys: Tensor  # (T, PROMPT_KEY_COUNT, C): a sample of each template's context keys
    axis_ratios: Tensor  # (T,): of the masks
    class_tokens: Tensor  # (T, C): of the masked crops
    crop_keys: Tensor  # (T, N, C)
    crop_indices: Tensor  # (T, N): where those patches lie in the crop
    crop_labels: Tensor  # (T, N, 2): each patch's coverage by the object, without a part and with one


def needs_detail(view: View, settings: Settings) -> bool:
    """Whether `settings.detail` asks for a finer pass on the object in `view`."""
    areas = [area for area in view.areas.values() if area]
    has_small_part = min(areas) < _SMALL_PART_FRACTION * sum(areas)
    return {"never": False, "small_parts": has_small_part, "always": True}[settings.detail]


def select_foreground(coverage: Tensor) -> Tensor:
    """Which patches count as on the object, given their `coverage` (..., N)."""
    return coverage > _MIN_COVERAGE * coverage.amax(-1, keepdim=True)


@torch.inference_mode()
def extract_view_features(view: View, extractor: FeatureExtractor, sam: Sam) -> ViewFeatures:
    """The features, on the host, of each instance in `view` under each augmentation."""
    templates: list[ViewFeatures] = []
    has_detail = needs_detail(view, extractor.settings)
    for instance in _complete_instances(view, islice(find_view_instances(view), _MAX_INSTANCES), sam):
        rgb, labels, mask = _crop_to_instance(view, instance)
        for augmentation in _AUGMENTATIONS[: None if extractor.settings.augment else 1]:
            template = _extract_template(
                *_augment_crop(rgb, labels, mask, augmentation),
                len(view.parts),
                extractor,
                has_detail=has_detail and not augmentation.degrees,  # upright keys are enough for detail
            )
            templates.append(template)
    return ViewFeatures(*(torch.cat(column).cpu() for column in zip(*templates, strict=True)))


def find_view_instances(view: View) -> Iterator[Mask]:
    """The instances in `view`, largest first: the separate regions that repeat its dominant part."""
    small = _downscale_labels(view.labels, 256)
    regions = group_components(compute_part_mask(small))
    dominant_parts = [np.bincount(small[region]).argmax() for region in regions]
    seeds = [
        region
        for region, part in zip(regions, dominant_parts, strict=True)
        if part == dominant_parts[0] and region.sum() >= _MIN_INSTANCE_FRACTION * regions[0].sum()
    ]
    distances = [cv2.distanceTransform((~seed).view(np.uint8), cv2.DIST_L2, 3) for seed in seeds]
    nearest: Labels = np.argmin(distances, axis=0).astype(np.uint8)
    nearest = cv2.resize(nearest, view.labels.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    masks = (compute_part_mask(view.labels) & (nearest == index) for index in range(len(seeds)))
    return (mask for mask in masks if mask.any())


def _complete_instances(view: View, instances: Iterable[Mask], sam: Sam) -> Iterator[Mask]:
    """The masks to verify proposals against: each instance, or the object of which it is only a part.

    A mug's handle without its mug resembles any small blob. But SAM may also join a whole object with its
    neighbor, so a large instance is always kept, and one with several parts is taken to be whole.
    """
    embedding = sam.encode_image(upload_image(view.rgb, sam.device))
    for instance in instances:
        unlabeled = _find_enclosing_object(instance, sam, embedding) & (view.labels == BACKGROUND)
        unlabeled_fraction = unlabeled.sum() / instance.sum()
        is_small = unlabeled_fraction > _MAX_UNLABELED_FRACTION
        has_one_part = len(np.unique(view.labels[instance])) == 1
        if is_small or (has_one_part and unlabeled_fraction > _MIN_UNLABELED_FRACTION):
            yield unlabeled | instance
        if not is_small:
            yield instance


def _find_enclosing_object(instance: Mask, sam: Sam, embedding: ImageEmbedding) -> Mask:
    """SAM's largest mask at the center of `instance`, if a box prompt confirms it; otherwise `instance`."""
    size = np.array(instance.shape[::-1])
    x, y = cv2.minMaxLoc(cv2.distanceTransform(instance.view(np.uint8), cv2.DIST_L2, 3))[3]

    def predict_masks(points: ArrayLike, point_types: list[int]) -> tuple[list[Mask], Tensor]:
        logits, quality = sam.predict_masks(
            embedding, embedding[0].new_tensor(np.divide(points, size))[None], point_types
        )
        return [cv2.resize(each, size.tolist()) > 0 for each in logits[0].cpu().numpy()], quality[0]

    largest = max(predict_masks([(x, y)], [FOREGROUND_POINT])[0], key=np.count_nonzero)
    _, components = cv2.connectedComponents((largest | instance).view(np.uint8))
    candidate = components == components[y, x]
    masks, quality = predict_masks(
        np.cumsum(np.reshape(compute_roi(candidate), (2, 2)), 0), [BOX_START, BOX_END]
    )
    mask = masks[int(quality.argmax())]
    is_confirmed = (
        quality.max() > _MIN_ENCLOSING_QUALITY
        and (mask & candidate).sum() > _MIN_ENCLOSING_OVERLAP * (mask | candidate).sum()
        and mask[instance].mean() > _MIN_ENCLOSING_OVERLAP
        and np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]]).mean() < _MAX_BORDER_CONTACT
    )
    return mask if is_confirmed else instance


def _crop_to_instance(view: View, mask: Mask) -> tuple[Rgb, Labels, Mask]:
    roi = expand_roi(compute_roi(mask), CONTEXT_SCALE, mask.shape)
    crop = roi.slices if roi.width * roi.height * _MIN_ZOOM**2 <= mask.size else np.s_[:, :]
    labels = np.where(compute_part_mask(view.labels[crop]) & ~mask[crop], UNLABELED, view.labels[crop])
    small_labels = _downscale_labels(labels, _MAX_SIDE)
    small_mask = _downscale_labels(mask[crop].view(np.uint8), _MAX_SIDE) > 0
    return limit_image_size(view.rgb[crop], _MAX_SIDE), *_dilate_thin_instance(small_labels, small_mask)


def _dilate_thin_instance(labels: Labels, mask: Mask) -> tuple[Labels, Mask]:
    """Dilate an instance that is narrower than the sampling step of its masked crop, and would vanish."""
    width = 2 * round(max(mask.shape) * _MIN_INSTANCE_WIDTH / 2) + 1
    kernel = np.ones((width, width), np.uint8)
    if cv2.erode(mask.view(np.uint8), kernel, borderValue=(0,)).any():
        return labels, mask
    dilate = partial(cv2.dilate, kernel=kernel, iterations=2)  # at the image's edge it grows on one side only
    widened = dilate(labels * (mask & compute_part_mask(labels)))
    return np.where(widened > 0, widened, labels), dilate(mask.view(np.uint8)) > 0


def _downscale_labels(labels: Labels, side: int) -> Labels:
    """Downscale `labels`. Unlike nearest-neighbor sampling, this keeps a part that is only a few pixels."""
    small = limit_image_size(labels, side)
    for value in set(np.flatnonzero(np.bincount(labels.ravel()))) - set(np.unique(small)) - {BACKGROUND}:
        rows, columns = np.nonzero(labels == value)
        small[rows * small.shape[0] // labels.shape[0], columns * small.shape[1] // labels.shape[1]] = value
    return small


def _augment_crop(
    rgb: Rgb, labels: Labels, mask: Mask, augmentation: Augmentation
) -> tuple[Rgb, Labels, Mask]:
    height, width = labels.shape
    matrix = cv2.getRotationMatrix2D((0, 0), augmentation.degrees, 1)
    matrix[0] *= -1 if augmentation.is_mirrored else 1
    size = np.sqrt(matrix[:, :2] ** 2 @ (width**2, height**2)).round().astype(int)
    matrix[:, 2] = (size - 1) / 2 - matrix[:, :2] @ ((width - 1) / 2, (height - 1) / 2)
    return (
        cv2.warpAffine(rgb, matrix, size.tolist(), borderMode=cv2.BORDER_REPLICATE),
        cv2.warpAffine(
            labels, matrix, size.tolist(), flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE
        ),
        cv2.warpAffine(mask.view(np.uint8) * 255, matrix, size.tolist()) > 127,
    )


def _extract_template(
    rgb: Rgb, labels: Labels, mask: Mask, part_count: int, extractor: FeatureExtractor, *, has_detail: bool
) -> ViewFeatures:
    image = upload_image(rgb, device := extractor.device)
    features = extractor.extract_fused_maps(image[None], 2 if has_detail else 1)[0]
    grid = PatchGrid(*features.shape[:2])
    soft_labels = pool_labels(labels, range(1 + part_count), grid)
    coverage = soft_labels[..., 1:].sum(-1)
    is_kept = cv2.dilate(coverage, np.ones((3, 3))) > 0
    is_kept[::2, ::2] = True  # far from the object, neighboring patches are redundant
    is_kept &= (coverage > 0) | (soft_labels[..., 0] > 0.5)
    kept = torch.tensor(is_kept.ravel(), device=device)
    keys, key_labels = features.flatten(0, 1).half(), torch.tensor(soft_labels, device=device).flatten(0, 1)
    is_foreground = select_foreground(key_labels[:, 1:].sum(1))
    mask_coverage = torch.tensor(pool_labels(mask.view(np.uint8), [1], grid).ravel(), device=device)
    quantiles = (torch.arange(PROMPT_KEY_COUNT, device=device) + 0.5) / PROMPT_KEY_COUNT
    cumulative = (mask_coverage.square() + 1e-9).cumsum(0)
    samples = torch.searchsorted(cumulative, quantiles * cumulative[-1])

    has_part = compute_part_mask(labels)
    one_hot = torch.tensor(np.array([mask & ~has_part, mask & has_part]), device=device)
    crops = extractor.extract_crops(image, one_hot.any(0)[None].float() - 0.5)
    pooled = avg_pool2d(
        sample_boxes(one_hot[None].float(), crops.boxes, 4 * get_grid_side(crops.patches.shape[1])), 4
    )
    return ViewFeatures(
        keys[kept],
        key_labels[kept],
        is_foreground[kept],
        kept.sum()[None],
        keys[None, samples],
        compute_axis_ratios(one_hot.any(0)[None], get_image_size(image)),
        crops.class_tokens.half(),
        crops.patches.half(),
        crops.patch_indices,
        pooled.flatten(2)[:, :, crops.patch_indices[0]].mT,
    )
