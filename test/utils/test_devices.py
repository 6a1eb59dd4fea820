import pytest
import torch
from helpers.gpu import emulate_gpu

from oiparts_ros.errors import UnavailableError
from oiparts_ros.utils.devices import choose_device, is_possible, pad_rows, select_rows, select_top


@pytest.mark.parametrize("is_static", [False, True])
def test_only_static_shapes_keep_padding(is_static, monkeypatch):
    if is_static:
        emulate_gpu(monkeypatch)
    values = torch.tensor([[1.0, 3.0]])
    assert pad_rows(values, 2, value=-1).tolist() == [[1, 3], [-1, -1]][: 1 + is_static]
    assert select_top(values, 3).tolist() == [[1, 0, 1][: 2 + is_static]]
    assert values[0, select_rows(values[0] < 2)].tolist() == [1, 3][: 1 + is_static]
    assert is_possible(values > 3) == is_static


def test_a_missing_gpu_is_reported():
    with pytest.raises(UnavailableError, match="sees no device"):
        choose_device(f"cuda:{torch.cuda.device_count()}")
