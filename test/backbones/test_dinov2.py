import shutil
import subprocess
import sys
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import torch
from skimage import data
from transformers import AutoModel, Dinov2Config

from oiparts_ros.backbones import PatchGrid, load_backbones, load_models
from oiparts_ros.backbones.dinov2 import load_dinov2_model
from oiparts_ros.backbones.weights import resolve_model_directory
from oiparts_ros.settings import Settings
from oiparts_ros.utils.devices import choose_device

GRID = PatchGrid(16, 25)
RGB = cv2.resize(data.coffee(), (GRID.columns * 14, GRID.rows * 14), interpolation=cv2.INTER_AREA)


@pytest.fixture(scope="module")
def reference_model():
    return AutoModel.from_pretrained(resolve_model_directory(Settings().dinov2_model))


@torch.inference_mode()
def run_reference_model(model, rgb=RGB):
    pixels = torch.tensor((rgb / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).float()
    return model(pixels.permute(2, 0, 1)[None], output_hidden_states=True)


@pytest.mark.parametrize("rows", [16, 15], ids=["full", "padded"])
def test_the_optimized_runtime_approximates_transformers(models, reference_model, rows):
    rgb = RGB[: rows * 14]
    expected = run_reference_model(reference_model, rgb).last_hidden_state[0, 5:]
    features = (
        models.backbones[0](torch.tensor(rgb, device=choose_device("auto"))[None], "a cup")
        .flatten(0, 2)
        .cpu()
    )
    assert torch.cosine_similarity(features, expected).mean() > 0.97


def test_selected_patches_keep_their_positions(models, reference_model):
    indices = torch.randperm(256, generator=torch.Generator().manual_seed(0))
    rgb = RGB[:, :224].copy()
    expected = run_reference_model(reference_model, rgb).last_hidden_state[0]
    device = choose_device("auto")
    pixels = torch.tensor(rgb, device=device)[None]
    class_tokens, patches = models.backbones[0].encode_patches(pixels, indices[None].to(device), "a cup")
    assert torch.cosine_similarity(class_tokens[0].cpu(), expected[0], 0) > 0.95
    assert torch.cosine_similarity(patches[0].cpu(), expected[5:][indices]).mean() > 0.97


@pytest.mark.parametrize("swiglu", [False, True])
def test_float32_equals_transformers_before_the_final_norm(tmp_path, monkeypatch, swiglu):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 14}
    config = Dinov2Config(**shape, layerscale_value=3.0, use_swiglu_ffn=swiglu)
    AutoModel.from_config(config).save_pretrained(directory := tmp_path / "model")
    settings = Settings.from_preset(
        device="cpu", precision="float32", final_norm=False, dinov2_model=str(directory)
    )
    expected = run_reference_model(AutoModel.from_pretrained(directory)).hidden_states[-1][0, 1:]
    monkeypatch.setattr(
        "oiparts_ros.backbones.dinov2.load_dinov2_model", spy := Mock(wraps=load_dinov2_model)
    )
    inodes = set()
    for _ in ("converted", "cached"):
        (backbone,) = load_backbones(settings)
        np.testing.assert_allclose(backbone(torch.tensor(RGB)[None], "").flatten(0, 2), expected, atol=1e-3)
        inodes |= {path.stat().st_ino for path in tmp_path.rglob("network.blob")}
    spy.assert_called_once()
    assert len(inodes) == 1
    shutil.rmtree(tmp_path / "cache")  # a running network does not depend on its files
    np.testing.assert_allclose(backbone(torch.tensor(RGB)[None], "").flatten(0, 2), expected, atol=1e-3)


def test_a_warm_start_loads_neither_transformers_nor_telemetry(models):
    script = (
        "import sys, oiparts_ros; oiparts_ros.Segmenter(device='cpu');"
        "print(*filter(sys.modules.get, ('transformers', 'openvino_telemetry', 'openvino')))"
    )
    if torch.cuda.is_available():  # otherwise `models` has filled the CPU's cache
        load_models(Settings.from_preset(device="cpu"))
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["openvino"]
