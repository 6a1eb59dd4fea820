"""The node's parameters: every field of `Settings`, and its own `NodeOptions`."""

from difflib import get_close_matches
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from oiparts_ros.library.names import to_topic_token
from oiparts_ros.library.store import get_default_library
from oiparts_ros.messages.options import StreamOptions
from oiparts_ros.messages.synchronization import DEFAULT_DEPTH_WAIT
from oiparts_ros.settings import Settings, validate_model

# The other parameters are read-only.
LIVE_PARAMETERS = (
    "active_objects",
    "depth_tolerance",
    "depth_wait",
    "marker_lifetime",
    "max_rate",
    "min_evidence",
)


class NodeOptions(StreamOptions):
    """The node's parameters other than the segmenter's settings."""

    autostart: bool = Field(True, description="Configure and activate without a lifecycle manager.")
    library: str = Field(
        default_factory=lambda: str(get_default_library()),
        min_length=1,
        description="The directory of taught objects.",
    )
    read_only: bool = Field(False, description="Refuse every change to the library, and every export.")
    exemplar_dir: str = Field(
        "", description="The only directory whose files ~/teach may read; empty for none."
    )
    cameras: tuple[str, ...] = Field(
        (), description="With [a, b], image becomes a/image and b/image, ~/labels ~/a/labels, and so on."
    )
    image_transport: Literal["raw", "compressed"] = Field(
        "raw", description="The image_transport of the color images."
    )
    depth_transport: Literal["raw", "compressed", "compressedDepth"] = Field(
        "raw", description="The image_transport of the depth images."
    )
    depth_wait: float = Field(
        DEFAULT_DEPTH_WAIT, ge=0, le=10, description="The timeout of ~/parts for late depth, in seconds."
    )
    max_rate: float = Field(
        0.0, ge=0, le=1000, description="The maximum frame rate of each camera, in Hz; 0 for no limit."
    )

    @field_validator("cameras")
    @classmethod
    def _validate_cameras(cls, cameras: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name.strip("/") for name in cameras if name)
        if len(set(names)) < len(names):
            raise ValueError("camera names must be unique")
        if any(to_topic_token(segment) != segment for name in names for segment in name.split("/")):
            raise ValueError("camera names must be valid in a topic name, such as wrist, cam_2 or arm/wrist")
        return names


def declare_parameters(node: Node) -> tuple[Settings, NodeOptions]:
    """Declares each parameter with its effective value: the user's override, or else the preset's."""
    settings = Settings.from_preset(**_read_overrides(node, Settings))
    options = validate_model(NodeOptions, "parameter", _read_overrides(node, NodeOptions))
    for model in (settings, options):
        schemas = model.model_json_schema()["properties"]
        for name, value in model.model_dump(mode="json").items():
            # An empty list has no type in ROS.
            node.declare_parameter(
                name, [""] if value == [] else value, _create_descriptor(name, schemas[name]), True
            )
    _warn_about_typos(node)
    _validate_qos_overrides(node)
    return settings, options


def _read_overrides(node: Node, model: type[BaseModel]) -> dict[str, Any]:
    # Read untyped first, so that 1 may stand for 1.0 and an invalid value gets our error message.
    values = {}
    for name in model.model_fields:
        value = node.declare_parameter(name, None, ParameterDescriptor(dynamic_typing=True)).value
        node.undeclare_parameter(name)
        if value is not None:
            values[name] = value
    return values


def _create_descriptor(name: str, schema: dict[str, Any]) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(description=schema["description"], read_only=name not in LIVE_PARAMETERS)
    match schema:
        case {"type": "integer", "minimum": low, "maximum": high}:
            descriptor.integer_range = [IntegerRange(from_value=low, to_value=high)]
        case {"type": "number", "minimum": low, "maximum": high}:
            descriptor.floating_point_range = [
                FloatingPointRange(from_value=float(low), to_value=float(high))
            ]
        case {"type": "array"} if name in LIVE_PARAMETERS:
            descriptor.dynamic_typing = True  # an empty list arrives with another type, or with none
        case {"enum": choices} | {"items": {"enum": choices}}:
            descriptor.additional_constraints = f"Choices: {', '.join(map(str, choices))}"
    return descriptor


def _warn_about_typos(node: Node) -> None:
    # ROS ignores unknown names, and a file shared with other nodes may legitimately have some.
    known_names = [*Settings.model_fields, *NodeOptions.model_fields]
    for name in node._parameter_overrides.keys() - known_names:
        for suggestion in get_close_matches(name, known_names, 1, 0.8):
            node.get_logger().warning(
                f"the parameter {name} is unknown, and ignored; did you mean {suggestion}?"
            )


class _QosOverride(BaseModel):
    """The values that `qos_overrides.<topic>.publisher.<policy>` may have."""

    history: Literal["keep_last", "keep_all", "system_default"] = "keep_last"
    depth: int = Field(1, ge=0, strict=True)
    reliability: Literal["reliable", "best_effort", "system_default", "best_available"] = "reliable"
    durability: Literal["volatile", "transient_local", "system_default", "best_available"] = "volatile"


def _validate_qos_overrides(node: Node) -> None:
    # rclpy checks a value when it creates the publisher, which for a mask is in the middle of a teach.
    for name, parameter in node._parameter_overrides.items():
        prefix, _, policy = name.rpartition(".")
        if prefix.startswith("qos_overrides.") and prefix.endswith(".publisher"):
            validate_model(_QosOverride, f"parameter {prefix}:", {policy: parameter.value})
