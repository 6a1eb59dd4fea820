from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers.gpu import emulate_gpu

from oiparts_ros.utils.cuda_graphs import capture_graphs, replay_as_graph


@pytest.fixture
def cuda_device(device, monkeypatch):
    """A real GPU, or a CPU that emulates one."""
    if device.type == "cpu":
        emulate_gpu(monkeypatch)
    return device


@pytest.fixture
def traced_signatures():
    return []


@pytest.fixture
def run_case(cuda_device, traced_signatures):
    """Computes `number * (1 + number % 3) * (1 + number % 2)`, with six signatures in all."""

    @replay_as_graph
    def compute_scaled_sum(values, *, factor):
        traced_signatures.append((len(values), factor))
        return values.sum() * factor

    return lambda number: compute_scaled_sum(
        torch.full((1 + number % 3,), number, device=cuda_device), factor=1 + number % 2
    )


def test_graphs_are_captured_once_and_outputs_survive_later_calls(cuda_device, run_case, traced_signatures):
    with capture_graphs(cuda_device):
        for number in range(12):
            run_case(number)
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(run_case, range(60)))
    assert [int(output) for output in outputs] == [n * (1 + n % 3) * (1 + n % 2) for n in range(60)]
    signatures = [(length, factor) for length in (1, 2, 3) for factor in (1, 2)]
    assert sorted(traced_signatures) == sorted(signatures * 2)  # one warmup and one capture each


def test_a_new_signature_is_not_captured_later(run_case, traced_signatures):
    assert [int(run_case(1)) for _ in range(3)] == [4] * 3
    assert len(traced_signatures) == 3


def test_an_error_discards_the_graphs(cuda_device, run_case, traced_signatures):
    def capture_and_fail():
        with capture_graphs(cuda_device):
            run_case(1)
            raise RuntimeError("disagreement")

    with pytest.raises(RuntimeError, match="disagreement"):
        capture_and_fail()
    traced_signatures.clear()
    assert int(run_case(1)) == 4
    assert len(traced_signatures) == 1
