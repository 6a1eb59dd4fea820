"""COCO's JSON, in the directories that CVAT, Roboflow, Label Studio and labelme export."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pycocotools import mask as coco_mask
from pydantic import AfterValidator, Field

from oiparts_ros.errors import InputError
from oiparts_ros.library.objects import View
from oiparts_ros.limits import check_image_size
from oiparts_ros.pictures import read_upright_size
from oiparts_ros.teaching.annotations.base import (
    Annotation,
    AnnotationRequest,
    Coordinate,
    ImageChoiceError,
    JsonModel,
    PartName,
    PixelIndices,
    assign_label_values,
    check_shape_count,
    choose_parts,
    describe_ambiguous_orientation,
    format_names,
    is_unrotated_size,
    stack_masks,
)
from oiparts_ros.teaching.annotations.label_studio import COCO_CONTRIBUTOR, list_local_paths
from oiparts_ros.teaching.annotations.paths import normalize_file_name, parse_path

type Segmentation = list[list[float]] | _RunLengthEncoding
type _Id = Annotated[int | str, Field(union_mode="left_to_right")]  # so that 7, 7.0 and "7" are equal


class _CocoImage(JsonModel):
    id: _Id
    file_name: str
    width: Any = None  # validated only on the chosen image, as `_CocoImageSize`
    height: Any = None


class _CocoImageSize(JsonModel):
    width: int | None
    height: int | None


class _CocoCategory(JsonModel):
    id: _Id
    name: PartName | None = None


class _CocoAnnotation(JsonModel):
    image_id: _Id
    category_id: _Id | None = None
    segmentation: Any = None  # checked only on the chosen image


class _CocoFile(JsonModel):
    images: list[_CocoImage]
    categories: list[_CocoCategory]
    annotations: list[_CocoAnnotation]
    info: Any = None


class _RunLengthEncoding(JsonModel):
    size: tuple[int, int]  # height, width
    counts: list[int] | str


def _check_even_length(polygon: list[float]) -> list[float]:
    if len(polygon) % 2:
        raise ValueError(f"a polygon has {len(polygon)} coordinates, which are not x, y pairs")
    return polygon


class _CocoPolygons(JsonModel):
    segmentation: list[Annotated[list[Coordinate], AfterValidator(_check_even_length)]]


def read_coco(document: Any, request: AnnotationRequest) -> View:
    """Read one image of the parsed COCO file `document`."""
    file = _CocoFile.model_validate(document)
    image = _choose_image(file, request)
    _check_unique_id("image", image.id, [each.file_name for each in file.images if each.id == image.id])
    shapes = [annotation for annotation in file.annotations if annotation.image_id == image.id]
    check_shape_count(len(shapes))
    used_ids = {shape.category_id for shape in shapes}
    names = _get_category_names(file, used_ids)
    parts = choose_parts(
        (name for id_, name in names.items() if request.parts or id_ in used_ids), request.parts
    )
    values = assign_label_values(parts)
    segmentations = [
        (name, _validate_segmentation(shape.segmentation, name))
        for shape in shapes
        if (name := names[shape.category_id]) in values
    ]
    if not segmentations:
        raise InputError("none of the listed parts is labeled on this image")
    path = _find_image(file, image, request)
    size, scale = _resolve_coordinates(file, image, path, (each for _, each in segmentations))
    masks = ((values[name], decode_segmentation(each, name, size, scale)) for name, each in segmentations)
    labels = stack_masks(masks, size).T  # COCO is column-major
    return Annotation(labels, parts).create_view(path)


def decode_segmentation(
    segmentation: Segmentation, part: str, size: tuple[int, int], scale: tuple[float, float]
) -> PixelIndices:
    """The column-major indices of the pixels inside `segmentation`.

    Args:
        segmentation: polygons or run lengths.
        part: its name, for error messages.
        size: the image's width and height.
        scale: factors for the x and y coordinates of polygons.
    """
    width, height = size
    if isinstance(segmentation, list):
        polygons = [
            (np.reshape(polygon, (-1, 2)) * scale).ravel().tolist()
            for polygon in segmentation
            if len(polygon) >= 6  # fewer than three vertices enclose nothing
        ]
        if not polygons:
            return np.empty(0, np.intp)
        segmentation = _RunLengthEncoding(**coco_mask.merge(coco_mask.frPyObjects(polygons, height, width)))
    # Not pycocotools' decoder, which trusts the counts: with too few, it returns uninitialized memory.
    counts = (
        _decode_counts(segmentation.counts) if isinstance(segmentation.counts, str) else segmentation.counts
    )
    if segmentation.size != (height, width) or sum(counts) != width * height or min(counts) < 0:
        raise InputError(f"the mask of {part!r} does not fit the image; export the file again")
    # Runs alternate between background and foreground. A foreground pixel's index is the number of
    # foreground pixels before it plus the number of background pixels before it.
    foreground_runs = np.array(counts[1::2], np.intp)
    indices = np.repeat(np.cumsum(counts[:-1:2], dtype=np.intp), foreground_runs)
    indices += np.arange(indices.size)
    return indices


def _choose_image(file: _CocoFile, request: AnnotationRequest) -> _CocoImage:
    image_name = request.image_name
    annotated_ids = {annotation.image_id for annotation in file.annotations}
    annotated_images = [image for image in file.images if image.id in annotated_ids]
    if not annotated_images:
        raise InputError("no image is labeled; draw at least one part")
    matches = annotated_images
    if image_name is not None:
        requested = normalize_file_name(str(parse_path(image_name)))
        paths = [(image, parse_path(normalize_file_name(image.file_name))) for image in annotated_images]
        matches = (
            [image for image, path in paths if requested == str(path)]
            or [image for image, path in paths if requested in (path.name, path.stem)]
            or [image for image in annotated_images if str(image.id) == image_name]
        )
    if len(matches) == 1:
        return matches[0]
    cause = f"it has {len(matches)} labeled images" + ("" if image_name is None else f" named {image_name!r}")
    image_names = [image.file_name for image in matches or annotated_images]
    raise ImageChoiceError(f"{request.path.name}: {cause}", image_names)


def _get_category_names(file: _CocoFile, used_ids: set[_Id | None]) -> dict[_Id | None, str]:
    names: dict[_Id | None, str] = {c.id: c.name for c in file.categories if c.name is not None}
    for id_ in sorted(used_ids, key=str):
        if id_ not in names:
            raise InputError(f"the category {id_} is used but not listed; export the file again")
        _check_unique_id("category", id_, [c.name for c in file.categories if c.id == id_ and c.name])
    return names


def _check_unique_id(entry_type: str, id_: _Id | None, names: list[str]) -> None:
    if len(distinct_names := sorted(set(names))) > 1:
        raise InputError(
            f"the {entry_type} id {id_} is shared by {format_names(distinct_names)}; make the ids unique"
        )


def _find_image(file: _CocoFile, image: _CocoImage, request: AnnotationRequest) -> Path:
    directory, path = request.path.parent, parse_path(image.file_name)
    subset = request.path.stem.partition("_")[2]  # instances_default.json goes with images/default/
    parent = directory / ".."
    search_directories = (
        directory,
        directory / "images",
        parent / "images" / subset,
        parent / "images",
        parent / subset,
        parent,
    )
    if found := request.resolver.find_first_file(
        [*(base / path for base in search_directories), directory / path.name]
    ):
        return found
    # The path may refer to the tool's storage. A suffix of it must not match another image too.
    other_paths = {
        local_path
        for other in file.images
        if other.file_name != image.file_name
        for local_path in list_local_paths(other.file_name)
    }
    local_paths = [each for each in list_local_paths(image.file_name) if each not in other_paths]
    if found := request.resolver.find_first_file(
        base / each for each in local_paths for base in search_directories[:-1]
    ):
        return found
    raise InputError(f"its image {image.file_name!r} was not found; put it beside the file")


def _resolve_coordinates(
    file: _CocoFile, image: _CocoImage, path: Path, segmentations: Iterable[Segmentation]
) -> tuple[tuple[int, int], tuple[float, float]]:
    """The (width, height) of the image that was annotated, and the (x, y) scale from polygons to it."""
    declared = _CocoImageSize(width=image.width, height=image.height)
    if not (declared.width and declared.height):
        return read_upright_size(path), (1, 1)
    width, height = size = declared.width, declared.height
    check_image_size(width, height)
    if not is_unrotated_size(size, path):
        return size, (1, 1)
    if mask_sizes := {each.size[::-1] for each in segmentations if isinstance(each, _RunLengthEncoding)}:
        return (size if size in mask_sizes else (height, width)), (1, 1)
    if isinstance(file.info, dict) and file.info.get("contributor") == COCO_CONTRIBUTOR:
        # Its polygons are fractions of the upright image, multiplied by the unrotated size.
        return (height, width), (height / width, width / height)
    raise InputError(describe_ambiguous_orientation(width, height))


def _validate_segmentation(value: object, part: str) -> Segmentation:
    if not value:
        raise InputError(f"{part!r} has a box but no outline; export segmentations, or leave it out of parts")
    if isinstance(value, dict):
        return _RunLengthEncoding.model_validate(value)
    return _CocoPolygons.model_validate({"segmentation": value}).segmentation


def _decode_counts(text: str) -> list[int]:
    """COCO's compressed counts: signed, five bits a character, each relative to the count two before."""
    counts: list[int] = []
    number = bits = 0
    for code in (ord(character) - ord("0") for character in text):
        number, bits = number | (code & 0x1F) << bits, bits + 5
        if not code & 0x20 or bits > 32:
            number -= 1 << bits if code & 0x10 else 0
            counts.append(number + (counts[-2] if len(counts) > 2 else 0))
            number = bits = 0
    return counts
