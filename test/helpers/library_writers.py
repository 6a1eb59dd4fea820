"""The entry points of the processes that test_library_processes starts."""

import signal
from itertools import count
from pathlib import Path

from helpers.library_fixtures import add_to_catalog, teach_object

from oiparts_ros.library.store import Library


def apply_step(catalog, step):
    """Teach, add a view, replace and forget, in turn, on three objects."""
    name, phase = f"object {step % 3}", step // 3 % 4
    if phase == 3:
        return name, catalog.without_object(name)
    parts = ("handle", f"part {step}")
    return name, add_to_catalog(catalog, name, *parts, add=phase == 1, replace=phase == 2, seed=step, side=64)


def write_until_killed(directory, first_step, completed_steps, sender):
    library = Library(directory)
    for step in count(first_step):
        with library.locked() as current:
            name, catalog = apply_step(current, step)
            if step == first_step:
                sender.send(None)
            library.save(catalog, name)
        completed_steps.value = step + 1


def teach_ten_objects(directory, prefix, barrier):
    library = Library(directory)
    barrier.wait(120)
    for number in range(10):
        teach_object(library, f"{prefix}{number}", "a", "b")


def migrate_until_killed(directory, rename_count):
    """Adds a view. The process kills itself in place of the rename at `rename_count`."""
    replace_path, rename_indices = Path.replace, count()

    def replace_or_kill(path, target):
        if next(rename_indices) == rename_count:
            signal.raise_signal(signal.SIGKILL)
        return replace_path(path, target)

    Path.replace = replace_or_kill
    teach_object(Library(directory), "mug", *Library(directory).load().objects["mug"].ids, add=True, seed=99)
