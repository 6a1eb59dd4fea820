"""A RealSense with aligned depth, and the node on it. Also takes the arguments of oiparts.launch.py."""

from launch.actions import DeclareLaunchArgument, GroupAction, IncludeLaunchDescription
from launch.conditions import IfCondition
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.substitutions import FindPackageShare

from launch import LaunchDescription

TOPICS = {
    "image": "color/image_raw",  # a D405 on drivers before 4.57.4 has color/image_rect_raw
    "depth": "aligned_depth_to_color/image_raw",
    "camera_info": "color/camera_info",
}


def generate_launch_description() -> LaunchDescription:
    driver = IncludeLaunchDescription(
        PathJoinSubstitution([FindPackageShare("realsense2_camera"), "launch", "rs_launch.py"]),
        launch_arguments=[("align_depth.enable", "true"), ("enable_sync", "true")],
    )
    node = IncludeLaunchDescription(
        PathJoinSubstitution([FindPackageShare("oiparts_ros"), "launch", "oiparts.launch.py"])
    )
    return LaunchDescription(
        [
            DeclareLaunchArgument(
                "camera", default_value="/camera/camera", description="The prefix of the driver's topics."
            ),
            DeclareLaunchArgument(
                "start_camera", default_value="true", description="False if the driver is already running."
            ),
            *(
                DeclareLaunchArgument(
                    name,
                    default_value=[LaunchConfiguration("camera"), f"/{topic}"],
                    description=f"The full name of the {name} topic.",
                )
                for name, topic in TOPICS.items()
            ),
            # Without forwarding, because the driver warns about unknown arguments.
            GroupAction(
                [driver], forwarding=False, condition=IfCondition(LaunchConfiguration("start_camera"))
            ),
            node,
        ]
    )
