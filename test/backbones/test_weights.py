import socket

import numpy as np
import pytest
from huggingface_hub import constants, hf_api
from safetensors.numpy import save_file

from oiparts_ros import Segmenter
from oiparts_ros.backbones.weights import resolve_model_directory
from oiparts_ros.errors import UnavailableError
from oiparts_ros.settings import Settings
from oiparts_ros.tools.doctor import run_checks

MODEL = Settings().sam_model


@pytest.fixture
def unresponsive_hub(monkeypatch):
    """A local server that accepts connections and never responds."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        endpoint = f"http://127.0.0.1:{server.getsockname()[1]}"
        monkeypatch.setattr(hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        yield server


def test_cached_weights_load_without_network_or_progress_bar(request, capfd):
    from transformers import Sam2Config, Sam2Model, logging

    logging.enable_progress_bar()  # loading any other model disables it
    resolve_model_directory(MODEL)
    hub = request.getfixturevalue("unresponsive_hub")
    capfd.readouterr()
    Sam2Model.from_pretrained(resolve_model_directory(MODEL), config=Sam2Config())
    assert "Loading" not in capfd.readouterr().err
    with pytest.raises(BlockingIOError):
        hub.accept()


def test_a_partial_download_and_a_timeout_name_the_download_command(unresponsive_hub, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    for name, text in {"refs/main": "a" * 40, f"snapshots/{'a' * 40}/unet/config.json": "{}"}.items():
        (path := tmp_path / "models--some--model" / name).parent.mkdir(parents=True)
        path.write_text(text)
    assert resolve_model_directory("some/model", ["unet/config.json"]) == path.parents[1]
    with pytest.raises(UnavailableError, match=r"timed out.*oiparts download"):
        resolve_model_directory("some/model", ["unet/config.json", "unet/model.safetensors"])


def test_a_local_directory_is_used_directly(unresponsive_hub, tmp_path):
    with pytest.raises(UnavailableError, match=r"has no model\.safetensors"):
        resolve_model_directory(str(tmp_path))
    save_file({"weight": np.ones(3)}, tmp_path / "model.safetensors")
    assert resolve_model_directory(str(tmp_path)) == tmp_path


@pytest.mark.parametrize("name", ["/no/such/directory", ""])
def test_a_missing_directory_is_not_requested_from_the_hub(unresponsive_hub, name):
    with pytest.raises(UnavailableError, match="neither a directory nor a hub name"):
        resolve_model_directory(name)


@pytest.mark.parametrize("file_name", ["model.safetensors", "config.json"])
@pytest.mark.parametrize("kept_fraction", [0, 0.99])
def test_a_truncated_file_is_named_by_the_loader_and_the_doctor(
    tmp_path, monkeypatch, file_name, kept_fraction
):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    snapshot = tmp_path / "models--some--model" / "snapshots" / ("a" * 40)
    snapshot.mkdir(parents=True)
    (snapshot.parents[1] / "refs").mkdir()
    (snapshot.parents[1] / "refs" / "main").write_text(snapshot.name)
    (snapshot / "config.json").write_text('{"model_type": "dinov2"}')
    save_file({"weight": np.ones(1000)}, snapshot / "model.safetensors")
    assert resolve_model_directory("some/model") == snapshot
    path = snapshot / file_name
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    with pytest.raises(UnavailableError, match=rf"{file_name} is damaged.*oiparts download"):
        Segmenter(dinov2_model="some/model")
    findings = run_checks(Settings.from_preset(dinov2_model="some/model"), tmp_path / "library", None, 0)
    finding = next(finding for subject, finding in findings if subject == "weights")
    assert (finding.level, f"{file_name} is damaged" in finding.message) == ("fail", True)
