import shutil
import sqlite3
import struct
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import yaml
from helpers.bag_fixtures import IMAGE_TOPIC, MESSAGE_FACTORY, create_image, write_bag, write_ros1_bag
from helpers.file_tree import read_tree
from hypothesis import given
from hypothesis import strategies as st
from mcap.writer import CompressionType, Writer
from rosbags.typesys import Stores, get_typestore

from oiparts_ros.errors import InputError
from oiparts_ros.messages.images import IMAGE, decode_rgb
from oiparts_ros.replay.bag_reader import deserialize_message, get_bag_name, open_bag

IMAGES = np.random.default_rng(0).integers(0, 200, (30, 96, 128, 3), np.uint8)
MESSAGES = [(IMAGE_TOPIC, create_image(rgb, index)) for index, rgb in enumerate(IMAGES)]


def write_mcap(path, compression="NONE", profile="ros2", **options):
    """Uses the official MCAP writer, with checksums and without message definitions, as Humble records."""
    with path.open("wb") as file:
        writer = Writer(file, compression=CompressionType[compression], **options)
        writer.start(profile)
        is_ros1, noetic = profile == "ros1", get_typestore(Stores.ROS1_NOETIC)
        schema = writer.register_schema("sensor_msgs/Image" if is_ros1 else IMAGE, "", b"")
        channel = writer.register_channel(IMAGE_TOPIC, "ros1" if is_ros1 else "cdr", schema)
        for index, (_, message) in enumerate(MESSAGES):
            message.header.seq = 0
            serialize = noetic.serialize_ros1 if is_ros1 else MESSAGE_FACTORY.typestore.serialize_cdr
            writer.add_message(channel, index, bytes(serialize(message, IMAGE)), index)
        writer.finish()
    return path


BAG_WRITERS = {
    "mcap": lambda directory: write_bag(directory / "run", MESSAGES),
    "mcap, zstd chunks": lambda directory: write_bag(directory / "run", MESSAGES, "MCAP", "STORAGE"),
    "mcap, zstd file": lambda directory: write_bag(directory / "run", MESSAGES, "MCAP", "FILE"),
    "bare mcap, lz4 chunks": lambda directory: write_mcap(directory / "run.mcap", "LZ4"),
    "bare mcap, no chunks": lambda directory: write_mcap(directory / "run.mcap", use_chunking=False),
    "bare mcap of ROS 1": lambda directory: write_mcap(directory / "run.mcap", profile="ros1"),
    "sqlite3": lambda directory: write_bag(directory / "run", MESSAGES, "SQLITE3"),
    "sqlite3, zstd messages": lambda directory: write_bag(directory / "run", MESSAGES, "SQLITE3", "MESSAGE"),
    "sqlite3, zstd file": lambda directory: write_bag(directory / "run", MESSAGES, "SQLITE3", "FILE"),
    "ROS 1": lambda directory: write_ros1_bag(directory / "run.bag", MESSAGES),
    "ROS 1, lz4": lambda directory: write_ros1_bag(directory / "run.bag", MESSAGES, "LZ4"),
    "ROS 1, bz2": lambda directory: write_ros1_bag(directory / "run.bag", MESSAGES, "BZ2"),
}


def read_images(path):
    """Returns the decoded images, and the warnings as one string."""
    with TemporaryDirectory() as directory, open_bag(path, Path(directory)) as bag:
        channels = [channel for channel in bag.message_counts if channel.message_type == IMAGE]
        images = [decode_rgb(deserialize_message(message)) for message in bag.read_messages(channels)]
        return images, " ".join(bag.warnings)


def find_storage_file(bag):
    return next(bag.glob("run*")) if bag.is_dir() else bag


@pytest.mark.parametrize("bag_format", BAG_WRITERS)
def test_each_format_is_read_completely_and_recovered_after_truncation(bag_format, tmp_path):
    bag = BAG_WRITERS[bag_format](tmp_path)
    images, warnings = read_images(bag)
    assert (get_bag_name(bag), warnings) == ("run", "")
    assert np.array_equal(images, IMAGES)

    file = find_storage_file(bag)
    file.write_bytes(truncated := file.read_bytes()[: file.stat().st_size * 9 // 10])
    if bag.is_dir():
        (bag / "metadata.yaml").unlink()
    images, warnings = read_images(bag)
    assert f"{file.name} is truncated" in warnings
    assert 22 <= len(images) < 30
    assert np.array_equal(images, IMAGES[: len(images)])
    assert file.read_bytes() == truncated


@pytest.fixture(scope="module", params=["mcap", "mcap, zstd chunks", "sqlite3", "ROS 1", "ROS 1, lz4"])
def bag_file(request, tmp_path_factory):
    return find_storage_file(BAG_WRITERS[request.param](tmp_path_factory.mktemp("bag")))


@given(st.integers(0, 999), st.integers(0, 4095))
def test_truncation_at_any_offset_gives_valid_frames_and_a_warning(bag_file, thousandths, offset):
    content, path = bag_file.read_bytes(), bag_file.with_name(f"truncated{bag_file.suffix}")
    path.write_bytes(content[: min(20 + len(content) * thousandths // 1000 + offset, len(content) - 1)])
    images, warnings = read_images(path)
    # The last page of an SQLite file can be truncated without the loss of a message.
    assert "truncated" in warnings or (path.suffix == ".db3" and len(images) == len(IMAGES))
    assert len(images) >= 30 * thousandths // 1000 - 9  # SQLite loses a page of rows at once
    assert all(map(np.array_equal, images, IMAGES))


@given(st.integers(0, 10**6))
def test_corrupt_bytes_raise_only_input_errors(bag_file, seed):
    content, rng = np.fromfile(bag_file, np.uint8), np.random.default_rng(seed)
    content[rng.integers(-9000, 9000, 30)] = rng.integers(0, 256, 30)
    content.tofile(path := bag_file.with_name(f"corrupt{bag_file.suffix}"))
    with suppress(InputError):
        assert len(read_images(path)[0]) <= len(IMAGES)


def test_zero_padding_is_not_read_as_pixels(tmp_path):
    content = write_mcap(path := tmp_path / "run.mcap", chunk_size=100_000).read_bytes()
    path.write_bytes(content[:500_000].ljust(len(content), b"\0"))
    images, warnings = read_images(path)
    assert np.array_equal(images, IMAGES[:12])
    assert "truncated" in warnings


def test_reading_continues_after_a_corrupt_chunk(tmp_path):
    content = write_mcap(path := tmp_path / "run.mcap", chunk_size=100_000).read_bytes()
    path.write_bytes(content.replace(IMAGES[4].tobytes(), IMAGES[5].tobytes()))
    images, warnings = read_images(path)
    assert np.array_equal(images, np.delete(IMAGES, [3, 4, 5], axis=0))
    assert "corrupt" in warnings


@pytest.mark.parametrize("compression", [None, "LZ4"])
def test_an_unclosed_ros1_bag_is_recovered(compression, tmp_path):
    content = bytearray(write_ros1_bag(tmp_path / "run.bag", MESSAGES[:20], compression).read_bytes())
    struct.pack_into("<Q", content, content.index(b"index_pos=") + 10, 0)
    chunk = content.rindex(b"op=\x05", 0, 5000) - 8
    struct.pack_into("<I", content, chunk + 4 + struct.unpack_from("<I", content, chunk)[0], 0)
    (path := tmp_path / "run.bag.active").write_bytes(content[:400_000])
    images, warnings = read_images(path)
    assert np.array_equal(images, IMAGES[:10])
    assert (get_bag_name(path), "truncated" in warnings) == ("run", True)


def test_a_write_ahead_log_is_read_without_modifying_the_files(tmp_path):
    bag = write_bag(tmp_path / "live", MESSAGES[:1], "SQLITE3")
    with closing(sqlite3.connect(bag / "live.db3", autocommit=True)) as database:
        database.execute("PRAGMA journal_mode=WAL")
        database.execute("INSERT INTO messages SELECT 2, topic_id, timestamp + 1, data FROM messages")
        crashed_bag = shutil.copytree(bag, tmp_path / "crashed_bag")
    before = read_tree(crashed_bag)
    assert np.array_equal(read_images(crashed_bag)[0], IMAGES[[0, 0]])
    assert read_tree(crashed_bag) == before


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_split_bag_is_read_in_order_with_or_without_its_metadata(storage, tmp_path):
    (bag := tmp_path / "day #1 (100%?)").mkdir()
    names = []
    for index in range(12):
        split_file = find_storage_file(write_bag(tmp_path / f"run_{index}", [MESSAGES[index]], storage))
        names.append(split_file.rename(bag / split_file.name).name)
    metadata = {"rosbag2_bagfile_information": {"relative_file_paths": names}}
    (bag / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    images, warnings = read_images(bag)
    assert (np.array_equal(images, IMAGES[:12]), warnings) == (True, "")

    (bag / names[0]).unlink()
    (bag / names[-1]).write_bytes(b"")
    assert read_images(bag)[1] == f"{names[0]} is missing {names[-1]} is empty"
    (bag / "metadata.yaml").write_bytes(b"")
    images, warnings = read_images(bag)
    assert np.array_equal(images, IMAGES[1:11])
    assert "metadata.yaml is missing" in warnings


def test_a_path_that_is_not_one_bag_is_rejected(tmp_path):
    write_mcap(tmp_path / "monday.mcap")
    write_mcap(tmp_path / "tuesday.mcap")
    with pytest.raises(InputError, match="name each bag in it"):
        read_images(tmp_path)
    (tmp_path / "notes.mcap").write_text("to do")
    with pytest.raises(InputError, match="not an MCAP, sqlite3 or ROS 1 bag"):
        read_images(tmp_path / "notes.mcap")
