import numpy as np
import pytest
from click.testing import CliRunner
from helpers.file_tree import read_tree
from PIL import Image
from skimage import data

from oiparts_ros import Segmenter
from oiparts_ros.cli import main

EXEMPLAR_FLAGS = "--exemplar face.png --labels labels.png --parts face"


@pytest.fixture(autouse=True)
def face_exemplar(tmp_path, monkeypatch, models):
    monkeypatch.setattr("oiparts_ros.segmenter.load_models", lambda settings: models)
    monkeypatch.chdir(tmp_path)
    rgb, labels = data.astronaut()[:256, 96:352], np.zeros((256, 256), np.uint8)
    labels[70:170, 85:175] = 1
    Image.fromarray(rgb).save("face.png")
    Image.fromarray(labels).save("labels.png")
    Image.fromarray(rgb[:240, ::-1]).save("query.jpg")
    return rgb, labels


def run_segment(arguments):
    """The published detector needs no SAM pass."""
    return CliRunner().invoke(
        main, f"segment --finder published --no-refine {arguments}", catch_exceptions=False
    )


def test_readable_images_are_segmented_and_others_skipped(tmp_path):
    (tmp_path / "empty.jpg").touch()
    result = run_segment(f"empty.jpg query.jpg {EXEMPLAR_FLAGS} --out out --overlay")
    labels = np.array(Image.open("out/query.png"))
    assert (labels.shape, labels[120, 125], labels[5, 5]) == ((240, 256), 1, 0)
    assert Image.open("out/query.overlay.png").mode == "RGB"
    assert "id 1: face/face" in result.stdout
    assert result.exit_code == 1
    assert "empty.jpg" in result.stderr


def test_a_library_provides_the_part_ids_and_is_not_modified(tmp_path, face_exemplar):
    segmenter = Segmenter(library="library", finder="published")
    segmenter.teach("removed", *face_exemplar, ["a", "b"])
    segmenter.teach("head", *face_exemplar, ["face"])
    segmenter.forget("removed")
    original_files = read_tree(tmp_path / "library")
    for extra_flags in ("", f"{EXEMPLAR_FLAGS} --name head"):
        assert run_segment(f"query.jpg --library library --out out {extra_flags}").exit_code == 0
        assert np.array(Image.open("out/query.png"))[120, 125] == 3
    assert read_tree(tmp_path / "library") == original_files


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (f"face.png {EXEMPLAR_FLAGS} --out .", "overwrite the input face.png"),
        (f"labels.jpg {EXEMPLAR_FLAGS} --out .", "overwrite the input labels.png"),
        (f"labels.png labels.jpg {EXEMPLAR_FLAGS} --out out", "would both write"),
        (f"labels.jpg query.jpg {EXEMPLAR_FLAGS} --out photos", "query.png exists and is not"),
        (f"query.jpg labels.jpg {EXEMPLAR_FLAGS} --out photos --overlay", "exists and is not"),
        ("query.jpg --out out", "--exemplar FILE or --library DIR"),
        ("query.jpg --library . --out out", "holds no taught object"),
    ],
)
def test_nothing_is_written_after_an_input_error(tmp_path, arguments, expected_message):
    (tmp_path / "labels.jpg").write_bytes((tmp_path / "query.jpg").read_bytes())
    (tmp_path / "photos").mkdir()
    Image.open("labels.png").save("photos/query.png")
    original_files = read_tree(tmp_path)
    result = run_segment(arguments)
    assert result.exit_code == 1
    assert expected_message in result.stderr
    assert read_tree(tmp_path) == original_files


def test_a_rerun_replaces_its_results_unless_they_were_edited(tmp_path):
    arguments = f"query.jpg {EXEMPLAR_FLAGS} --out . --overlay"
    Image.open("labels.png").point([1] + [0] * 255).save("inverted.png")
    assert run_segment(f"{arguments} --labels inverted.png").exit_code == 0
    assert Image.open("query.png").getpixel((125, 120)) == 0
    assert run_segment(arguments).exit_code == 0
    edited = Image.open("query.png")
    assert edited.getpixel((125, 120)) == 1

    edited.putpixel((0, 0), 1)
    edited.save("query.png")
    original_files = read_tree(tmp_path)
    assert run_segment(arguments).exit_code == 1
    assert read_tree(tmp_path) == original_files
