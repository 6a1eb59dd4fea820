import pytest
from click.testing import CliRunner
from helpers import dataset_fixtures
from helpers.file_tree import read_tree
from PIL import Image

from oiparts_ros.cli import main
from oiparts_ros.evaluation.episodes import Episode, save_episodes


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("demo --out photo.png", "photo.png exists"),
        ("export mug --out photo.png", "not an earlier export"),
        ("export mug --out photo.png --force", "not an earlier export"),
        ("eval toy_lolly --save-episodes new/episodes.json --html photo.png", "photo.png exists"),
        ("eval toy_lolly --save-episodes toy_lolly/parts.txt", "parts.txt exists"),
        ("eval toy_lolly --load-episodes saved.json --save-json saved.json", "saved.json exists"),
        ("eval toy_lolly --save-json new/report --html new/report", "given for both"),
    ],
)
def test_no_command_overwrites_an_unrelated_file(tmp_path, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(tmp_path)
    dataset_fixtures.write_part_set(tmp_path)
    Image.new("RGB", (4, 4), "red").save("photo.png")
    save_episodes([Episode("toy_lolly", ("0",), ("2",))], tmp_path / "saved.json")
    original_files = read_tree(tmp_path)
    result = CliRunner().invoke(main, arguments.split(), catch_exceptions=False)
    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert read_tree(tmp_path) == original_files
