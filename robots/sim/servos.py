"""The simulated joints and wrist sensors, as the control loop sees them."""

import threading
from collections.abc import Iterator

import numpy as np

from capgym.robots import mjcf
from capgym.robots.pose import Array, Triple
from capgym.robots.rig import Rig
from capgym.robots.robot import CONTROL_PERIOD, Status
from capgym.robots.sim.actuation import SERVO_LAG
from capgym.robots.sim.physics import Physics

LEAD = SERVO_LAG / CONTROL_PERIOD


class _WristSensor:
    """A force-torque sensor at the tool point, with the hand's own weight taken out."""

    def __init__(self, physics: Physics, arm: int) -> None:
        model, data = physics.model, physics.data
        hand, tool = model.body(mjcf.part_name(arm, "hand")).id, data.site(mjcf.part_name(arm, "tool"))
        self._force = data.sensor(mjcf.part_name(arm, "force")).data
        self._torque = data.sensor(mjcf.part_name(arm, "torque")).data
        self._rotation, self._position = tool.xmat.reshape(3, 3), tool.xpos
        self._centre_of_mass = data.subtree_com[hand]
        self._weight = float(model.body_subtreemass[hand] * -model.opt.gravity[2])

    # MuJoCo reports what the wrist exerts on the hand, in the tool's frame.
    def force(self) -> Triple:
        x, y, z = self._rotation.dot(self._force).tolist()
        return -x, -y, self._weight - z

    def torque(self) -> Triple:
        x, y, z = self._rotation.dot(self._torque).tolist()
        arm_x, arm_y, _ = (self._centre_of_mass - self._position).tolist()
        return arm_y * self._weight - x, -arm_x * self._weight - y, -z


class SimServos:
    def __init__(self, physics: Physics, rig: Rig) -> None:
        self._physics = physics
        model, data = physics.model, physics.data
        joints = [model.joint(name) for arm in range(len(rig.arms)) for name in mjcf.joint_names(rig, arm)]
        self._positions = np.array([joint.qposadr[0] for joint in joints])
        self._rates = np.array([joint.dofadr[0] for joint in joints])
        self._qpos, self._qvel = data.qpos, data.qvel
        self._act, self._ctrl = data.act[: len(joints)], data.ctrl[: len(joints)]
        self._sensors = [_WristSensor(physics, arm) for arm in range(len(rig.arms))]
        self._setpoints = rig.home
        self.stopped = threading.Event()
        self._qpos[self._positions] = rig.home
        self.hold(rig.home)

    def setpoints(self) -> Array:
        return self._setpoints

    def joints(self) -> Array:
        joints: Array = self._qpos.take(self._positions)
        return joints

    def velocities(self) -> Array:
        velocities: Array = self._qvel[self._rates]
        return velocities

    def force(self, arm: int) -> Triple:
        return self._sensors[arm].force()

    def torque(self, arm: int) -> Triple:
        return self._sensors[arm].torque()

    def advance(self, rows: Array) -> Iterator[Status | None]:
        # Aiming ahead by the servo's lag is velocity feed-forward: it cancels the drag of the damping.
        aims = rows + LEAD * (rows - np.concatenate((self._setpoints[None], rows[:-1])))
        rates = (aims - np.concatenate((self._act[None], aims[:-1]))) / CONTROL_PERIOD
        for row, rate in zip(rows, rates, strict=True):
            if self.stopped.is_set() or self._physics.out_of_time:
                yield "stopped" if self.stopped.is_set() else "timeout"
                return
            self._setpoints, self._ctrl[:] = row, rate
            self._physics.tick()
            yield None

    def hold(self, setpoints: Array) -> None:
        self._setpoints = setpoints
        self._act[:] = setpoints
        self._ctrl[:] = 0.0
