"""`oiparts teach`: teach a running node an object, from labels or from clicks."""

import dataclasses
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from oiparts_ros.cli.client_options import Connect, add_option, client_options, replace_option
from oiparts_ros.cli.exemplar_options import Exemplar, exemplar_options

if TYPE_CHECKING:
    from oiparts_ros.teaching.clicks import Click

type PartPixel = tuple[str, float, float]  # the part's name, x and y


def _parse_part_pixel(text: str) -> PartPixel:
    part, _, position = text.rpartition(":")
    with suppress(ValueError):
        x, y = map(float, position.split(","))
        if part.strip():
            return part, x, y
    raise ValueError(f"expected PART:X,Y, such as handle:320,240, but got {text!r}")


class _OrderedCommand(click.Command):
    """Passes `option_order`, the options' names in command-line order, which click does not preserve."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        remaining_args = super().parse_args(ctx, args)
        ctx.params["option_order"] = [parameter.name for parameter in parameters]
        return remaining_args


@click.command(cls=_OrderedCommand)
@click.argument("object_name", required=False, metavar="[NAME]")
@exemplar_options
@click.option(
    "--click",
    "positive_pixels",
    type=_parse_part_pixel,
    multiple=True,
    metavar="PART:X,Y",
    help="A pixel on a part.",
)
@click.option(
    "--avoid",
    "negative_pixels",
    type=_parse_part_pixel,
    multiple=True,
    metavar="PART:X,Y",
    help="A pixel outside a part.",
)
@click.option(
    "--negative",
    is_flag=True,
    help="Teach that the labeled or clicked region is not NAME; without one, that nothing in the image is.",
)
@click.option("--camera", default="", help="The camera whose next frame is used, if the node has several.")
@add_option
@replace_option
@client_options
def teach(
    object_name: str | None,
    exemplar: Exemplar,
    positive_pixels: tuple[PartPixel, ...],
    negative_pixels: tuple[PartPixel, ...],
    negative: bool,
    option_order: list[str],
    connect: Connect,
    **fields: Any,
) -> None:
    """Teach a running node an object's parts.

    Clicks and negative views use the --exemplar image or, without one, the camera's next frame.

    \b
    oiparts teach --exemplar mug.json
    oiparts teach mug --exemplar mug.jpg --labels mug.png --parts handle,rim
    oiparts teach mug --click handle:412,260 --click rim:300,140
    oiparts teach mug --negative --exemplar table.jpg --labels jar_mask.png
    oiparts teach mug --negative
    """
    from oiparts_ros.teaching.clicks import Click

    if object_name is not None:
        if exemplar.name is not None:
            raise click.UsageError("give the name once, as NAME or as --name")
        exemplar = dataclasses.replace(exemplar, name=object_name)
    if negative and exemplar.name is None:
        raise click.UsageError("name the object: oiparts teach NAME --negative")
    pixels = {"positive_pixels": iter(positive_pixels), "negative_pixels": iter(negative_pixels)}
    clicks = [
        Click(*next(pixels[option]), positive=option == "positive_pixels")
        for option in option_order
        if option in pixels
    ]
    if clicks or (negative and not _has_labels(exemplar)):
        name, view_fields = _read_image(exemplar, clicks)
    else:
        name, view_fields = _read_labeled_image(exemplar, is_negative=negative)
    with connect() as client:
        click.echo(client.teach(name, negative=negative, **view_fields, **fields))


def _has_labels(exemplar: Exemplar) -> bool:
    from oiparts_ros.teaching.annotations import is_json

    return bool(exemplar.labels or (exemplar.file and is_json(exemplar.file)))


def _read_image(exemplar: Exemplar, clicks: list["Click"]) -> tuple[str, dict[str, Any]]:
    """The object's name, and the arguments of `Client.teach` for an image without labels."""
    from oiparts_ros.pictures import read_rgb
    from oiparts_ros.teaching.annotations import get_exemplar_name

    if _has_labels(exemplar):
        raise click.UsageError("give clicks or labels, not both; with clicks, --exemplar is an image")
    name = get_exemplar_name(exemplar.file) if exemplar.name is None and exemplar.file else exemplar.name
    if name is None:
        raise click.UsageError("name the object: oiparts teach NAME --click ...")
    rgb = read_rgb(exemplar.file) if exemplar.file else None
    return name, {"rgb": rgb, "clicks": clicks, "parts": exemplar.parts}


def _read_labeled_image(exemplar: Exemplar, *, is_negative: bool) -> tuple[str, dict[str, Any]]:
    """Like `_read_image`, with labels. The mask of a negative view is the union of the labeled parts."""
    from oiparts_ros.arrays import compute_part_mask
    from oiparts_ros.teaching.annotations import is_json

    if not exemplar.file:
        raise click.UsageError("give --exemplar FILE, or --click PART:X,Y")
    if is_negative and exemplar.labels and exemplar.labels.is_file() and not is_json(exemplar.labels):
        exemplar = dataclasses.replace(exemplar, parts=exemplar.parts or ("mask",))
    name, view = exemplar.read()
    if is_negative:
        return name, {"rgb": view.rgb, "labels": compute_part_mask(view.labels).astype("uint8")}
    return name, {"rgb": view.rgb, "labels": view.labels, "parts": view.parts}
