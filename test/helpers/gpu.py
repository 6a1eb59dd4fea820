"""A CPU, or PyTorch's `meta` device, in the role of a GPU."""

from contextlib import nullcontext
from unittest.mock import Mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class EmulatedCudaGraph(TorchDispatchMode):
    """Like `torch.cuda.CUDAGraph`, it replays the captured operators on the captured buffers."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        output = operator(*args, **kwargs or {})
        self.operations.append((operator, args, kwargs or {}, output))
        return output

    def capture_begin(self, pool, capture_error_mode):
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)

    def replay(self):
        for operator, args, kwargs, output in self.operations:
            results = tree_leaves(operator(*args, **kwargs))
            for buffer, result in zip(tree_leaves(output), results, strict=True):
                if buffer.data_ptr() != result.data_ptr():  # a view or an in-place result is up to date
                    buffer.copy_(result)


class TransferCounter(TorchDispatchMode):
    """Counts the copies to and from `meta`. Only a non-blocking read is allowed, and it gives placeholders.

    Consecutive reads count as one, since they wait for the device once.
    """

    def __init__(self):
        super().__init__()
        self.upload_count = self.read_count = 0
        self._is_reading = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [each for each in tree_leaves(args) if isinstance(each, torch.Tensor)]
        sources = {each.device.type for each in tensors if each.ndim}
        target = kwargs.get("device") and kwargs["device"].type
        if sources == {"meta"} and target == "cpu" and kwargs.get("non_blocking"):
            self.read_count += not self._is_reading
            self._is_reading = True
            values = torch.linspace(0, 1, args[0].numel()).view(args[0].shape)
            return values if args[0].is_floating_point() else torch.ones_like(values, dtype=args[0].dtype)
        self._is_reading = False
        self.upload_count += len(sources) > 1 or (sources == {"cpu"} and target == "meta")
        return operator(*args, **kwargs)


def emulate_gpu(monkeypatch, graph_class=EmulatedCudaGraph):
    """Makes the CPU compute on static shapes, and capture graphs with `graph_class`."""
    monkeypatch.setattr("oiparts_ros.utils.devices._DYNAMIC_DEVICE_TYPES", ())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", graph_class)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    for name in ("Stream", "current_stream", "graph_pool_handle"):
        monkeypatch.setattr(torch.cuda, name, Mock())
