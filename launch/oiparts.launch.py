"""The node, on any camera: ros2 launch oiparts_ros oiparts.launch.py image:=/camera/image_raw"""

from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration, PathJoinSubstitution
from launch_ros.actions import Node
from launch_ros.substitutions import FindPackageShare

from launch import LaunchContext, LaunchDescription

TOPICS = {
    "image": "The color image.",
    "depth": "Depth aligned to the color image, for 3D outputs.",
    "camera_info": "The color camera's calibration, for 3D outputs.",
}
PARAMETERS = {
    "target_frame": "The frame of the poses, such as base_link.",
    "publish_tf": "Whether to broadcast a TF frame for each tracked part.",
    "use_sim_time": "Whether to follow /clock.",
}


def generate_launch_description() -> LaunchDescription:
    default_params_file = PathJoinSubstitution([FindPackageShare("oiparts_ros"), "config", "params.yaml"])
    return LaunchDescription(
        [
            *(
                DeclareLaunchArgument(name, default_value=name, description=description)
                for name, description in TOPICS.items()
            ),
            DeclareLaunchArgument(
                "params_file", default_value=default_params_file, description="The node's parameters."
            ),
            DeclareLaunchArgument("namespace", default_value="", description="The node's namespace."),
            *(
                DeclareLaunchArgument(
                    name,
                    default_value="",
                    description=f"{description} If empty, the value in params_file applies.",
                )
                for name, description in PARAMETERS.items()
            ),
            OpaqueFunction(function=create_node),
        ]
    )


def create_node(context: LaunchContext) -> list[Node]:
    overrides = [
        {name: value} for name in PARAMETERS if (value := LaunchConfiguration(name)).perform(context)
    ]
    node = Node(
        package="oiparts_ros",
        executable="oiparts_node",
        namespace=LaunchConfiguration("namespace"),
        parameters=[LaunchConfiguration("params_file"), *overrides],
        remappings=[(name, LaunchConfiguration(name)) for name in TOPICS],
        output="screen",
    )
    return [node]
