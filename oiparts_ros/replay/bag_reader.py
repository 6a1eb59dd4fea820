"""A bag of one or more files, read as one stream of messages."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path, PurePath

import yaml
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from oiparts_ros.errors import InputError
from oiparts_ros.messages.factory import Message
from oiparts_ros.messages.transforms import TF_MESSAGE
from oiparts_ros.replay.storage import ZSTD_MAGIC, Channel, RawMessage, StorageReader, zstd

TF_MESSAGE_TYPES = (TF_MESSAGE, "tf/msg/tfMessage")  # the second is the same message in older ROS 1 bags

_METADATA_FILE = "metadata.yaml"
_FILE_NAME_PATTERN = re.compile(
    r"(?P<bag>[^.].*?)(?:_(?P<split>\d+))?(?P<suffix>\.(?:mcap|db3|bag)(?:\.zstd|\.active)?)"
)
_get_cached_typestore = cache(get_typestore)


class BagReader:
    """Create one with `open_bag`."""

    def __init__(self, storages: list[StorageReader], warnings: list[str]) -> None:
        self._storages = storages
        self._warnings = warnings
        self.message_counts = sum((storage.message_counts for storage in storages), Counter[Channel]())

    @property
    def warnings(self) -> list[str]:
        """One message for each missing or corrupt file that has been detected so far."""
        return self._warnings + [
            f"{storage.name} is truncated or corrupt; only its readable messages are used"
            for storage in self._storages
            if storage.is_corrupt
        ]

    def read_messages(self, channels: Collection[Channel]) -> Iterator[RawMessage]:
        for storage in self._storages:
            yield from storage.read_messages(channels)


@contextmanager
def open_bag(path: Path, temporary_directory: Path) -> Iterator[BagReader]:
    """Opens every readable file of a bag, and raises `InputError` if there is none.

    Args:
        path: a rosbag2 directory, its metadata.yaml, or one bag file.
        temporary_directory: an empty directory for decompressed or recovered copies.
    """
    files, warnings, storages = list_bag_files(path), [], []
    if path.is_dir() and not _read_metadata_paths(path):
        warnings.append(f"{_METADATA_FILE} is missing or unreadable, as after an interrupted recording")
    with ExitStack() as cleanup:
        for file in files:
            try:
                storages.append(StorageReader(file, temporary_directory, cleanup))
            except FileNotFoundError:
                warnings.append(f"{file.name} is missing")
            except InputError as error:
                warnings.append(str(error))
        if not storages:
            raise InputError("; ".join(warnings))
        yield BagReader(storages, warnings)


def deserialize_message(raw_message: RawMessage) -> Message:
    """Uses the standard definitions: older bags embed none, and those of camera messages never changed."""
    channel, _, data = raw_message
    try:
        if channel.serialization == "ros1":
            return get_ros1_typestore().deserialize_ros1(data, channel.message_type)
        if data.startswith(ZSTD_MAGIC):
            data = zstd.decompress(data)
        return _get_cached_typestore(Stores.LATEST).deserialize_cdr(memoryview(data), channel.message_type)
    except (SerdeError, zstd.ZstdError):
        raise InputError(f"the message on {channel.topic} is truncated or corrupt") from None


@cache
def get_ros1_typestore() -> Typestore:
    """Returns the standard ROS 1 types, with those of /tf, which rosbags lacks."""
    typestore = get_typestore(Stores.ROS1_NOETIC)
    for message_type in TF_MESSAGE_TYPES:
        typestore.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", message_type))
    return typestore


def get_bag_name(path: Path) -> str:
    """Returns the name of the bag's directory, or of its file without the suffix."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - a symlink keeps its own name
    if path.name == _METADATA_FILE:
        return path.parent.name
    match = None if path.is_dir() else _FILE_NAME_PATTERN.fullmatch(path.name)
    return path.name.removesuffix(match["suffix"]) if match else path.name


def list_bag_files(path: Path) -> list[Path]:
    """Returns the bag's storage files in recording order."""
    if path.name == _METADATA_FILE:
        path = path.parent
    if not path.is_dir():
        return [path]
    if files := _read_metadata_paths(path):
        return files
    matches = [match for file in path.iterdir() if (match := _FILE_NAME_PATTERN.fullmatch(file.name))]
    if len({match["bag"] for match in matches}) != 1:
        raise InputError(f"the directory is not one bag; name each bag in it, as in {path / '*'}")
    # If the recorder stopped while it compressed a file, only the uncompressed file is complete.
    complete = [match for match in matches if not any(f"{other[0]}.zstd" == match[0] for other in matches)]
    return [path / match[0] for match in sorted(complete, key=lambda match: int(match["split"] or 0))]


def _read_metadata_paths(directory: Path) -> list[Path]:
    with suppress(FileNotFoundError, yaml.YAMLError, KeyError, TypeError):
        metadata = yaml.safe_load((directory / _METADATA_FILE).read_bytes())["rosbag2_bagfile_information"]
        return [directory / PurePath(name).name for name in metadata["relative_file_paths"]]
    return []
