"""The flags that specify an exemplar, for `teach`, `segment` and `replay`."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from oiparts_ros.errors import InputError
from oiparts_ros.settings import Settings

if TYPE_CHECKING:
    from oiparts_ros.library.objects import View
    from oiparts_ros.segmenter import Segmenter


@dataclass(frozen=True)
class Exemplar:
    """The values of the exemplar flags. Picklable, for cluster workers."""

    file: Path | None = None
    labels: Path | None = None
    parts: tuple[str, ...] = ()
    picture: str | None = None
    name: str | None = None

    def read(self, sources: list[Path] | None = None) -> tuple[str, "View"]:
        """Returns the object's name and its view. The path of each file read is appended to `sources`."""
        from oiparts_ros.teaching.annotations import get_exemplar_name, read_exemplar

        if self.file is None:
            raise InputError("no exemplar was given; give --exemplar FILE")
        view = read_exemplar(
            self.file, labels=self.labels, parts=self.parts, picture=self.picture, sources=sources
        )
        return get_exemplar_name(self.file) if self.name is None else self.name, view


_PATH_TYPE = click.Path(path_type=Path)
_OPTIONS = (
    click.option("--exemplar", type=_PATH_TYPE, help="A labelme or COCO file, or an image with --labels."),
    click.option("--labels", type=_PATH_TYPE, help="The image's label PNG, .npy file or directory of masks."),
    click.option(
        "--parts",
        metavar="A,B",
        help="The names of label values 1, 2, ... (or A=17,B=#ff0000), or the named parts to select.",
    ),
    click.option("--picture", help="The file name or id of one of a COCO file's images."),
    click.option("--name", help="The object's name.  [default: the exemplar's file name]"),
)

library_option = click.option(
    "--library",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A directory of taught objects, such as the robot's. It is only read.",
)


def exemplar_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the exemplar flags, and passes their values to `command` as `exemplar`, an `Exemplar`."""

    @functools.wraps(command)
    def invoke_with_exemplar(
        exemplar: Path | None,
        labels: Path | None,
        parts: str | None,
        picture: str | None,
        name: str | None,
        **arguments: Any,
    ) -> None:
        names = tuple(part.strip() for part in parts.rstrip(", ").split(",")) if parts else ()
        command(exemplar=Exemplar(exemplar, labels, names, picture, name), **arguments)

    return functools.reduce(
        lambda decorated, option: option(decorated), reversed(_OPTIONS), invoke_with_exemplar
    )


def create_segmenter(exemplar: Exemplar, library: Path | None, settings: Settings) -> "Segmenter":
    """Creates a segmenter with the objects of `library` and with `exemplar`. It never writes to `library`.

    The exemplar replaces a library object with the same name.
    """
    if exemplar == Exemplar() and library is None:
        raise InputError("no object to detect was given; give --exemplar FILE or --library DIR")
    # Read before the slow import, to fail fast.
    named_view = None if exemplar == Exemplar() else exemplar.read()

    from oiparts_ros.segmenter import Segmenter

    segmenter = Segmenter(library=library, persist=False, **settings.model_dump())
    for warning in segmenter.library_faults:
        click.echo(f"Warning: {warning}", err=True)
    if named_view:
        name, view = named_view
        segmenter.teach_views(name, [view], replace=True)
    if not segmenter.catalog.objects:
        raise InputError(f"{library} holds no taught object; check the directory, or give --exemplar FILE")
    return segmenter
