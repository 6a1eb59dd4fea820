"""Stable Diffusion's U-Net as a feature extractor, as the paper takes it from SD-DINO."""

import functools
import threading
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from oiparts_ros.backbones import PatchGrid
from oiparts_ros.backbones.weights import DIFFUSION_FILES, resolve_model_directory
from oiparts_ros.errors import UnavailableError
from oiparts_ros.settings import Settings
from oiparts_ros.utils import cache

_PATCH_SIDE = 16  # the VAE downsamples by 8, and the finest feature layer by another 2
_TIMESTEP = 100
_FEATURE_LAYERS = ("up_blocks.0.resnets.1", "up_blocks.1.attentions.1", "up_blocks.2.attentions.1")


class StableDiffusion:
    """Concatenates the outputs of three U-Net layers, resized to the grid: 3200 channels in version 1.5."""

    patch_side = _PATCH_SIDE

    def __init__(self, settings: Settings, device: torch.device) -> None:
        self._device = device
        use_half = device.type == "cuda" and settings.precision != "float32"
        self._dtype = torch.float16 if use_half else torch.float32
        self._hook_lock = threading.Lock()  # forward hooks fire for every thread's pass
        self._get_prompt_embedding = functools.lru_cache(maxsize=128)(self._encode_prompt)
        try:
            self._load_pipeline(settings.diffusion_model)
        except ImportError as error:
            raise UnavailableError(
                f'the diffusion backbone needs diffusers: pip install "oiparts-ros[paper]" ({error})'
            ) from None
        except (UnavailableError, OSError, ValueError) as error:
            raise UnavailableError(
                f"the Stable Diffusion weights {settings.diffusion_model!r} are not available. Fetch them "
                "with `oiparts download --preset paper`, or set diffusion_model to a directory with a "
                "diffusers pipeline of version 1.5; to run without them, set backbones to dinov2.\n"
                f"Cause: {error}"
            ) from None

    @property
    def precision(self) -> str:
        return str(self._dtype).removeprefix("torch.")

    @torch.inference_mode()
    def __call__(self, pixels: Tensor, prompt: str) -> Tensor:
        return torch.stack([self._encode_image(image, prompt) for image in pixels.split(1)])

    def encode_patches(self, pixels: Tensor, patch_indices: Tensor, prompt: str) -> tuple[Tensor, Tensor]:
        """The U-Net cannot skip patches and has no class token, so the descriptor is the patches' mean."""
        patches = self(pixels, prompt).flatten(1, 2).take_along_dim(patch_indices[..., None], 1)
        return patches.mean(1), patches

    def _encode_image(self, pixels: Tensor, prompt: str) -> Tensor:
        """The features (rows, columns, C) of `pixels` (1, H, W, 3)."""
        batch = (pixels.permute(0, 3, 1, 2) / 127.5 - 1).to(self._dtype)
        latents = self._vae.encode(batch).latent_dist.mean * self._vae.config.scaling_factor
        # Sampled on the CPU, so that every device adds the same noise.
        noise = torch.randn(latents.shape, generator=torch.Generator().manual_seed(0)).to(latents)
        noisy_latents = self._scheduler.add_noise(latents, noise, torch.tensor([_TIMESTEP]))
        with self._hook_lock:
            activations = extract_activations(self._unet, noisy_latents, self._get_prompt_embedding(prompt))
        grid = PatchGrid.from_pixels(pixels, _PATCH_SIDE)
        maps = [interpolate(activation.float(), grid, mode="bilinear")[0] for activation in activations]
        return torch.cat(maps).permute(1, 2, 0)

    def _load_pipeline(self, model: str) -> None:
        from diffusers import AutoencoderKL, DDPMScheduler, UNet2DConditionModel
        from transformers import CLIPTextModel, CLIPTokenizer

        directory = resolve_model_directory(model, DIFFUSION_FILES)
        self.cache_key = cache.compute_cache_key(cache.fingerprint_directory(directory), self.precision)

        def load_component(model_class: Any, name: str) -> Any:
            component = model_class.from_pretrained(
                directory, subfolder=name, dtype=self._dtype, use_safetensors=True, local_files_only=True
            )
            return component.to(self._device).eval()

        self._unet = load_component(UNet2DConditionModel, "unet")
        self._vae = load_component(AutoencoderKL, "vae")
        self._text_encoder = load_component(CLIPTextModel, "text_encoder")
        self._tokenizer = CLIPTokenizer.from_pretrained(directory, subfolder="tokenizer")
        self._scheduler = DDPMScheduler.from_pretrained(directory, subfolder="scheduler")
        del self._vae.decoder  # never run

    def _encode_prompt(self, prompt: str) -> Tensor:
        length = self._text_encoder.config.max_position_embeddings
        tokens = self._tokenizer(
            f"a photo of {prompt}",
            padding="max_length",
            max_length=length,
            truncation=True,
            return_tensors="pt",
        )
        encoded: Tensor = self._text_encoder(tokens.input_ids.to(self._device)).last_hidden_state
        return encoded


def extract_activations(unet: torch.nn.Module, latents: Tensor, prompt: Tensor) -> list[Tensor]:
    """The (1, C, H, W) outputs of the feature layers. The layers after the last of them are not run."""
    activations: list[Tensor] = []

    def record_output(_module: torch.nn.Module, _inputs: object, output: Tensor | tuple[Tensor]) -> None:
        activations.append(output[0] if isinstance(output, tuple) else output)
        if len(activations) == len(_FEATURE_LAYERS):
            raise _EarlyExitError

    with ExitStack() as hooks, suppress(_EarlyExitError):
        for name in _FEATURE_LAYERS:
            hooks.enter_context(unet.get_submodule(name).register_forward_hook(record_output))
        unet(latents, _TIMESTEP, encoder_hidden_states=prompt)
    return activations


class _EarlyExitError(Exception):
    """Ends the U-Net's pass early."""
