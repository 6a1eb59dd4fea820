"""The types that every dataset reader returns, and shared file readers. Images are loaded on demand."""

from codecs import BOM_UTF8
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from oiparts_ros.arrays import UNLABELED, Depth, Labels, Mask, Rgb
from oiparts_ros.errors import InputError
from oiparts_ros.geometry.intrinsics import Intrinsics, check_aspect_ratio
from oiparts_ros.library.objects import View, check_same_size
from oiparts_ros.pictures import open_image, read_rgb
from oiparts_ros.settings import format_validation_error
from oiparts_ros.teaching.annotations.label_image import read_label_pixels

_IMAGE_SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"}


def read_label_image(path: Path) -> Labels:
    """Returns the (H, W) integer values of a grayscale or palette image."""
    if (values := read_label_pixels(path).numbers) is None:
        raise InputError(f"{path} contains colors; save labels as a gray or palette PNG of part numbers")
    return values


class InstanceLabels(NamedTuple):
    """The ground-truth instances of one image."""

    ids: NDArray[Any]  # (H, W) integers: 0 for background, and a different value for each instance
    ignored: Mask  # pixels on which a prediction is neither correct nor incorrect


@dataclass(frozen=True)
class DepthFile:
    """A depth image on disk, with the intrinsics of its camera."""

    path: Path
    intrinsics: Intrinsics
    millimeters_per_unit: float = 1.0

    def read_meters(self, image_shape: tuple[int, ...]) -> Depth:
        """Reads the depth that is aligned to a color image of `image_shape`."""
        try:
            with open_image(self.path) as image:
                mode, values = image.mode, np.asarray(image)
            if not mode.startswith(("I", "F")):
                raise InputError(f"{self.path} has the pixel format {mode}; save depth as 16-bit grayscale")
            check_aspect_ratio(f"depth image {self.path}", values.shape, image_shape)
        except InputError as error:
            raise InputError(f"{error} (--no-depth scores without depth)") from None
        return values.astype(np.float32) * self.millimeters_per_unit / 1000


@dataclass(frozen=True)
class Sample:
    """The files of one image and its ground-truth labels."""

    image_path: Path
    labels_path: Path
    parts: tuple[str, ...]
    read_labels: Callable[[Path], Labels] = read_label_image
    resize_to_labels: bool = False  # for datasets whose images and labels may differ in size
    depth: DepthFile | None = None

    def read_view(self) -> View:
        """Reads and validates the image and its labels, which need not contain any part."""
        rgb = read_rgb(self.image_path)
        labels = self._read_part_labels(rgb)
        if self.resize_to_labels:
            rgb = cv2.resize(rgb, labels.shape[::-1], interpolation=cv2.INTER_AREA)
        check_same_size(rgb, labels, (self.image_path, self.labels_path))
        if unknown := set(np.unique(labels).tolist()) - {*range(len(self.parts) + 1), UNLABELED}:
            raise InputError(
                f"{self.labels_path} contains the value {min(unknown)}: use 0 for background, 1 to "
                f"{len(self.parts)} for {', '.join(self.parts)}, and 255 for not labeled"
            )
        return View(rgb, labels.astype(np.uint8), self.parts)

    def read_exemplar(self) -> View:
        """Like `read_view`, and also validates that the view can be taught."""
        view = self.read_view()
        try:
            return View.from_arrays(view.rgb, view.labels, view.parts)
        except InputError as error:
            raise InputError(f"{self.labels_path} cannot be an exemplar: {error}") from None

    def read_instances(self, view: View) -> InstanceLabels | None:
        """Returns None if the dataset does not annotate instances. `view` is the result of `read_view`."""
        return None

    def _read_part_labels(self, rgb: Rgb) -> Labels:
        return self.read_labels(self.labels_path)


@dataclass(frozen=True, eq=False)
class PartSet:
    """The labeled images of one object category."""

    name: str
    group: str  # the scores of a group's sets are averaged
    object_name: str  # the name under which the object is taught
    parts: tuple[str, ...]  # without the background
    samples: dict[str, Sample]
    exemplars: tuple[str, ...] = ()  # sample names; empty if exemplars are sampled at random
    scenes: Mapping[str, str] = field(default_factory=dict)  # by sample name, where the scene is known

    @property
    def queries(self) -> tuple[str, ...]:
        return tuple(name for name in self.samples if name not in self.exemplars)

    def read_view(self, name: str) -> View:
        return self.samples[name].read_view()

    def is_same_scene(self, name: str, other_name: str) -> bool:
        return name in self.scenes and self.scenes[name] == self.scenes.get(other_name)

    def list_queries_outside(self, exemplars: Sequence[str]) -> tuple[str, ...]:
        """The queries that are from none of the scenes of `exemplars`."""
        return tuple(
            query for query in self.queries if not any(self.is_same_scene(each, query) for each in exemplars)
        )

    def without_depth(self) -> Self:
        samples = {name: replace(sample, depth=None) for name, sample in self.samples.items()}
        return replace(self, samples=samples)


def list_images(directory: Path) -> dict[str, Path]:
    """Maps the stem of each image in `directory` to its path, in sorted order. Hidden files are skipped."""
    paths: dict[str, Path] = {}
    for path in sorted(directory.iterdir()):
        is_image = path.suffix.lower() in _IMAGE_SUFFIXES and not path.name.startswith(".")
        if is_image and paths.setdefault(path.stem, path) != path:
            raise InputError(f"{paths[path.stem]} and {path.name} have the same stem; remove or rename one")
    return paths


def read_lines(path: Path) -> list[str]:
    """Returns the stripped, non-empty lines of a UTF-8 file."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    return [line.strip() for line in text.splitlines() if line.strip()]


def read_json[Content](path: Path, schema: TypeAdapter[Content], description: str) -> Content:
    """Reads and validates `path`. `description` completes the error message "`path` is not ..."."""
    try:
        return schema.validate_json(path.read_bytes().removeprefix(BOM_UTF8))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except ValidationError as error:
        raise InputError(f"{path} is not {description}: {format_validation_error(error)}") from None


def read_part_names(path: Path) -> tuple[str, ...]:
    """Reads a `parts.txt`, and drops its first line, which names the background."""
    if len(names := read_lines(path)) < 2:
        raise InputError(f"{path} must list the background and then each part, one per line")
    return tuple(names[1:])
