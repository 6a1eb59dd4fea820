"""Images in the encodings that cameras publish."""

import cv2
import numpy as np

from oiparts_ros.messages.images import COMPRESSED_IMAGE, IMAGE

CHANNEL_ORDERS = {
    **{f"{order}{bits}": order for order in ("rgb", "bgr", "rgba", "bgra") for bits in (8, 16)},
    **{f"{bits}UC{len(order)}": order for order in ("bgr", "bgra") for bits in (8, 16)},
    **dict.fromkeys(("mono8", "mono16", "8UC1", "16UC1"), "g"),
}
BAYER = [f"bayer_{pattern}{bits}" for pattern in ("rggb", "bggr", "gbrg", "grbg") for bits in (8, 16)]
PACKED = {"uyvy": "uyvy", "yuv422": "uyvy", "yuyv": "yuyv", "yuv422_yuy2": "yuyv"}
YUV = [*PACKED, "nv12", "nv21", "nv24"]


def create_raw_image(create_message, encoding, rows, width, height, padding=0, big=False, **fields):
    """Creates an `Image` whose buffer has one row for each of `rows`, plus `padding` bytes a row."""
    byte_rows = (
        rows.reshape(len(rows), -1)
        .astype(rows.dtype.newbyteorder(">" if big else "<"), order="C")
        .view(np.uint8)
    )
    byte_rows = np.pad(byte_rows, ((0, 0), (0, padding)), constant_values=0xAB)
    fields = {"step": byte_rows.shape[1], "data": memoryview(byte_rows.tobytes())} | fields
    return create_message(
        IMAGE, encoding=encoding, width=width, height=height, is_bigendian=int(big), **fields
    )


def widen_samples(samples, encoding):
    """Converts to 16 bits if `encoding` has them. The two bytes differ, to expose a wrong byte order."""
    return samples.astype(np.uint16) << 8 | 0x55 if "16" in encoding else samples


def compute_yuv_planes(rgb):
    matrix = np.array([[65.481, 128.553, 24.966], [-37.797, -74.203, 112], [112, -93.786, -18.214]])
    return np.moveaxis((rgb / 255 @ matrix.T + (16, 128, 128)).round().astype(np.uint8), 2, 0)


def encode_nv12(rgb, order=1):
    y, u, v = compute_yuv_planes(rgb)
    return np.vstack([y, np.dstack([u, v][::order])[::2, ::2].reshape(len(y) // 2, -1)])


def create_compressed_image(create_message, format, pixels, suffix=".png", header=b""):
    return create_message(
        COMPRESSED_IMAGE, format=format, data=memoryview(header + cv2.imencode(suffix, pixels)[1].tobytes())
    )


def create_bayer_mosaic(rgb, encoding):
    samples = np.empty(rgb.shape[:2], np.uint8)
    for index, color in enumerate(encoding[6:10]):
        samples[index // 2 :: 2, index % 2 :: 2] = rgb[index // 2 :: 2, index % 2 :: 2, "rgb".index(color)]
    return widen_samples(samples, encoding)


def encode_packed_yuv(rgb, order):
    y, u, v = compute_yuv_planes(rgb)
    luma = iter((y[:, ::2], y[:, 1::2]))
    return np.dstack(
        [next(luma) if channel == "y" else {"u": u, "v": v}[channel][:, ::2] for channel in order]
    )
