import os
import signal
import socket
import sys

import pytest
from click.testing import CliRunner
from distributed import Client
from helpers import dataset_fixtures
from helpers.bag_fixtures import create_sequence, read_result, write_bag, write_exemplar
from helpers.cluster import start_local_cluster
from helpers.dataset_fixtures import FAST_FLAGS, load_fast_models

from oiparts_ros.cli import main
from oiparts_ros.errors import InputError, UnavailableError
from oiparts_ros.utils import cluster
from oiparts_ros.utils.cluster import map_ordered


@pytest.fixture(scope="module")
def scheduler():
    """One cluster for all tests, because each worker process takes seconds to import torch."""
    with start_local_cluster(2) as local_cluster:
        yield local_cluster.scheduler_address


@pytest.fixture
def run_command(monkeypatch):
    """Runs `oiparts` in this process with the shared models. Workers load their own."""
    models = load_fast_models()
    monkeypatch.setattr("oiparts_ros.segmenter.load_models", lambda settings: models)
    monkeypatch.setattr("oiparts_ros.evaluation.evaluator.load_backbones", lambda settings: models.backbones)

    def run(*arguments):
        result = CliRunner().invoke(main, [*map(str, arguments), *FAST_FLAGS], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


def read_predictions(directory):
    """Returns the label images and the confidences in a replay's result."""
    messages = read_result(directory)
    confidences = [part.confidence for parts in messages["parts"] for part in parts.parts]
    return [bytes(labels.data) for labels in messages["labels"]], confidences


def test_results_stay_ordered_and_complete_when_a_worker_is_killed(scheduler, tmp_path):
    def create_function():
        (tmp_path / f"created-{os.getpid()}").touch(exist_ok=False)  # fails on a second call in one process
        return square

    def square(number):
        if number == 40 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return number**2

    assert list(map_ordered(create_function, range(100), scheduler)) == [number**2 for number in range(100)]
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("created-*"))) >= 2


def test_a_worker_exception_propagates_unchanged(scheduler):
    def raise_error(item):
        raise InputError(f"cannot read {item}")

    with pytest.raises(InputError, match="cannot read a"):
        list(map_ordered(lambda: raise_error, "ab", scheduler))


def test_eval_on_a_cluster_equals_the_local_run(scheduler, run_command, tmp_path):
    arguments = ["eval", dataset_fixtures.write_part_set(tmp_path), "--json"]
    assert run_command(*arguments, "--scheduler", scheduler) == run_command(*arguments) != ""


def test_replay_on_a_cluster_survives_a_killed_worker_and_equals_the_local_run(
    scheduler, run_command, tmp_path, monkeypatch
):
    def kill_worker_during_bag_a():
        from oiparts_ros.replay.writers import ResultWriter

        def write_frame(self, frame, *arguments, original=ResultWriter.write_frame):
            if frame.index == 2 and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            original(self, frame, *arguments)

        ResultWriter.write_frame = write_frame

    monkeypatch.chdir(tmp_path)
    frame_counts = {"a": 3, "b": 1, "c": 2}
    for name, count in frame_counts.items():
        write_bag(tmp_path / name, create_sequence(count))
    arguments = ["replay", *frame_counts, *write_exemplar(tmp_path), "--png"]
    with Client(scheduler, set_as_default=False) as client:
        client.wait_for_workers(2)
        client.run(kill_worker_during_bag_a)
    run_command(*arguments, "--out=remote", "--scheduler", scheduler)
    assert (tmp_path / "killed").exists()
    assert sorted(path.name for path in (tmp_path / "remote").iterdir()) == list(frame_counts)
    assert run_command(*arguments, "--out=remote").count("done earlier") == 3

    run_command(*arguments, "--out=local")
    for name, count in frame_counts.items():
        labels, confidences = read_predictions(tmp_path / "remote" / name)
        expected_labels, expected_confidences = read_predictions(tmp_path / "local" / name)
        assert (labels, len(confidences)) == (expected_labels, 2 * count)
        assert confidences == pytest.approx(expected_confidences, abs=1e-5)  # depends on the thread count


def test_a_missing_scheduler_or_worker_is_reported(monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_S", 0.2)
    with start_local_cluster(0) as empty_cluster, pytest.raises(UnavailableError, match="has no worker"):
        list(map_ordered(lambda: abs, [1], empty_cluster.scheduler_address))
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        with pytest.raises(UnavailableError, match="cannot connect to a Dask scheduler"):
            list(map_ordered(lambda: abs, [1], f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"))


def test_only_a_scheduler_needs_dask(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert list(map_ordered(lambda: abs, [-1, 2])) == [1, 2]
    with pytest.raises(UnavailableError, match=r"oiparts-ros\[cluster\]"):
        list(map_ordered(lambda: abs, [1], "unused"))
