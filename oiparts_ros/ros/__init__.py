"""The node and its client: the only package that imports rclpy."""

import importlib

from oiparts_ros.errors import UnavailableError

for _module in (
    "rclpy",
    "sensor_msgs.msg",
    "diagnostic_msgs.msg",
    "visualization_msgs.msg",
    "tf2_msgs.msg",
    "vision_msgs.msg",
    "oiparts_ros.srv",
    "oiparts_ros.action",
):
    try:
        importlib.import_module(_module)
    except ImportError as error:
        raise UnavailableError(
            f"this needs ROS 2 and the built messages, but {_module} cannot be imported ({error}). On x86-64 "
            'Linux with Python 3.12 to 3.14, `pip install ".[ros]"` installs both. Elsewhere, source a ROS 2 '
            "installation and build this package with colcon."
        ) from None
