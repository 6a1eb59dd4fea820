"""Message factories for rclpy and rosbags, so that each message builder serves both."""

import pkgutil
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from rosbags.interfaces.typing import FieldDesc
    from rosbags.typesys.store import Typestore

type Message = Any  # an instance of a generated ROS class, or of a rosbags dataclass with the same fields


class MessageFactory(Protocol):
    def __call__(self, message_type: str, /, **fields: Any) -> Message:
        """Creates a message of a type such as `sensor_msgs/msg/Image`. Pass bytes as `memoryview`."""


class BagMessageFactory:
    """The `MessageFactory` for rosbags. `typestore` holds the standard types and this package's."""

    def __init__(self) -> None:
        from rosbags.typesys import Stores, get_types_from_msg, get_typestore  # a slow import

        self.typestore: Typestore = get_typestore(Stores.LATEST)
        parsed_types = (
            get_types_from_msg(text, message_type) for message_type, text in _read_definitions().items()
        )
        self.typestore.register(
            {message_type: fields for types in parsed_types for message_type, fields in types.items()}
        )

    def __call__(self, message_type: str, /, **fields: Any) -> Message:
        for name, description in self.typestore.fielddefs[message_type][1]:
            if name not in fields:
                fields[name] = self._create_default(description)
            elif isinstance(fields[name], memoryview):
                fields[name] = np.frombuffer(fields[name], np.uint8)
        return self.typestore.types[message_type](**fields)

    def _create_default(self, description: "FieldDesc") -> Any:
        match description[1]:
            case str(message_type):
                return self(message_type)
            case (str(base), _):
                return "" if base == "string" else np.dtype(base).type().item()
            case ((_, (str(base), _)), int(length)) if base != "string":
                return np.zeros(length, base)
        return []


def create_ros_message(message_type: str, /, **fields: Any) -> Message:
    """The `MessageFactory` for rclpy."""
    buffers = {
        name: fields.pop(name) for name, value in tuple(fields.items()) if isinstance(value, memoryview)
    }
    message = get_ros_type(message_type)(**fields)
    for name, buffer in buffers.items():
        getattr(message, name).frombytes(buffer)  # the field's setter would copy the array a second time
    return message


@cache
def get_ros_type(message_type: str) -> Any:
    return pkgutil.resolve_name(message_type.replace("/", "."))


def _read_definitions() -> dict[str, str]:
    """The text of the .msg files that rosbags does not know, by type name."""
    directories = {"oiparts_ros": "definitions", "vision_msgs": "standard_interfaces/vision_msgs/msg"}
    return {
        f"{package}/msg/{path.name.removesuffix('.msg')}": path.read_text("utf-8")
        for package, directory in directories.items()
        for path in (files(__package__) / directory).iterdir()
    }
