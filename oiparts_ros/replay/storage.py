"""One MCAP, sqlite3 or ROS 1 file of a bag.

A file is read through its index with rosbags. If a power loss has destroyed the index, a sequential scanner
recovers the messages: it yields all readable ones, and then raises if the file is incomplete.
"""

import bz2
import shutil
import sqlite3
import struct
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zlib import crc32

from lz4.frame import LZ4FrameDecompressor
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Connection
from rosbags.rosbag1.reader import Header, RecordType
from rosbags.rosbag2.reader import zstd  # type: ignore[attr-defined]
from rosbags.typesys.msg import normalize_msgtype

from oiparts_ros.errors import InputError

# zstd is in the standard library only from Python 3.14, so other modules import it from here.
__all__ = ["ZSTD_MAGIC", "Channel", "RawMessage", "StorageReader", "zstd"]

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_MCAP_MAGIC = b"\x89MCAP0\r\n"
_ROS1_MAGIC = b"#ROSBAG V2.0\n"
_SQLITE_MAGIC = b"SQLite format 3\0"

_MAX_RECORD_BYTES = 1 << 30  # also of a decompressed chunk; a larger length means corruption
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "zstd": zstd.ZstdDecompressor,
    "lz4": LZ4FrameDecompressor,
    "bz2": bz2.BZ2Decompressor,
}
_MCAP_FOOTER, _MCAP_SCHEMA, _MCAP_CHANNEL, _MCAP_MESSAGE, _MCAP_CHUNK = range(2, 7)  # opcodes
_MCAP_FOOTER_BYTES = 37  # with the closing magic


class Channel(NamedTuple):
    topic: str
    message_type: str  # such as sensor_msgs/msg/Image, also for ROS 1
    serialization: str  # cdr or ros1


class RawMessage(NamedTuple):
    channel: Channel
    log_time_ns: int
    data: bytes


class StorageReader:
    """Reads one file, and never modifies it.

    The exception handlers are broad because a parser can raise any exception on corrupt input.

    Args:
        path: the file, which may be zstd-compressed.
        temporary_directory: receives a decompressed or recovered copy, if one is needed.
        cleanup: closes the file.
    """

    def __init__(self, path: Path, temporary_directory: Path, cleanup: ExitStack) -> None:
        self.name = path.name
        self.is_corrupt = False  # can become True while reading
        self.message_counts: Counter[Channel] = Counter()
        path = self._prepare_file(path, temporary_directory)
        self._scanner = _select_scanner(path)
        self._reader: rosbag1.Reader | rosbag2.Reader | None = None
        try:
            reader = rosbag1.Reader(path) if _has_magic(path, _ROS1_MAGIC) else rosbag2.Reader(path)
            cleanup.enter_context(reader)
            self._reader = reader
        except Exception:
            self.message_counts.update(message.channel for message in self._scan_messages())
        for connection in self._reader.connections if self._reader else ():
            self.message_counts[_get_channel(connection)] += connection.msgcount

    def read_messages(self, channels: Collection[Channel]) -> Iterator[RawMessage]:
        """Yields the messages of `channels`. If the indexed read fails, a scan resumes where it stopped."""
        if not any(self.message_counts[channel] for channel in channels):
            return
        skip_counts: Counter[Channel] = Counter()
        if self._reader:
            connections = [
                connection for connection in self._reader.connections if _get_channel(connection) in channels
            ]
            with suppress(Exception):
                for connection, log_time_ns, data in self._reader.messages(connections):
                    skip_counts[channel := _get_channel(connection)] += 1
                    yield RawMessage(channel, log_time_ns, data)
                return
        for message in self._scan_messages():
            skip_counts[message.channel] -= 1
            if message.channel in channels and skip_counts[message.channel] < 0:
                yield message

    def _scan_messages(self) -> Iterator[RawMessage]:
        try:
            yield from self._scanner()
        except Exception:
            self.is_corrupt = True

    def _prepare_file(self, path: Path, temporary_directory: Path) -> Path:
        """Returns `path`, or a copy that is decompressed or has its SQLite journals applied."""
        if _has_magic(path, ZSTD_MAGIC):
            copy_path = temporary_directory / path.stem
            with zstd.open(path) as source, copy_path.open("wb") as destination:
                try:
                    destination.writelines(iter(source.read1, b""))  # `read` drops its buffer on truncation
                except (EOFError, zstd.ZstdError):
                    self.is_corrupt = True
            return copy_path
        if _list_sqlite_journals(path):
            self.is_corrupt = True
            with suppress(sqlite3.DatabaseError):
                return _recover_sqlite(path, temporary_directory)
        return path


def _get_channel(connection: Connection) -> Channel:
    return Channel(
        connection.topic, connection.msgtype, getattr(connection.ext, "serialization_format", "ros1")
    )


def _select_scanner(path: Path) -> Callable[[], Iterator[RawMessage]]:
    """Selects by content, because an unfinished bag has a name such as run.bag.active."""
    scanners = {_MCAP_MAGIC: _scan_mcap, _ROS1_MAGIC: _scan_ros1, _SQLITE_MAGIC: _scan_sqlite}
    for magic, scanner in scanners.items():
        if _has_magic(path, magic):
            return partial(scanner, path)
    cause = "not an MCAP, sqlite3 or ROS 1 bag" if path.stat().st_size else "empty"
    raise InputError(f"{path.name} is {cause}")


def _scan_mcap(path: Path) -> Iterator[RawMessage]:
    types_by_schema_id: dict[int, str] = {}
    channels: dict[int, Channel] = {}
    are_chunks_valid = True

    def scan_records(source: BinaryIO) -> Iterator[RawMessage]:
        nonlocal are_chunks_valid
        while len(prefix := source.read(9)) == 9 and prefix[0]:  # a file system can pad with zeros
            opcode, length = struct.unpack("<BQ", prefix)
            content = source.read(min(length, _MAX_RECORD_BYTES))
            body, is_truncated = BytesIO(content), len(content) < length
            if opcode == _MCAP_CHUNK:
                size, checksum = _read_struct(body, "<16xQI")
                compression, _ = _read_string(body), body.read(8)
                records = _decompress_chunk(body.read(), compression)
                is_valid = len(records) == size and checksum in (0, crc32(records))
                are_chunks_valid &= is_valid
                if is_valid or is_truncated:
                    yield from scan_records(BytesIO(records))
            elif is_truncated:
                break
            elif opcode == _MCAP_SCHEMA:
                (schema_id,) = _read_struct(body, "<H")
                types_by_schema_id[schema_id] = normalize_msgtype(_read_string(body))
            elif opcode == _MCAP_CHANNEL:
                channel_id, schema_id = _read_struct(body, "<HH")
                topic, serialization = _read_string(body), _read_string(body)
                channels[channel_id] = Channel(topic, types_by_schema_id.get(schema_id, ""), serialization)
            elif opcode == _MCAP_MESSAGE:
                channel_id, log_time_ns = _read_struct(body, "<H4xQ8x")
                if channel_id in channels:
                    yield RawMessage(channels[channel_id], log_time_ns, body.read())

    with path.open("rb") as file:
        file.seek(len(_MCAP_MAGIC))
        yield from scan_records(file)
        file.seek(-_MCAP_FOOTER_BYTES, 2)
        footer = file.read()
    if not (are_chunks_valid and footer[0] == _MCAP_FOOTER and footer.endswith(_MCAP_MAGIC)):
        raise EOFError


def _scan_ros1(path: Path) -> Iterator[RawMessage]:
    channels: dict[int, Channel] = {}

    def scan_records(source: BinaryIO, size: int) -> Iterator[RawMessage]:
        while source.tell() < size:
            header, (length,) = Header.read(source), _read_struct(source, "<I")
            opcode = header.get_uint8("op")
            if opcode == RecordType.CHUNK:
                # The records of an uncompressed chunk follow inline. An unfinished chunk has the length 0.
                if (compression := header.get_string("compression")) != "none":
                    records = _decompress_chunk(source.read(length or _MAX_RECORD_BYTES), compression)
                    yield from scan_records(BytesIO(records), len(records))
            elif len(content := source.read(min(length, _MAX_RECORD_BYTES))) < length:
                break
            elif opcode == RecordType.CONNECTION:
                message_type = Header.read(BytesIO(struct.pack("<I", length) + content)).get_string("type")
                channels[header.get_uint32("conn")] = Channel(
                    header.get_string("topic"), normalize_msgtype(message_type), "ros1"
                )
            elif opcode == RecordType.MSGDATA and (channel := channels.get(header.get_uint32("conn"))):
                yield RawMessage(channel, header.get_time("time"), content)

    with path.open("rb") as file:
        file.seek(len(_ROS1_MAGIC))
        yield from scan_records(file, path.stat().st_size)
    raise EOFError  # rosbags reads every complete ROS 1 bag


def _scan_sqlite(path: Path) -> Iterator[RawMessage]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        database.execute("PRAGMA writable_schema=ON")  # accepts a file that is shorter than its header says
        topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
        channels = {topic_id: Channel(*fields) for topic_id, *fields in topics}
        (page_size,) = database.execute("PRAGMA page_size").fetchone()
        (page_count,) = database.execute("PRAGMA page_count").fetchone()
        # One row per query: a cursor reads ahead, and would lose the last valid row before a corrupt one.
        query = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? ORDER BY id LIMIT 1"
        row_id = -1
        while row := database.execute(query, (row_id,)).fetchone():
            row_id, topic_id, log_time_ns, data = row
            yield RawMessage(channels[topic_id], log_time_ns, data)
    if page_size * page_count > path.stat().st_size:
        raise EOFError


def _list_sqlite_journals(path: Path) -> list[Path]:
    """Returns the non-empty write-ahead log and rollback journal of the database at `path`."""
    journals = (path.with_name(path.name + suffix) for suffix in ("-wal", "-journal"))
    return [journal for journal in journals if journal.exists() and journal.stat().st_size]


def _recover_sqlite(path: Path, directory: Path) -> Path:
    """Applies the journals to a copy in `directory`, because opening the original would modify it."""
    for file in (path, *_list_sqlite_journals(path)):
        shutil.copyfile(file, directory / file.name)
    with closing(sqlite3.connect(directory / path.name)) as database:
        database.execute("PRAGMA journal_mode=DELETE")
    return directory / path.name


def _has_magic(path: Path, magic: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def _decompress_chunk(data: bytes, compression: str) -> bytes:
    """Returns the decodable prefix of a truncated chunk, and no bytes for a corrupt one."""
    if not compression:
        return data
    try:
        return bytes(_DECOMPRESSORS[compression]().decompress(data, _MAX_RECORD_BYTES))
    except (zstd.ZstdError, RuntimeError, OSError):
        return b""


def _read_struct(source: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, source.read(struct.calcsize(layout)))


def _read_string(source: BinaryIO) -> str:
    return source.read(*_read_struct(source, "<I")).decode()
