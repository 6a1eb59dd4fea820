"""The generated types of other packages, for which the pip install has no wheels, must equal upstream's."""

import pytest
from helpers.node import wait_until
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from oiparts_ros.ros.interfaces import create_publisher
from oiparts_ros.ros.session import open_helper_node
from oiparts_ros.tools.harness import use_private_domain

# From ros-perception/vision_msgs, without comments. The branches jazzy, kilted and ros2 agree.
UPSTREAM_DEFINITIONS = {
    "BoundingBox3D": "geometry_msgs/Pose center; geometry_msgs/Vector3 size",
    "Detection3D": (
        "std_msgs/Header header; ObjectHypothesisWithPose[] results; BoundingBox3D bbox; string id"
    ),
    "Detection3DArray": "std_msgs/Header header; Detection3D[] detections",
    "ObjectHypothesis": "string class_id; float64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis; geometry_msgs/PoseWithCovariance pose",
}


@pytest.fixture(scope="module")
def upstream_typestore():
    typestore = get_typestore(Stores.LATEST)
    for name, fields in UPSTREAM_DEFINITIONS.items():
        typestore.register(get_types_from_msg(fields.replace("; ", "\n"), f"vision_msgs/msg/{name}"))
    return typestore


@pytest.fixture
def node():
    with use_private_domain(), open_helper_node("test") as node:
        yield node


# A type's hash covers the types that it contains.
@pytest.mark.parametrize("message_type", ["tf2_msgs/msg/TFMessage", "vision_msgs/msg/Detection3DArray"])
def test_the_type_hash_equals_upstreams(message_type, node, upstream_typestore, bag_factory):
    expected = upstream_typestore.hash_rihs01(message_type)
    create_publisher(node, message_type, "/topic", 1)
    (endpoint,) = wait_until(lambda: node.get_publishers_info_by_topic("/topic"))
    assert str(endpoint.topic_type_hash) == expected
    assert bag_factory.typestore.hash_rihs01(message_type) == expected
