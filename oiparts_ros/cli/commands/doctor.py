"""`oiparts doctor` and `download`: check the installation, and download missing weights."""

from pathlib import Path

import click

from oiparts_ros.cli.settings_options import get_node_parameters, settings_options
from oiparts_ros.errors import InputError, UnavailableError
from oiparts_ros.settings import Settings

_LEVEL_COLORS = {"ok": "green", "warn": "yellow", "fail": "red"}


@click.command()
@click.option(
    "--library",
    type=click.Path(path_type=Path),
    help="The directory of taught objects.  [default: that of --params-file, or $ROS_HOME/oiparts]",
)
@click.option(
    "--image",
    "image_topic",
    metavar="TOPIC",
    help="The camera's color topic.  [default: try every image topic]",
)
@click.option(
    "--wait",
    "frame_timeout_s",
    type=click.FloatRange(0),
    default=3,
    show_default=True,
    help="Seconds to wait for a frame.",
)
@settings_options
def doctor(library: Path | None, image_topic: str | None, frame_timeout_s: float, settings: Settings) -> None:
    """Check the device, weights, library, ROS and cameras, and print the fix for each error."""
    from oiparts_ros.library.store import get_default_library
    from oiparts_ros.tools.doctor import run_checks

    directory = library or get_node_parameters().get("library", get_default_library())
    if not (directory and isinstance(directory, str | Path)):
        raise InputError(f"parameter library = {directory!r}: give the path of a directory")
    has_failed = False
    for check_name, finding in run_checks(
        settings, Path(directory).expanduser(), image_topic, frame_timeout_s
    ):
        level = click.style(f"{finding.level:4}", _LEVEL_COLORS[finding.level])
        click.echo(f"{level}  {check_name:7}  {finding.message}")
        has_failed |= finding.level == "fail"
    click.get_current_context().exit(int(has_failed))


@click.command()
@settings_options
def download(settings: Settings) -> None:
    """Download a preset's weights, and those for teaching by clicks, so that they work offline.

    They are stored in the Hugging Face cache, whose location HF_HOME sets.
    """
    from oiparts_ros.backbones import list_required_models
    from oiparts_ros.backbones.weights import resolve_model_directory

    errors = []
    for model, files in list_required_models(settings).items():
        try:
            directory = resolve_model_directory(model, files)
        except UnavailableError as error:
            errors.append(str(error))
        else:
            byte_count = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
            click.echo(f"{model}: {byte_count / 1e6:.0f} MB in {directory}")
    if errors:
        raise UnavailableError("\n".join(errors))
