from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

import pytest
from helpers.node import run_node_in_process


@pytest.fixture(scope="session")
def run_active_node(models, tmp_path_factory):
    """Like `run_node_in_process`, but the node is active, and uses the session's models."""

    @contextmanager
    def run_node(**parameters):
        with run_node_in_process(tmp_path_factory.mktemp("library"), **parameters) as (node, fixture):
            with patch("oiparts_ros.segmenter.load_models", return_value=models):
                fixture.trigger_transitions("configure", "activate")
            yield node, fixture

    return run_node


@pytest.fixture
def start_active_node(run_active_node):
    """Starts a node with `run_active_node`, which runs until the end of the test."""
    with ExitStack() as stack:
        yield lambda **parameters: stack.enter_context(run_active_node(**parameters))


@pytest.fixture
def camera(live_node):
    return live_node.create_camera(with_depth=True)


@pytest.fixture
def publish_rgbd(camera, shot):
    return partial(camera.publish, shot.rgb, shot.depth, shot.intrinsics)
