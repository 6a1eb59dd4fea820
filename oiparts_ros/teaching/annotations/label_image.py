"""Labels as one file of per-pixel values: a gray, palette, 16-bit or color-coded image, or an .npy array."""

import re
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from oiparts_ros.arrays import BACKGROUND, UNLABELED, Mask
from oiparts_ros.errors import InputError
from oiparts_ros.library.objects import validate_parts
from oiparts_ros.limits import check_image_size
from oiparts_ros.pictures import open_image
from oiparts_ros.teaching.annotations.base import Annotation, AnnotationRequest, format_names

_UINT8_TO_UINT16 = 257  # an editor that converts 8 bits to 16 multiplies by this
_GRAY_STEP = 0x010101
_WHITE = 0xFFFFFF
_SOFT_EDGE_KERNEL = np.ones((11, 11), np.uint8)
_PART_VALUE = re.compile(r"(?P<name>.+?)\s*=\s*(?:#(?P<color>[0-9a-fA-F]{6})|(?P<number>[0-9]{1,9}))\s*")


class PartValue(NamedTuple):
    """A part's name, and the value of its pixels in a label file."""

    name: str
    value: int
    is_color: bool  # whether `value` is 0xRRGGBB


class LabelPixels(NamedTuple):
    numbers: NDArray[Any] | None  # (H, W) gray values or palette indices, if the image has meaningful ones
    colors: NDArray[Any]  # (H, W) 0xRRGGBB, black where transparent


def read_label_image(request: AnnotationRequest) -> Annotation:
    numbers, colors = read_label_pixels(request.path)
    if not any(entry and entry.is_color for entry in map(parse_part_value, request.parts)):
        numbers = _decode_pascal_colors(colors, len(request.parts)) if numbers is None else numbers
        if numbers is not None:
            return map_values_to_parts(numbers, request.parts, request.path.name)
    return map_values_to_parts(colors, request.parts, request.path.name, is_color=True)


def read_label_array(request: AnnotationRequest) -> Annotation:
    values = read_label_values(request.path)
    # labelme's export marks what it ignores with -1.
    return map_values_to_parts(np.where(values == -1, UNLABELED, values), request.parts, request.path.name)


def read_label_pixels(path: Path) -> LabelPixels:
    """Decode a label image both as label values and as colors."""
    with open_image(path) as image:
        if image.format in ("JPEG", "MPO") or image.info.get("compression") == "jpeg":
            raise InputError(
                f"{path.name} is a JPEG, which corrupts label values; export the labels again as PNG"
            )
        if image.mode.startswith("I"):
            samples = np.asarray(image).astype(np.int32)
            numbers = samples if (samples % _UINT8_TO_UINT16).any() else samples // _UINT8_TO_UINT16
            return LabelPixels(np.where(numbers == 0xFFFF, UNLABELED, numbers), (samples >> 8) * _GRAY_STEP)
        colors = _pack_colors(image)
        indices = np.asarray(image) if image.mode == "P" else None
    gray_values = None if (colors % _GRAY_STEP).any() else colors // _GRAY_STEP
    if indices is None:
        return LabelPixels(gray_values, colors)
    # PNG optimizers generate their own palette, whose indices are not label values.
    if gray_values is not None and gray_values[gray_values != UNLABELED].max(initial=0) < 64:
        return LabelPixels(gray_values if gray_values.any() else indices, colors)
    is_reordered = colors[indices == 0].any() and not colors[indices != UNLABELED].all()
    return LabelPixels(None if is_reordered else indices, colors)


def read_label_values(path: Path) -> NDArray[Any]:
    """Read an .npy file of (H, W) whole numbers as int32."""
    try:
        # Memory-mapped, so that the shape is checked before allocation; this also never unpickles.
        array = np.lib.format.open_memmap(path, "r").squeeze()
    except (OSError, ValueError, TokenError) as error:
        raise InputError(f"cannot read {path.name} as an array of numbers: {error}") from None
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise InputError(f"{path.name} must hold (H, W) integers, not {array.shape} {array.dtype}")
    check_image_size(array.shape[1], array.shape[0])
    with np.errstate(invalid="ignore"):
        values = np.array(array, np.int32)
    if (values != array).any():
        raise InputError(
            f"{path.name} holds values that are not small whole numbers; save labels, not scores"
        )
    return values


def parse_part_value(entry: str) -> PartValue | None:
    """Parse an entry such as `handle=17` or `rim=#ff0000`. One without a value gives None."""
    if not (match := _PART_VALUE.fullmatch(entry)):
        return None
    if match["color"]:
        return PartValue(match["name"], int(match["color"], 16), is_color=True)
    return PartValue(match["name"], int(match["number"]), is_color=False)


def map_values_to_parts(
    values: NDArray[Any], parts: Sequence[str], file_name: str, *, is_color: bool = False
) -> Annotation:
    """Convert the values of a label file to the label values of a view.

    Args:
        values: (H, W) integers.
        parts: the names of the values 1, 2, ..., or entries such as `handle=17` and `rim=#ff0000`.
        file_name: for error messages.
        is_color: whether `values` are 0xRRGGBB colors.
    """
    if not parts:
        raise InputError(
            f"{file_name} does not name its parts; list them in the order of their values, as handle,rim"
        )
    present_values = [int(value) for value in np.unique(values) if value != BACKGROUND]
    format_value = "#{:06x}".format if is_color else str
    entries = [entry for entry in map(parse_part_value, parts) if entry]
    if len(entries) == len(parts):
        names = validate_parts([entry.name for entry in entries])
        part_values = [entry.value for entry in entries]
        are_distinct = len(set(part_values)) == len(part_values)
        is_consistent = are_distinct and set(part_values) <= {*present_values, BACKGROUND}
    elif (
        len(parts) == 1
        and present_values != [1, UNLABELED]
        and (mask := extract_binary_mask(values)) is not None
    ):
        return Annotation(mask.view(np.uint8), parts)
    else:
        names, part_values = validate_parts(parts), list(range(1, len(parts) + 1))
        is_consistent = not (entries or is_color) and set(present_values) <= {*part_values, UNLABELED}
    if not is_consistent:
        example = ",".join(
            f"{name.partition('=')[0]}={format_value(value)}"
            for name, value in zip(names, present_values, strict=False)
        )
        raise InputError(
            f"{file_name} has the {'colors' if is_color else 'label values'} "
            f"{format_names(list(map(format_value, present_values)))}, "
            f"which do not match the parts {format_names(parts)}; map each part to its value, as in {example}"
        )
    labels = np.zeros(values.shape, np.uint8)
    if not is_color:
        labels[values == UNLABELED] = UNLABELED
    for value, part_value in enumerate(part_values, 1):
        labels[values == part_value] = value
    return Annotation(labels, names)


def extract_binary_mask(values: NDArray[Any]) -> Mask | None:
    """The foreground of `values` (H, W), or None unless they are binary apart from antialiased edges."""
    max_value = values.max()
    is_intermediate = (values != 0) & (values != max_value)
    if is_intermediate.any():
        extremes = np.dstack([values == 0, values == max_value]).view(np.uint8)
        is_near_edge = cv2.dilate(extremes, _SOFT_EDGE_KERNEL).all(axis=2)
        if max_value < UNLABELED or not is_near_edge[is_intermediate].all():
            return None
    mask: Mask = values > max_value / 2
    return mask


def _pack_colors(image: Image.Image) -> NDArray[Any]:
    rgba = np.asarray(image.convert("RGBA"))
    colors: NDArray[Any] = (
        rgba[..., 0].astype(np.int32) << 16 | rgba[..., 1].astype(np.int32) << 8 | rgba[..., 2]
    )
    alpha = rgba[..., 3]
    is_opaque = alpha >= alpha.max() / 2
    if is_opaque.all():
        return colors
    foreground = colors if colors[is_opaque].any() else _WHITE  # opaque black is foreground too
    return np.where(is_opaque, foreground, 0)


def _decode_pascal_colors(colors: NDArray[Any], part_count: int) -> NDArray[Any] | None:
    """The label values, if all colors are the first of the PASCAL VOC palette, which many tools use."""
    numbers = np.full(colors.shape, -1, np.int16)
    for number in (*range(min(part_count + 1, UNLABELED)), UNLABELED):
        # The number's bits are interleaved over red, green and blue, from their highest bit down.
        color = sum((number >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8))
        numbers[colors == color] = number
    return numbers if numbers.min() >= 0 else None
