"""Device selection, and the few places where code for a CPU and for a GPU differs.

A CPU is bound by arithmetic, so it skips the rows that do not count. A GPU is bound by kernel launches and
by reads to the host, so it computes on padded tensors of static shapes, and masks those rows out.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from oiparts_ros.errors import UnavailableError

_DYNAMIC_DEVICE_TYPES = ("cpu",)


def choose_device(name: str) -> torch.device:
    """Resolves `auto`, `cpu`, `cuda` or `cuda:N`. Raises `UnavailableError` if the device is missing."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UnavailableError(f"PyTorch sees no device {name!r}; check the driver, or set device to cpu")
    return device


def has_bfloat16(device: torch.device) -> bool:
    """Whether `device` is a CPU with native bfloat16 instructions; emulation is slow."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def needs_static_shapes(device: torch.device) -> bool:
    return device.type not in _DYNAMIC_DEVICE_TYPES


def is_possible(condition: Tensor) -> bool:
    """Whether some element of `condition` may be True. With static shapes it is not read."""
    return needs_static_shapes(condition.device) or bool(condition.any())


def select_rows(is_valid: Tensor) -> Tensor | slice:
    """The index of the rows to compute: those that `is_valid` (N,) marks, or all with static shapes."""
    return slice(None) if needs_static_shapes(is_valid.device) else is_valid.nonzero()[:, 0]


def pad_rows(tensor: Tensor, row_count: int, *, value: float = 0) -> Tensor:
    """With static shapes, extend a `tensor` that has under `row_count` rows with `value`."""
    if not needs_static_shapes(tensor.device) or len(tensor) >= row_count:
        return tensor
    return pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, row_count - len(tensor)), value=value)


def select_top(scores: Tensor, count: int) -> Tensor:
    """The indices (N, count) of the best `scores` (N, T). If T is less, only static shapes repeat some."""
    indices = scores.topk(min(count, scores.shape[1])).indices
    if needs_static_shapes(scores.device) and indices.shape[1] < count:
        return indices.repeat(1, count)[:, :count]
    return indices


def read_tensors(*tensors: Tensor) -> list[Tensor]:
    """Copy `tensors` to the host, and wait for the device once."""
    copies = [tensor.to("cpu", non_blocking=True) for tensor in tensors]
    if tensors[0].device.type == "cuda":
        torch.cuda.current_stream(tensors[0].device).synchronize()
    return copies
