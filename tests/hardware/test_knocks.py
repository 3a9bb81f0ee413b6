"""A camera that has moved since it was calibrated."""

import math

import numpy as np
import pytest

import capgym
from capgym.hardware import Shot
from capgym.robots.sim.renderers import render
from capgym.robots.sim.view import View
from tests.hardware.support import Spy, robot_file, serve
from tests.support import value


class Knocked(Spy):
    """Its fixed camera draws from a pose that has been shifted and turned."""

    shift, turn = np.zeros(3), np.zeros(3)

    def picture(self, camera):
        if camera != "front":
            return super().picture(camera)
        pose = self.rig.camera(camera).pose.shifted(self.shift).turned(self.turn)
        view = View(pose, self.rig.intrinsics(camera, 512), True, None)
        physics = self.world.physics
        return Shot(*render("raycast", physics.model, physics.data, physics.scenery, view))


def warnings(server):
    return [line for line in list(server.log) if "knocked" in line]


@pytest.mark.parametrize(("shift", "turn"), [((0, 0.015, 0), (0, 0, 0)), ((0, 0, 0), (0.01, 0.025, 0.01))])
def test_the_operator_is_told_once_and_the_policy_still_sees_right(tmp_path, opened, monkeypatch, shift, turn):
    server = opened(serve(robot_file(tmp_path), kind=Knocked))
    with capgym.connect(server.address, "Look.", images=False) as env:
        env.reset()
        before = value(env, "find_objects()[0].position")
        assert not warnings(server)
        monkeypatch.setattr(Knocked, "shift", np.array(shift))
        monkeypatch.setattr(Knocked, "turn", np.array(turn))
        for _ in range(2):
            assert math.dist(value(env, "find_objects()[0].position"), before) < 0.003
    (warning,) = warnings(server)
    assert '"front"' in warning and "calibrate" in warning
