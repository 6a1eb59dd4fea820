"""Conversion between raw or compressed image messages and arrays."""

import struct
import threading
from io import BytesIO

import cv2
import numpy as np
from PIL import Image

from oiparts_ros.arrays import Depth, Labels, Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.limits import check_image_size
from oiparts_ros.messages.encodings import (
    ENCODINGS,
    Encoding,
    Pixels,
    convert_to_rgb,
    get_encoding,
    read_pixels,
)
from oiparts_ros.messages.factory import Message, MessageFactory
from oiparts_ros.pictures import MIN_BIT_DEPTH, estimate_bit_depth, scale_to_uint8

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"
_TRANSPORTS = ("compressed", "compressedDepth", "zstd")  # image_transport's sub-topics of that type

_DEPTH_HEADER = struct.Struct("<iff")  # a format code, and the scale and offset of the inverse depth
_PNG_SIGNATURE = b"\x89PNG"


class StreamDecoder:
    """Decodes one camera's images to RGB. Thread-safe.

    A 16-bit encoding does not say how many bits are significant. `bit_depth` is the largest estimate
    since the encoding last changed, so that a dark frame is scaled like the frames before it.
    """

    def __init__(self, bit_depth: int = MIN_BIT_DEPTH) -> None:
        self.bit_depth = bit_depth
        self._encoding: Encoding | None = None
        self._lock = threading.Lock()

    def decode_rgb(self, image: Message) -> Rgb:
        pixels, encoding = decode_pixels(image)
        if encoding.to_rgb is None:
            raise InputError(
                f"a {get_format(image)} image holds depth, not color; use the camera's color topic"
            )
        with self._lock:
            if self._encoding not in (None, encoding):
                self.bit_depth = MIN_BIT_DEPTH
            self._encoding = encoding
            if pixels.dtype == np.uint16:
                self.bit_depth = estimate_bit_depth(pixels[..., :3], self.bit_depth)  # without alpha
                pixels = scale_to_uint8(pixels, self.bit_depth)
        return convert_to_rgb(pixels, encoding.to_rgb)

    def reset(self) -> None:
        """Discards the estimate, for a camera that has restarted."""
        with self._lock:
            self.bit_depth = MIN_BIT_DEPTH


def decode_rgb(image: Message) -> Rgb:
    """Decodes a single image to (H, W, 3) uint8, with a bit depth estimate of its own."""
    return StreamDecoder().decode_rgb(image)


def decode_depth(image: Message) -> Depth:
    """Decodes to (H, W) float32 meters. A missing measurement is 0, 65.535, NaN or infinite."""
    pixels, encoding = decode_pixels(image)
    if encoding.meters is None:
        raise InputError(f"a {get_format(image)} image holds no depth; use a topic with 16UC1 or 32FC1")
    depth: Depth = np.multiply(pixels[..., 0], encoding.meters, dtype=np.float32)
    return depth


def decode_labels(image: Message) -> Labels:
    pixels, encoding = decode_pixels(image)
    if encoding not in (get_encoding("mono8"), get_encoding("mono16")):
        raise InputError(f"the labels are {get_format(image)}; send them as mono8")
    return pixels[..., 0]


def decode_pixels(image: Message) -> tuple[Pixels, Encoding]:
    """The samples of a raw or compressed image and their encoding, without color or unit conversion."""
    if hasattr(image, "format"):
        return _decompress_image(image)
    encoding = get_encoding(image.encoding)
    return read_pixels(image, encoding), encoding


def create_image_message(
    create_message: MessageFactory, pixels: Rgb | Labels | Depth, header: Message = None
) -> Message:
    """Encodes (H, W, 3) uint8 as rgb8, (H, W) uint8 as mono8, and (H, W) float32 as 32FC1."""
    encodings = {("|u1", (3,)): "rgb8", ("|u1", ()): "mono8", ("<f4", ()): "32FC1"}
    if (layout := (pixels.dtype.str, pixels.shape[2:])) not in encodings or not pixels.size:
        raise InputError(f"cannot send a {pixels.shape} {pixels.dtype} array; images and labels are uint8")
    return create_message(
        IMAGE,
        header=header or create_message("std_msgs/msg/Header"),
        height=pixels.shape[0],
        width=pixels.shape[1],
        encoding=encodings[layout],
        step=pixels[0].nbytes,
        data=np.ascontiguousarray(pixels).data.cast("B"),
    )


def is_empty(image: Message) -> bool:
    """Whether an image field of a request is unset."""
    return not (image.width or image.height or len(image.data))


def get_format(image: Message) -> str:
    return str(image.format if hasattr(image, "format") else image.encoding)


def split_transport(topic: str) -> tuple[str, str]:
    """The base topic and its transport, such as ("/image", "compressed") or ("/image", "raw")."""
    base, _, transport = topic.rpartition("/")
    return (base, transport) if base and transport in _TRANSPORTS else (topic, "raw")


def _decompress_image(image: Message) -> tuple[Pixels, Encoding]:
    """Returns the samples of a `CompressedImage` and their raw encoding."""
    # Such as "rgb8; jpeg compressed bgr8", "32FC1; compressedDepth png" or only "jpeg".
    source_encoding, _, codec = image.format.lower().partition(";")
    data = bytes(image.data)
    if source_encoding == "zstd":
        raise InputError("the zstd transport is not supported; use the raw or the /compressed topic")
    if "rvl" in codec:
        raise InputError("RVL depth is not supported; set the publisher's compressedDepth format to png")
    if "compresseddepth" in codec and not data.startswith(_PNG_SIGNATURE):
        pixels = _decode_image_file(data[_DEPTH_HEADER.size :])
        if source_encoding.strip() == "32fc1":
            _, scale, offset = _DEPTH_HEADER.unpack_from(data)
            with np.errstate(all="ignore"):
                depth = np.where(pixels > 0, scale / (pixels.astype(np.float32) - offset), 0)
            return depth, ENCODINGS["32fc1"]
    else:
        pixels = _decode_image_file(data)
    return pixels, _infer_encoding(pixels, source_encoding.strip(), codec)


def _infer_encoding(pixels: Pixels, source_encoding: str, codec: str) -> Encoding:
    """The encoding of the array that the publisher gave to OpenCV, which decodes to the same layout.

    The format names it after "compressed" if the publisher converted the image. It never converts for
    TIFF, and leaves Bayer as it is unless the format says otherwise.
    """
    channels = pixels.shape[2]
    name = codec.partition("compressed ")[2].strip()
    if not name and ("tiff" in codec or source_encoding.startswith("bayer")):
        name = source_encoding
    if name.startswith(("rgb", "bayer")) and name in ENCODINGS and ENCODINGS[name].channels == channels:
        return ENCODINGS[name]
    return get_encoding(f"{8 * pixels.itemsize}{pixels.dtype.kind}c{channels}")


def _decode_image_file(data: bytes) -> Pixels:
    try:
        with Image.open(BytesIO(data)) as header:  # checks the size before allocating the pixels
            check_image_size(*header.size)
        # IMREAD_UNCHANGED keeps 16 bits, and ignores EXIF orientation, which would misalign the depth.
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except (OSError, Image.DecompressionBombError, cv2.error):
        pixels = None
    if pixels is None:
        raise InputError(f"the compressed image ({len(data)} bytes) is truncated, or not JPEG, PNG or TIFF")
    return np.atleast_3d(pixels)
