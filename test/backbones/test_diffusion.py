import json
import string
import sys

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKL, PNDMScheduler, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel

from oiparts_ros import Segmenter
from oiparts_ros.backbones import PatchGrid, load_backbones
from oiparts_ros.backbones.diffusion import StableDiffusion, extract_activations
from oiparts_ros.errors import UnavailableError
from oiparts_ros.settings import Settings

CPU = torch.device("cpu")
PIXELS = torch.randint(256, (1, 64, 96, 3), generator=torch.Generator().manual_seed(0)).float()


@pytest.fixture(scope="module")
def pipeline_directory(tmp_path_factory):
    """A random pipeline with the structure and the files of version 1.5, and few channels."""
    pipeline_directory = tmp_path_factory.mktemp("pipeline")
    torch.manual_seed(0)
    UNet2DConditionModel(
        block_out_channels=(8, 16, 24, 32), cross_attention_dim=16, attention_head_dim=2, norm_num_groups=4
    ).save_pretrained(pipeline_directory / "unet")
    AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(8,) * 4,
        norm_num_groups=4,
    ).save_pretrained(pipeline_directory / "vae")
    scheduler = PNDMScheduler(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear")
    scheduler.save_pretrained(pipeline_directory / "scheduler")
    start, end = "<|startoftext|>", "<|endoftext|>"
    words = [start, end, *(letter + tail for letter in string.ascii_lowercase for tail in ("", "</w>"))]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = CLIPTextConfig(vocab_size=len(words), bos_token_id=0, eos_token_id=1, **sizes)
    CLIPTextModel(config).save_pretrained(pipeline_directory / "text_encoder")
    (tokenizer := pipeline_directory / "tokenizer").mkdir()
    (tokenizer / "vocab.json").write_text(json.dumps({word: index for index, word in enumerate(words)}))
    (tokenizer / "merges.txt").write_text("#version: 0.2\n")
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        (tokenizer / name).write_text(json.dumps({"bos_token": start, "eos_token": end, "pad_token": end}))
    return pipeline_directory


@pytest.fixture
def backbone(pipeline_directory):
    return StableDiffusion(Settings.from_preset(diffusion_model=str(pipeline_directory)), CPU)


@pytest.fixture
def module_calls():
    """Every module that runs, with its positional inputs."""
    recorded_calls = []
    with torch.nn.modules.module.register_module_forward_pre_hook(lambda *call: recorded_calls.append(call)):
        yield recorded_calls


@pytest.mark.parametrize("grid", [PatchGrid(4, 4), PatchGrid(5, 7), PatchGrid(1, 16)])
def test_features_have_the_shape_of_the_grid(backbone, grid):
    features = backbone(torch.ones(2, 16 * grid.rows, 16 * grid.columns, 3), "mug")
    assert features.shape == (2, *grid, 32 + 24 + 16)
    assert features.dtype == torch.float32
    assert features.isfinite().all()


def test_features_depend_only_on_the_image_and_the_prompt(backbone):
    first = backbone(PIXELS, "mug")
    assert not torch.equal(first, backbone(PIXELS, "hammer"))
    assert not torch.equal(first, backbone(PIXELS.flip(1), "mug"))
    assert torch.equal(first, backbone(PIXELS, "mug"))


def test_the_unet_gets_the_scaled_mean_with_the_noise_of_timestep_100(
    backbone, pipeline_directory, module_calls
):
    backbone(PIXELS, "mug")
    [(noisy, timestep)] = [
        inputs for module, inputs in module_calls if isinstance(module, UNet2DConditionModel)
    ]
    pixels = PIXELS.permute(0, 3, 1, 2) / 255 * 2 - 1
    mean = AutoencoderKL.from_pretrained(pipeline_directory / "vae").encode(pixels).latent_dist.mean
    signal = (1 - torch.linspace(0.00085**0.5, 0.012**0.5, 1000)[:101] ** 2).prod()
    noise = torch.randn(1, 4, 8, 12, generator=torch.Generator().manual_seed(0))
    assert timestep == 100
    torch.testing.assert_close(noisy, signal.sqrt() * 0.18215 * mean + (1 - signal).sqrt() * noise)


def test_each_prompt_is_encoded_once_and_the_unet_exits_early(backbone, module_calls):
    for prompt in ("mug", "hammer", "mug"):
        backbone(PIXELS, prompt)
    modules = [module for module, _ in module_calls]
    assert sum(isinstance(module, CLIPTextModel) for module in modules) == 2
    unet = next(module for module in modules if isinstance(module, UNet2DConditionModel))
    assert unet.up_blocks[2].attentions[1] in modules
    assert unet.up_blocks[2].resnets[2] not in modules


def test_activation_shapes_on_the_full_size_architecture():
    with torch.device("meta"):
        unet = UNet2DConditionModel(cross_attention_dim=768)
        activations = extract_activations(unet, torch.empty(1, 4, 120, 120), torch.empty(1, 77, 768))
    assert unet.num_parameters() == 859_520_964  # version 1.5
    assert [activation.shape[1:] for activation in activations] == [
        (1280, 15, 15),
        (1280, 30, 30),
        (640, 60, 60),
    ]


def test_the_default_detector_runs_on_fused_features(models, pipeline_directory, module_calls):
    rgb, labels = np.full((96, 96, 3), 200, np.uint8), np.zeros((96, 96), np.uint8)
    rgb[24:72, 24:72], labels[24:72, 24:72] = (200, 30, 30), 1
    # Random weights give all patches nearly the same features, which lifts every score.
    settings = {"min_evidence": 0.8, "tokens": 64, "crop_tokens": 32, "seed_count": 1, "augment": False}
    settings |= {"backbones": ["diffusion", "dinov2"], "diffusion_model": str(pipeline_directory)}
    backbones = load_backbones(Settings.from_preset(**settings))
    segmenter = Segmenter(loaded=models._replace(backbones=backbones), **settings)
    segmenter.teach("block", rgb, labels, ["face"])
    module_calls.clear()
    assert (segmenter.segment(rgb).labels == labels).mean() > 0.9
    assert any(isinstance(module, UNet2DConditionModel) for module, _ in module_calls)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_half_precision_on_cuda_agrees_with_the_cpu(backbone, pipeline_directory):
    on_gpu = StableDiffusion(
        Settings.from_preset(diffusion_model=str(pipeline_directory)), torch.device("cuda")
    )
    half, full = on_gpu(PIXELS.cuda(), "mug"), backbone(PIXELS, "mug")
    assert (on_gpu.precision, half.dtype, half.device.type) == ("float16", torch.float32, "cuda")
    assert torch.cosine_similarity(half.cpu(), full, dim=-1).min() > 0.99


def test_missing_weights_name_the_download_command(tmp_path):
    with pytest.raises(UnavailableError, match="oiparts download --preset paper"):
        Segmenter("paper", diffusion_model=str(tmp_path))


def test_missing_diffusers_names_the_extra(pipeline_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "diffusers", None)
    with pytest.raises(UnavailableError, match=r"oiparts-ros\[paper\]"):
        StableDiffusion(Settings.from_preset(diffusion_model=str(pipeline_directory)), CPU)
