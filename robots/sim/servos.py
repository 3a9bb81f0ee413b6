"""This module gives the control loop its `Servos`: the simulated joints and the force-torque sensors at the wrists.

The rig is the whole setup of one or more arms, and the base frame is that of the first. A hand's tool frame lies
between its fingertips, at the tool point. A setpoint is the angle at which a joint should be, and its target is what
the servo is given, which leads the setpoint while the joint moves.

The code that runs in every control period reads MuJoCo's arrays through memoryviews (an array's `.data`) and computes
on plain floats. Just after a physics step, a single NumPy call costs as much as all of that.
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

LAG_TICKS = SERVO_LAG / CONTROL_PERIOD
"""A moving joint trails its servo's target by this many control periods."""


class SimServos:
    """These are the position servos and wrist sensors of all the arms of a simulated rig.

    Attributes:
        stopped: Once this event is set, by any thread, no motion advances any further.
        sensors: The force-torque sensor of each arm.
    """

    STATE_ATTRIBUTES = ("_rows", "_row_index")

    def __init__(self, physics: Physics, rig: Rig, start: Array) -> None:
        """Put all the rig's joints at the angles `start`, and hold them there."""
        self._physics = physics
        model = physics.model
        data = physics.data
        joint_ids = mjcf.arm_joint_ids(model, rig)
        qpos_indices = model.jnt_qposadr[joint_ids].tolist()
        self._read_angles = _fast_reader(data.qpos, qpos_indices)
        self._read_velocities = _fast_reader(data.qvel, model.jnt_dofadr[joint_ids].tolist())
        # The arms' servos are the model's first actuators. Each has a target angle, and is controlled by its rate.
        self._targets = data.act[: len(joint_ids)]
        self._target_rates = data.ctrl[: len(joint_ids)]
        self.sensors: list[_WristSensor] = []
        for arm, mount in enumerate(rig.arms):
            sensor_class = _SmoothedWristSensor if mount.model.is_rigid else _WristSensor
            self.sensors.append(sensor_class(physics, arm))
        # The present setpoints are kept as rows and an index, which saves indexing an array in every control period.
        self._rows = start[None]
        self._row_index = 0
        self.stopped = threading.Event()
        data.qpos[qpos_indices] = start
        self.hold(start)

    def setpoints(self) -> Array:
        """Return the joint angles that were last commanded, in radians."""
        setpoints: Array = self._rows[self._row_index]
        return setpoints

    def joints(self) -> Sequence[float]:
        """Return the angles of all the rig's joints, in radians."""
        return self._read_angles()

    def velocities(self) -> Sequence[float]:
        """Return the velocities of all the rig's joints, in rad/s."""
        return self._read_velocities()

    def force(self, arm: int) -> Triple:
        """Return the force that the world exerts on an arm's hand, in newtons in the base frame."""
        return self.sensors[arm].force()

    def torque(self, arm: int) -> Triple:
        """Return the torque that the world exerts on an arm's hand about its tool point, in N·m in the base frame."""
        return self.sensors[arm].torque()

    def advance(self, rows: Array) -> Iterator[Status | None]:
        """Simulate one control period for each row of setpoints and yield None, or end with "stopped" or "timeout".

        The targets go on moving at their last rates, so call `hold` before anything else advances the simulation.
        """
        # Leading the setpoints by the servo's lag is velocity feed-forward: it cancels the drag of the damping.
        previous_rows = np.concatenate((self.setpoints()[None], rows[:-1]))
        targets = rows + LAG_TICKS * (rows - previous_rows)
        previous_targets = np.concatenate((self._targets[None], targets[:-1]))
        flat_rates = ((targets - previous_targets) / CONTROL_PERIOD).ravel().data

        physics = self._physics
        controls = self._target_rates.data
        joint_count = rows.shape[1]
        is_stopped = self.stopped.is_set
        for index in range(len(rows)):
            if is_stopped():
                yield "stopped"
                return
            if physics.out_of_time:
                yield "timeout"
                return
            self._rows = rows
            self._row_index = index
            controls[:] = flat_rates[index * joint_count : (index + 1) * joint_count]
            physics.tick()
            yield None

    def hold(self, setpoints: Array) -> None:
        """Command the joints to stand still at these angles, with immediate effect."""
        self._rows = setpoints[None]
        self._row_index = 0
        self._targets[:] = setpoints
        self._target_rates[:] = 0.0


class _WristSensor:
    """This is a force-torque sensor at the tool point, which is compensated for the weight of the hand.

    MuJoCo reports what the wrist exerts on the hand, in the tool frame. These methods rotate that into the base frame,
    negate it and take out the weight, which leaves what the world exerts on the hand.
    """

    STATE_ATTRIBUTES: tuple[str, ...] = ()

    def __init__(self, physics: Physics, arm: int) -> None:
        model = physics.model
        data = physics.data
        hand = model.body(mjcf.part_name(arm, "hand")).id
        tool = data.site(mjcf.part_name(arm, "tool"))
        # All of these are live views of MuJoCo's state.
        force_reading = data.sensor(mjcf.part_name(arm, "force")).data
        self._raw_force = force_reading.data
        torque_reading = data.sensor(mjcf.part_name(arm, "torque")).data
        self._raw_torque = torque_reading.data
        self._flat_rotation = tool.xmat.data
        self._position = tool.xpos.data
        self._centre_of_mass = data.subtree_com[hand].data
        self._weight = float(model.body_subtreemass[hand] * -model.opt.gravity[2])

    def force(self) -> Triple:
        """Return the force on the hand, in newtons."""
        x, y, z = self._raw_force.tolist()
        xx, xy, xz, yx, yy, yz, zx, zy, zz = self._flat_rotation.tolist()
        force_x = -xx * x - xy * y - xz * z
        force_y = -yx * x - yy * y - yz * z
        force_z = self._weight - zx * x - zy * y - zz * z
        return force_x, force_y, force_z

    def torque(self) -> Triple:
        """Return the torque on the hand about the tool point, in N·m."""
        x, y, z = self._raw_torque.tolist()
        xx, xy, xz, yx, yy, yz, zx, zy, zz = self._flat_rotation.tolist()
        lever_x = self._centre_of_mass[0] - self._position[0]
        lever_y = self._centre_of_mass[1] - self._position[1]
        torque_x = lever_y * self._weight - (xx * x + xy * y + xz * z)
        torque_y = -lever_x * self._weight - (yx * x + yy * y + yz * z)
        return torque_x, torque_y, -(zx * x + zy * y + zz * z)


class _SmoothedWristSensor(_WristSensor):
    """This is a wrist sensor with a first-order low-pass filter, for an arm whose wrist has no flex.

    Without the filter every touch would read as a blow, and compliance against a hard surface would oscillate.
    """

    STATE_ATTRIBUTES = ("_force", "_torque")

    def __init__(self, physics: Physics, arm: int) -> None:
        super().__init__(physics, arm)
        self._force: Triple = (0.0, 0.0, 0.0)
        self._torque: Triple = (0.0, 0.0, 0.0)
        physics.filters.append(self._update)

    def force(self) -> Triple:
        return self._force

    def torque(self) -> Triple:
        return self._torque

    def _update(self) -> None:
        self._force = _low_passed(self._force, super().force())
        self._torque = _low_passed(self._torque, super().torque())


def _low_passed(previous: Triple, reading: Triple) -> Triple:
    """Return the filter's next output, from its previous one and this tick's reading."""
    # The filter is as slow as the servos, which cancels their feed-forward.
    ticks = 1 + LAG_TICKS
    x, y, z = previous
    new_x, new_y, new_z = reading
    return x + (new_x - x) / ticks, y + (new_y - y) / ticks, z + (new_z - z) / ticks


def _fast_reader(array: Array, indices: list[int]) -> Callable[[], Sequence[float]]:
    """Return a function that reads the present values at these indices of an array, without calling NumPy."""
    start = indices[0]
    stop = indices[-1] + 1
    if indices == list(range(start, stop)):
        return array[start:stop].data.tolist
    return partial(itemgetter(*indices), array.data)
