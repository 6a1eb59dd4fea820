"""DINOv2 features, on the fastest runtime for the device."""

import functools
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from oiparts_ros.backbones import PatchGrid
from oiparts_ros.backbones.network import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    NetworkDefinition,
    RuntimeOptions,
    generate_calibration_images,
    load_network,
)
from oiparts_ros.backbones.weights import resolve_model_directory
from oiparts_ros.errors import InputError
from oiparts_ros.settings import Settings
from oiparts_ros.utils import cache


class Dinov2:
    """Both runtimes are fastest on fixed shapes, so an image is padded to a multiple of `settings.tokens`."""

    def __init__(self, settings: Settings, device: torch.device) -> None:
        directory = resolve_model_directory(settings.dinov2_model)
        self._network = load_network(
            lambda: _define_network(directory, settings.final_norm),
            cache.compute_cache_key(cache.fingerprint_directory(directory), settings.final_norm),
            RuntimeOptions(settings.precision, device),
        )
        self._embedding = _PatchEmbedding(**self._network.constants)
        self._token_count = settings.tokens
        self.precision, self.cache_key = self._network.precision, self._network.cache_key
        self.patch_side = self._embedding.patch_side

    def __call__(self, pixels: Tensor, prompt: str) -> Tensor:
        grid = PatchGrid.from_pixels(pixels, self.patch_side)
        patch_count = grid.rows * grid.columns
        # Padding with evenly spaced patches barely changes attention, and needs no attention mask.
        repeats = torch.linspace(0, patch_count - 1, -patch_count % self._token_count, device=pixels.device)
        patch_indices = torch.cat([torch.arange(patch_count, device=pixels.device), repeats.long()])
        _, patches = self.encode_patches(pixels, patch_indices.expand(len(pixels), -1), prompt)
        return patches[:, :patch_count].view(len(pixels), *grid, -1)

    @torch.inference_mode()
    def encode_patches(self, pixels: Tensor, patch_indices: Tensor, prompt: str) -> tuple[Tensor, Tensor]:
        (features,) = self._network(self._embedding.embed_patches(pixels, patch_indices))
        return features[:, 0], features[:, -patch_indices.shape[1] :]


def load_dinov2_model(directory: Path) -> Any:
    """The transformers DINOv2 model in `directory`, in float32."""
    from transformers import AutoModel, logging  # takes seconds, which a warm start avoids

    logging.disable_progress_bar()
    model = (
        AutoModel.from_pretrained(directory, dtype=torch.float32, use_kernels=False)
        .eval()
        .requires_grad_(False)
    )
    if not model.config.model_type.startswith("dinov2"):
        raise InputError(
            f"dinov2_model must name a DINOv2 model, but {directory} holds {model.config.model_type}"
        )
    return model


class _PatchEmbedding:
    """Pixels to tokens, with plain tensors, so that a cached model starts without transformers.

    The argument names are the keys of the cache's files.

    Args:
        projection: (side, side, 3, C), from a patch's pixels to its token.
        positions: (C, rows, columns), added to the patches' tokens.
        prefix: (P, C), the class token and the registers.
    """

    def __init__(self, projection: Tensor, positions: Tensor, prefix: Tensor) -> None:
        self.tensors = {"projection": projection, "positions": positions, "prefix": prefix}
        self.prefix = prefix
        self.patch_side = len(projection)
        self._kernel = projection.flatten(0, 2)
        self._get_positions = functools.lru_cache(maxsize=64)(
            functools.partial(self._interpolate_positions, positions)
        )

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """The embedding of a transformers DINOv2 model, with the pixel normalization folded in."""
        layer = model.embeddings
        patches, position_table = layer.patch_embeddings.projection, layer.position_embeddings[0]
        mean, std = position_table.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None]
        projection = patches.weight.permute(2, 3, 1, 0) / std
        positions = position_table[1:] + patches.bias - (projection * mean).sum((0, 1, 2))
        registers = getattr(layer, "register_tokens", [])
        prefix = torch.cat([layer.cls_token[0] + position_table[:1], *registers])
        square = positions.T.unflatten(1, (round(len(positions) ** 0.5), -1))
        return cls(projection.contiguous(), square.contiguous(), prefix)

    def embed_patches(self, pixels: Tensor, patch_indices: Tensor) -> Tensor:
        """The tokens (B, P + N, C) of the patches (B, N), in row-major order, of `pixels` (B, H, W, 3)."""
        batch_size, side = len(pixels), self.patch_side
        grid = PatchGrid.from_pixels(pixels, side)
        patches = pixels.reshape(batch_size, grid.rows, side, grid.columns, -1).transpose(2, 3)
        batch_indices = torch.arange(batch_size, device=pixels.device)[:, None]
        patches = patches[batch_indices, patch_indices // grid.columns, patch_indices % grid.columns]
        # A convolution is faster, but its rounding depends on the thread count, which int8 layers amplify.
        tokens = patches.flatten(2).float() @ self._kernel + self._get_positions(grid)[patch_indices]
        return torch.cat([self.prefix.expand(batch_size, -1, -1), tokens], dim=1)

    def _interpolate_positions(self, positions: Tensor, grid: PatchGrid) -> Tensor:
        trained_with_antialias = len(self.prefix) > 1  # the models with registers
        interpolated = interpolate(positions[None], grid, mode="bicubic", antialias=trained_with_antialias)
        return interpolated[0].flatten(1).T.contiguous()


class _TransformerBlocks(torch.nn.Module):
    """Tokens (1, N, C) to features (1, N, C). Modifies the layers of `model` in place."""

    def __init__(self, model: Any, *, final_norm: bool) -> None:
        super().__init__()
        self.layers = model.encoder.layer
        self.norm = model.layernorm if final_norm else torch.nn.Identity()
        for layer in self.layers:
            layer.layer_scale1 = _fold_layer_scale(layer.layer_scale1, into=layer.attention.o_proj)
            output_projection = layer.mlp.down_proj if model.config.use_swiglu_ffn else layer.mlp.fc2
            layer.layer_scale2 = _fold_layer_scale(layer.layer_scale2, into=output_projection)

    def forward(self, tokens: Tensor) -> tuple[Tensor]:
        for layer in self.layers:
            tokens = layer(tokens)
        return (self.norm(tokens),)


def _define_network(directory: Path, final_norm: bool) -> NetworkDefinition:
    model = load_dinov2_model(directory)
    embedding = _PatchEmbedding.from_model(model)
    images = [
        torch.from_numpy(image)[None] for image in generate_calibration_images(20 * embedding.patch_side)
    ]
    samples = [(embedding.embed_patches(image, torch.arange(20 * 20)[None]),) for image in images]
    token_axis = {1: torch.export.Dim("tokens", min=2)}
    return NetworkDefinition(
        _TransformerBlocks(model, final_norm=final_norm), samples, (token_axis,), embedding.tensors
    )


def _fold_layer_scale(scale: Any, *, into: torch.nn.Linear) -> torch.nn.Module:
    """Fold a LayerScale into the preceding linear layer, and return its replacement."""
    into.weight.mul_(scale.lambda1[:, None])
    into.bias.mul_(scale.lambda1)
    return torch.nn.Identity()
