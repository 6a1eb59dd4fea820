"""The table of raw image encodings, and the unpacking of `sensor_msgs/Image` buffers."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from oiparts_ros.arrays import Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.limits import check_image_size
from oiparts_ros.messages.factory import Message

type Pixels = NDArray[Any]  # (rows, W, channels), in native byte order

_NO_CONVERSION = -1
_FROM_NV24 = -2  # OpenCV has no conversion for it
# BT.601 with video range, as in OpenCV's other YUV conversions. The last column is the offset.
_YUV_TO_RGB = np.array([[1.164, 0, 1.596, -222.9], [1.164, -0.391, -0.813, 135.5], [1.164, 2.018, 0, -276.9]])


@dataclass(frozen=True)
class Encoding:
    dtype: str
    channels: int
    to_rgb: int | None = None  # OpenCV's color conversion code; None for a depth-only encoding
    meters: float | None = None  # per depth unit (REP 118); None for a color-only encoding
    chroma_rows: float = 0  # rows of the chroma plane per luma row
    subsampling: tuple[int, int] = (1, 1)  # of the chroma; width and height must be multiples of these


_COLOR_FORMATS = {
    "rgb": (3, _NO_CONVERSION),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGRBG2RGB),
}
ENCODINGS = {
    **{
        f"{name}{bits}": Encoding(f"u{bits // 8}", *fields)
        for name, fields in _COLOR_FORMATS.items()
        for bits in (8, 16)
    },
    "mono8": Encoding("u1", 1, cv2.COLOR_GRAY2RGB),
    "mono16": Encoding("u2", 1, cv2.COLOR_GRAY2RGB, meters=0.001),
    "uyvy": Encoding("u1", 2, cv2.COLOR_YUV2RGB_UYVY, subsampling=(2, 1)),
    "yuyv": Encoding("u1", 2, cv2.COLOR_YUV2RGB_YUY2, subsampling=(2, 1)),
    "nv12": Encoding("u1", 1, cv2.COLOR_YUV2RGB_NV12, chroma_rows=0.5, subsampling=(2, 2)),
    "nv21": Encoding("u1", 1, cv2.COLOR_YUV2RGB_NV21, chroma_rows=0.5, subsampling=(2, 2)),
    "nv24": Encoding("u1", 1, _FROM_NV24, chroma_rows=2),
    "32fc1": Encoding("f4", 1, meters=1.0),
    "64fc1": Encoding("f8", 1, meters=1.0),
}
_ALIASES = {
    "yuv422": "uyvy",
    "yuv422_yuy2": "yuyv",
    # Generic OpenCV matrix types use OpenCV's channel order.
    **{
        f"{bits}uc{channel_count}": f"{name}{bits}"
        for bits in (8, 16)
        for channel_count, name in ((1, "mono"), (3, "bgr"), (4, "bgra"))
    },
}
ENCODINGS |= {alias: ENCODINGS[name] for alias, name in _ALIASES.items()}


def get_encoding(name: str) -> Encoding:
    if name.lower() not in ENCODINGS:
        raise InputError(f"unknown image encoding {name[:40]!r}; use rgb8 for color, or 16UC1 for depth")
    return ENCODINGS[name.lower()]


def read_pixels(image: Message, encoding: Encoding) -> Pixels:
    """Unpacks a raw image's buffer.

    Returns:
        (rows, W, channels) samples without row padding. NV12 and NV21 keep their chroma plane as extra
        rows, and NV24 is interleaved to 3 channels.
    """
    width, height = image.width, image.height
    check_image_size(width, height)
    data = np.frombuffer(image.data, np.uint8)
    dtype = np.dtype(encoding.dtype).newbyteorder(">" if image.is_bigendian else "<")
    row_bytes = width * encoding.channels * dtype.itemsize
    step = image.step or row_bytes
    height_factor = 1 + encoding.chroma_rows
    if encoding.chroma_rows and data.size == step * height:  # step or height includes the chroma plane
        if step == row_bytes * height_factor:
            step = row_bytes
        elif height % height_factor == 0:
            height = int(height / height_factor)
    if width % encoding.subsampling[0] or height % encoding.subsampling[1]:
        raise InputError(f"a {image.encoding} image cannot be {width} x {height}; its size must be even")
    if step < row_bytes:
        raise InputError(
            f"the image's step is {step}, but {width} {image.encoding} pixels take {row_bytes} bytes"
        )
    row_count = int(height * height_factor)
    if data.size < step * row_count:
        raise InputError(
            f"the image is truncated: {data.size} bytes, where {width} x {height} {image.encoding} "
            f"with step {step} takes {step * row_count}"
        )
    byte_rows = data[: step * row_count].reshape(row_count, step)
    if encoding.to_rgb == _FROM_NV24:  # its chroma rows are twice as long, padding included
        chroma = byte_rows[height:].reshape(height, 2 * step)[:, : 2 * row_bytes].reshape(height, width, 2)
        return np.dstack([byte_rows[:height, :row_bytes], chroma])
    samples = np.ascontiguousarray(byte_rows[:, :row_bytes]).view(dtype).astype(encoding.dtype, copy=False)
    return samples.reshape(row_count, width, encoding.channels)


def convert_to_rgb(pixels: Pixels, conversion: int) -> Rgb:
    if conversion == _FROM_NV24:
        return cv2.transform(pixels, _YUV_TO_RGB)
    return pixels if conversion == _NO_CONVERSION else cv2.cvtColor(pixels, conversion)
