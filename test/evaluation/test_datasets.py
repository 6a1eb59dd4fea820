import shutil

import numpy as np
import pytest
from helpers import dataset_fixtures

from oiparts_ros.errors import InputError
from oiparts_ros.evaluation.datasets import read_sets


def test_the_native_layout_is_read(tmp_path):
    [part_set] = read_sets([dataset_fixtures.write_part_set(tmp_path)])
    assert (part_set.name, part_set.group, part_set.object_name) == ("toy_lolly", "toy", "lolly")
    assert (part_set.parts, part_set.exemplars, part_set.queries) == (("disc", "bar"), ("0", "1"), ("2", "3"))
    np.testing.assert_array_equal(part_set.read_view("2").labels, dataset_fixtures.draw_object("lolly", 2)[1])


def test_the_native_layout_accepts_boms_crlf_and_file_manager_files(tmp_path):
    directory = dataset_fixtures.write_part_set(tmp_path)
    (directory / "parts.txt").write_bytes("\ufeffbackground\r\nround tête \r\nbar\r\n\r\n".encode())
    (directory / "exemplars.txt").write_bytes("\ufeff0\r\n\r\n1".encode())
    (directory / "images" / "2.jpg").rename(directory / "images" / "2.JPG")
    dataset_fixtures.save_image(
        directory / "labels" / "2.png", np.dstack([dataset_fixtures.draw_object("lolly", 2)[1]] * 3)
    )
    for ignored_file in ("Thumbs.db", "._0.jpg"):
        (directory / "images" / ignored_file).write_text("ignored_file")
    [part_set] = read_sets([directory])
    assert (part_set.parts, part_set.exemplars, part_set.queries) == (
        ("round tête", "bar"),
        ("0", "1"),
        ("2", "3"),
    )
    np.testing.assert_array_equal(part_set.read_view("2").labels, dataset_fixtures.draw_object("lolly", 2)[1])


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("labels/2.png", None, "has no labels"),
        ("labels/2.png", np.full((96, 128), 7, np.uint8), "contains the value 7"),
        ("labels/2.png", np.full((96, 128), 258, np.uint16), "contains the value 258"),
        ("labels/2.png", np.zeros((9, 9), np.uint8), "the sizes differ"),
        ("labels/2.png", dataset_fixtures.draw_object("lolly", 2)[0], "contains colors"),
        ("images/2.png", np.zeros((96, 128, 3), np.uint8), "have the same stem"),
        ("images/2.jpg", b"not an image", "cannot read"),
        ("exemplars.txt", b"99", "not in images/"),
        ("parts.txt", b"background", "then each part"),
        ("parts.txt", b"disc\nbar", "contains the value 2"),
        ("parts.txt", "background\ndisc".encode("utf-16"), "UTF-8"),
    ],
)
def test_errors_name_the_cause(tmp_path, file, content, message):
    directory = dataset_fixtures.write_part_set(tmp_path)
    if content is None:
        (directory / file).unlink()
    elif isinstance(content, bytes):
        (directory / file).write_bytes(content)
    else:
        dataset_fixtures.save_image(directory / file, content)
    with pytest.raises(InputError, match=message):
        read_sets([directory])[0].read_view("2")


def test_a_directory_of_sets_is_read(tmp_path):
    with pytest.raises(InputError, match="no known layout"):
        read_sets([tmp_path])
    for name in ("toy_lolly", "toy_flag"):
        dataset_fixtures.write_part_set(tmp_path, name)
    assert [part_set.name for part_set in read_sets([tmp_path])] == ["toy_flag", "toy_lolly"]


def test_a_duplicate_set_is_rejected(tmp_path):
    with pytest.raises(InputError, match="2 sets are named"):
        read_sets([dataset_fixtures.write_part_set(tmp_path)] * 2)


def test_npy_pairs_exclude_a_query_that_is_also_an_exemplar(tmp_path):
    one_shot, ten_shot = read_sets([dataset_fixtures.write_npy_pairs(tmp_path)])
    assert (one_shot.name, one_shot.parts) == ("car/train_1", ("body", "light", "plate", "wheel", "window"))
    assert (one_shot.exemplars, one_shot.queries) == (("train_1/0",), ("test/2", "test/3", "test/4"))
    assert ten_shot.queries == ("test/3", "test/4")
    np.testing.assert_array_equal(
        one_shot.read_view("test/3").labels, dataset_fixtures.draw_object("lolly", 3)[1], strict=True
    )


def test_npy_pairs_of_another_object_need_part_names(tmp_path):
    directory = dataset_fixtures.write_npy_pairs(tmp_path, "lolly")
    with pytest.raises(InputError, match=r"needs a parts\.txt"):
        read_sets([directory])
    (directory / "parts.txt").write_text("background\ndisc\nbar")
    assert read_sets([directory])[0].parts == ("disc", "bar")


def test_pascal5i_has_four_folds_of_five_binary_classes(tmp_path):
    directory = dataset_fixtures.write_voc(tmp_path, [(value, value + 10) for value in range(1, 11)])
    assert [part_set.group for part_set in read_sets([directory])] == [
        f"fold{index // 5}" for index in range(20)
    ]
    fold = read_sets([directory], only=["fold0"])
    assert [part_set.name for part_set in fold] == ["aeroplane", "bicycle", "bird", "boat", "bottle"]
    labels, source_labels = (
        fold[2].read_view("2007_000008").labels,
        dataset_fixtures.draw_object("lolly", 8)[1],
    )
    assert set(np.unique(labels)) == {0, 1, 255}
    np.testing.assert_array_equal(labels[labels != 255], source_labels[labels != 255] == 1)
    with pytest.raises(InputError, match="the groups are: fold0"):
        read_sets([directory], only=["fold4"])


def test_pascal5i_prefers_the_augmented_masks(tmp_path):
    directory = dataset_fixtures.write_voc(tmp_path, [(1, 2)])
    shutil.copytree(directory / "SegmentationClass", directory / "SegmentationClassAug")
    dataset_fixtures.save_image(
        directory / "SegmentationClassAug" / "2007_000000.png", np.full((96, 128), 20, np.uint8)
    )
    assert read_sets([directory])[-1].name == "tv monitor"


@pytest.mark.parametrize("foreground_value", [1, 255])
def test_fss1000_has_a_set_per_class_with_binary_masks(tmp_path, foreground_value):
    directory = dataset_fixtures.write_fss1000(tmp_path, foreground_value)
    dataset_fixtures.save_image(directory / "ab_wheel" / "3.jpg", np.zeros((200, 300, 3), np.uint8))
    wheel, fish = read_sets([directory])
    assert (wheel.object_name, len(wheel.samples), wheel.exemplars) == ("ab wheel", 10, ())
    assert wheel.read_view("3").rgb.shape == (96, 128, 3)
    np.testing.assert_array_equal(
        wheel.read_view("3").labels, dataset_fixtures.draw_object("lolly", 3)[1] > 0
    )
    (directory / "fss_test_set.txt").write_text(f"{fish.name}\r\n")
    assert [part_set.name for part_set in read_sets([directory])] == [fish.name]
