"""`oiparts compare`: two replay or evaluation results side by side."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from oiparts_ros.evaluation.comparison import Comparison

_RESULT_PATH = click.Path(exists=True, path_type=Path)
_HEADINGS = {"a": "A", "b": "B", "change": "B - A", "changed_pixels": "changed pixels, %"}


@click.command()
@click.argument("path_a", metavar="A", type=_RESULT_PATH)
@click.argument("path_b", metavar="B", type=_RESULT_PATH)
@click.option(
    "--top",
    "max_sample_count",
    type=click.IntRange(1),
    default=10,
    show_default=True,
    help="The number of frames or queries to list.",
)
@click.option("--json", "print_json", is_flag=True, help="Print one JSON object, not the tables.")
def command(*, path_a: Path, path_b: Path, max_sample_count: int, print_json: bool) -> None:
    """Compare two replay or evaluation results.

    A and B are two result directories of `oiparts replay` (OUT/<bag name>), or two files from
    `oiparts eval --save-json`. Prints the settings that differ, the scores, and the frames or queries that
    changed most.
    """
    from oiparts_ros.evaluation.comparison import compare_evaluations
    from oiparts_ros.replay.comparison import compare_replays

    if path_a.is_dir() != path_b.is_dir():
        raise click.UsageError("A and B must be two replay result directories, or two evaluation JSON files")
    compare_results = compare_replays if path_a.is_dir() else compare_evaluations
    comparison = compare_results((path_a, path_b), max_sample_count)
    if print_json:
        print(json.dumps(comparison.serialize()))
    else:
        _print_tables(comparison)
    for warning in comparison.warnings:
        click.echo(f"Warning: {warning}", err=True)


def _print_tables(comparison: "Comparison") -> None:
    from rich import box
    from rich.table import Column, Table

    from oiparts_ros.evaluation.report import create_console, format_value

    console = create_console()
    sections = {
        "Results": [{"result": name, **row} for name, row in zip("AB", comparison.results, strict=True)],
        "Settings that differ": comparison.settings,
        "Scores": comparison.scores,
        f"{comparison.sample_type.capitalize()} that changed most (A and B: mIoU)": comparison.samples,
    }
    for title, rows in sections.items():
        if not rows:
            console.print(f"{title}: none", end="\n\n")
            continue
        columns = [Column(_HEADINGS.get(key, key), overflow="fold") for key in rows[0]]
        table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
        for row in rows:
            table.add_row(*map(format_value, row.values()))
        console.print(title, table)
