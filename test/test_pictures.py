import struct
import zlib
from io import BytesIO

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

from oiparts_ros.errors import InputError
from oiparts_ros.pictures import encode_png, read_rgb

RGB = np.random.default_rng(0).integers(0, 256, (8, 12, 3), np.uint8)


def encode_image(image, image_format, **options):
    buffer = BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pnm"])
@pytest.mark.parametrize("rgb", [RGB, RGB[..., :1]], ids=["color", "gray"])
def test_sixteen_bits_are_scaled(suffix, rgb):
    content = cv2.imencode(suffix, rgb[..., ::-1].astype(np.uint16) * 257)[1].tobytes()
    assert (read_rgb(content) == rgb).all()


@pytest.mark.parametrize("bit_depth", [10, 12])
def test_gray_with_fewer_significant_bits_is_scaled(bit_depth):
    gray = np.arange(256, dtype=np.uint16).reshape(16, 16)
    assert (read_rgb(encode_png(gray << bit_depth - 8)) == gray[..., None]).all()


def test_cmyk_keeps_its_colors():
    orange = Image.new("RGB", (8, 8), (250, 120, 10)).convert("CMYK")
    assert read_rgb(encode_image(orange, "jpeg"))[4, 4] == pytest.approx((250, 120, 10), abs=3)


@pytest.mark.parametrize("alpha", [255, 200, 0])
def test_a_uniform_alpha_channel_is_ignored(alpha):
    assert (read_rgb(encode_png(np.dstack([RGB, np.full((8, 12), alpha, np.uint8)]))) == RGB).all()


def test_transparent_pixels_become_white():
    alpha = np.tri(8, 12, dtype=np.uint8) * 255
    assert (read_rgb(encode_png(np.dstack([RGB, alpha]))) == np.where(alpha[..., None], RGB, 255)).all()


@pytest.mark.parametrize("image_format", ["png", "tiff", "webp"])
def test_the_exif_orientation_is_applied(image_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert np.array_equal(
        read_rgb(encode_image(Image.fromarray(np.rot90(RGB)), image_format, exif=exif, lossless=True)), RGB
    )


@pytest.mark.parametrize("content", [b"", b"not an image", encode_png(RGB)[:80]])
def test_the_error_names_an_undecodable_file(tmp_path, content):
    (tmp_path / "mug.png").write_bytes(content)
    with pytest.raises(InputError, match=r"cannot read .*mug\.png"):
        read_rgb(tmp_path / "mug.png")


def test_an_oversized_image_is_rejected_from_its_header():
    png = bytearray(encode_png(RGB))
    png[16:24] = struct.pack(">II", 9000, 9000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(InputError, match="megapixels"):
        read_rgb(bytes(png))
