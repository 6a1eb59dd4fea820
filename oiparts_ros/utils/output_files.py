"""Output files that replace only unmodified earlier outputs of the same type.

Each output embeds a checksum of its type and content in a metadata field of its format. A file without
a valid checksum belongs to the user: it is either not an output, or was edited afterwards.
"""

import hashlib
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from oiparts_ros.errors import InputError
from oiparts_ros.utils.files import atomic_write

type OutputType = Literal[
    "segmentation", "demo image", "thumbnail", "episode list", "JSON report", "HTML report"
]

_CHECKSUM_KEY = b"oiparts_checksum"
_MAX_OUTPUT_BYTES = 1 << 30  # a larger file is rejected without being read


def check_outputs(outputs: Iterable[tuple[Path | None, OutputType]]) -> None:
    """Checks all of a command's outputs before it starts work. A path of None is skipped."""
    output_types: dict[Path, OutputType] = {}
    for path, output_type in outputs:
        if path:
            _check_output(path, output_type)
            if (other_type := output_types.setdefault(path.resolve(), output_type)) != output_type:
                raise InputError(
                    f"{path} is given for both the {other_type} and the {output_type}; use two paths"
                )


def write_output(path: Path, content: bytes, output_type: OutputType) -> None:
    """Atomically writes PNG, JPEG, WebP, JSON or HTML `content` with its checksum."""
    _check_output(path, output_type)  # the file may have appeared since `check_outputs`
    with atomic_write(path) as file:
        file.write(_embed_checksum(content, output_type))


def _check_output(path: Path, output_type: OutputType) -> None:
    """Raises `InputError` if writing `path` would destroy anything but an earlier `output_type`."""
    if path.exists(follow_symlinks=False) and not _is_replaceable(path, output_type):
        raise InputError(
            f"{path} exists and is not an unmodified {output_type} from an earlier run; "
            "move it, or choose another output path"
        )


def _is_replaceable(path: Path, output_type: OutputType) -> bool:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_OUTPUT_BYTES:
        return False
    if not (content := path.read_bytes()):  # as created by mktemp
        return True
    # The field's offset depends only on the bytes before it, and its length is constant.
    offset, field = _build_checksum_field(content, output_type)
    return _embed_checksum(content[:offset] + content[offset + len(field) :], output_type) == content


def _embed_checksum(content: bytes, output_type: OutputType) -> bytes:
    offset, field = _build_checksum_field(content, output_type)
    return content[:offset] + field + content[offset:]


def _build_checksum_field(content: bytes, output_type: OutputType) -> tuple[int, bytes]:
    """Returns the insertion offset and the encoded field."""
    checksum = hashlib.sha256(output_type.encode() + content).hexdigest().encode()
    if content.startswith(b"\x89PNG"):  # a tEXt chunk after the signature and IHDR
        data = _CHECKSUM_KEY + b"\0" + checksum
        return 33, len(data).to_bytes(4) + b"tEXt" + data + zlib.crc32(b"tEXt" + data).to_bytes(4)
    comment = _CHECKSUM_KEY + b" " + checksum
    if content.startswith(b"\xff\xd8"):  # a COM segment after the JFIF segment
        return 4 + int.from_bytes(content[4:6]), b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment
    if content.startswith(b"RIFF"):  # after the WebP container, where decoders ignore it
        return 8 + int.from_bytes(content[4:8], "little"), comment
    if content.startswith(b"<"):  # a comment after the doctype
        return content.find(b">") + 1, b"\n<!-- %b -->" % comment
    return content.find(b"{") + 1, b'\n "%b": "%b",' % (_CHECKSUM_KEY, checksum)  # in the first JSON object
