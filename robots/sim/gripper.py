"""This module simulates a parallel gripper. Like a real one, it senses only its gap and its motor's force.

One position servo drives both fingers. Its `length`, as MuJoCo calls an actuator's position, is the gap in metres, and
its force is negative when it squeezes.
"""

import math
from collections.abc import Iterator

from capgym.robots import mjcf
from capgym.robots.arm_model import Gripper
from capgym.robots.robot import CONTROL_PERIOD, GripperState
from capgym.robots.sim.actuation import GRIP_STIFFNESS
from capgym.robots.sim.physics import Physics

EMPTY_WIDTH = 0.001
"""Fingers that are within this many metres of each other hold nothing."""
STILL_SPEED = 0.002
"""The fingers are still when their gap changes by less than this, in m/s."""
STILL_TICKS = 3
"""A motion of the fingers is over once they have been still for this many control periods."""
MAX_SECONDS = 3.0
"""After this long the fingers are left as they are. Slow fingers get as long as two whole strokes take."""


class SimGripper:
    """This controls one arm's gripper in the simulation."""

    def __init__(self, physics: Physics, arm: int, model: Gripper, finger_joints: list[str]) -> None:
        """Take control of the gripper whose joints have these names, and put it in its fully open position."""
        self._physics = physics
        self._model = model
        name = mjcf.part_name(arm, "gripper")
        self._servo = physics.data.actuator(name)
        self._force_range = physics.model.actuator(name).forcerange
        self._gap = self._servo.length.data
        # The servo's activation (`act`) is its setpoint, and its control (`ctrl`) is that setpoint's rate.
        setpoint_index = physics.model.actuator(name).actadr[0]
        self._setpoint = physics.data.act[setpoint_index : setpoint_index + 1]
        self._setpoint[0] = model.max_width
        for joint in finger_joints:
            physics.data.joint(joint).qpos[0] = model.max_width / 2

    @property
    def width(self) -> float:
        """Return the gap between the fingers, in metres."""
        return max(float(self._gap[0]), 0.0)

    def state(self) -> GripperState:
        """Return the gap, and whether the fingers hold something.

        They do if they are apart, yet squeeze with over half the force that their last motion allowed.
        """
        width = self.width
        is_squeezing = self._servo.force[0] < self._force_range[0] / 2
        return GripperState(width, holding=bool(is_squeezing and width > EMPTY_WIDTH))

    def move_ticks(self, width: float, force: float) -> Iterator[None]:
        """Move the fingers towards a gap of `width` metres with at most `force` newtons.

        This is a generator, and the caller must advance the simulation by one control period each time that it yields.
        It must be run to its end, or replaced by another, since the setpoint keeps moving until then.
        """
        servo = self._servo
        self._force_range[:] = (-force, force)
        full_force_error = force / GRIP_STIFFNESS
        # To squeeze with the full force at any gap, the setpoint has to lie beyond closed.
        goal = width if width > 0 else -full_force_error
        # The last grip may have left the setpoint far from the fingers, which would then be slow to respond.
        gap = servo.length[0]
        self._setpoint[0] = min(max(self._setpoint[0], gap - full_force_error), gap + full_force_error)

        # The loop reads and writes MuJoCo's arrays through memoryviews, which cost far less than NumPy's indexing.
        setpoint = self._setpoint.data
        setpoint_rate = servo.ctrl.data
        servo_force = servo.force.data
        velocity = servo.velocity.data
        speed = self._model.speed
        time_limit = max(MAX_SECONDS, 2 * self._model.max_width / speed)
        still_ticks = 0
        for _ in range(math.ceil(time_limit / CONTROL_PERIOD)):
            if self._physics.out_of_time or still_ticks >= STILL_TICKS:
                break
            wanted_rate = (goal - setpoint[0]) / CONTROL_PERIOD
            setpoint_rate[0] = min(max(wanted_rate, -speed), speed)
            yield
            is_at_goal_or_stalled = abs(wanted_rate) < STILL_SPEED or abs(servo_force[0]) >= force
            if is_at_goal_or_stalled and abs(velocity[0]) < STILL_SPEED:
                still_ticks += 1
            else:
                still_ticks = 0
        # The setpoint stays at the goal from now on, so fingers that were stopped short keep pressing.
        servo.ctrl[0] = 0.0
        self._setpoint[0] = goal
