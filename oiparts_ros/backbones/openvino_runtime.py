"""Networks on the CPU: converted and compiled for OpenVINO once, and then loaded from the cache."""

import functools
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from oiparts_ros.backbones import int8
from oiparts_ros.backbones.network import NetworkDefinition, RuntimeOptions
from oiparts_ros.backbones.openvino_import import openvino
from oiparts_ros.utils import cache
from oiparts_ros.utils.cancellation import raise_if_cancelled

_CONVERSION_VERSION = 3  # increment it with any change to what `_convert_network` writes
_MAX_COMPILED_SHAPES = 6


class OpenVinoNetwork:
    """Runs a batch one item at a time, which is no slower on a CPU and needs fewer compiled shapes."""

    def __init__(
        self, define: Callable[[], NetworkDefinition], source_key: str, options: RuntimeOptions
    ) -> None:
        core, precision = openvino.Core(), options.precision
        self._has_many_shapes = options.has_many_shapes
        is_quantized = precision in ("auto", "int8")
        has_bfloat16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        float_type = "bf16" if has_bfloat16 and precision != "float32" else "f32"
        self.precision = "int8" if is_quantized else {"bf16": "bfloat16", "f32": "float32"}[float_type]
        entry_name = cache.compute_cache_key(
            source_key, is_quantized, openvino.__version__, _CONVERSION_VERSION
        )
        self.cache_key = cache.compute_cache_key(entry_name, float_type)
        with cache.open_cache_entry(
            "models", entry_name, lambda directory: _convert_network(define(), is_quantized, directory)
        ) as directory:
            self.constants = load_file(directory / "constants.safetensors")
            graph = core.read_model(directory / "network.xml")
        self._get_request = functools.lru_cache(_MAX_COMPILED_SHAPES)(
            functools.partial(_load_request, core, graph, float_type, self.cache_key)
        )
        self._lock = threading.Lock()  # a request has one set of buffers

    def __call__(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        raise_if_cancelled()
        arrays = [tensor.contiguous().numpy() for tensor in inputs]
        shapes = [] if self._has_many_shapes else [(1, *array.shape[1:]) for array in arrays]
        with self._lock:
            request = self._get_request(*shapes)
            outputs = [
                request.infer([array[index % len(array), None] for array in arrays], share_inputs=True)
                for index in range(max(map(len, arrays)))
            ]
        columns = zip(*(output.to_tuple() for output in outputs), strict=True)
        return tuple(torch.from_numpy(np.concatenate(column)) for column in columns)


def _load_request(
    core: openvino.Core, graph: openvino.Model, float_type: str, cache_key: str, *shapes: tuple[int, ...]
) -> openvino.InferRequest:
    """`graph` compiled for inputs of `shapes`, or of any shape if there are none."""
    # Pinned threads would compete with a robot's other processes for the same cores.
    options = {"INFERENCE_PRECISION_HINT": float_type, "ENABLE_CPU_PINNING": False}

    def compile_graph(output_directory: Path) -> None:
        reshaped = graph.clone()
        reshaped.reshape({index: list(shape) for index, shape in enumerate(shapes)})
        blob = core.compile_model(reshaped, "CPU", options).export_model()
        (output_directory / "network.blob").write_bytes(blob.getbuffer())

    processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    entry_name = cache.compute_cache_key(cache_key, shapes, processor)
    with cache.open_cache_entry("models", entry_name, compile_graph) as directory:
        blob = openvino.tensor_from_file(directory / "network.blob")
        return core.import_model(blob, "CPU", options).create_infer_request()


def _convert_network(definition: NetworkDefinition, is_quantized: bool, output_directory: Path) -> None:
    program = torch.export.export(
        definition.module, definition.samples[0], dynamic_shapes=definition.dynamic_shapes
    )
    graph = openvino.convert_model(program)
    if is_quantized:
        int8.quantize_graph(graph, definition.samples)
    openvino.save_model(graph, output_directory / "network.xml", compress_to_fp16=False)
    save_file(definition.constants, output_directory / "constants.safetensors")
