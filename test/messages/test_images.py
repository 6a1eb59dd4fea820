import struct
from contextlib import suppress

import cv2
import numpy as np
import pytest
from helpers.encodings import (
    BAYER,
    CHANNEL_ORDERS,
    PACKED,
    YUV,
    compute_yuv_planes,
    create_bayer_mosaic,
    create_compressed_image,
    create_raw_image,
    encode_nv12,
    encode_packed_yuv,
    widen_samples,
)
from hypothesis import example, given
from hypothesis import strategies as st
from skimage.data import astronaut

from oiparts_ros.errors import InputError
from oiparts_ros.messages.encodings import ENCODINGS
from oiparts_ros.messages.images import (
    COMPRESSED_IMAGE,
    IMAGE,
    StreamDecoder,
    create_image_message,
    decode_depth,
    decode_labels,
    decode_rgb,
)

PHOTO = astronaut()[::4, ::4].copy()
layouts = st.fixed_dictionaries({"padding": st.integers(0, 9), "big": st.booleans()})
half_sizes = st.integers(2, 8)
colors = st.tuples(*[st.integers(0, 255)] * 3)


def generate_color_blocks(seed, half_width, half_height):
    """Random colors in 2 x 2 blocks, which chroma subsampling preserves."""
    return (
        np.random.default_rng(seed)
        .integers(0, 256, (half_height, half_width, 3), np.uint8)
        .repeat(2, 0)
        .repeat(2, 1)
    )


def test_every_encoding_is_covered():
    assert {name.lower() for name in (*CHANNEL_ORDERS, *BAYER, *YUV, "32FC1", "64FC1")} == ENCODINGS.keys()


@given(st.integers(0, 99), st.integers(1, 9), st.integers(1, 9), layouts)
def test_plain_encodings_decode_to_rgb8(create_message, seed, width, height, layout):
    rgba = np.random.default_rng(seed).integers(0, 256, (height, width, 4), np.uint8)
    rgba[0, 0] = 255  # makes all 16 bits significant
    for encoding, order in CHANNEL_ORDERS.items():
        samples = widen_samples(rgba[..., ["rgba".index(channel) for channel in order]], encoding)
        expected = rgba[..., [1, 1, 1]] if order == "g" else rgba[..., :3]
        assert np.array_equal(
            decode_rgb(create_raw_image(create_message, encoding, samples, width, height, **layout)), expected
        ), encoding


@given(colors, half_sizes, half_sizes, layouts)
def test_bayer_preserves_a_uniform_color(create_message, color, half_width, half_height, layout):
    rgb = np.full((2 * half_height, 2 * half_width, 3), color, np.uint8)
    for encoding in BAYER:
        image = create_raw_image(
            create_message,
            encoding,
            create_bayer_mosaic(rgb, encoding),
            2 * half_width,
            2 * half_height,
            **layout,
        )
        assert np.array_equal(StreamDecoder(bit_depth=16).decode_rgb(image), rgb), encoding


@given(st.integers(0, 99), st.sampled_from([8, 10, 12, 14]), layouts)
def test_fewer_significant_bits_decode_like_the_16_bit_image(create_message, seed, bit_depth, layout):
    rgba = np.random.default_rng(seed).integers(0, 65536, (6, 8, 4), np.uint16)
    for encoding in (name for name in (*CHANNEL_ORDERS, *BAYER) if "16" in name):
        samples = rgba[..., : ENCODINGS[encoding.lower()].channels]
        shifted = samples >> (16 - bit_depth)
        shifted[..., 3:] = 65535  # opaque alpha
        expected = decode_rgb(create_raw_image(create_message, encoding, samples, 8, 6))
        assert np.array_equal(
            decode_rgb(create_raw_image(create_message, encoding, shifted, 8, 6, **layout)), expected
        ), encoding


@given(st.sampled_from([10, 12, 14, 16]), st.lists(st.integers(0, 255), max_size=8))
def test_the_scale_of_a_stream_does_not_follow_its_brightness(create_message, bit_depth, gray_levels):
    decoder = StreamDecoder()
    for level in (255, *gray_levels):
        message = create_compressed_image(
            create_message, "mono16; png compressed ", np.full((2, 2), level << bit_depth - 8, "u2")
        )
        assert (decoder.decode_rgb(message) == level).all()


def test_a_hot_pixel_or_an_earlier_encoding_does_not_set_the_scale(create_message):
    decoder, samples = StreamDecoder(), PHOTO[..., 1].astype(np.uint16) << 2
    decoder.decode_rgb(create_raw_image(create_message, "rgb16", widen_samples(PHOTO, "16"), 128, 128))
    samples[0, 0] = 65535
    gray = decoder.decode_rgb(create_raw_image(create_message, "mono16", samples, 128, 128))[..., 0]
    assert gray[0, 0] == 255
    assert np.array_equal(gray[1:], PHOTO[1:, :, 1])


@given(st.integers(0, 99), half_sizes, half_sizes, st.integers(0, 1), st.booleans())
def test_yuv_decodes_whether_or_not_the_height_includes_chroma(
    create_message, seed, half_width, half_height, padding, height_includes_chroma
):
    rgb = generate_color_blocks(seed, half_width, half_height)
    (height, width), (y, u, v) = rgb.shape[:2], compute_yuv_planes(rgb)
    images = []
    for encoding, order in PACKED.items():
        images.append(
            create_raw_image(create_message, encoding, encode_packed_yuv(rgb, order), width, height, padding)
        )
    for encoding, order in (("nv12", 1), ("nv21", -1)):
        rows = encode_nv12(rgb, order)
        images.append(
            create_raw_image(
                create_message,
                encoding,
                rows,
                width,
                len(rows) if height_includes_chroma else height,
                padding,
            )
        )
    chroma = np.pad(np.dstack([u, v]).reshape(height, -1), ((0, 0), (0, 2 * padding)))
    rows = np.vstack([np.pad(y, ((0, 0), (0, padding))), chroma.reshape(2 * height, -1)])
    images.append(
        create_raw_image(create_message, "nv24", rows, width, len(rows) if height_includes_chroma else height)
    )
    for image in images:
        assert np.abs(decode_rgb(image).astype(int) - rgb).max() <= 3, image.encoding


def test_nv12_decodes_if_the_step_includes_chroma(create_message):
    rgb = generate_color_blocks(0, 6, 6)
    decoded = decode_rgb(create_raw_image(create_message, "nv12", encode_nv12(rgb), 12, 12, step=18))
    assert np.abs(decoded.astype(int) - rgb).max() <= 3


@given(st.integers(0, 99), layouts)
def test_the_depth_unit_follows_the_encoding(create_message, seed, layout):
    millimeters = np.random.default_rng(seed).integers(0, 65536, (3, 5), np.uint16)
    meters = millimeters / 1000
    for encoding, samples in {
        "16UC1": millimeters,
        "mono16": millimeters,
        "32FC1": meters.astype("f4"),
        "64FC1": meters,
    }.items():
        depth = decode_depth(create_raw_image(create_message, encoding, samples, 5, 3, **layout))
        assert depth.dtype == np.float32
        assert np.allclose(depth, meters)


@pytest.mark.parametrize(
    ("format", "pixels", "suffix", "tolerance"),
    [
        ("jpeg", PHOTO[..., ::-1], ".jpg", 6),
        ("rgb8; jpeg compressed bgr8", PHOTO[..., ::-1], ".jpg", 6),
        ("bgr8; png compressed rgb8", PHOTO, ".png", 0),
        ("rgb16; png compressed bgr16", widen_samples(PHOTO[..., ::-1], "16"), ".png", 0),
        ("png", cv2.cvtColor(PHOTO, cv2.COLOR_RGB2BGRA), ".png", 0),
        ("bayer_grbg8; png compressed ", create_bayer_mosaic(PHOTO, "bayer_grbg8"), ".png", 12),
        ("bayer_grbg8; tiff compressed ", create_bayer_mosaic(PHOTO, "bayer_grbg8"), ".tiff", 12),
        ("bayer_bggr8; jpeg compressed bayer_bggr8", create_bayer_mosaic(PHOTO, "bayer_bggr8"), ".jpg", 12),
        ("rgba8; png compressed bgra8", cv2.cvtColor(PHOTO, cv2.COLOR_RGB2BGRA), ".png", 0),
    ],
)
def test_compressed_images_decode_to_rgb8(create_message, format, pixels, suffix, tolerance):
    decoded = decode_rgb(create_compressed_image(create_message, format, pixels, suffix))
    assert np.abs(decoded.astype(int) - PHOTO).mean() <= tolerance


@given(st.integers(0, 99), st.integers(1, 9), st.integers(1, 9))
def test_tiff_keeps_the_channel_order_of_its_source(create_message, seed, width, height):
    rgba = np.random.default_rng(seed).integers(0, 256, (height, width, 4), np.uint8)
    rgba[0, 0], rgba[..., 3] = 255, 255
    for encoding, order in CHANNEL_ORDERS.items():
        samples = widen_samples(rgba[..., ["rgba".index(channel) for channel in order]], encoding)
        message = create_compressed_image(create_message, f"{encoding}; tiff compressed ", samples, ".tiff")
        expected = rgba[..., [1, 1, 1]] if order == "g" else rgba[..., :3]
        assert np.array_equal(decode_rgb(message), expected), encoding


@pytest.mark.parametrize("encoding", BAYER)
def test_bayer_that_the_publisher_converted_to_gray_is_not_demosaiced(create_message, encoding):
    message = create_compressed_image(
        create_message, f"{encoding}; jpeg compressed mono8", PHOTO[..., 1], ".jpg"
    )
    expected = cv2.imdecode(np.frombuffer(message.data, np.uint8), cv2.IMREAD_COLOR)
    assert np.array_equal(decode_rgb(message), expected)


def test_the_zstd_transport_is_rejected_by_name(create_message):
    with pytest.raises(InputError, match="zstd transport"):
        decode_rgb(create_message(COMPRESSED_IMAGE, format="zstd", data=memoryview(bytes(40))))


def test_compressed_depth(create_message):
    meters = np.array([[0.3, 1.5], [4.0, 0.0]], np.float32)
    millimeters = (meters * 1000).round().astype(np.uint16)
    scale, offset = 100 * 101, 1 - 100 * 101 / 10  # the plugin's default quantization
    inverse = np.where(meters > 0, scale / meters.clip(0.1) + offset, 0).astype(np.uint16)
    for format, pixels, header in (
        ("16UC1; compressedDepth png", millimeters, bytes(12)),
        ("16UC1; compressedDepth", millimeters, bytes(12)),
        ("16UC1; png compressed ", millimeters, b""),
        ("16UC1; tiff compressed ", millimeters, b""),
        ("32FC1; tiff compressed ", meters, b""),
        ("32FC1; compressedDepth png", inverse, struct.pack("<iff", 0, scale, offset)),
    ):
        message = create_compressed_image(
            create_message, format, pixels, ".tiff" if "tiff" in format else ".png", header
        )
        assert np.allclose(decode_depth(message), meters, atol=0.002), format


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("kept_fraction", [0, 0.02, 0.6])
def test_a_truncated_compressed_image_is_rejected(create_message, suffix, kept_fraction):
    data = cv2.imencode(suffix, PHOTO)[1].tobytes()
    with pytest.raises(InputError, match="truncated"):
        decode_rgb(
            create_message(
                COMPRESSED_IMAGE, format=suffix[1:], data=memoryview(data[: int(kept_fraction * len(data))])
            )
        )


@pytest.mark.parametrize(
    ("decode", "encoding", "fields", "cause"),
    [
        (decode_rgb, "rgb8", {"step": 8}, "step is 8"),
        (decode_rgb, "rgb8", {"step": 40}, "truncated"),
        (decode_rgb, "rgb8", {"width": 0}, "empty"),
        (decode_rgb, "rgb8", {"width": 2**31, "height": 2**31}, "limit"),
        (decode_rgb, "yuyv", {"width": 3}, "even"),
        (decode_rgb, "h264", {}, "unknown image encoding 'h264'"),
        (decode_rgb, "32FC1", {}, "holds depth"),
        (decode_depth, "mono8", {}, "holds no depth"),
        (decode_labels, "rgb8", {}, "mono8"),
    ],
)
def test_the_error_for_an_invalid_image_names_the_cause(create_message, decode, encoding, fields, cause):
    with pytest.raises(InputError, match=cause):
        decode(
            create_raw_image(
                create_message, encoding, np.zeros((4, 16), np.uint8), **{"width": 4, "height": 4} | fields
            )
        )


@given(st.integers(0, 6), st.integers(0, 6), st.integers(0, 24), st.integers(0, 150))
@example(width=2, height=2, step=16, size=150)
def test_any_dimensions_decode_or_raise_input_error(bag_factory, width, height, step, size):
    decoded = set()
    for encoding in ENCODINGS:
        image = bag_factory(
            IMAGE, encoding=encoding, width=width, height=height, step=step, data=memoryview(bytes(size))
        )
        with suppress(InputError):
            assert decode_rgb(image).shape[1:] == (width, 3)
            decoded.add(encoding)
    row_bytes = step or 3 * width
    assert ("rgb8" in decoded) == (0 < 3 * width <= row_bytes and 0 < height * row_bytes <= size)


def test_arrays_round_trip_through_serialization(create_message, round_trip):
    for pixels, decode in (
        (PHOTO[::2, ::-3], decode_rgb),
        (PHOTO[..., 0], decode_labels),
        (PHOTO[..., 0].astype("f4"), decode_depth),
    ):
        assert np.array_equal(decode(round_trip(create_image_message(create_message, pixels), IMAGE)), pixels)
