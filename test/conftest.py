import os
import sysconfig
from importlib.util import find_spec

import pytest
from hypothesis import settings

pytest_plugins = ["helpers.node"] if find_spec("rclpy") else []

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# `make test` installs `chromium` into the virtual environment, which need not be activated.
os.environ["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])


@pytest.fixture(scope="session", autouse=True)
def _isolate_ros_home(tmp_path_factory):
    os.environ["ROS_HOME"] = str(tmp_path_factory.mktemp("ros_home"))


@pytest.fixture(scope="session")
def models():
    """The real `realtime` networks, loaded once."""
    from oiparts_ros.backbones import load_models
    from oiparts_ros.settings import Settings

    return load_models(Settings.from_preset())


@pytest.fixture
def segmenter(models):
    from oiparts_ros import Segmenter

    return Segmenter(loaded=models)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.fixture(scope="session")
def shot():
    from oiparts_ros.demo import scene

    return scene.shot()


@pytest.fixture(scope="session")
def cup():
    """A second object besides the motorcycle: an RGB image, and labels of two parts that a model drew."""
    import cv2
    import numpy as np
    from skimage.data import coffee

    labels = np.zeros((400, 600), np.uint8)
    cv2.ellipse(labels, (290, 115), (118, 97), 0, 0, 360, 1, cv2.FILLED)
    cv2.ellipse(labels, (225, 265), (28, 42), 20, 0, 360, 2, cv2.FILLED)
    return coffee(), labels
