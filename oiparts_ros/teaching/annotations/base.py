"""The types and functions that the readers of all annotation formats share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from oiparts_ros.arrays import BACKGROUND, UNLABELED, Labels
from oiparts_ros.errors import InputError
from oiparts_ros.library.names import normalize_name
from oiparts_ros.library.objects import View, validate_parts
from oiparts_ros.limits import MAX_SHAPES
from oiparts_ros.pictures import open_image_header, read_rgb, read_upright_size
from oiparts_ros.teaching.annotations.paths import PathResolver

# Names that labeling tools use for pixels that are not on a part.
_RESERVED_LABELS = {"_background_": BACKGROUND, "background": BACKGROUND, "__ignore__": UNLABELED}

type Coordinate = Annotated[float, Field(ge=-1e5, le=1e5)]  # bounds the rasterization time
type PartName = Annotated[str, AfterValidator(normalize_label)]
type PixelIndices = NDArray[np.intp]  # into a flattened image

_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


class ImageChoiceError(InputError):
    """A request does not select exactly one of a file's annotated images.

    Attributes:
        cause: the file's name, and how many of its images match.
        image_names: the images to choose from.
    """

    def __init__(self, cause: str, image_names: Sequence[str]) -> None:
        super().__init__(cause, image_names)
        self.cause, self.image_names = cause, image_names

    def __str__(self) -> str:
        names = format_names(self.image_names)
        return f"{self.cause}; choose one with --picture or as FILE#IMAGE, from {names}"


class JsonModel(BaseModel):
    """The base class of the schemas of JSON annotation files."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


@dataclass(frozen=True)
class AnnotationRequest:
    """The arguments of a format's reader."""

    path: Path  # the file or directory that holds the labels
    parts: Sequence[str]  # as the user listed them; may be empty
    image_name: str | None  # the user's choice among the file's images
    resolver: PathResolver


@dataclass(frozen=True, eq=False)
class Annotation:
    """Labels, not yet checked against their image."""

    labels: Labels
    parts: Sequence[str]

    def create_view(self, image: Path | bytes) -> View:
        """Pair the labels with their image. Raises `InputError` if they do not match."""
        with open_image_header(image) as header:
            stored_size, orientation = header.size, header.getexif().get(ExifTags.Base.Orientation, 1)
        rgb, labels = read_rgb(image), self.labels
        if labels.shape != rgb.shape[:2] and labels.shape == stored_size[::-1]:
            # The annotation tool ignored the EXIF orientation, so the labels need the same rotation.
            label_image = Image.fromarray(labels)
            label_image.getexif()[ExifTags.Base.Orientation] = orientation
            labels = np.asarray(ImageOps.exif_transpose(label_image))
        return View.from_arrays(rgb, labels, self.parts)


def normalize_label(label: str) -> str:
    """`label` as a part name. An invalid one is unchanged: `choose_parts` rejects it only if it is chosen."""
    try:
        return normalize_name(label, "part")
    except InputError:
        return label


def choose_parts(labels: Iterable[str], requested: Sequence[str]) -> tuple[str, ...]:
    """The part names among a file's `labels`, or the `requested` subset of them in that order."""
    available = [name for name in dict.fromkeys(labels) if name not in _RESERVED_LABELS]
    if not available:
        raise InputError("no part is labeled; draw at least one")
    parts = validate_parts(requested or available)
    if unknown := [part for part in parts if part not in available]:
        raise InputError(f"no part is named {unknown[0]!r}; choose from {format_names(available)}")
    spellings: dict[str, str] = {}
    for part in () if requested else parts:
        if (other := spellings.setdefault(part.casefold(), part)) != part:
            raise InputError(
                f"{other!r} and {part!r} differ in case only; spell them the same, or list both as parts"
            )
    return parts


def assign_label_values(parts: Sequence[str]) -> dict[str, int]:
    """The label value of each of `parts`, from 1, and of each reserved label."""
    return _RESERVED_LABELS | {part: value for value, part in enumerate(parts, 1)}


def stack_masks(masks: Iterable[tuple[int, PixelIndices]], shape: tuple[int, ...]) -> Labels:
    """Rasterize a label image. Where masks overlap, the smaller one is on top.

    Args:
        masks: each mask's label value and the row-major indices of its pixels.
        shape: the label image's shape.
    """
    labels = np.zeros(shape, np.uint8)
    top_areas = np.zeros(labels.size, np.int32)  # of the mask on top at each pixel; 0 for none
    for value, indices in masks:
        areas = top_areas[indices]
        visible = indices[(areas == 0) | (areas > indices.size)]
        labels.ravel()[visible], top_areas[visible] = value, indices.size
    return labels


def check_shape_count(count: int) -> None:
    if count > MAX_SHAPES:
        raise InputError(f"the image has {count} shapes, over the limit of {MAX_SHAPES}; merge some")


def is_unrotated_size(size: tuple[int, int], source: Path | bytes) -> bool:
    """Whether (width, height) `size` is the image's before its EXIF rotation, and differs from that after."""
    with open_image_header(source) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    return orientation in _TRANSPOSING_ORIENTATIONS and size != size[::-1] == read_upright_size(source)


def describe_ambiguous_orientation(width: int, height: int) -> str:
    """The error message for coordinates that may refer to the unrotated image or to the upright one."""
    return (
        f"it lists the size {width} x {height}, but the image's EXIF orientation rotates it to "
        f"{height} x {width}, and the coordinates may refer to either; if the annotation tool showed "
        "the image upright, swap the listed width and height, and otherwise remove the EXIF orientation"
    )


def format_names(names: Sequence[str], max_count: int = 12) -> str:
    """A comma-separated list for an error message, truncated after `max_count` names."""
    return ", ".join(names[:max_count]) + (
        f" and {len(names) - max_count} more" if len(names) > max_count else ""
    )
