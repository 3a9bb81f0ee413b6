"""The simulated joints and wrist sensors, as the control loop sees them.

What runs every tick reads MuJoCo through memoryviews. Just after a physics step, one numpy call costs as much as
all of that.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter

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
        self._force = data.sensor(mjcf.part_name(arm, "force")).data.data
        self._torque = data.sensor(mjcf.part_name(arm, "torque")).data
        self._rotation, self._position, self._axes = tool.xmat.reshape(3, 3), tool.xpos, tool.xmat.data
        self._centre_of_mass = data.subtree_com[hand]
        self._weight = float(model.body_subtreemass[hand] * -model.opt.gravity[2])

    # MuJoCo reports what the wrist exerts on the hand, in the tool's frame.
    def force(self) -> Triple:
        (x, y, z), (xx, xy, xz, yx, yy, yz, zx, zy, zz) = self._force.tolist(), self._axes.tolist()
        return -xx * x - xy * y - xz * z, -yx * x - yy * y - yz * z, self._weight - zx * x - zy * y - zz * z

    def torque(self) -> Triple:
        x, y, z = self._rotation.dot(self._torque).tolist()
        arm_x, arm_y, _ = (self._centre_of_mass - self._position).tolist()
        return arm_y * self._weight - x, -arm_x * self._weight - y, -z


class _SmoothedSensor(_WristSensor):
    """For a rigid wrist. Unsmoothed, every touch reads as a blow, and yielding to a hard surface rings."""

    def __init__(self, physics: Physics, arm: int) -> None:
        super().__init__(physics, arm)
        self._wrench = [0.0] * 6
        physics.filters.append(self._update)

    def force(self) -> Triple:
        x, y, z, *_ = self._wrench
        return x, y, z

    def torque(self) -> Triple:
        *_, x, y, z = self._wrench
        return x, y, z

    def _update(self) -> None:
        # As slow as the servos, which cancels their aiming ahead.
        raw = super().force() + super().torque()
        self._wrench = [old + (new - old) / (1 + LEAD) for old, new in zip(self._wrench, raw, strict=True)]


def _picker(array: Array, indices: list[int]) -> Callable[[], Sequence[float]]:
    if indices == list(range(indices[0], indices[-1] + 1)):
        return array[indices[0] : indices[-1] + 1].data.tolist
    return partial(itemgetter(*indices), array.data)


class SimServos:
    def __init__(self, physics: Physics, rig: Rig, start: Array) -> None:
        self._physics = physics
        model, data = physics.model, physics.data
        joints = [model.joint(name) for arm in range(len(rig.arms)) for name in mjcf.joint_names(rig, arm)]
        positions = [int(joint.qposadr[0]) for joint in joints]
        self._angles, self._speeds = (
            _picker(data.qpos, positions),
            _picker(data.qvel, [int(j.dofadr[0]) for j in joints]),
        )
        self._act, self._ctrl = data.act[: len(joints)], data.ctrl[: len(joints)]
        self._sensors = [
            (_SmoothedSensor if mount.model.is_rigid else _WristSensor)(physics, arm)
            for arm, mount in enumerate(rig.arms)
        ]
        self._rows, self._row = start[None], 0
        self.stopped = threading.Event()
        data.qpos[positions] = start
        self.hold(start)

    def setpoints(self) -> Array:
        setpoints: Array = self._rows[self._row]
        return setpoints

    def joints(self) -> Sequence[float]:
        return self._angles()

    def velocities(self) -> Sequence[float]:
        return self._speeds()

    def force(self, arm: int) -> Triple:
        return self._sensors[arm].force()

    def torque(self, arm: int) -> Triple:
        return self._sensors[arm].torque()

    def advance(self, rows: Array) -> Iterator[Status | None]:
        # Aiming ahead by the servo's lag is velocity feed-forward: it cancels the drag of the damping.
        aims = rows + LEAD * (rows - np.concatenate((self.setpoints()[None], rows[:-1])))
        rates = ((aims - np.concatenate((self._act[None], aims[:-1]))) / CONTROL_PERIOD).ravel().data
        physics, control, count, is_stopped = self._physics, self._ctrl.data, rows.shape[1], self.stopped.is_set
        for row in range(len(rows)):
            if is_stopped() or physics.out_of_time:
                yield "stopped" if is_stopped() else "timeout"
                return
            self._rows, self._row, control[:] = rows, row, rates[row * count : (row + 1) * count]
            physics.tick()
            yield None

    def hold(self, setpoints: Array) -> None:
        self._rows, self._row = setpoints[None], 0
        self._act[:] = setpoints
        self._ctrl[:] = 0.0
