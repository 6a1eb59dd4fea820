"""`oiparts eval`: score a preset, baselines and ablations on labeled sets."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from oiparts_ros.cli.progress import open_progress_bar
from oiparts_ros.cli.settings_options import settings_options
from oiparts_ros.evaluation.variants import METHODS, plan_variants
from oiparts_ros.limits import MAX_VIEWS
from oiparts_ros.settings import Settings
from oiparts_ros.utils.output_files import check_outputs

if TYPE_CHECKING:
    from oiparts_ros.evaluation.runner import EvaluationRunner
    from oiparts_ros.evaluation.scores import ScoreRow


_OUTPUT_PATH = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.argument(
    "directories",
    nargs=-1,
    required=True,
    metavar="SET_DIR...",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option(
    "--only", multiple=True, metavar="NAME", help="Score only this set or group, such as fold0. Repeatable."
)
@click.option(
    "--shots", type=click.IntRange(1, MAX_VIEWS), help="Views taught in each episode.  [default: 1]"
)
@click.option(
    "--episodes",
    "episode_count",
    type=click.IntRange(1, 100_000),
    help="Episodes to sample per group and seed.",
)
@click.option(
    "--seed",
    "seeds",
    type=click.IntRange(0),
    multiple=True,
    help="Sample episodes with this seed. Repeatable.",
)
@click.option(
    "--save-episodes", "episodes_output_path", type=_OUTPUT_PATH, help="Write the episodes to this file."
)
@click.option(
    "--load-episodes",
    "episodes_input_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Read the episodes from this file.",
)
@click.option(
    "--clicks",
    type=click.IntRange(1, 20),
    help="Teach with this many simulated clicks per part instead of the labels.",
)
@click.option("--no-depth", is_flag=True, help="Segment without the depth and intrinsics that a set has.")
@click.option("--together", is_flag=True, help="Teach the objects of all the sets at once.")
@click.option(
    "--method",
    "methods",
    type=click.Choice([*METHODS, "all"]),
    multiple=True,
    help="The method to score. Repeatable.  [default: oiparts]",
)
@click.option(
    "--points",
    type=click.IntRange(1, 10_000),
    default=5,
    show_default=True,
    help="Labeled points per class, for --method points.",
)
@click.option("--ablation", is_flag=True, help="Score the rows of the paper's ablations.")
@click.option(
    "--json", "print_json", is_flag=True, help="Print a JSON line for each set and method, not the tables."
)
@click.option(
    "--save-json",
    "json_path",
    type=_OUTPUT_PATH,
    help="Write all scores and settings to this file, for `compare`.",
)
@click.option("--html", "html_path", type=_OUTPUT_PATH, help="Write a self-contained report to this file.")
@click.option(
    "--cache-mib", type=click.IntRange(0), default=2048, show_default=True, help="Memory for cached features."
)
@click.option("--scheduler", metavar="ADDRESS", help="Distribute the queries over this Dask cluster.")
@settings_options
def command(
    *,
    directories: tuple[Path, ...],
    only: tuple[str, ...],
    shots: int | None,
    episode_count: int | None,
    seeds: tuple[int, ...],
    episodes_output_path: Path | None,
    episodes_input_path: Path | None,
    clicks: int | None,
    no_depth: bool,
    together: bool,
    methods: tuple[str, ...],
    points: int,
    ablation: bool,
    print_json: bool,
    json_path: Path | None,
    html_path: Path | None,
    cache_mib: int,
    scheduler: str | None,
    settings: Settings,
) -> None:
    """Score on labeled sets: the native and RGB-D layouts, BOP, SLiMe, PASCAL-5i or FSS-1000."""
    from oiparts_ros.evaluation.datasets import read_sets
    from oiparts_ros.evaluation.episodes import check_files, load_episodes, plan_episodes, save_episodes

    if episodes_input_path and (shots or episode_count or seeds or episodes_output_path):
        raise click.UsageError(
            "--load-episodes excludes --shots, --episodes, --seed and --save-episodes; omit them"
        )
    check_outputs(
        [(episodes_output_path, "episode list"), (json_path, "JSON report"), (html_path, "HTML report")]
    )
    sets = read_sets(directories, only)
    if no_depth:
        sets = [part_set.without_depth() for part_set in sets]
    if episodes_input_path:
        episodes = load_episodes(episodes_input_path, sets)
    else:
        episodes = plan_episodes(sets, shots=shots or 1, count=episode_count, seeds=seeds)
    check_files(episodes, sets)
    for path in filter(None, (episodes_output_path, json_path, html_path)):
        path.parent.mkdir(parents=True, exist_ok=True)  # fail before the long run
    if episodes_output_path:
        save_episodes(episodes, episodes_output_path)

    # These import torch, so they come after the validation of the input.
    from oiparts_ros.evaluation.evaluator import EvaluationConfig
    from oiparts_ros.evaluation.report import EvaluationReport, write_html, write_json
    from oiparts_ros.evaluation.runner import EvaluationRunner, drop_unavailable_backbones

    if ablation:
        settings = drop_unavailable_backbones(settings, lambda warning: click.echo(warning, err=True))
    config = EvaluationConfig(
        settings, plan_variants(settings, methods, ablation=ablation), points, clicks, cache_mib << 20
    )
    runner = EvaluationRunner(sets, episodes, config, together=together)
    rows = _run_and_print(runner, scheduler, print_json=print_json, with_galleries=html_path is not None)
    report = EvaluationReport(
        "Evaluation", runner.metadata, rows, runner.galleries, query_scores=runner.score_queries()
    )
    if json_path:
        write_json(report, settings, json_path)
    if html_path:
        write_html(report, html_path)


def _run_and_print(
    runner: "EvaluationRunner", scheduler: str | None, *, print_json: bool, with_galleries: bool
) -> "list[ScoreRow]":
    from oiparts_ros.evaluation.report import build_tables, create_console, format_value, serialize_row

    rows, console = [], create_console()
    with open_progress_bar(runner.query_count) as bar:
        for row in runner.score_sets(
            lambda name: bar.show(name, advance=1),
            scheduler=scheduler,
            with_galleries=with_galleries,
        ):
            rows.append(row)
            if print_json:
                print(json.dumps(serialize_row(row) | runner.metadata), flush=True)
    rows += runner.score_groups()
    if not print_json:
        metadata = (f"{name} {format_value(value)}" for name, value in runner.metadata.items())
        console.print(", ".join(metadata), end="\n\n")
        console.print(*build_tables(rows))
    return rows
