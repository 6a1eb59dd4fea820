"""Finding a model's files: a local directory, the hub's cache, or a download, in that order."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from huggingface_hub import constants, hf_hub_download, model_info, try_to_load_from_cache
from huggingface_hub.errors import HFValidationError, RemoteEntryNotFoundError, RepositoryNotFoundError
from safetensors import SafetensorError, safe_open

from oiparts_ros.errors import UnavailableError

TRANSFORMERS_FILES = ("config.json", "model.safetensors")
DIFFUSION_FILES = (
    "scheduler/scheduler_config.json",
    "text_encoder/config.json",
    "text_encoder/model.safetensors",
    "tokenizer/merges.txt",
    "tokenizer/special_tokens_map.json",
    "tokenizer/tokenizer_config.json",
    "tokenizer/vocab.json",
    "unet/config.json",
    "unet/diffusion_pytorch_model.safetensors",
    "vae/config.json",
    "vae/diffusion_pytorch_model.safetensors",
)


def resolve_model_directory(model: str, files: Sequence[str] = TRANSFORMERS_FILES) -> Path:
    """A directory that holds `files` of `model`. If they are on disk, no network request is made."""
    # The caller loads it next, and transformers would write a progress bar to the node's log.
    if logging := sys.modules.get("transformers.utils.logging"):
        logging.set_tqdm_hook(lambda bar, arguments, options: bar(*arguments, **options | {"disable": True}))
    return find_cached_model(model, files) or _download_model(model, files)


def find_cached_model(model: str, files: Sequence[str] = TRANSFORMERS_FILES) -> Path | None:
    """The local directory of `model`, or None if it would have to be downloaded."""
    if model and (directory := Path(model).expanduser()).is_dir():
        # Only the weights are required: the other files depend on the library that saved the directory.
        for file in files:
            if file.endswith(".safetensors") and not (directory / file).is_file():
                raise UnavailableError(
                    f"the model directory {directory} has no {file}; copy the whole model there"
                )
        return _validate_files(directory, files, "copy the whole model there again")
    try:
        paths = [try_to_load_from_cache(model, file) for file in files]
    except HFValidationError:
        raise UnavailableError(
            f"the model {model!r} is neither a directory nor a hub name such as facebook/dinov2-small"
        ) from None
    if not all(isinstance(path, str) for path in paths):
        return None
    return _validate_files(
        _get_snapshot_directory(str(paths[0]), files[0]), files, "delete it and run `oiparts download`"
    )


def _validate_files(directory: Path, files: Sequence[str], fix: str) -> Path:
    """`directory`, unless one of its `files` is truncated or has a damaged header."""
    for path in (directory / file for file in files):
        try:
            if path.suffix == ".safetensors":
                safe_open(path, "numpy")
            elif path.suffix == ".json" and path.is_file():
                json.loads(path.read_bytes())
        except (SafetensorError, ValueError) as error:
            raise UnavailableError(f"the model file {path.resolve()} is damaged ({error}); {fix}") from None
    return directory


def _download_model(model: str, files: Sequence[str]) -> Path:
    try:
        # One request with a short timeout first: offline, the downloader would retry for minutes.
        model_info(model, revision="main", timeout=constants.HF_HUB_ETAG_TIMEOUT)
        paths = [hf_hub_download(model, file) for file in files]
    except (RepositoryNotFoundError, RemoteEntryNotFoundError):
        raise UnavailableError(
            f"the hub has no model {model!r} with {', '.join(files)} that you can access; check the name, "
            "or run `hf auth login` and then `oiparts download`"
        ) from None
    except Exception as error:  # the hub propagates its transports' exceptions, which share no base class
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UnavailableError(
            f"the model {model!r} is not in {constants.HF_HUB_CACHE}, and downloading it failed ({cause}). "
            "Run `oiparts download` with a network, here or on a machine whose cache you then copy here."
        ) from None
    return _get_snapshot_directory(paths[0], files[0])


def _get_snapshot_directory(path: str, file: str) -> Path:
    return Path(path).parents[file.count("/")]
