import pytest

from oiparts_ros.utils import cache

CONTENT = bytes(range(256))
CORRUPTIONS = {
    "truncated": lambda path: path.write_bytes(CONTENT[:100]),
    "zeroed": lambda path: path.write_bytes(bytes(len(CONTENT))),
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: [file.unlink() for file in path.parent.iterdir()],
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_entry_is_rebuilt_once(tmp_path, monkeypatch, corruption):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    build_directories = []

    def build(directory):
        build_directories.append(directory)
        (directory / "weights").write_bytes(CONTENT)

    def read_entry():
        with cache.open_cache_entry("models", "name", build) as directory:
            return (directory / "weights").read_bytes(), len(build_directories)

    assert [read_entry(), read_entry()] == [(CONTENT, 1)] * 2
    CORRUPTIONS[corruption](cache.get_cache_directory("models") / "name" / "weights")
    assert [read_entry(), read_entry()] == [(CONTENT, 2)] * 2


def test_an_unwritable_cache_falls_back_to_a_temporary_directory(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with cache.open_cache_entry("models", "name", lambda path: (path / "weights").touch()) as directory:
        assert (directory / "weights").exists()
    assert not directory.exists()
