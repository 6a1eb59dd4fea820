import pytest
from helpers.file_tree import read_tree

from oiparts_ros.utils.files import StagedPath, atomic_write


def test_atomic_write_replaces_the_file_only_on_success(tmp_path):
    (path := tmp_path / "file").write_bytes(b"old")
    with pytest.raises(TypeError), atomic_write(path) as file:
        file.writelines([b"partial", None])
    assert read_tree(tmp_path) == {path: b"old"}
    with atomic_write(path) as file:
        file.write(b"new")
        assert path.read_bytes() == b"old"
    assert read_tree(tmp_path) == {path: b"new"}


@pytest.mark.parametrize(("is_committed", "expected_name"), [(False, "old"), (True, "new")])
def test_a_staged_directory_replaces_the_target_only_on_commit(tmp_path, is_committed, expected_name):
    (target := tmp_path / "target").mkdir()
    (target / "old").touch()
    with StagedPath(target) as staged:
        staged.path.mkdir()
        (staged.path / "new").touch()
        if is_committed:
            staged.commit()
    assert read_tree(tmp_path) == {target: None, target / expected_name: b""}


def test_a_staged_file_does_not_replace_a_directory(tmp_path):
    (target := tmp_path / "target").mkdir()
    with pytest.raises(IsADirectoryError), atomic_write(target) as file:
        file.write(b"new")
    assert read_tree(tmp_path) == {target: None}
