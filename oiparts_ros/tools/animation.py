"""The demo's animation: the node's overlays as an animated WebP, small enough for a README."""

from collections.abc import Mapping
from io import BytesIO
from itertools import pairwise

from PIL import Image, ImageDraw, ImageFont

from oiparts_ros.arrays import Rgb
from oiparts_ros.ros.camera import FRAME_RATE_HZ

_WIDTH, _HEIGHT, _CAPTION_HEIGHT = 448, 336, 24
_BACKGROUND_COLOR, _TEXT_COLOR = (13, 17, 23), (200, 208, 216)
_FRAME_STRIDE = 2  # camera frames for each frame of the animation
_QUALITY = 22


def encode_animation(overlays: Mapping[int, Rgb], camera_rate_hz: int) -> bytes:
    """Plays `overlays`, by ascending frame index, as a 30 Hz camera would. A dropped frame is a pause."""
    caption = "Real node output. Simulated camera motion and ball."
    if camera_rate_hz != FRAME_RATE_HZ:
        caption += f" Recorded at {camera_rate_hz} of {FRAME_RATE_HZ} Hz."
    by_slot = {frame_index // _FRAME_STRIDE: rgb for frame_index, rgb in overlays.items()}
    slots = [*by_slot, max(by_slot) + 1]
    durations_ms = [
        round(1000 * _FRAME_STRIDE * (end - start) / FRAME_RATE_HZ) for start, end in pairwise(slots)
    ]
    first, *others = (_draw_frame(rgb, caption) for rgb in by_slot.values())
    buffer = BytesIO()
    first.save(buffer, "WEBP", save_all=True, append_images=others, duration=durations_ms, quality=_QUALITY)
    return buffer.getvalue()


def _draw_frame(rgb: Rgb, caption: str) -> Image.Image:
    frame = Image.new("RGB", (_WIDTH, _HEIGHT + _CAPTION_HEIGHT), _BACKGROUND_COLOR)
    frame.paste(Image.fromarray(rgb).resize((_WIDTH, _HEIGHT)))
    center = _WIDTH / 2, _HEIGHT + _CAPTION_HEIGHT / 2
    ImageDraw.Draw(frame).text(center, caption, _TEXT_COLOR, ImageFont.load_default(12), anchor="mm")
    return frame
