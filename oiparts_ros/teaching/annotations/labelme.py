"""labelme's JSON, drawn as labelme's own export draws it: later shapes cover earlier ones."""

from math import dist, inf
from pathlib import Path
from typing import Any, Self

import numpy as np
from PIL import Image, ImageDraw
from pydantic import Base64Bytes, Field, model_validator

from oiparts_ros.errors import InputError
from oiparts_ros.library.objects import View
from oiparts_ros.limits import check_image_size
from oiparts_ros.pictures import open_image, read_upright_size
from oiparts_ros.teaching.annotations.base import (
    Annotation,
    AnnotationRequest,
    Coordinate,
    JsonModel,
    PartName,
    assign_label_values,
    check_shape_count,
    choose_parts,
    describe_ambiguous_orientation,
    is_unrotated_size,
)
from oiparts_ros.teaching.annotations.paths import parse_path

_LINE_WIDTH = 10
_POINT_RADIUS = 5
# The minimum and maximum point count of each shape type.
_POINT_COUNTS = {
    "polygon": (3, inf),
    "rectangle": (2, 4),  # some forks of labelme store all four corners
    "oriented_rectangle": (4, 4),
    "rotation": (4, 4),  # X-AnyLabeling's oriented rectangle; its corners are already rotated
    "quadrilateral": (4, 4),  # X-AnyLabeling
    "circle": (2, 2),
    "line": (2, 2),
    "linestrip": (2, inf),
    "point": (1, 1),
    "points": (1, inf),
    "mask": (2, 2),
}


class _LabeledShape(JsonModel):
    label: PartName


class _LabelmeShape(_LabeledShape):
    points: list[tuple[Coordinate, Coordinate]]
    shape_type: str | None = None
    mask: Base64Bytes | None = None

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        shape_type = self.shape_type or "polygon"
        if shape_type not in _POINT_COUNTS:
            raise ValueError(f"the shape type {shape_type!r} is unknown; draw {self.label!r} as a polygon")
        min_count, max_count = _POINT_COUNTS[shape_type]
        if not min_count <= len(self.points) <= max_count or (shape_type == "mask" and not self.mask):
            raise ValueError(f"the {shape_type} of {self.label!r} is incomplete; draw it again")
        return self


class _ChosenShapes(JsonModel):
    shapes: dict[int, _LabelmeShape]  # by index in the file, which error messages name


class _LabelmeFile(JsonModel):
    shapes: list[_LabeledShape]  # validated in full only if their label is chosen
    path: str | None = Field(None, alias="imagePath")
    image_data: Base64Bytes | None = Field(None, alias="imageData")
    width: int | None = Field(None, alias="imageWidth")
    height: int | None = Field(None, alias="imageHeight")


def read_labelme(document: Any, request: AnnotationRequest) -> View:
    """Read the parsed labelme file `document`."""
    file = _LabelmeFile.model_validate(document)
    check_shape_count(len(file.shapes))
    parts = choose_parts(sorted(shape.label for shape in file.shapes), request.parts)
    values = assign_label_values(parts)
    chosen = {
        index: document["shapes"][index] for index, shape in enumerate(file.shapes) if shape.label in values
    }
    shapes = _ChosenShapes(shapes=chosen).shapes.values()
    image = file.image_data or _find_image(file.path or "", request)
    size = (file.width, file.height) if file.width and file.height else read_upright_size(image)
    check_image_size(*size)
    # labelme lists the size that it showed. Converters list the header's, whatever the coordinates mean.
    extent = np.max([point for shape in shapes for point in shape.points], axis=0)
    if any(extent > size) and all(extent <= size[::-1]) and is_unrotated_size(size, image):
        raise InputError(describe_ambiguous_orientation(*size))
    canvas = Image.new("L", size)
    for shape in shapes:
        _draw_shape(ImageDraw.Draw(canvas), shape, values[shape.label])
    return Annotation(np.asarray(canvas), parts).create_view(image)


def _find_image(image_path: str, request: AnnotationRequest) -> Path:
    # The stored path is often from another machine, and pairs of files get renamed.
    directory, path = request.path.parent, parse_path(image_path)
    candidates = (directory / path, directory / path.name, directory / (request.path.stem + path.suffix))
    if found := request.resolver.find_first_file(candidates):
        return found
    raise InputError(f"its image {image_path!r} is not embedded and was not found; put it beside the file")


def _draw_shape(draw: ImageDraw.ImageDraw, shape: _LabelmeShape, value: int) -> None:
    points = shape.points
    xs, ys = zip(*points, strict=True)
    match shape.shape_type:
        case "rectangle":
            draw.rectangle((min(xs), min(ys), max(xs), max(ys)), value)
        case "circle":
            draw.circle(points[0], dist(*points), value)
        case "line" | "linestrip":
            draw.line(points, value, _LINE_WIDTH, joint="curve")
        case "point" | "points":
            for point in points:
                draw.circle(point, _POINT_RADIUS, value)
        case "mask":
            with open_image(shape.mask or b"") as patch:
                inside = Image.fromarray(np.asarray(patch.convert("L")) > 0)
            draw.bitmap((round(min(xs)), round(min(ys))), inside, value)
        case _:
            draw.polygon(points, value, outline=value)
