from pathlib import Path

import pytest
import yaml
from helpers.node import FAST_SETTINGS, NodeFixture, wait_until

from oiparts_ros.ros.client import connect
from oiparts_ros.tools.harness import use_private_domain

launch_pytest = pytest.importorskip(
    "launch_pytest", reason="launch_pytest comes only with a ROS 2 installation"
)

# The launch file, its arguments, and the topics to which the node must subscribe.
CASES = {
    "generic": (
        "oiparts.launch.py",
        {"image": "/cam/rgb", "depth": "/cam/z", "camera_info": "/cam/info"},
        ["/cam/rgb", "/cam/z", "/cam/info"],
    ),
    "d405": (
        "realsense.launch.py",
        {"start_camera": "false", "camera": "/d405", "image": "/d405/color/image_rect_raw"},
        ["/d405/color/image_rect_raw", "/d405/aligned_depth_to_color/image_raw", "/d405/color/camera_info"],
    ),
    "d435": (
        "realsense.launch.py",
        {"start_camera": "false", "camera": "/d435", "use_sim_time": "false", "target_frame": "base_link"},
        ["/d435/color/image_raw", "/d435/aligned_depth_to_color/image_raw", "/d435/color/camera_info"],
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    with use_private_domain():
        yield CASES[request.param]


@launch_pytest.fixture
def description(case, tmp_path):
    from launch.actions import IncludeLaunchDescription

    from launch import LaunchDescription

    file_name, arguments, _ = case
    parameters = FAST_SETTINGS | {"library": str(tmp_path), "use_sim_time": True}
    (tmp_path / "params.yaml").write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
    arguments = arguments | {"params_file": str(tmp_path / "params.yaml"), "namespace": "arm"}
    path = str(Path(__file__).parents[2] / "launch" / file_name)
    included = IncludeLaunchDescription(path, launch_arguments=arguments.items())
    return LaunchDescription([included, launch_pytest.actions.ReadyToTest()])


@pytest.mark.launch(fixture=description)
def test_the_node_gets_its_topics_and_parameters(case, tmp_path):
    _, arguments, topics = case
    with connect("/arm/oiparts", timeout=300) as client, client.subscribe_output("parts", lambda _: None):
        assert client.list_objects() == []
        wait_until(lambda: all(map(client.node.count_subscribers, topics)))
        # Only an explicit argument overrides the parameter file.
        fixture = NodeFixture(None, client, tmp_path)
        assert fixture.get_parameter("use_sim_time") == ("use_sim_time" not in arguments)
        assert fixture.get_parameter("target_frame") == arguments.get("target_frame", "")
