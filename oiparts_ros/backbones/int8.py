"""Post-training int8 quantization of the linear layers of an OpenVINO graph."""

from collections.abc import Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from oiparts_ros.backbones.openvino_import import openvino, ops

_MAX_ACTIVATION = 255
_MAX_WEIGHT = 63  # 7 bits: without VNNI, sums of two 8-bit products would saturate
_HEADROOM = 1.5


def quantize_graph(graph: openvino.Model, samples: Sequence[tuple[Tensor, ...]]) -> None:
    """Quantize `graph` in place, calibrated on `samples` of its inputs. Its linear layers take (1, N, C).

    The layers become 1 x 1 convolutions, whose AVX2 kernel is twice as fast as the matrix product's.
    """
    layers = [node for node in graph.get_ordered_ops() if node.get_type_name() == "MatMul"]
    sources = list(dict.fromkeys(layer.input_value(0) for layer in layers))
    probe = openvino.Model(sources, graph.get_parameters()).clone()
    compiled_probe = openvino.compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    statistics = [
        [_summarize_channels(each) for each in compiled_probe([x.numpy() for x in sample]).to_tuple()]
        for sample in samples
    ]
    groups = [[layer for layer in layers if layer.input_value(0) == source] for source in sources]
    for index, group in enumerate(groups):
        minima, maxima, means = torch.stack([each[index] for each in statistics], 1)
        (low, step), mean = _calibrate_range(minima.amin(0), maxima.amax(0)), means.mean(0)
        limits = (low, low + _MAX_ACTIVATION * step, torch.tensor(0.0), torch.tensor(float(_MAX_ACTIVATION)))
        feature_map = _to_nchw(group[0].input_value(0).get_node())
        quantized_input = ops.fake_quantize(
            feature_map, *map(_to_channel_constant, limits), _MAX_ACTIVATION + 1
        )
        for layer in group:
            _replace_layer(layer, quantized_input, step, mean, (mean - low) / step)


def _summarize_channels(activations: NDArray[Any]) -> Tensor:
    """The minimum, maximum and mean (3, C) of `activations` (1, N, C)."""
    tokens = torch.from_numpy(activations[0])
    return torch.stack([tokens.amin(0), tokens.amax(0), tokens.mean(0)])


def _calibrate_range(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's lower bound and quantization step, (C,) each, from its extremes in the samples."""
    # Real images activate channels that the samples do not, and clipping costs far more than coarse steps.
    span = (high - low).clamp_min((high - low).quantile(0.97)) * _HEADROOM
    is_one_sided = low.min() > -0.2  # after a GELU
    return low if is_one_sided else (low + high - span) / 2, span / _MAX_ACTIVATION


def _replace_layer(
    layer: openvino.Node, quantized_input: openvino.Node, step: Tensor, mean: Tensor, quantized_mean: Tensor
) -> None:
    """Replace a MatMul and its bias with a quantized convolution that is exact for the mean input."""
    (product,) = layer.output(0).get_target_inputs()
    bias_node = product.get_node()
    weight = torch.tensor(layer.input_value(1).get_node().get_data())
    bias = torch.tensor(bias_node.input_value(1 - product.get_index()).get_node().get_data()).flatten()
    scale = (weight * step).abs().amax(1, keepdim=True).clamp_min(1e-12) / _MAX_WEIGHT
    quantized_weight = (weight * step / scale).round()
    kernel = ops.convert(ops.constant(quantized_weight[..., None, None].to(torch.int8).numpy()), "f32")
    feature_map = ops.convolution(
        quantized_input, ops.multiply(kernel, scale[..., None, None].numpy()), [1, 1], [0, 0], [0, 0], [1, 1]
    )
    feature_map = ops.add(
        feature_map,
        _to_channel_constant(bias + weight @ mean - (quantized_weight * scale) @ quantized_mean),
    )
    bias_node.output(0).replace(ops.squeeze(ops.transpose(feature_map, [0, 2, 3, 1]), 1).output(0))


def _to_nchw(tokens: openvino.Node) -> openvino.Node:
    """(1, N, C) as (1, C, 1, N)."""
    if tokens.get_type_name() == "Gelu":
        # Between two convolutions: skip the conversion to tokens and back.
        squeezed = tokens.input_value(0).get_node()
        return ops.gelu(squeezed.input_value(0).get_node().input_value(0), "erf")
    return ops.transpose(ops.unsqueeze(tokens, 1), [0, 3, 1, 2])


def _to_channel_constant(values: Tensor) -> openvino.Node:
    return ops.constant(values.reshape(1, -1, 1, 1).numpy())
