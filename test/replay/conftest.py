from types import SimpleNamespace

import pytest
from helpers.bag_fixtures import LABELS, RGB, read_result, write_bag
from helpers.dataset_fixtures import FAST_SETTINGS, load_fast_models

from oiparts_ros.replay.options import ReplayOptions
from oiparts_ros.replay.replayer import Replayer, plan_jobs


@pytest.fixture(scope="session")
def create_segmenter():
    """Returns a function that creates a segmenter and teaches it the test object."""
    from oiparts_ros import Segmenter

    def create(labels=LABELS, parts=("disc", "bar")):
        segmenter = Segmenter(loaded=load_fast_models(), **FAST_SETTINGS)
        segmenter.teach("lolly", RGB, labels, parts)
        return segmenter

    return create


@pytest.fixture(scope="session")
def taught_segmenter(create_segmenter):
    return create_segmenter()


@pytest.fixture
def try_replay(taught_segmenter, tmp_path):
    """Replays a bag into `out`, and returns the outcome. A list of messages is first written to `run`."""

    def run(bag, *, segmenter=taught_segmenter, overwrite=False, **options):
        path = write_bag(tmp_path / "run", bag) if isinstance(bag, list) else bag
        (job,) = plan_jobs(
            [path], tmp_path / "out", ReplayOptions.from_values(**options), overwrite=overwrite
        )
        return Replayer(lambda: segmenter)(job)

    return run


@pytest.fixture
def replay(try_replay, tmp_path):
    """Asserts success, and returns the summary's fields with the result's `directory` and `messages`."""

    def run(bag, **options):
        outcome = try_replay(bag, **options)
        assert outcome.error == ""
        (directory,) = (tmp_path / "out").iterdir()
        return SimpleNamespace(**dict(outcome.summary), directory=directory, messages=read_result(directory))

    return run
