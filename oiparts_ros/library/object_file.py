"""The `.oiparts` file of one taught object: a zip archive of a JSON manifest and PNG images.

Users import such files from elsewhere, so every declared size is validated before use.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from oiparts_ros.errors import InputError
from oiparts_ros.library.names import normalize_name
from oiparts_ros.library.objects import TaughtObject, View, make_view_ids_unique, validate_parts
from oiparts_ros.limits import MAX_OBJECT_BYTES, MAX_PARTS, MAX_VIEWS
from oiparts_ros.pictures import encode_png, open_image, open_image_header, read_rgb
from oiparts_ros.settings import format_validation_error

FORMAT_VERSION = 2
SUFFIX = ".oiparts"
_MANIFEST_NAME = "object.json"
_MAX_MANIFEST_BYTES = 4 << 20
_MAX_ENCODED_BYTES = MAX_OBJECT_BYTES * 17 // 16  # a PNG of noise is a little larger than its pixels

type PartId = Annotated[int, Field(ge=1, le=MAX_PARTS)]


class FormatHeader(BaseModel):
    """The field that the manifest and the library index have in every format version."""

    format: int = Field(ge=1)

    def describe_unsupported_format(self) -> str | None:
        """An error message if the file is newer than this release, otherwise None."""
        if self.format <= FORMAT_VERSION:
            return None
        return (
            f"it has format {self.format}, and this release reads up to format {FORMAT_VERSION}; "
            "upgrade oiparts_ros"
        )


class _Manifest(FormatHeader):
    name: str
    ids: dict[str, PartId]
    # Each view's part names, in the order of its label values. A negative view has none.
    views: list[list[str]] = Field(min_length=1, max_length=MAX_VIEWS)
    # Format 1 has no negative views and no view ids, which then follow from the views' content.
    view_ids: list[Annotated[str, Field(pattern=r"^[\w-]{1,64}$")]] | None = None


def write_object(taught: TaughtObject, file: BinaryIO) -> None:
    views = [list(view.parts) for view in taught.views]
    view_ids = [view.view_id for view in taught.views]
    manifest = _Manifest(
        format=FORMAT_VERSION, name=taught.name, ids=taught.ids, views=views, view_ids=view_ids
    )
    with ZipFile(file, "w") as archive:
        archive.writestr(_MANIFEST_NAME, manifest.model_dump_json(indent=2))
        for index, view in enumerate(taught.views):
            for member, pixels in zip(_get_member_names(index), (view.rgb, view.labels), strict=True):
                archive.writestr(member, encode_png(pixels))


def read_object(file: BinaryIO) -> TaughtObject:
    """Read and validate an object file. Raises `InputError` if it is invalid."""
    with _open_archive(file) as archive:
        manifest = _read_manifest(archive)
        views = []
        pngs = _read_pngs(archive, len(manifest.views))
        view_ids = manifest.view_ids or [""] * len(pngs)
        for (rgb_png, labels_png), parts, view_id in zip(pngs, manifest.views, view_ids, strict=True):
            with open_image(labels_png) as image:
                rgb, labels = read_rgb(rgb_png), np.asarray(image)
            if parts:
                view = View.from_arrays(rgb, labels, parts)
            else:
                view = View.from_negative(rgb, labels if labels.any() else None)
            views.append(replace(view, stored_id=view_id))
    ids = dict(zip(validate_parts(list(manifest.ids)), manifest.ids.values(), strict=True))
    if ids.keys() != {part for view in views for part in view.parts} or len(set(ids.values())) != len(ids):
        raise _create_damage_error("its ids do not match its parts")
    return TaughtObject(normalize_name(manifest.name, "object"), ids, make_view_ids_unique(views))


def read_ids(file: BinaryIO) -> dict[str, int]:
    """The part ids by name. This reads only the manifest, so it works if the images are damaged."""
    with _open_archive(file) as archive:
        return _read_manifest(archive).ids


def _get_member_names(view_index: int) -> tuple[str, str]:
    return f"{view_index}/picture.png", f"{view_index}/labels.png"


@contextmanager
def _open_archive(file: BinaryIO) -> Iterator[ZipFile]:
    try:
        with ZipFile(file) as archive:
            yield archive
    except InputError:
        raise
    except ValidationError as error:
        raise _create_damage_error(format_validation_error(error)) from None
    except (BadZipFile, EOFError, KeyError, OSError, RuntimeError, ValueError, zlib.error) as error:
        raise _create_damage_error(str(error).strip('"')) from None


def _read_manifest(archive: ZipFile) -> _Manifest:
    if archive.getinfo(_MANIFEST_NAME).file_size > _MAX_MANIFEST_BYTES:
        raise _create_damage_error(f"{_MANIFEST_NAME} is too large")
    text = _read_member(archive, _MANIFEST_NAME)
    if message := FormatHeader.model_validate_json(text).describe_unsupported_format():
        raise InputError(message)
    return _Manifest.model_validate_json(text)


def _read_pngs(archive: ZipFile, view_count: int) -> list[tuple[bytes, bytes]]:
    """Each view's image and labels, still encoded, after checking their decoded size."""
    size_error = InputError(
        f"its decoded size is over the limit of {MAX_OBJECT_BYTES >> 20} MiB; use smaller images"
    )
    members = [_get_member_names(index) for index in range(view_count)]
    if sum(archive.getinfo(member).file_size for pair in members for member in pair) > _MAX_ENCODED_BYTES:
        raise size_error
    pngs = [
        (_read_member(archive, rgb_png), _read_member(archive, labels_png)) for rgb_png, labels_png in members
    ]
    if (
        sum(3 * _count_pixels(rgb_png) + _count_pixels(labels_png) for rgb_png, labels_png in pngs)
        > MAX_OBJECT_BYTES
    ):
        raise size_error
    return pngs


def _read_member(archive: ZipFile, name: str) -> bytes:
    # zipfile enforces the declared size only for these two methods, and only when `read` is given a size.
    entry = archive.getinfo(name)
    if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise _create_damage_error(f"{name} uses a compression method other than deflate")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)


def _count_pixels(png: bytes) -> int:
    with open_image_header(png) as image:
        return image.width * image.height


def _create_damage_error(cause: str) -> InputError:
    return InputError(f"it is damaged, or not an {SUFFIX} file ({cause}); restore it from a backup")
