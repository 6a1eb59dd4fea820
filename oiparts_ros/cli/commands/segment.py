"""`oiparts segment`: segment image files, and write their label images."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from oiparts_ros.cli.exemplar_options import Exemplar, create_segmenter, exemplar_options, library_option
from oiparts_ros.cli.settings_options import settings_options
from oiparts_ros.errors import InputError
from oiparts_ros.settings import Settings
from oiparts_ros.utils.output_files import check_outputs, write_output

if TYPE_CHECKING:
    from oiparts_ros.results import Result


@click.command()
@click.argument(
    "images", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="The output directory."
)
@click.option("--overlay", is_flag=True, help="Also write each image with an overlay of its parts.")
@exemplar_options
@library_option
@settings_options
def segment(
    images: tuple[Path, ...],
    out: Path,
    overlay: bool,
    exemplar: Exemplar,
    library: Path | None,
    settings: Settings,
) -> None:
    """Find taught parts in image files.

    Writes OUT/<stem>.png, whose pixel values are part ids, and prints the part name of each id.
    """
    from oiparts_ros.overlay import draw_overlay
    from oiparts_ros.pictures import encode_png, read_rgb

    suffixes = (".png", ".overlay.png") if overlay else (".png",)
    outputs_by_image = {image: [out / (image.stem + suffix) for suffix in suffixes] for image in images}
    _check_name_collisions(outputs_by_image)
    input_paths = list(images)
    if exemplar.file:
        exemplar.read(input_paths)
    output_paths = [path for paths in outputs_by_image.values() for path in paths]
    _check_no_input_overwritten(output_paths, input_paths)
    check_outputs((path, "segmentation") for path in output_paths)
    segmenter = create_segmenter(exemplar, library, settings)
    out.mkdir(parents=True, exist_ok=True)
    for label in segmenter.catalog.legend.labels:
        click.echo(f"id {label.id}: {label.object}/{label.name}")

    unreadable_count = 0
    for image, paths in outputs_by_image.items():
        try:
            rgb = read_rgb(image)
        except InputError as error:
            click.echo(f"Skipped: {error}", err=True)
            unreadable_count += 1
            continue
        result = segmenter.segment(rgb)
        output_images = [result.labels, draw_overlay(rgb, result.labels)] if overlay else [result.labels]
        for path, pixels in zip(paths, output_images, strict=True):
            write_output(path, encode_png(pixels), "segmentation")
        click.echo(f"{paths[0]}: {_format_areas(result)}")
    if unreadable_count:
        raise InputError(f"{unreadable_count} of {len(outputs_by_image)} images could not be read")


def _check_name_collisions(outputs_by_image: dict[Path, list[Path]]) -> None:
    images_by_output_name: dict[str, Path] = {}
    for image, paths in outputs_by_image.items():
        for path in paths:
            # The output directory may be on a case-insensitive file system.
            if (other := images_by_output_name.setdefault(path.name.casefold(), image)) != image:
                raise InputError(f"{other} and {image} would both write {path}; rename one, or use two runs")


def _check_no_input_overwritten(output_paths: Sequence[Path], input_paths: Iterable[Path]) -> None:
    def get_file_id(path: Path) -> tuple[int, int]:
        stat_result = path.stat()
        return stat_result.st_dev, stat_result.st_ino

    output_ids = {get_file_id(path) for path in output_paths if path.exists()}
    for path in input_paths:
        if get_file_id(path) in output_ids:
            raise InputError(f"a result would overwrite the input {path}; choose another --out")


def _format_areas(result: "Result") -> str:
    areas: Counter[str] = Counter()
    for part in result.parts:
        areas[f"{part.object}/{part.name}"] += part.area
    return ", ".join(f"{name} {area} px" for name, area in areas.items()) or "nothing found"
