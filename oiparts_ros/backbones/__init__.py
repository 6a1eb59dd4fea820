"""Feature maps from images. A new backbone is one file and one row of `_BACKBONES`."""

import pkgutil
from typing import NamedTuple, Protocol, Self

import torch

from oiparts_ros.backbones.sam import Sam
from oiparts_ros.backbones.weights import DIFFUSION_FILES, TRANSFORMERS_FILES
from oiparts_ros.settings import Settings
from oiparts_ros.utils.devices import choose_device

# Resolved by name, so that a backbone's libraries are imported only when it is used.
_BACKBONES = {
    "dinov2": "oiparts_ros.backbones.dinov2:Dinov2",
    "diffusion": "oiparts_ros.backbones.diffusion:StableDiffusion",
}


class PatchGrid(NamedTuple):
    rows: int
    columns: int

    @classmethod
    def from_image_size(cls, height: int, width: int, tokens: int) -> Self:
        """At most `tokens` patches, as square as they can be on an image of this size."""
        rows = min(max(round((tokens * height / width) ** 0.5), 1), tokens)
        return cls(rows, tokens // rows)

    @classmethod
    def from_pixels(cls, pixels: torch.Tensor, patch_side: int) -> Self:
        """The patches of `pixels` (B, H, W, 3)."""
        return cls(pixels.shape[1] // patch_side, pixels.shape[2] // patch_side)


class Backbone(Protocol):
    @property
    def precision(self) -> str:
        """The numeric precision, for reports."""

    @property
    def cache_key(self) -> str:
        """Changes whenever the features would, so that they can be cached."""

    @property
    def patch_side(self) -> int:
        """The side of a patch, in pixels."""

    def encode_patches(
        self, pixels: torch.Tensor, patch_indices: torch.Tensor, prompt: str
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Like `__call__`, for the patches that `patch_indices` (B, N) gives in row-major order.

        Returns:
            A descriptor of each crop (B, C), and the features of those patches (B, N, C).
        """

    def __call__(self, pixels: torch.Tensor, prompt: str) -> torch.Tensor:
        """The float32 features (B, rows, columns, C) of all patches.

        Args:
            pixels: (B, H, W, 3) from 0 to 255, where H and W are multiples of `patch_side`.
            prompt: what the images show ("mug", "an object"), for text-conditioned backbones.
        """


class Models(NamedTuple):
    """The loaded networks, which segmenters with the same model settings can share."""

    backbones: tuple[Backbone, ...]
    sam: Sam | None  # None for the published method


def load_backbones(settings: Settings) -> tuple[Backbone, ...]:
    device = choose_device(settings.device)
    return tuple(pkgutil.resolve_name(_BACKBONES[name])(settings, device) for name in settings.backbones)


def load_sam(settings: Settings) -> Sam | None:
    return None if settings.finder == "published" else Sam(settings)


def load_models(settings: Settings) -> Models:
    return Models(load_backbones(settings), load_sam(settings))


def list_required_models(settings: Settings) -> dict[str, tuple[str, ...]]:
    """The files of each model: those of the backbones, and then SAM, for proposals and clicks."""
    backbones = {
        "dinov2": (settings.dinov2_model, TRANSFORMERS_FILES),
        "diffusion": (settings.diffusion_model, DIFFUSION_FILES),
    }
    return dict(backbones[name] for name in settings.backbones) | {settings.sam_model: TRANSFORMERS_FILES}
