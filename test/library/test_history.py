"""Managing views, and undoing changes, in memory and on disk."""

import shutil
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from helpers.library_fixtures import create_view, forget_object, get_ids, summarize_catalog, teach_object

from oiparts_ros.errors import InputError, LibraryError
from oiparts_ros.library import history
from oiparts_ros.library.object_file import read_object, write_object
from oiparts_ros.library.objects import View
from oiparts_ros.library.store import Library
from oiparts_ros.limits import MAX_HISTORY

DATA = Path(__file__).parent / "data"
NEGATIVE = View.from_negative(create_view("a", seed=9).rgb, np.eye(8, dtype=bool))


def change_library(directory, name, change, old_name=None):
    """Applies `change` in a newly opened library, and returns what a further restart finds."""
    library = Library(directory)
    with library.locked() as current:
        library.save(change(current), name, old_name)
    return Library(directory).load()


def restore_object(directory, name):
    return change_library(directory, name, lambda catalog: catalog.with_restored(name))


def get_view_ids(catalog, name):
    return [view.view_id for view in catalog.objects[name].views]


@pytest.fixture
def catalog(tmp_path):
    teach_object(Library(tmp_path), "mug", "handle", "body")
    teach_object(Library(tmp_path), "mug", "rim", "handle", add=True, seed=1)
    return change_library(
        tmp_path, "mug", lambda each: each.with_views("mug", (NEGATIVE,), add=True, replace=False)
    )


def test_a_forgotten_object_comes_back_whole_with_its_ids(catalog, tmp_path):
    forget_object(Library(tmp_path), "mug")
    teach_object(Library(tmp_path), "jug", "spout")
    restored = restore_object(tmp_path, "mug")
    assert summarize_catalog(restored)["mug"] == summarize_catalog(catalog)["mug"]
    assert get_view_ids(restored, "mug") == get_view_ids(catalog, "mug")
    assert [view.is_negative for view in restored.objects["mug"].views] == [False, False, True]
    with pytest.raises(InputError, match="nothing to restore"):
        restored.with_restored("mug")


def test_undoing_a_replace_can_itself_be_undone(catalog, tmp_path):
    replaced = teach_object(Library(tmp_path), "mug", "lid", replace=True, seed=2)
    assert summarize_catalog(restore_object(tmp_path, "mug")) == summarize_catalog(catalog)
    assert summarize_catalog(restore_object(tmp_path, "mug")) == summarize_catalog(replaced)


def test_a_forgotten_object_is_not_merged_with_a_new_one_of_its_name(catalog, tmp_path):
    forget_object(Library(tmp_path), "mug")
    other = teach_object(Library(tmp_path), "mug", "lid", seed=2)
    assert summarize_catalog(restore_object(tmp_path, "mug")) == summarize_catalog(catalog)
    assert summarize_catalog(restore_object(tmp_path, "mug")) == summarize_catalog(other)


def test_a_restore_keeps_later_renames_and_additions(catalog, tmp_path):
    view_ids = get_view_ids(catalog, "mug")
    removed = change_library(tmp_path, "mug", lambda each: each.without_view("mug", view_ids[1]))
    assert get_ids(removed) == {"mug": {"handle": 1, "body": 2}}
    change_library(tmp_path, "cup", lambda each: each.with_object_name("mug", "cup"), "mug")
    change_library(tmp_path, "cup", lambda each: each.with_part_name("cup", "handle", "grip"))
    teach_object(Library(tmp_path), "cup", "grip", add=True, seed=3)
    restored = restore_object(tmp_path, "cup")
    assert get_ids(restored) == {"cup": {"grip": 1, "body": 2, "rim": 3}}
    assert get_view_ids(restored, "cup")[:-1] == view_ids
    assert [path.name for path in tmp_path.glob("*.oiparts")] == ["cup.oiparts"]


def test_the_same_views_are_not_added_twice(catalog):
    write_object(catalog.objects["mug"], file := BytesIO())
    assert catalog.with_views("mug", read_object(file).views, add=True, replace=False) is catalog


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda each: each.without_view("mug", "0"), "has no view '0'"),
        (lambda each: each.without_view("jug", get_view_ids(each, "jug")[0]), "only labeled view"),
        (lambda each: each.with_object_name("mug", "jug"), "already taught"),
        (lambda each: each.with_object_name("mug", "jug!"), "share the topic"),
        (lambda each: each.with_part_name("mug", "handle", "rim"), "already has a part"),
        (lambda each: each.with_part_name("mug", "lid", "cap"), "has no part 'lid'"),
        (lambda each: each.with_views("cup", (NEGATIVE,), add=False, replace=False), "only negative views"),
        (lambda _: View.from_negative(NEGATIVE.rgb, np.zeros((8, 8), bool)), "mask is empty"),
    ],
)
def test_invalid_changes_name_their_cause(catalog, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        change(teach_object(Library(tmp_path), "jug", "spout"))


def test_the_history_is_bounded_in_count_and_size(tmp_path, monkeypatch):
    library = Library(tmp_path)
    for seed in range(MAX_HISTORY + 3):
        teach_object(library, "mug", "handle", replace=True, seed=seed)
    assert len(list((tmp_path / ".history").iterdir())) == MAX_HISTORY
    monkeypatch.setattr(history, "MAX_HISTORY_BYTES", 3 * 4 * 8 * 8)
    forget_object(library, "mug")
    assert len(list((tmp_path / ".history").iterdir())) == 3


def test_a_damaged_snapshot_is_reported_and_changes_nothing(catalog, tmp_path):
    replaced = teach_object(Library(tmp_path), "mug", "lid", replace=True)
    next((tmp_path / ".history").iterdir()).write_bytes(b"PK")
    with pytest.raises(LibraryError, match="cannot restore 'mug'"):
        restore_object(tmp_path, "mug")
    assert summarize_catalog(Library(tmp_path).load()) == summarize_catalog(replaced)


def test_the_stored_format_2_library_opens_whole(tmp_path):
    shutil.copytree(DATA / "library_format_2", tmp_path, dirs_exist_ok=True)
    restored = restore_object(tmp_path, "jug")
    assert get_ids(restored) == {"mug": {"grip": 1, "body": 2}, "jug": {"spout": 3}}
    assert get_view_ids(restored, "mug") == ["cfd86780", "4cb043cf"]
    np.testing.assert_array_equal(restored.objects["mug"].views[1].labels, np.eye(8))
