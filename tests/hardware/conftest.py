from contextlib import ExitStack

import pytest

from capgym.hardware import RemoteRobot
from capgym.robots.sim.renderers import choose_renderer
from tests.hardware.support import PATIENT, robot_file, serve


@pytest.fixture
def opened():
    """Enter a context until the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def bridge(opened, tmp_path):
    """Serve a simulated arm, from the text of a robot file. It runs faster than real time unless told not to."""

    def bridge(text="", task=None, heartbeat=PATIENT, pace=10, **settings):
        return opened(serve(robot_file(tmp_path, text, heartbeat), task, pace=pace, **settings))

    return bridge


@pytest.fixture
def renderer_with_gl():
    if choose_renderer("auto") == "raycast":
        pytest.skip("needs OpenGL (EGL or OSMesa)")


@pytest.fixture
def connect(opened):
    return lambda server, **settings: opened(RemoteRobot(server.address, **settings))
