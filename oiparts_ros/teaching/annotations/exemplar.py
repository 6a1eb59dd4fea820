"""Format detection: selects the reader for a path, or for a set of uploaded files."""

import json
from collections.abc import Callable, Mapping, Sequence
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError

from oiparts_ros.errors import InputError
from oiparts_ros.library.objects import View
from oiparts_ros.limits import MAX_ANNOTATION_BYTES
from oiparts_ros.pictures import open_image_header
from oiparts_ros.settings import format_validation_error
from oiparts_ros.teaching.annotations.base import (
    Annotation,
    AnnotationRequest,
    ImageChoiceError,
    format_names,
)
from oiparts_ros.teaching.annotations.coco import read_coco
from oiparts_ros.teaching.annotations.label_image import read_label_array, read_label_image
from oiparts_ros.teaching.annotations.labelme import read_labelme
from oiparts_ros.teaching.annotations.mask_directory import MASK_SUFFIXES, read_mask_directory
from oiparts_ros.teaching.annotations.paths import PathResolver, normalize_file_name, parse_path

# Files that name their own image, by the key that identifies the format.
_JSON_FORMATS: dict[str, Callable[[Any, AnnotationRequest], View]] = {
    "shapes": read_labelme,
    "annotations": read_coco,
}
# Labels that come with an image. The first matching row is used.
_LABEL_FORMATS: tuple[tuple[Callable[[Path], bool], Callable[[AnnotationRequest], Annotation]], ...] = (
    (Path.is_dir, read_mask_directory),
    (lambda path: path.suffix.lower() == ".npy", read_label_array),
    (Path.is_file, read_label_image),
)
# Appended to an image's stem, these give the default names of its labels.
_LABEL_SUFFIXES = (".labels.png", "_labels.png", "_mask.png", ".npy", ".json", "_masks")
_MAX_PATH_LENGTH = 1024


def read_exemplar(
    path: str | PathLike[str],
    *,
    labels: str | PathLike[str] | None = None,
    parts: Sequence[str] | None = None,
    picture: str | None = None,
    root: str | PathLike[str] | None = None,
    sources: list[Path] | None = None,
) -> View:
    """A labeled image from a labelme or COCO file, or from an image and its labels.

    Args:
        path: the JSON file or the image. `coco.json#a.jpg` also gives `picture`, and `a.jpg#b.png`
            gives `labels`, from the image's directory.
        labels: a label image, an .npy file or a directory of masks; by default those beside the image.
        parts: the names of label values 1, 2, ...; or, of a file that has names, the parts to take.
        picture: the file name or id of one of a COCO file's images.
        root: the directory that paths start from. Nothing outside it is read.
        sources: a list that receives the path of everything read.
    """
    resolver = PathResolver(
        None if root is None else Path(root).expanduser().absolute(), [] if sources is None else sources
    )
    file, fragment = _split_fragment(fspath(path), resolver)
    if file.is_dir():
        raise InputError(
            f"{file} is a directory; name the image, and give a directory of masks as its labels"
        )
    if is_json(file):
        if labels is not None:
            raise InputError(f"{file.name} contains its own labels; give labels only with an image")
        return _read_json(AnnotationRequest(file, parts or (), picture or fragment, resolver))
    if labels is not None:
        source = resolver.require_path(_join_root(fspath(labels), resolver))
    elif fragment:
        source = resolver.require_path(file.parent / parse_path(fragment))
    else:
        source = _find_label_file(file, resolver)
    request = AnnotationRequest(source, parts or (), picture or file.name, resolver)
    if is_json(source):
        return _read_json(request)
    if source.samefile(file):
        raise InputError(f"{file.name} is given as both the image and its labels; name two files")
    read_labels = next(read for matches_format, read in _LABEL_FORMATS if matches_format(source))
    return read_labels(request).create_view(file)


def read_uploaded_files(
    files: Mapping[str, bytes], *, parts: Sequence[str] | None = None, picture: str | None = None
) -> View:
    """`read_exemplar` on file names and their content.

    They are a JSON file and its images, a photograph and its labels, or a photograph and its masks.
    `picture` names the photograph if that is ambiguous.
    """
    with TemporaryDirectory() as directory:
        try:
            return _read_uploads(_save_uploads(files, Path(directory)), Path(directory), parts, picture)
        except ImageChoiceError as error:  # its own message names a command-line flag
            raise InputError(f"{error.cause}; choose one from {format_names(error.image_names)}") from None
        except InputError as error:  # the uploader knows the files only by their names
            raise InputError(str(error).replace(f"{directory}/", "")) from None


def get_exemplar_name(path: str | PathLike[str]) -> str:
    """The default object name for the file that `read_exemplar` finds at `path`."""
    return _split_fragment(fspath(path), PathResolver())[0].stem


def is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def is_single_image(names: Sequence[str]) -> bool:
    """Whether the files `names` are one image without labels."""
    return len(names) == 1 and not is_json(Path(names[0]))


def _join_root(text: str, resolver: PathResolver) -> Path:
    return resolver.root / parse_path(text) if resolver.root else parse_path(text)


def _split_fragment(text: str, resolver: PathResolver) -> tuple[Path, str | None]:
    """Split `FILE#FRAGMENT`. The file's own name may contain `#` too."""
    if len(text) > _MAX_PATH_LENGTH:
        raise InputError(f"the file name has {len(text)} characters; the limit is {_MAX_PATH_LENGTH}")
    file_name = text
    while not resolver.find_path(_join_root(file_name, resolver)) and "#" in file_name:
        file_name = file_name.rpartition("#")[0]
    return resolver.require_path(_join_root(file_name, resolver)), text[len(file_name) + 1 :] or None


def _find_label_file(image_path: Path, resolver: PathResolver) -> Path:
    names = [image_path.stem + suffix for suffix in _LABEL_SUFFIXES]
    expected_names = set(map(normalize_file_name, names))
    matches = [
        path
        for path in resolver.list_entries(image_path.parent)
        if normalize_file_name(path.name) in expected_names
    ]
    if len(matches) == 1:
        return resolver.require_path(matches[0])
    cause = (
        f"could be {format_names([path.name for path in matches])}"
        if matches
        else f"are none of {format_names(names)}"
    )
    raise InputError(
        f"the labels of {image_path.name} {cause}; name them with --labels or as {image_path.name}#LABELS"
    )


def _read_json(request: AnnotationRequest) -> View:
    name = request.path.name
    if request.path.stat().st_size > MAX_ANNOTATION_BYTES:
        raise InputError(f"{name} is over the limit of {MAX_ANNOTATION_BYTES >> 20} MiB; export fewer images")
    try:
        document = json.loads(request.path.read_bytes())
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text; open it in a text editor and save it as UTF-8") from None
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {name} as JSON: {error}") from None
    read = next(
        (read for key, read in _JSON_FORMATS.items() if isinstance(document, dict) and key in document), None
    )
    if read is None:
        raise InputError(f"{name} is neither a labelme nor a COCO file; export it as one of them")
    try:
        return read(document, request)
    except ValidationError as error:
        raise InputError(f"{name}: {format_validation_error(error)}") from None
    except ImageChoiceError:
        raise
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _save_uploads(files: Mapping[str, bytes], directory: Path) -> list[Path]:
    paths = [directory / parse_path(name).name for name in files]
    for path, (name, content) in zip(paths, files.items(), strict=True):
        try:
            with path.open("xb") as file:
                file.write(content)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot save the file {name!r}: {error}; rename it") from None
    return [path for path in paths if not path.name.startswith(".")]


def _read_uploads(paths: list[Path], root: Path, parts: Sequence[str] | None, picture: str | None) -> View:
    names = [path.name for path in paths if path.suffix.lower() in MASK_SUFFIXES]
    if json_names := [path.name for path in paths if is_json(path)]:
        if len(json_names) > 1:
            raise InputError(f"choose one annotation file, not {format_names(json_names)}")
        image_name = picture or (names[0] if len(names) == 1 else None)
        return read_exemplar(json_names[0], parts=parts, picture=image_name, root=root)
    photographs = (
        [parse_path(picture).name] if picture else [name for name in names if _is_photograph(root / name)]
    )
    if len(photographs) != 1 or len(names) < 2:
        cause = f"{format_names(photographs)} all look like photographs; " if len(photographs) > 1 else ""
        raise InputError(f"{cause}choose a JSON file, or one photograph together with its labels as PNG")
    label_names = [name for name in names if name != photographs[0]]
    labels = label_names[0] if parts and len(label_names) == 1 else "."
    return read_exemplar(photographs[0], labels=labels, parts=parts, root=root)


def _is_photograph(path: Path) -> bool:
    if path.suffix.lower() == ".npy":
        return False
    with open_image_header(path) as image:
        return image.format in ("JPEG", "MPO") or image.convert("RGB").getcolors(256) is None
