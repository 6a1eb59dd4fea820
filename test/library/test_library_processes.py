"""Writers in separate processes. OIPARTS_KILLS=200 runs the long form of the kill test."""

import json
import multiprocessing
import os
import random
import shutil
from pathlib import Path

import pytest
from helpers.library_fixtures import get_ids, summarize_catalog
from helpers.library_writers import apply_step, migrate_until_killed, teach_ten_objects, write_until_killed

from oiparts_ros.library.catalog import Catalog
from oiparts_ros.library.store import Library

FORMAT_1_LIBRARY = Path(__file__).parent / "data" / "library_format_1"
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["helpers.library_writers"])  # so that no writer repeats the imports


def test_a_kill_leaves_the_old_or_the_new_library(tmp_path):
    expected, step, generator = Catalog(), 0, random.Random(0)
    for _ in range(int(os.environ.get("OIPARTS_KILLS", "6"))):
        completed_steps, (receiver, sender) = CONTEXT.RawValue("i", step), CONTEXT.Pipe(duplex=False)
        writer = CONTEXT.Process(
            target=write_until_killed, args=(tmp_path, step, completed_steps, sender), daemon=True
        )
        writer.start()
        assert receiver.poll(60)
        writer.join(generator.uniform(0, 0.04))
        writer.kill()
        writer.join()
        assert writer.exitcode == -9

        for completed_step in range(step, completed_steps.value):
            expected = apply_step(expected, completed_step)[1]
        library = Library(tmp_path)
        catalog = library.load()
        assert not library.warnings
        before, after = map(summarize_catalog, (expected, apply_step(expected, completed_steps.value)[1]))
        actual = summarize_catalog(catalog)
        assert actual in (before, after)
        expected, step = catalog, completed_steps.value + (actual != before)


@pytest.mark.parametrize(("rename_count", "exit_code", "format_version"), [(0, -9, 1), (1, -9, 2), (2, 0, 2)])
def test_a_format_1_library_migrates_whole_wherever_the_writer_is_killed(
    tmp_path, rename_count, exit_code, format_version
):
    shutil.copytree(FORMAT_1_LIBRARY, tmp_path, dirs_exist_ok=True)
    before = Library(tmp_path).load()
    writer = CONTEXT.Process(target=migrate_until_killed, args=(tmp_path, rename_count), daemon=True)
    writer.start()
    writer.join(60)
    assert writer.exitcode == exit_code
    library = Library(tmp_path)
    after = library.load()
    assert not library.warnings
    assert json.loads((tmp_path / "library.json").read_text())["format"] == format_version
    assert get_ids(after) == get_ids(before)
    for name, taught in before.objects.items():
        digests = [view.digest for view in after.objects[name].views]
        assert digests[: len(taught.views)] == [view.digest for view in taught.views]
        assert len(digests) == len(taught.views) + (name == "mug" and exit_code == 0)


def test_two_writers_lose_nothing(tmp_path):
    barrier = CONTEXT.Barrier(2)
    writers = [
        CONTEXT.Process(target=teach_ten_objects, args=(tmp_path, prefix, barrier), daemon=True)
        for prefix in "xy"
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(120)
    catalog = Library(tmp_path).load()
    assert sorted(id_ for parts in get_ids(catalog).values() for id_ in parts.values()) == list(range(1, 41))
    assert catalog.revision == 20
