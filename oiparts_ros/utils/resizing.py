"""Fast anti-aliased image resizing."""

import cv2

from oiparts_ros.arrays import Labels, Rgb


def resize_image(rgb: Rgb, height: int, width: int) -> Rgb:
    """Returns a new (height, width, 3) array.

    It resizes bilinearly to a multiple of the size and then halves, which is several times as fast as
    INTER_AREA alone.
    """
    downscale = max(rgb.shape[0] / height, rgb.shape[1] / width)
    oversampling = 1 if downscale < 1.5 else 2 if downscale < 5 else 4
    rgb = cv2.resize(rgb, (width * oversampling, height * oversampling), interpolation=cv2.INTER_LINEAR)
    while len(rgb) > height:
        rgb = cv2.resize(rgb, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return rgb


def limit_image_size(image: Rgb | Labels, max_side: int) -> Rgb | Labels:
    """Downscales an RGB or label image to at most `max_side` pixels a side. A smaller one is not copied."""
    if (scale := max_side / max(image.shape[:2])) >= 1:
        return image
    height, width = (max(1, round(scale * length)) for length in image.shape[:2])
    if image.ndim == 3:
        return resize_image(image, height, width)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
