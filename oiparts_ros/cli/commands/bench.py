"""`oiparts bench`: measure the speed of the segmenter and the node on this machine."""

import json
from importlib.util import find_spec
from pathlib import Path

import click

from oiparts_ros.cli.settings_options import settings_options
from oiparts_ros.settings import Settings

_GROUPS = ("detector", "backbone", "tracking", "scaling")


@click.command()
@click.argument("sets", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "--only",
    "groups",
    type=click.Choice(_GROUPS),
    multiple=True,
    default=_GROUPS,
    help="A group of rows to measure; repeat it for several.  [default: all]",
)
@click.option(
    "--video",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Consecutive frames to track, in eval's RGB-D layout.  [default: the demo's simulated camera]",
)
@click.option(
    "--scenes",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Cluttered frames to time the detector on, in eval's RGB-D layout.",
)
@click.option(
    "--reference",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Python file whose class ReferenceSegmenter is timed on the same --scenes.",
)
@click.option(
    "--baseline",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A script to compare with, run as SCRIPT --time --device DEVICE FIRST_SET.",
)
@click.option(
    "--results",
    "result_count",
    type=click.IntRange(0),
    default=400,
    show_default=True,
    help="Results in each stream through a real node; 0 skips the node's measurements.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each row as a line of JSON.")
@settings_options
def bench(
    sets: tuple[Path, ...],
    groups: tuple[str, ...],
    video: Path | None,
    scenes: Path | None,
    reference: Path | None,
    baseline: Path | None,
    result_count: int,
    as_json: bool,
    settings: Settings,
) -> None:
    """Time the detector on SETS, in the layout that eval reads, and tracking on a video.

    Without SETS, the detector runs on the demo's images.
    """
    if baseline and not sets:
        raise click.UsageError("--baseline needs at least one directory in SETS")
    if reference and not scenes:
        raise click.UsageError("--reference needs --scenes")
    if "tracking" in groups and result_count and not find_spec("rclpy"):
        click.echo("Skipping the node's measurements, since ROS is not installed.", err=True)
        result_count = 0

    from oiparts_ros.segmenter import Segmenter
    from oiparts_ros.tools.bench import run_benchmark

    segmenter = Segmenter(**settings.model_dump())
    for fault in segmenter.device_faults:
        click.echo(f"Warning: {fault}", err=True)
    if not as_json:
        click.echo(", ".join(segmenter.facts.values()) + "; medians, at 640 x 480 unless stated\n")
    rows = run_benchmark(
        segmenter,
        groups,
        set_directories=sets,
        video_directory=video,
        scene_directory=scenes,
        baseline_script=baseline,
        reference_script=reference,
        result_count=result_count,
    )
    for row in rows:
        ratio = "" if row.ratio is None else f"{row.ratio:7.2f}x {row.meaning}"
        line = f"{row.name:<42}{row.value:9.1f} {row.unit:<6}{ratio}"
        click.echo(json.dumps(row._asdict() | segmenter.facts) if as_json else line.rstrip())
