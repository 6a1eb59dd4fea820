"""A PyTorch module on the fastest runtime of a device: OpenVINO on the CPU, CUDA graphs on a GPU."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
import torch
from torch import Tensor

from oiparts_ros.arrays import Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.utils import cache
from oiparts_ros.utils.cuda_graphs import replay_as_graph
from oiparts_ros.utils.devices import pad_rows
from oiparts_ros.utils.resizing import resize_image

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)

# Resolved by name, so that OpenVINO is not imported on a GPU.
_RUNTIMES = {
    "cpu": "oiparts_ros.backbones.openvino_runtime:OpenVinoNetwork",
    "cuda": "oiparts_ros.backbones.network:CudaNetwork",
}


@dataclass(frozen=True)
class NetworkDefinition:
    """The input of a runtime's compilation.

    Attributes:
        module: maps float tensors with a leading batch axis to a tuple of such tensors.
        samples: inputs with a batch size of 1, for tracing and for 8-bit calibration.
        dynamic_shapes: the axes whose length varies, in the form of `torch.export.export`.
        constants: tensors that the caller needs, cached so that a warm start skips transformers.
    """

    module: torch.nn.Module
    samples: Sequence[tuple[Tensor, ...]]
    dynamic_shapes: Any = None
    constants: dict[str, Tensor] = field(default_factory=dict)


class RuntimeOptions(NamedTuple):
    precision: str  # a value of the `precision` setting
    device: torch.device
    has_many_shapes: bool = False  # compile once for all input shapes, although each call is then slower


class Network(Protocol):
    """A compiled module. It is thread-safe."""

    precision: str
    cache_key: str  # changes whenever the outputs would
    constants: Mapping[str, Tensor]

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Run a batch, with float32 outputs. An input with a batch size of 1 is broadcast."""


class CudaNetwork:
    """Half precision and CUDA graphs. Batches are padded to a power of two, so that few graphs suffice."""

    def __init__(
        self, define: Callable[[], NetworkDefinition], source_key: str, options: RuntimeOptions
    ) -> None:
        precision, device = options.precision, options.device
        if precision == "int8":
            raise InputError("precision int8 is for the CPU; on CUDA use auto, half or float32")
        self.precision = "float32" if precision == "float32" else "float16"
        self.cache_key = cache.compute_cache_key(source_key, "cuda", self.precision)
        definition, dtype = define(), getattr(torch, self.precision)
        self.constants = {name: tensor.to(device) for name, tensor in definition.constants.items()}
        module = definition.module.to(device, dtype)
        self._run = replay_as_graph(
            lambda *inputs: tuple(output.float() for output in module(*(each.to(dtype) for each in inputs)))
        )

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        batch_size = max(map(len, inputs))
        padded_size = 1 << (batch_size - 1).bit_length()
        outputs = self._run(*(each if len(each) == 1 else pad_rows(each, padded_size) for each in inputs))
        return tuple(output[:batch_size] for output in outputs)


def load_network(
    define: Callable[[], NetworkDefinition], source_key: str, options: RuntimeOptions
) -> Network:
    """Compile a network, or load it from the cache.

    Args:
        define: builds the definition; not called on a cache hit.
        source_key: changes whenever the definition would.
    """
    network: Network = pkgutil.resolve_name(_RUNTIMES[options.device.type])(define, source_key, options)
    return network


def generate_calibration_images(side: int) -> Iterator[Rgb]:
    """Synthetic `side` x `side` images of overlapping ellipses (the dead leaves model)."""
    generator = np.random.default_rng(0)
    for shape_count, blur_sigma in (
        (3, 0.6),
        (10, 2),
        (30, 1),
        (100, 0.5),
        (300, 3),
        (1000, 0.7),
        (3000, 0.4),
        (6, 1),
    ):
        image: Rgb = np.full((280, 280, 3), generator.uniform(0, 255, 3), np.float32)
        for _ in range(shape_count):
            extent = np.minimum(generator.pareto(2, 2) + 0.3, 4) * 250 / shape_count**0.5
            box = (generator.uniform(0, 280, 2).tolist(), extent.tolist(), generator.uniform(0, 180))
            cv2.ellipse(image, box, (generator.uniform(0, 255) + generator.normal(0, 40, 3)).tolist(), -1)
        shading = cv2.resize(generator.normal(0, 15, (6, 6, 1)), (280, 280), interpolation=cv2.INTER_CUBIC)
        image = cv2.GaussianBlur(
            image + shading[..., None] + generator.normal(0, 5, image.shape), (0, 0), blur_sigma
        )
        yield resize_image(image.clip(0, 255).astype(np.uint8), side, side)
