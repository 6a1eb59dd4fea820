"""Segment Anything 2.1: masks from points and boxes."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from oiparts_ros.backbones.network import (
    Network,
    NetworkDefinition,
    RuntimeOptions,
    generate_calibration_images,
    load_network,
)
from oiparts_ros.backbones.sam_modules import ImageEncoder, MaskDecoder, MaskEncoder
from oiparts_ros.backbones.weights import resolve_model_directory
from oiparts_ros.errors import InputError
from oiparts_ros.settings import Settings
from oiparts_ros.utils import cache
from oiparts_ros.utils.devices import choose_device
from oiparts_ros.utils.pixels import resize_pixels

BACKGROUND_POINT, FOREGROUND_POINT, BOX_START, BOX_END, _PADDING_POINT = range(5)
_MODULE_VERSION = 3  # increment it with any change to what the modules compute

type ImageEmbedding = tuple[Tensor, ...]


class Sam:
    """SAM at an input resolution of `side` x `side` pixels, a multiple of 32.

    Args:
        is_interactive: whether prompts have any number of points and can refine a mask, as clicks do.
    """

    def __init__(self, settings: Settings, *, is_interactive: bool = False) -> None:
        self.side, self.device = settings.sam_side, choose_device(settings.device)
        directory = resolve_model_directory(settings.sam_model)
        load_model = functools.cache(lambda: load_sam_model(directory, self.side))
        source_key = cache.compute_cache_key(
            cache.fingerprint_directory(directory), self.side, _MODULE_VERSION
        )

        def load_module(define: Callable[[Any, int], NetworkDefinition], options: RuntimeOptions) -> Network:
            return load_network(
                lambda: define(load_model(), self.side), f"{source_key}.{define.__name__}", options
            )

        float_options = RuntimeOptions("float32" if settings.precision == "float32" else "half", self.device)
        self._encoder = load_module(_define_encoder, RuntimeOptions(settings.precision, self.device))
        self._mask_encoder = load_module(_define_mask_encoder, float_options) if is_interactive else None
        self._decoder = load_module(_define_decoder, float_options._replace(has_many_shapes=is_interactive))
        self._one_hot_types = torch.eye(_PADDING_POINT + 1, device=self.device).unbind()
        self.cache_key = self._encoder.cache_key

    def encode_image(self, image: Tensor) -> ImageEmbedding:
        """The features of `image` (3, H, W), resized to `side` x `side`, for `predict_masks`."""
        return self._encoder(resize_pixels(image[None], self.side, self.side))

    def predict_masks(
        self,
        embedding: ImageEmbedding,
        points: Tensor,
        point_types: Sequence[int],
        previous_logits: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Decode B prompts of P points each.

        Args:
            points: (B, P, 2) x and y, as fractions of the image's sides.
            point_types: P values such as `FOREGROUND_POINT`.
            previous_logits: (B, side / 4, side / 4) of the masks to refine; only if `is_interactive`.

        Returns:
            Logits (B, 4, side / 4, side / 4) and predicted IoUs (B, 4).
        """
        fine, medium, coarse = embedding
        if previous_logits is not None:
            assert self._mask_encoder
            coarse = coarse + self._mask_encoder(previous_logits)[0]
        types = torch.stack([self._one_hot_types[each] for each in (*point_types, _PADDING_POINT)])
        logits, ious = self._decoder(fine, medium, coarse, pad(points, (0, 0, 0, 1)), types[None])
        return logits, ious


def load_sam_model(directory: Path, side: int) -> Any:
    """The transformers model for images of `side` x `side` pixels."""
    from transformers import Sam2Config, Sam2Model, logging  # takes seconds, which a warm start avoids

    logging.disable_progress_bar()
    config = Sam2Config.get_config_dict(directory)[0]
    if not config["model_type"].startswith("sam2"):
        raise InputError(f"sam_model must name a SAM 2 model, but {directory} holds {config['model_type']}")
    config["vision_config"]["backbone_feature_sizes"] = [[side // stride] * 2 for stride in (4, 8, 16)]
    config["prompt_encoder_config"]["image_size"] = side
    model = Sam2Model.from_pretrained(
        directory, config=Sam2Config.from_dict(config | {"model_type": "sam2"}), use_kernels=False
    )
    return model.eval().requires_grad_(False)


def _define_encoder(model: Any, side: int) -> NetworkDefinition:
    samples = [(torch.tensor(image).float()[None],) for image in generate_calibration_images(side)]
    return NetworkDefinition(ImageEncoder(model, side), samples)


def _define_mask_encoder(model: Any, side: int) -> NetworkDefinition:
    return NetworkDefinition(MaskEncoder(model), [(torch.zeros(1, side // 4, side // 4),)])


def _define_decoder(model: Any, side: int) -> NetworkDefinition:
    features = (
        torch.zeros(1, (side // stride) ** 2, model.hidden_dim // divisor)
        for stride, divisor in ((4, 8), (8, 4), (16, 1))
    )
    point_axis = {1: torch.export.Dim("points", min=2)}
    sample = *features, torch.zeros(1, 3, 2), torch.zeros(1, 3, _PADDING_POINT + 1)
    return NetworkDefinition(MaskDecoder(model), [sample], (None, None, None, point_axis, point_axis))
