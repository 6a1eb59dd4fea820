import os
import resource
import shutil
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from helpers.library_fixtures import create_view, forget_object, get_ids, summarize_catalog, teach_object

from oiparts_ros.errors import LibraryError
from oiparts_ros.library.store import Library

EXPECTED_IDS = {"mug": {"handle": 1, "rim": 2}, "knife": {"blade": 3}}


def create_library(directory):
    library = Library(directory)
    teach_object(library, "mug", "handle", "rim")
    teach_object(library, "knife", "blade")
    return library


def read_directory(directory):
    return {
        path.name: path.read_bytes() for path in directory.iterdir() if path.name not in (".lock", ".history")
    }


@pytest.fixture
def library(tmp_path):
    return create_library(tmp_path / "library")


def test_the_stored_library_of_format_1_opens():
    library = Library(Path(__file__).parent / "data" / "library_format_1")
    catalog = library.load()
    mug = [create_view("handle", "rim").digest, create_view("rim", "wrap-grasp", seed=1).digest]
    assert summarize_catalog(catalog) == {
        "mug": ({"handle": 1, "rim": 2, "wrap-grasp": 5}, mug),
        "clé à molette": ({"mâchoire": 4}, [create_view("mâchoire").digest]),
    }
    assert (catalog.revision, sorted(catalog.used_ids), library.warnings) == (5, [1, 2, 3, 4, 5], ())


def test_a_freed_id_stays_unused_after_a_restart(library):
    forget_object(library, "mug")
    assert get_ids(teach_object(Library(library.directory), "cup", "rim")) == {
        "knife": {"blade": 3},
        "cup": {"rim": 4},
    }


def test_a_missing_directory_loads_as_empty_and_is_not_created(tmp_path):
    assert not Library(tmp_path / "none").load().objects
    assert not (tmp_path / "none").exists()


def test_unchanged_objects_and_views_keep_their_identity(library):
    before = library.load()
    teach_object(Library(library.directory), "mug", "rim", add=True)
    after = library.load()
    assert after.get("knife") is before.get("knife")
    assert [new is before.get("mug").views[0] for new in after.get("mug").views] == [True, False]


def test_a_full_disk_changes_nothing(library):
    before, limits = read_directory(library.directory), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (600, limits[1]))  # fits the index, but not the object
    try:
        with pytest.raises(LibraryError, match="File too large"):
            teach_object(library, "mug", "base", replace=True)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read_directory(library.directory) == before
    assert get_ids(library.load()) == EXPECTED_IDS


@contextmanager
def drop_privileges():
    user = os.geteuid()
    os.seteuid(user or 65534)  # root would ignore permissions
    try:
        yield
    finally:
        os.seteuid(user)


def test_a_read_only_library_opens_and_rejects_changes():
    with TemporaryDirectory() as name:
        directory = create_library(Path(name)).directory
        directory.chmod(0o555)
        with drop_privileges():
            with pytest.raises(LibraryError, match="Permission denied"):
                forget_object(Library(directory), "mug")
            assert get_ids(Library(directory).load()) == EXPECTED_IDS


def test_a_library_path_that_is_a_file_raises(library):
    with pytest.raises(LibraryError, match="Not a directory"):
        Library(library.directory / "mug.oiparts").load()


def test_a_lock_timeout_raises(library):
    with library.locked(), pytest.raises(LibraryError, match="another process"):
        forget_object(Library(library.directory, timeout_s=0.01), "mug")


def test_partial_files_of_a_killed_writer_are_removed(library):
    (partial := library.directory / f".{'1a' * 16}.partial").touch()
    (user_file := library.directory / ".download.partial").touch()
    forget_object(library, "mug")
    assert not partial.exists()
    assert user_file.exists()


@pytest.mark.parametrize("is_index_lost", [False, True])
def test_a_damaged_file_is_preserved_and_its_ids_are_reserved(library, is_index_lost):
    path = library.directory / "mug.oiparts"
    original = path.read_bytes()
    path.write_bytes(damaged := original.replace(b"IDAT", b"oops") if is_index_lost else original[:50])
    if is_index_lost:
        (library.directory / "library.json").unlink()
    library = Library(library.directory)
    assert get_ids(library.load()) == {"knife": {"blade": 3}}
    assert ["mug.oiparts" in warning and "damaged" in warning for warning in library.warnings] == [True]

    teach_object(library, "mug", "base")
    forget_object(library, "mug")
    many = teach_object(library, "many", *(f"p{number}" for number in range(251))).get("many")
    assert not {1, 2} & set(many.ids.values())
    assert path.read_bytes() == damaged
    path.write_bytes(original)
    assert library.load().get("mug").ids == EXPECTED_IDS["mug"]


@pytest.mark.parametrize("text", [None, "", "{", '{"format": 1, "used_ids": [0]}'])
def test_a_missing_or_damaged_index_loses_no_object(library, text):
    index_path = library.directory / "library.json"
    index_path.unlink() if text is None else index_path.write_text(text)
    assert get_ids(Library(library.directory).load()) == EXPECTED_IDS
    assert teach_object(library, "cup", "rim").revision == 3
    assert (get_ids(library.load()), library.warnings) == (EXPECTED_IDS | {"cup": {"rim": 4}}, ())


@pytest.mark.parametrize(
    "text",
    ['{"name": "a PlatformIO library"}', "[1, 2]", '{"format": 1, "books": []}', '{"revision": 7}', "{"],
)
def test_a_foreign_index_is_backed_up_before_it_is_replaced(tmp_path, text):
    (tmp_path / "library.json").write_text(text)
    (tmp_path / "library.json.1.bak").write_text("an earlier backup")
    library = create_library(tmp_path)
    backups = {path.name: path.read_text() for path in tmp_path.glob("*.bak")}
    assert backups == {"library.json.1.bak": "an earlier backup", "library.json.2.bak": text}
    assert (get_ids(library.load()), library.warnings) == (EXPECTED_IDS, ())


def test_a_newer_format_is_rejected_and_not_modified(library):
    (library.directory / "library.json").write_text('{"format": 3, "used_ids": {}}')
    before = read_directory(library.directory)
    with pytest.raises(LibraryError, match=r"library\.json: it has format 3"):
        forget_object(library, "mug")
    assert read_directory(library.directory) == before


def test_a_copied_in_object_gets_free_ids_and_keeps_them(library, tmp_path):
    teach_object(Library(tmp_path / "other"), "axe", "head", "shaft")
    shutil.copy(tmp_path / "other" / "axe.oiparts", library.directory / "A.OIPARTS")
    axe = {"axe": {"head": 4, "shaft": 5}}
    assert get_ids(Library(library.directory).load()) == EXPECTED_IDS | axe
    forget_object(library, "mug")
    assert get_ids(Library(library.directory).load()) == {"knife": {"blade": 3}} | axe
    forget_object(library, "axe")
    assert set(read_directory(library.directory)) == {"knife.oiparts", "library.json"}


def test_a_second_file_with_the_same_object_name_is_skipped(library, tmp_path):
    teach_object(Library(tmp_path / "other"), "mug", "base")
    shutil.copy(tmp_path / "other" / "mug.oiparts", library.directory / "a.oiparts")
    (library.directory / "._mug.oiparts").write_text("an AppleDouble file")
    assert get_ids(library.load()) == EXPECTED_IDS
    assert ["a.oiparts was skipped: mug.oiparts already" in warning for warning in library.warnings] == [True]


def test_file_names_are_unique_ignoring_case(library):
    teach_object(library, "Mug", "rim")
    assert len({name.lower() for name in read_directory(library.directory)}) == 4
    assert get_ids(forget_object(library, "mug")) == get_ids(Library(library.directory).load())
