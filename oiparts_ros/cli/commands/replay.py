"""`oiparts replay`: segment recorded bags, and write result bags and reports."""

import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

import click

from oiparts_ros.cli.exemplar_options import Exemplar, create_segmenter, exemplar_options, library_option
from oiparts_ros.cli.progress import open_progress_bar
from oiparts_ros.cli.settings_options import get_node_parameters, settings_options
from oiparts_ros.errors import InputError
from oiparts_ros.settings import Settings

if TYPE_CHECKING:
    from oiparts_ros.replay.options import ReplayOptions
    from oiparts_ros.replay.replayer import ProgressCallback, ReplayOutcome

_LOG_INTERVAL_S = 10.0  # between progress lines, if there is no terminal for a progress bar


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(name for item in text.split(",") if (name := item.strip()))


@click.command()
@click.argument(
    "bag_paths", nargs=-1, required=True, metavar="BAG...", type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--out",
    "output_directory",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The output directory.",
)
@exemplar_options
@library_option
@click.option("--image", metavar="TOPIC", help="The image topic, if the bag has several cameras.")
@click.option("--depth", metavar="TOPIC", help="The aligned depth topic, or none.")
@click.option("--camera-info", metavar="TOPIC", help="The camera_info topic.")
@click.option("--rectified/--no-rectified", default=None, help="Use camera_info's P, not K and D.")
@click.option(
    "--depth-tolerance", type=float, help="The maximum stamp difference between image and depth, in seconds."
)
@click.option("--marker-lifetime", type=float, help="The lifetime of each frame's markers, in seconds.")
@click.option(
    "--tracking/--no-tracking",
    default=None,
    help="Track objects between detections, or detect in every frame.  [default: tracking]",
)
@click.option(
    "--active-objects", type=_split_names, metavar="A,B", help="Report only these objects.  [default: all]"
)
@click.option(
    "--target-frame",
    metavar="FRAME",
    help="Give poses in this frame, from the bag's /tf and /tf_static.  [default: the optical frame]",
)
@click.option(
    "--publish-tf/--no-publish-tf", default=None, help="Write a frame for each tracked part to /tf."
)
@click.option(
    "--outputs",
    type=_split_names,
    metavar="A,B",
    help="Write only these of labels, masks, overlay, parts, detections, cloud, markers.",
)
@click.option("--png", is_flag=True, help="Also write each frame's labels as a PNG file.")
@click.option("--video", is_flag=True, help="Also write the overlay as a video.")
@click.option(
    "--truth", metavar="TOPIC|DIR", help="Score against this label topic, or directory of label images."
)
@click.option(
    "--truth-parts",
    type=_split_names,
    metavar="A,B",
    help="The parts or objects of the label values 1, 2, ... (or A=17,B=255).  [default: part ids]",
)
@click.option("--overwrite", is_flag=True, help="Replace earlier results.")
@click.option("--scheduler", metavar="ADDRESS", help="Distribute the bags over this Dask cluster.")
@settings_options
def command(
    *,
    bag_paths: tuple[Path, ...],
    output_directory: Path,
    exemplar: Exemplar,
    library: Path | None,
    overwrite: bool,
    scheduler: str | None,
    settings: Settings,
    **flags: Any,
) -> None:
    """Find taught parts in every frame of recorded bags.

    Reads rosbag2 directories, .mcap, .db3 and ROS 1 .bag files. Writes OUT/<bag name>/, an MCAP bag with the
    node's topics, /tf and /tf_static, and skips the bags that an earlier run has finished.
    """
    from oiparts_ros.replay.replayer import Replayer, plan_jobs
    from oiparts_ros.utils.cluster import map_ordered

    input_paths = [library] if library else []
    if exemplar.file:
        exemplar.read(input_paths)
    jobs = plan_jobs(
        bag_paths, output_directory, _create_options(flags), overwrite=overwrite, input_paths=input_paths
    )
    # Workers have other working directories.
    absolute_paths: dict[str, Any] = {
        name: path.absolute() for name, path in vars(exemplar).items() if isinstance(path, Path)
    }
    load_segmenter = partial(
        create_segmenter, replace(exemplar, **absolute_paths), library and library.absolute(), settings
    )
    failure_count = 0
    with _open_progress_display() as on_progress:
        create_replayer = (
            partial(Replayer, load_segmenter) if scheduler else partial(Replayer, load_segmenter, on_progress)
        )
        with closing(map_ordered(create_replayer, jobs, scheduler)) as outcomes:
            for index, job in enumerate(jobs):
                if scheduler:
                    on_progress("bags", index, len(jobs))
                outcome = next(outcomes)
                _print_outcome(job.bag_path, output_directory / job.result_directory.name, outcome)
                failure_count += bool(outcome.error)
    if failure_count:
        raise InputError(f"{failure_count} of {len(jobs)} bags could not be replayed")


def _create_options(flags: dict[str, Any]) -> "ReplayOptions":
    from oiparts_ros.messages.options import StreamOptions
    from oiparts_ros.replay.options import ReplayOptions

    parameters = get_node_parameters()
    values = {name: value for name, value in parameters.items() if name in StreamOptions.model_fields}
    values |= {name: value for name, value in flags.items() if value is not None}
    if "truth_parts" in values and "truth" not in values:
        raise click.UsageError("--truth-parts needs --truth")
    if "truth" in values and Path(values["truth"]).is_dir():
        values["truth"] = Path(values["truth"])
    return ReplayOptions.from_values(**values)


def _print_outcome(bag_path: Path, result_directory: Path, outcome: "ReplayOutcome") -> None:
    if (summary := outcome.summary) is None:
        print(f"Failed: {bag_path}: {outcome.error}", file=sys.stderr)
        return
    prefix = "skipped, done earlier: " if outcome.is_skipped else ""
    print(f"{result_directory}: {prefix}{summary}", flush=True)
    for warning in summary.warnings:
        print(f"Warning: {result_directory.name}: {warning}", file=sys.stderr)


@contextmanager
def _open_progress_display() -> Iterator["ProgressCallback"]:
    last_log_time = -_LOG_INTERVAL_S

    def show_progress(name: str, completed: int, total: int) -> None:
        nonlocal last_log_time
        bar.show(name, completed=completed, total=total)
        if not bar.is_visible and monotonic() - last_log_time >= _LOG_INTERVAL_S:
            last_log_time = monotonic()
            click.echo(f"{name}: {completed}/{total}", err=True)

    with open_progress_bar() as bar:
        yield show_progress
