import shutil

import cv2
import numpy as np
import pytest
from helpers.bag_fixtures import (
    DEPTH_TOPIC,
    EPOCH,
    INFO_TOPIC,
    RGB,
    create_camera_info,
    create_depth,
    create_sequence,
    write_bag,
)
from helpers.file_tree import read_tree
from PIL import Image
from rosbags.interfaces import QosDurability
from rosbags.rosbag2 import Reader

from oiparts_ros.errors import InputError
from oiparts_ros.messages.factory import get_ros_type
from oiparts_ros.messages.images import decode_labels, decode_rgb
from oiparts_ros.replay.options import ReplayOptions
from oiparts_ros.replay.replayer import plan_jobs
from oiparts_ros.replay.result_directory import stage_result_directory
from oiparts_ros.replay.writers import BagWriter


def test_the_bag_images_and_video_contain_the_segmenter_output(replay, taught_segmenter):
    result = replay(create_sequence(3), png=True, video=True, tracking=False)
    video = cv2.VideoCapture(str(result.directory / "overlay.mp4"))
    assert video.get(cv2.CAP_PROP_FPS) == 10
    for index, (_, source) in enumerate(create_sequence(3)):
        expected = taught_segmenter.segment(decode_rgb(source))
        written = {
            topic: messages[index] for topic, messages in result.messages.items() if topic != "label_info"
        }
        assert expected.parts
        assert np.array_equal(decode_labels(written["labels"]), expected.labels)
        assert np.array_equal(Image.open(result.directory / f"labels/{index:06}.png"), expected.labels)
        assert np.array_equal(decode_labels(written["masks/lolly/bar"]), (expected.labels == 2) * 255)
        assert [part.area for part in written["parts"].parts] == [part.area for part in expected.parts]
        assert np.abs(video.read()[1][..., ::-1].astype(int) - decode_rgb(written["overlay"])).mean() < 10
    (legend,) = result.messages["label_info"]
    assert [label.mask_topic for label in legend.labels] == [
        f"/oiparts/masks/lolly/{part}" for part in ("disc", "bar")
    ]


def test_rclpy_deserializes_every_message_and_the_log_time_is_kept(replay):
    from rclpy.serialization import deserialize_message

    result = replay([*create_sequence(1), (DEPTH_TOPIC, create_depth(1)), (INFO_TOPIC, create_camera_info())])
    with Reader(result.directory) as reader:
        received = {
            connection.topic: (time, deserialize_message(data, get_ros_type(connection.msgtype)))
            for connection, time, data in reader.messages()
        }
        (latched,) = reader.topics["/oiparts/label_info"].connections[0].ext.offered_qos_profiles
    assert (len(received), {time for time, _ in received.values()}) == (9, {EPOCH})
    assert received["/oiparts/parts"][1].parts[0].pose.position.z == pytest.approx(1)
    assert latched.durability == QosDurability.TRANSIENT_LOCAL


def test_only_the_chosen_outputs_are_written(replay):
    assert list(replay(create_sequence(1), outputs=["parts"]).messages) == ["label_info", "parts"]


def test_a_rerun_skips_an_identical_result_and_replaces_others_only_with_overwrite(
    try_replay, create_segmenter, tmp_path
):
    first, bag = try_replay(create_sequence(1)), tmp_path / "run"
    second = try_replay(bag)
    assert (first.is_skipped, second.is_skipped, second.summary) == (False, True, first.summary)

    segmenter = create_segmenter((RGB[..., 0] > 200).view(np.uint8), ["disc"])
    assert "--overwrite" in try_replay(bag, segmenter=segmenter).error
    assert "--overwrite" in try_replay(bag, segmenter=create_segmenter(parts=["disc", "stick"])).error
    assert "--overwrite" in try_replay(bag, png=True).error
    shutil.rmtree(bag)
    assert "--overwrite" in try_replay(create_sequence(2)).error
    assert try_replay(bag, overwrite=True).summary.frames == 2
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["run"]


def test_a_directory_that_is_not_a_result_is_never_replaced(try_replay, tmp_path):
    user_directory = write_bag(tmp_path / "out/run", create_sequence(1))
    assert "not a replay's result" in try_replay(create_sequence(1), overwrite=True).error
    assert (user_directory / "run.mcap").exists()


def test_results_may_neither_collide_nor_replace_an_input(tmp_path):
    bag, other_bag = (write_bag(tmp_path / day / "run", create_sequence(1)) for day in ("monday", "tuesday"))
    (tmp_path / "link").symlink_to(bag.parent)
    with pytest.raises(InputError, match="would both write"):
        plan_jobs([bag, other_bag], tmp_path / "out", ReplayOptions())
    for source, output_directory, truth in (
        (bag, bag.parent, None),
        (bag / "run.mcap", tmp_path / "link", None),
        (bag, other_bag.parent, other_bag),
    ):
        with pytest.raises(InputError, match="would overwrite the input"):
            plan_jobs([source], output_directory, ReplayOptions(truth=truth), overwrite=True)
    assert len(plan_jobs([bag, bag], tmp_path / "out", ReplayOptions())) == 1


def test_a_full_disk_names_its_cause_and_leaves_the_earlier_result(try_replay, tmp_path, monkeypatch):
    def write_to_full_disk(*_):
        with open("/dev/full", "wb", 0) as full:  # noqa: PTH123
            full.write(b"frame")

    earlier = try_replay(create_sequence(2))
    monkeypatch.setattr(BagWriter, "write_frame", write_to_full_disk)
    assert "No space left" in try_replay(tmp_path / "run", overwrite=True).error
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["run"]
    assert try_replay(tmp_path / "run").summary == earlier.summary


def test_a_second_replay_of_the_same_result_is_rejected(try_replay, tmp_path):
    with stage_result_directory(tmp_path / "out/run") as staging:
        staging.output_directory.mkdir(parents=True)
        assert "another replay is writing" in try_replay(create_sequence(1)).error
        assert staging.output_directory.exists()


@pytest.mark.parametrize(
    ("name", "has_checksums"),
    [("notes.txt", True), ("labels/000000.png", True), ("overlay.mp4", True), ("labels/best.png", False)],
)
def test_overwrite_keeps_files_that_were_added_or_edited(try_replay, tmp_path, name, has_checksums):
    try_replay(create_sequence(1), png=True)
    result_directory = tmp_path / "out/run"
    if not has_checksums:
        (result_directory / ".checksums.json").unlink()
    (result_directory / ".DS_Store").write_text("view settings")
    (result_directory / name).write_text("the user's")
    before = read_tree(tmp_path)
    assert f"{name} was added or modified" in try_replay(tmp_path / "run", overwrite=True).error
    assert read_tree(tmp_path) == before

    (result_directory / name).unlink()
    assert try_replay(tmp_path / "run", overwrite=True).summary.frames == 1
    assert not (result_directory / "labels").exists()


def test_a_file_added_during_a_replay_is_kept(try_replay, tmp_path, monkeypatch):
    try_replay(create_sequence(1))
    notes = tmp_path / "out/run/notes.txt"
    monkeypatch.setattr(BagWriter, "write_frame", lambda *_: notes.write_text("the user's"))
    assert "notes.txt was added" in try_replay(tmp_path / "run", overwrite=True).error
    assert notes.exists()
