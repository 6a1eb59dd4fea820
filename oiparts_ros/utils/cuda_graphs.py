"""CUDA graphs, which remove the launch overhead of small kernels.

Graphs are captured only inside `capture_graphs`. A call with any other signature runs as plain PyTorch, so
no input can cause a capture later, and the graphs' memory is bounded.
"""

import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map

from oiparts_ros.utils.devices import needs_static_shapes


class _GraphSet:
    """The graphs of one `capture_graphs` block. They share a memory pool, so they are replayed in turn."""

    def __init__(self, device: torch.device) -> None:
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)
        self.lock = threading.Lock()
        self.entries: list[tuple[dict[Hashable, _CapturedGraph], Hashable]] = []  # a table, and a key in it


_capturing: ContextVar[_GraphSet | None] = ContextVar("capturing", default=None)
_capture_lock = threading.Lock()  # PyTorch allows one capture at a time


@contextmanager
def capture_graphs(device: torch.device) -> Iterator[None]:
    """Capture each new signature with which this thread calls a function. An exception discards them all."""
    with _capture_lock:
        token = _capturing.set(graph_set := _GraphSet(device))
        try:
            yield
        except BaseException:
            for graphs, signature in graph_set.entries:
                del graphs[signature]
            raise
        finally:
            graph_set.entries.clear()
            _capturing.reset(token)


def replay_as_graph[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorator that replays `function` as a CUDA graph, if one was captured for the call's signature.

    A signature is the shapes and types of the tensors, and the values of the keyword arguments.

    Args:
        function: takes tensors or tuples of them as positional arguments, and hashable constants as
            keywords. It returns tensors. It neither copies between the host and the device, nor calls
            another function that has this decorator.
    """
    graphs: dict[Hashable, _CapturedGraph] = {}

    @functools.wraps(function)
    def wrapper(*arguments: Any, **constants: Any) -> Any:
        tensors = tree_flatten(arguments)[0]
        if not needs_static_shapes(tensors[0].device):
            return function(*arguments, **constants)
        signature = (*((each.shape, each.dtype, each.device) for each in tensors), *constants.items())
        if (graph := graphs.get(signature)) is None:
            if (graph_set := _capturing.get()) is None:
                return function(*arguments, **constants)
            graph = _CapturedGraph(functools.partial(function, **constants), arguments, graph_set)
            graphs[signature] = graph
            graph_set.entries.append((graphs, signature))
        return graph.replay(tensors)

    return wrapper


class _CapturedGraph:
    """A CUDA graph with its static input and output buffers."""

    @torch.inference_mode()
    def __init__(self, function: Callable[..., Any], arguments: Sequence[Any], graph_set: _GraphSet) -> None:
        arguments = tree_map(Tensor.clone, arguments)
        self._inputs = tree_flatten(arguments)[0]
        self._graph, self._lock = torch.cuda.CUDAGraph(), graph_set.lock
        current_stream = torch.cuda.current_stream(self._inputs[0].device)
        graph_set.stream.wait_stream(current_stream)
        with torch.cuda.stream(graph_set.stream):
            function(*arguments)  # libraries allocate on first use, which cannot be captured
            self._graph.capture_begin(pool=graph_set.pool, capture_error_mode="thread_local")
            try:
                self._outputs = function(*arguments)
            finally:
                self._graph.capture_end()
        current_stream.wait_stream(graph_set.stream)

    @torch.inference_mode()
    def replay(self, tensors: Sequence[Tensor]) -> Any:
        with self._lock:
            for buffer, tensor in zip(self._inputs, tensors, strict=True):
                buffer.copy_(tensor)
            self._graph.replay()
            return tree_map(Tensor.clone, self._outputs)  # the next graph may reuse their memory
