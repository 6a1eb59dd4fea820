"""Rejects rclpy names that Jazzy or Lyrical lacks. The tests run on wheels of a release between them.

Before adding a name to PORTABLE_IMPORTS, check it in the `jazzy` and `lyrical` branches of ros2/rclpy.
"""

import ast
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCE_PATHS = [
    *(ROOT / "oiparts_ros").rglob("*.py"),
    ROOT / "scripts/pick_part",
    ROOT / "scripts/print_pose",
]

PORTABLE_IMPORTS = {
    "rclpy": "task",
    "rclpy.action.client": "ActionClient",
    "rclpy.action.server": "ActionServer CancelResponse GoalResponse",
    "rclpy.callback_groups": "ReentrantCallbackGroup",
    "rclpy.clock": "Clock",
    "rclpy.clock_type": "ClockType",
    "rclpy.context": "Context",
    "rclpy.event_handler": "PublisherEventCallbacks SubscriptionEventCallbacks",
    "rclpy.exceptions": "InvalidServiceNameException",
    "rclpy.executors": "ExternalShutdownException SingleThreadedExecutor",
    "rclpy.impl.implementation_singleton": "rclpy_implementation",
    "rclpy.impl.rcutils_logger": "RcutilsLogger",
    "rclpy.lifecycle": "LifecycleNode LifecycleState TransitionCallbackReturn",
    "rclpy.node": "Node",
    "rclpy.parameter": "Parameter",
    "rclpy.publisher": "Publisher",
    "rclpy.qos": "DurabilityPolicy QoSPolicyKind QoSProfile ReliabilityPolicy qos_profile_sensor_data",
    "rclpy.qos_overriding_options": "QoSOverridingOptions",
    "rclpy.subscription": "Subscription",
    "rclpy.time": "Time",
}
PORTABLE_FUNCTIONS = {"init", "spin", "spin_until_future_complete"}
# Methods and keyword arguments that the wheels have, and one of the two distributions does not.
UNPORTABLE_NAMES = {"track_node", "untrack_node", "rosout_qos_profile", "warn"}
# On Jazzy, the results of these calls are not context managers.
ENTITY_FACTORY = r"(\bNode|rclpy\.init|\.create_(publisher|subscription|client|service|timer))$"


def find_unportable_names(source):
    nodes = list(ast.walk(ast.parse(source)))
    imports = {
        alias.asname or alias.name: (node.module, alias.name)
        for node in nodes
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("rclpy")
        for alias in node.names
    }
    unportable = {
        name for module, name in imports.values() if name not in PORTABLE_IMPORTS.get(module, "").split()
    }
    # Python 3.12 evaluates annotations, except those of variables in a function.
    unevaluated = {
        child
        for function in nodes
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for statement in ast.walk(function)
        if isinstance(statement, ast.AnnAssign)
        for child in ast.walk(statement.annotation)
    }
    for node in nodes:
        match node:
            case ast.Subscript(value=ast.Name(id=name)) if name in imports and node not in unevaluated:
                unportable.add(f"{name}[]")  # Jazzy's classes are not generic
            case ast.Attribute(attr=name) | ast.keyword(arg=name) if name in UNPORTABLE_NAMES:
                unportable.add(name)
            case ast.Attribute(value=ast.Name(id="rclpy"), attr=name) if name not in PORTABLE_FUNCTIONS:
                unportable.add(f"rclpy.{name}")
            case ast.withitem(context_expr=ast.Call(func=call)) if re.search(
                ENTITY_FACTORY, ast.unparse(call)
            ):
                unportable.add(f"with {ast.unparse(call)}")
    return unportable


def test_only_names_of_both_distributions_are_used():
    unportable = {path: names for path in SOURCE_PATHS if (names := find_unportable_names(path.read_text()))}
    assert not unportable


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("from rclpy.subscription import MessageInfo", {"MessageInfo"}),
        ("from rclpy.publisher import Publisher\ndef create() -> Publisher[int]: ...", {"Publisher[]"}),
        ("context.track_node(node)", {"track_node"}),
        ("from rclpy.node import Node\nNode('a', rosout_qos_profile=1)", {"rosout_qos_profile"}),
        ("rclpy.try_shutdown()", {"rclpy.try_shutdown"}),
        ("with node.create_timer(1, print): ...", {"with node.create_timer"}),
    ],
)
def test_newer_names_are_detected(source, expected):
    assert find_unportable_names(source) == expected
