"""The checks of `oiparts doctor`. Each yields findings, or raises an error with the cause and the fix."""

import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from oiparts_ros.backbones import list_required_models
from oiparts_ros.backbones.weights import find_cached_model
from oiparts_ros.errors import InputError, OIPartsError
from oiparts_ros.library.store import Library
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.images import decode_pixels, get_format
from oiparts_ros.settings import Settings
from oiparts_ros.utils.devices import choose_device


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warn", "fail"]  # the node can work despite a warning
    message: str


def run_checks(
    settings: Settings, library: Path, image_topic: str | None, frame_timeout_s: float
) -> Iterator[tuple[str, Finding]]:
    """Runs all checks, without downloading or writing anything.

    Args:
        settings: the node's settings.
        library: the directory of taught objects.
        image_topic: the camera's color topic; None tries every image topic.
        frame_timeout_s: how long to wait for a frame on each topic.

    Yields:
        The name of a check, and one of its findings.
    """
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "device": lambda: _check_device(settings),
        "weights": lambda: _check_weights(settings),
        "library": lambda: _check_library(library),
        "ROS": lambda: _check_ros(image_topic, frame_timeout_s),
    }
    for check_name, check in checks.items():
        try:
            for finding in check():
                yield check_name, finding
        except (OIPartsError, OSError) as error:
            yield check_name, Finding("fail", str(error))


def _check_device(settings: Settings) -> Iterator[Finding]:
    device, version = choose_device(settings.device), f"PyTorch {torch.__version__}"
    if device.type == "cuda":
        yield Finding("ok", f"{torch.cuda.get_device_name(device)}, {version}")
    elif settings.device == "auto" and shutil.which("nvidia-smi"):
        yield Finding("warn", f"cpu: {version} cannot use NVIDIA's driver; install a build that matches it")
    else:
        yield Finding("ok", f"cpu with {torch.backends.cpu.get_cpu_capability()}, {version}")


def _check_weights(settings: Settings) -> Iterator[Finding]:
    for model, files in list_required_models(settings).items():
        if find_cached_model(model, files):
            yield Finding("ok", model)
        else:
            message = "is not on this machine; run `oiparts download` with the same flags"
            if model == settings.sam_model and settings.finder == "published":
                yield Finding("warn", f"{model}, for teaching by clicks, {message}")
            else:
                yield Finding("fail", f"{model} {message}")


def _check_library(directory: Path) -> Iterator[Finding]:
    library = Library(directory)
    if names := ", ".join(library.load().objects):
        yield Finding("ok", f"{directory}: {names}")
    else:
        yield Finding("warn", f"{directory}: nothing is taught yet; see `oiparts teach --help`")
    yield from (Finding("warn", warning) for warning in library.warnings)
    existing_path = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    if not os.access(existing_path, os.W_OK):
        yield Finding(
            "warn", f"{existing_path} is read-only, so teaching will fail; set library to another directory"
        )


def _check_ros(image_topic: str | None, frame_timeout_s: float) -> Iterator[Finding]:
    from oiparts_ros.ros.discovery import discover_topics
    from oiparts_ros.ros.session import LOSSY_CAMERA_ADVICE

    discovered = discover_topics(image_topic, frame_timeout_s, _is_color_frame)
    yield Finding("ok", f"domain {discovered.domain}; oiparts nodes: {', '.join(discovered.nodes) or 'none'}")
    for topic, frame in discovered.frames.items():
        if frame is None:
            advice = f"check its driver, or else {LOSSY_CAMERA_ADVICE}"
            yield Finding("warn", f"{topic}: no frame in {frame_timeout_s:g} s; {advice}")
            continue
        try:
            yield Finding("ok", f"{topic}: {_describe_frame(frame)}")
        except InputError as error:
            yield Finding("warn", f"{topic}: {error}")
    if not discovered.topics:
        yield Finding("fail", "no image topic exists; start the camera, and check ROS_DOMAIN_ID")
    elif not any(map(_is_color_frame, filter(None, discovered.frames.values()))):
        topics = ", ".join(discovered.topics)
        yield Finding(
            "fail", f"no color frame arrived on {image_topic or 'any topic'}; the image topics are: {topics}"
        )


def _describe_frame(frame: Message) -> str:
    pixels, _ = decode_pixels(frame)
    size = f"{frame.width} x {frame.height}" if hasattr(frame, "width") else "{1} x {0}".format(*pixels.shape)
    return f"{size} {get_format(frame)} in the frame {frame.header.frame_id!r}"


def _is_color_frame(frame: Message) -> bool:
    """Whether the node would accept `frame` on its `image` topic."""
    try:
        # 16UC1 may be intensity or depth, but all common cameras use it for depth.
        return decode_pixels(frame)[1].meters is None or get_format(frame).startswith("mono16")
    except InputError:
        return False
