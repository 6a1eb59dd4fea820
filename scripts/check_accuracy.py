"""Scores a fixed subset of a data directory, and compares the result with the expected scores."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click
from pydantic import BaseModel, TypeAdapter

from oiparts_ros.cli import main as run_oiparts
from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets.base import read_json
from oiparts_ros.evaluation.episodes import read_episodes
from oiparts_ros.evaluation.metrics import InstanceCounts

IOU_TOLERANCE = 2.0  # percentage points
COUNT_TOLERANCE = 1  # instances or frames
_DEFAULT_SUBSET_DIRECTORY = Path(__file__).resolve().parents[1] / "test" / "accuracy"


class GroupScores(BaseModel):
    """The compared fields of a group in the report of `oiparts eval --save-json`."""

    queries: int
    empty_frames: int
    false_alarms: int
    miou: float
    part_miou: float | None = None
    instances: InstanceCounts | None = None

    def get_ious(self) -> dict[str, float]:
        return {"miou": self.miou} | ({} if self.part_miou is None else {"part_miou": self.part_miou})

    def count_errors(self) -> dict[str, int]:
        if self.instances is None:
            return {"false alarms": self.false_alarms}
        return {
            "missed instances": self.instances.ground_truth - self.instances.matched,
            "false positives": self.instances.predicted - self.instances.matched,
            "phantoms": self.instances.phantoms,
        }

    def get_iou_tolerance(self, iou: float) -> float:
        """In a group that tests detection, the tolerance is at least one average instance's contribution."""
        if self.instances:
            instance_count = self.instances.ground_truth
        else:
            instance_count = self.queries - self.empty_frames if self.empty_frames else 0
        return max(IOU_TOLERANCE, COUNT_TOLERANCE * iou / instance_count if instance_count else 0)


_SCORES = TypeAdapter(dict[str, GroupScores])


def score_subset(data_directory: Path, episodes_path: Path) -> dict[str, GroupScores]:
    """Runs `oiparts eval` with the default preset on the CPU, and returns the scores by group name."""
    set_names = dict.fromkeys(episode.set for episode in read_episodes(episodes_path))
    with tempfile.TemporaryDirectory() as temporary_directory:
        report_path = Path(temporary_directory) / "report.json"
        arguments = [
            "eval",
            str(data_directory / "parts"),
            str(data_directory / "real" / "scenes"),
            *(f"--only={name}" for name in set_names),  # so that a missing set is an error
            f"--load-episodes={episodes_path}",
            f"--save-json={report_path}",
            "--device=cpu",
        ]
        run_oiparts(arguments, standalone_mode=False)
        groups = json.loads(report_path.read_bytes())["groups"]
    return _SCORES.validate_python({group["group"]: group for group in groups})


def find_regressions(expected: GroupScores, actual: GroupScores) -> Iterator[str]:
    """Yields a message for each score that is worse than expected by more than its tolerance."""
    actual_ious, actual_errors = actual.get_ious(), actual.count_errors()
    for name, expected_iou in expected.get_ious().items():
        if actual_ious[name] < expected_iou - (tolerance := expected.get_iou_tolerance(expected_iou)):
            yield f"{name} is {actual_ious[name]}, expected {expected_iou} (tolerance {tolerance:.1f})"
    for name, expected_count in expected.count_errors().items():
        if actual_errors[name] > expected_count + COUNT_TOLERANCE:
            yield f"{actual_errors[name]} {name}, expected {expected_count} (tolerance {COUNT_TOLERANCE})"


def check_scores(data_directory: Path, episodes_path: Path, expected_path: Path) -> None:
    update_hint = "`make accuracy DATA=... UPDATE=1` writes the expected scores"
    if not expected_path.exists():
        raise InputError(f"{expected_path} does not exist; {update_hint}")
    expected = read_json(expected_path, _SCORES, "a file of expected scores")
    actual = score_subset(data_directory, episodes_path)
    expected_sizes, actual_sizes = (
        {name: group.queries for name, group in scores.items()} for scores in (expected, actual)
    )
    if expected_sizes != actual_sizes:
        raise InputError(
            f"{expected_path} has the query counts {expected_sizes}, but the subset has {actual_sizes}; "
            + update_hint
        )
    regressions = [
        f"  {name}: {message}"
        for name in expected
        for message in find_regressions(expected[name], actual[name])
    ]
    if regressions:
        raise click.ClickException("\n".join([f"accuracy is below {expected_path}:", *regressions]))
    click.echo(f"All {len(expected)} groups are within the tolerance of {expected_path}")


@click.command(help=__doc__)
@click.argument("data_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--update", is_flag=True, help="Write the expected scores instead of comparing with them.")
@click.option(
    "--subset",
    "subset_directory",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=_DEFAULT_SUBSET_DIRECTORY,
    help="The directory of episodes.json and expected_scores.json.  [default: test/accuracy]",
)
def main(*, data_directory: Path, update: bool, subset_directory: Path) -> None:
    episodes_path, expected_path = (
        subset_directory / "episodes.json",
        subset_directory / "expected_scores.json",
    )
    try:
        if update:
            scores = score_subset(data_directory, episodes_path)
            expected_path.write_bytes(_SCORES.dump_json(scores, indent=2, exclude_none=True) + b"\n")
            click.echo(f"Wrote {expected_path}")
        else:
            check_scores(data_directory, episodes_path, expected_path)
    except InputError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
