import pytest

from oiparts_ros.messages.factory import BagMessageFactory, create_ros_message, get_ros_type


@pytest.fixture(scope="session")
def bag_factory():
    return BagMessageFactory()


@pytest.fixture(scope="session", params=["rclpy", "rosbags"])
def create_message(request, bag_factory):
    return create_ros_message if request.param == "rclpy" else bag_factory


@pytest.fixture(scope="session")
def round_trip(bag_factory):
    """Serializes an rclpy or rosbags message, and deserializes it with rclpy."""
    from rclpy.serialization import deserialize_message, serialize_message

    def convert(message, message_type):
        is_rosbags_message = hasattr(message, "__msgtype__")
        serialized = (
            bag_factory.typestore.serialize_cdr(message, message_type)
            if is_rosbags_message
            else serialize_message(message)
        )
        return deserialize_message(bytes(serialized), get_ros_type(message_type))

    return convert
