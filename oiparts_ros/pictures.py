"""Decoding and encoding of image files, and conversion of 16-bit samples to 8 bits."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from oiparts_ros.arrays import Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.limits import check_image_size

# An allowlist: some of Pillow's other decoders run external programs, and uploads are decoded here.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "AVIF", "GIF", "PPM")

MIN_BIT_DEPTH = 8
_OUTLIER_FRACTION = 1e-4  # of the samples; covers hot pixels and metadata embedded in the image


@contextmanager
def open_image_header(source: Path | bytes) -> Iterator[Image.Image]:
    """Open an image without decoding its pixels or applying its EXIF orientation."""
    name = "the image" if isinstance(source, bytes) else source
    try:
        with Image.open(BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS) as image:
            check_image_size(*image.size)
            yield image
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(f"cannot read {name}: it is damaged, or none of {', '.join(_FORMATS)}") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


@contextmanager
def open_image(source: Path | bytes) -> Iterator[Image.Image]:
    """Decode an image and apply its EXIF orientation."""
    with open_image_header(source) as image:
        ImageOps.exif_transpose(image, in_place=True)
        yield image


def read_upright_size(source: Path | bytes) -> tuple[int, int]:
    """The width and height after the EXIF rotation."""
    with open_image(source) as image:
        return image.size


def read_rgb(source: Path | bytes) -> Rgb:
    """Decode an image to upright 8-bit RGB. Alpha is dropped, and fully transparent pixels become white."""
    with open_image(source) as image:
        if image.mode.startswith("I"):  # 16-bit gray, which Pillow's conversion clips instead of scaling
            samples = np.asarray(image)
            return np.dstack([scale_to_uint8(samples, estimate_bit_depth(samples))] * 3)
        if not image.has_transparency_data:
            return np.array(image.convert("RGB"))
        rgba = np.asarray(image.convert("RGBA"))
    rgb, is_transparent = rgba[..., :3].copy(), rgba[..., 3] == 0
    if not is_transparent.all():  # screenshots often leave the whole channel at zero
        rgb[is_transparent] = 255
    return rgb


def encode_jpeg(rgb: Rgb) -> bytes:
    buffer = BytesIO()
    Image.fromarray(rgb).save(buffer, "jpeg", quality=85)
    return buffer.getvalue()


def encode_png(pixels: NDArray[Any]) -> bytes:
    """Encode an RGB image or a label image."""
    buffer = BytesIO()
    Image.fromarray(pixels).save(buffer, "png", compress_level=1)
    return buffer.getvalue()


def estimate_bit_depth(samples: NDArray[Any], min_bit_depth: int = MIN_BIT_DEPTH) -> int:
    """The smallest even bit depth from `min_bit_depth` to 16 that holds `samples`, ignoring outliers."""
    for bit_depth in range(min_bit_depth, 16, 2):
        if np.count_nonzero(samples >= 1 << bit_depth) <= _OUTLIER_FRACTION * samples.size:
            return bit_depth
    return 16


def scale_to_uint8(samples: NDArray[Any], bit_depth: int) -> NDArray[np.uint8]:
    """The top 8 of `bit_depth` significant bits. Larger values saturate."""
    scaled: NDArray[np.uint8] = (samples >> (bit_depth - 8)).clip(0, 255).astype(np.uint8)
    return scaled
