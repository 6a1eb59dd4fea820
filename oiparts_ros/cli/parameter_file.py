"""A ROS parameter file, resolved for one node as rcl and rclpy do. It needs no ROS."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from oiparts_ros.errors import InputError
from oiparts_ros.settings import Settings

type Parameters = dict[str, Any]

_DEFAULT_NODE_NAME = "/oiparts"
_PARAMETERS_KEY = "ros__parameters"
_GENERIC_SETTINGS = {"device", "precision"}  # other nodes have these too, with the same values
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)  # libyaml, as in rcl; PyYAML's own rejects tabs
_OCTAL_OR_HEX = re.compile(r"[-+]?0(?:[0-7]+|(?P<hex>[xX][0-9a-fA-F]+))")


def read_node_parameters(path: Path, node_name: str | None = None) -> Parameters:
    """Reads the parameters that a ROS node would receive from the file.

    Args:
        path: the YAML file.
        node_name: the node's name with its namespace; by default inferred from the file.

    Returns:
        The values by name. Most scalars are strings, which pydantic converts to their field's type.
    """
    try:
        blocks = _parse_blocks(path.read_bytes())
        node_name = "/" + node_name.strip("/") if node_name else _infer_node_name(dict(blocks))
        matching_blocks = [block for pattern, block in blocks if _matches_pattern(pattern, node_name)]
        if not matching_blocks:
            raise InputError(
                f"it has no {_PARAMETERS_KEY} for {node_name}; add them, or name the node with --node"
            )
    except yaml.reader.ReaderError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path} is not valid YAML: line {line_number}: {error.problem}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    # The later pattern wins, not the more specific one.
    return {name: value for block in matching_blocks for name, value in block.items()}


def _parse_blocks(content: bytes) -> list[tuple[str, Parameters]]:
    """Each node name pattern with its parameters. A repeated pattern is merged into its first block."""
    for event in yaml.parse(content, _LOADER):
        if isinstance(event, yaml.AliasEvent):
            raise _build_syntax_error(
                event, f"ROS does not support the alias *{event.anchor}; write out its value"
            )
    blocks: dict[str, Parameters] = {}
    # Composed but not loaded, since loading drops repeated keys.
    for document in yaml.compose_all(content, _LOADER):
        for pattern, block in _iterate_blocks(document, ""):
            blocks.setdefault(pattern, {}).update(block)
    # Normalized after merging, since rcl keeps `name` and `/name` apart.
    return [("/" + pattern.lstrip("/"), block) for pattern, block in blocks.items()]


def _iterate_blocks(node: yaml.Node, pattern: str) -> Iterator[tuple[str, Parameters]]:
    if not isinstance(node, yaml.MappingNode):
        if pattern or node.value:  # otherwise an empty document
            raise _build_syntax_error(
                node, f"a value is outside NODE: {_PARAMETERS_KEY}:; check the keys and indentation above it"
            )
        return
    for key, child in node.value:
        if key.value != _PARAMETERS_KEY:
            yield from _iterate_blocks(
                child, f"{pattern.rstrip('/')}/{str(key.value).lstrip('/')}" if pattern else str(key.value)
            )
        elif pattern and isinstance(child, yaml.MappingNode):
            yield pattern, {str(name.value): _convert_value(value) for name, value in child.value}
        else:
            raise _build_syntax_error(
                key, f"{_PARAMETERS_KEY} needs a node name above it and indented parameters below it"
            )


def _convert_value(node: yaml.Node) -> Any:
    if isinstance(node, yaml.SequenceNode):
        return [_convert_value(item) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return {str(name.value): _convert_value(value) for name, value in node.value}
    if isinstance(node, yaml.ScalarNode) and not node.style:  # unquoted
        if not node.value:
            raise _build_syntax_error(node, "a parameter has no value; give it one, or remove it")
        if match := _OCTAL_OR_HEX.fullmatch(node.value):  # rcl parses integers with C's strtoll
            return int(node.value, 16 if match["hex"] else 8)
    return node.value


def _build_syntax_error(element: yaml.Node | yaml.Event, message: str) -> InputError:
    return InputError(f"line {element.start_mark.line + 1}: {message}" if element.start_mark else message)


def _matches_pattern(pattern: str, node_name: str) -> bool:
    """`/*` matches one segment of the name, and `/**` any number of them."""
    regex = re.escape(pattern).replace(r"/\*\*", r"(/\w+)*").replace(r"/\*", r"/\w+")
    return re.fullmatch(regex, node_name) is not None


def _infer_node_name(blocks: dict[str, Parameters]) -> str:
    """The name of the only oiparts node that the file configures."""
    oiparts_patterns = [pattern for pattern in blocks if pattern.endswith(_DEFAULT_NODE_NAME)]
    if candidates := [pattern for pattern in oiparts_patterns if "*" not in pattern]:
        if len(candidates) == 1:
            return candidates[0]
    else:
        candidates = [
            pattern
            for pattern, block in blocks.items()
            if not _matches_pattern(pattern, _DEFAULT_NODE_NAME)
            and (pattern in oiparts_patterns or _has_oiparts_setting(block))
        ]
        if not candidates:
            return _DEFAULT_NODE_NAME
        # Such as /*/oiparts, or the file of a single renamed node.
        if (
            candidates in (oiparts_patterns, list(blocks))
            and len(candidates) == 1
            and not candidates[0].endswith("*")
        ):
            return re.sub(r"\*+", "_", candidates[0])
    raise InputError(
        f"it has settings for {', '.join(candidates)}; name the node with --node /NAMESPACE/NAME"
    )


def _has_oiparts_setting(block: Parameters) -> bool:
    """Whether `block` has a valid setting that other kinds of nodes are unlikely to have."""
    for name in block.keys() & Settings.model_fields.keys() - _GENERIC_SETTINGS:
        with suppress(InputError):
            Settings.from_preset(**{name: block[name]})
            return True
    return False
