"""Labels as a directory with one binary mask per part or per brush stroke, each named after its part."""

from pathlib import Path

import numpy as np

from oiparts_ros.arrays import Mask
from oiparts_ros.errors import InputError
from oiparts_ros.library.names import check_distinct_names
from oiparts_ros.teaching.annotations.base import (
    Annotation,
    AnnotationRequest,
    assign_label_values,
    choose_parts,
    normalize_label,
    stack_masks,
)
from oiparts_ros.teaching.annotations.label_image import (
    extract_binary_mask,
    read_label_pixels,
    read_label_values,
)
from oiparts_ros.teaching.annotations.label_studio import parse_stroke_labels
from oiparts_ros.teaching.annotations.paths import normalize_file_name

# JPEG is here to be rejected with an error: skipping it would silently lose a part.
MASK_SUFFIXES = (".png", ".npy", ".bmp", ".tif", ".tiff", ".pgm", ".pbm", ".gif", ".webp", ".jpg", ".jpeg")


def read_mask_directory(request: AnnotationRequest) -> Annotation:
    image_name = normalize_file_name(request.image_name or "")
    paths = [
        path
        for path in request.resolver.list_entries(request.path)
        if path.suffix.lower() in MASK_SUFFIXES and normalize_file_name(path.name) != image_name
    ]
    if not paths:
        raise InputError(f"{request.path} contains no masks; save one PNG per part there, such as handle.png")
    stroke_labels = parse_stroke_labels(paths)
    names = {path: normalize_label(stroke_labels.get(path, path.stem)) for path in paths}
    parts = choose_parts(names.values(), request.parts)
    values = assign_label_values(parts)
    names = {path: name for path, name in names.items() if name in values}
    check_distinct_names([name for path, name in names.items() if path not in stroke_labels], "part")
    shape: tuple[int, ...] = ()
    masks: dict[str, Mask] = {}
    for path, name in names.items():
        mask = _read_mask(request.resolver.require_path(path))
        if mask.shape != (shape := shape or mask.shape):
            sizes = " and ".join(f"{width} x {height}" for height, width in (shape, mask.shape))
            raise InputError(f"the masks' sizes differ ({sizes}); save each at the image's size")
        masks[name] = mask | masks.get(name, False)
    return Annotation(
        stack_masks(((values[name], np.flatnonzero(masks[name])) for name in masks), shape), parts
    )


def _read_mask(path: Path) -> Mask:
    if path.suffix.lower() == ".npy":
        values = read_label_values(path)
    else:
        numbers, colors = read_label_pixels(path)
        values = colors if colors.any() or numbers is None else numbers
    if (mask := extract_binary_mask(values)) is None:
        raise InputError(
            f"{path.name} is not a binary mask; save the part white on black, or, if its values are "
            "several parts, give it alone as the labels and list the parts"
        )
    return mask
