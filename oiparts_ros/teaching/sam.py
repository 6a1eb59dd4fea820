"""Clicks to labels, with Segment Anything 2.1."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from oiparts_ros.arrays import Rgb
from oiparts_ros.backbones.sam import BACKGROUND_POINT, FOREGROUND_POINT, ImageEmbedding, Sam
from oiparts_ros.library.objects import View, check_rgb
from oiparts_ros.settings import Settings
from oiparts_ros.teaching.clicks import (
    Click,
    MaskLogits,
    find_competing_part,
    merge_masks,
    select_best_mask,
    validate_clicks,
)
from oiparts_ros.utils.pixels import upload_image

_INPUT_SIDE = 768  # the detector's 512 pixels lose the small parts of objects on a table


class ClickLabeller:
    """Loads its model on first use. It caches the last image's embedding, so further clicks are fast.

    Args:
        settings: of the model, its precision and the device; by default, those of `realtime`.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = settings or Settings.from_preset()
        self._lock = threading.Lock()
        self._rgb: Rgb | None = None
        self._embedding: ImageEmbedding = ()
        # Each click, and every part's mask after it.
        self._history: list[tuple[Click, dict[str, MaskLogits]]] = []

    def prepare(self, rgb: Rgb) -> None:
        """Encode `rgb` ahead of its first click."""
        check_rgb(rgb)
        with self._lock:
            self._encode_image(rgb)

    def label(self, rgb: Rgb, clicks: Sequence[Click], parts: Sequence[str] = ()) -> View:
        """The view that `clicks` describe. `parts` sets the order, and may list parts with no click."""
        check_rgb(rgb)
        height, width = rgb.shape[:2]
        clicks, parts = validate_clicks(clicks, width, height, parts)
        # From here on, positions are fractions of the image's sides.
        normalized_clicks = [
            replace(click, x=(int(click.x) + 0.5) / width, y=(int(click.y) + 0.5) / height)
            for click in clicks
        ]
        with self._lock:
            self._encode_image(rgb)
            masks = self._apply_clicks(normalized_clicks)
        return View.from_arrays(rgb, merge_masks(masks, clicks, parts, width, height), parts)

    @cached_property
    def _sam(self) -> Sam:
        return Sam(self._settings.model_copy(update={"sam_side": _INPUT_SIDE}), is_interactive=True)

    @torch.inference_mode()
    def _encode_image(self, rgb: Rgb) -> None:
        if self._rgb is None or not np.array_equal(rgb, self._rgb):
            self._embedding = self._sam.encode_image(upload_image(rgb, self._sam.device))
            self._rgb, self._history = rgb.copy(), []

    def _apply_clicks(self, clicks: list[Click]) -> dict[str, MaskLogits]:
        """Each click refines the previous masks, as in SAM's training, with at most two decoder passes."""
        for index, click in enumerate(clicks):
            if index < len(self._history) and self._history[index][0] == click:
                continue
            del self._history[index:]
            masks = dict(self._history[-1][1]) if index else {}
            for part in filter(None, (click.part, find_competing_part(click, masks))):
                if click.positive or part in masks:
                    masks[part] = self._predict_mask(part, clicks[: index + 1], masks.get(part))
            self._history.append((click, masks))
        return self._history[len(clicks) - 1][1]

    @torch.inference_mode()
    def _predict_mask(self, part: str, clicks: list[Click], previous_logits: MaskLogits | None) -> MaskLogits:
        # A positive click on another part is a negative click for this one.
        prompt = [
            replace(click, positive=click.positive and click.part == part)
            for click in clicks
            if click.positive or click.part == part
        ]
        # One click can mean a part or the whole object, so SAM predicts several alternatives.
        if sum(click.part == part for click in prompt) == 1:
            previous_logits = None
        device = self._sam.device
        outputs = self._sam.predict_masks(
            self._embedding,
            torch.tensor([[(click.x, click.y) for click in prompt]], device=device),
            [FOREGROUND_POINT if click.positive else BACKGROUND_POINT for click in prompt],
            None if previous_logits is None else torch.tensor(previous_logits, device=device)[None],
        )
        alternatives = slice(1, None) if previous_logits is None else slice(1)
        masks, predicted_ious = (each[0, alternatives].cpu().numpy() for each in outputs)
        return select_best_mask(masks, predicted_ious, prompt)
