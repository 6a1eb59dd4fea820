"""Feature extraction from whole images and masked crops, with the configured backbones."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from oiparts_ros.backbones import Backbone, PatchGrid
from oiparts_ros.library.catalog import Catalog
from oiparts_ros.ops.masks import crop_masks
from oiparts_ros.ops.transfer import fuse_features
from oiparts_ros.settings import Settings
from oiparts_ros.utils.devices import choose_device
from oiparts_ros.utils.pixels import resize_pixels
from oiparts_ros.utils.profiling import profile_stage


class CropFeatures(NamedTuple):
    """B masked crops. The first three fields are those of `MaskedCrops`."""

    boxes: Tensor
    patch_indices: Tensor
    coverage: Tensor
    class_tokens: Tensor  # (B, C) with unit length
    patches: Tensor  # (B, N, C) with unit length

    def select(self, index: int) -> "CropFeatures":
        """The crop at `index`, without the batch axis."""
        return CropFeatures(*(each[index] for each in self))


@dataclass(frozen=True)
class FeatureExtractor:
    """Equal extractors give equal features."""

    settings: Settings
    backbones: tuple[Backbone, ...]
    prompt: str = "an object"

    def with_catalog(self, catalog: Catalog) -> Self:
        """An extractor with the text prompt for `catalog`. It changes only if a backbone reads it."""
        is_named = len(catalog.objects) == 1 and "diffusion" in self.settings.backbones
        return replace(self, prompt=next(iter(catalog.objects)) if is_named else FeatureExtractor.prompt)

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.settings.device)

    def extract_maps(self, images: Tensor, multiple: int = 1) -> list[Tensor]:
        """Each backbone's features (B, rows, columns, C_i), on `multiple` times `settings.tokens` patches.

        Args:
            images: (B, 3, H, W), each from `upload_image`.
        """
        height, width = images.shape[2:] if self.settings.keep_aspect else (1, 1)
        rows, columns = PatchGrid.from_image_size(height, width, self.settings.tokens * multiple)
        with profile_stage("backbone"):
            return [
                each(resize_pixels(images, rows * each.patch_side, columns * each.patch_side), self.prompt)
                for each in self.backbones
            ]

    def extract_fused_maps(self, images: Tensor, multiple: int = 1) -> Tensor:
        """The fused features (B, rows, columns, C) of all backbones, with unit length."""
        return normalize(fuse_features(self.extract_maps(images, multiple)), dim=-1)

    def extract_crops(self, image: Tensor, logits: Tensor) -> CropFeatures:
        """The fused features of masks without their background.

        Args:
            image: from `upload_image`.
            logits: (B, h, w) over the whole image, positive inside each mask.
        """
        with profile_stage("cropping"):
            crops = crop_masks(
                image,
                logits,
                patch_count=self.settings.crop_tokens,
                patch_side=self.backbones[-1].patch_side,
            )
        with profile_stage("backbone"):
            outputs = [
                each.encode_patches(crops.pixels, crops.patch_indices, self.prompt) for each in self.backbones
            ]
        class_tokens, patches = (
            normalize(fuse_features(column), dim=-1) for column in zip(*outputs, strict=True)
        )
        return CropFeatures(crops.boxes, crops.patch_indices, crops.coverage, class_tokens, patches)
