"""This module defines the driver `sim`, which puts capgym's MuJoCo robot behind the robot's server, in real time.

That server is the program between a client and the hardware. A driver is the part of it that moves one kind of arm, by
one setpoint in each control period of 10 ms. A robot file is the TOML file that describes the setup.
"""

from collections.abc import Iterator

import numpy as np

from capgym.hardware import Reading, RobotFile
from capgym.robots.pose import Array
from capgym.sim_drivers.simulated_driver import SimulatedDriver
from capgym.tasks.loader import TaskLike


class MujocoDriver(SimulatedDriver):
    """This driver moves the same simulated servos and grippers as an episode without the server does."""

    def __init__(self, file: RobotFile, task: TaskLike | None = None) -> None:
        """Build the scene of `task`, or else of the robot file's task, with the arm at rest."""
        super().__init__(file, task)
        self._servos = self.world.robot.servos
        self._grippers = self.world.robot.grippers
        self._next_setpoints: Array | None = None
        self._finger_motions: dict[int, Iterator[None]] = {}
        """For each arm whose fingers are moving, this has a generator that is advanced once each control period."""

    def command(self, joints: Array) -> None:
        """Set the joint positions, in radians, to move to during the next control period."""
        self._next_setpoints = joints

    def hold(self, joints: Array) -> None:
        """Drop any pending command, and make the servos stand at `joints`."""
        self._next_setpoints = None
        self._servos.hold(joints)

    def grip(self, arm: int, width: float, force: float) -> None:
        """Begin to move an arm's fingers to `width` metres, with at most `force` newtons."""
        gripper = self._grippers[arm]
        if gripper:
            self._finger_motions[arm] = gripper.move_ticks(width, force)

    def _step(self) -> Reading:
        """Simulate one control period, and return what the robot senses after it.

        Each arm's wrench is the force (N) and then the torque (N·m) that the world exerts on its hand. Both are in the
        base frame, and the torque is about the tool point.
        """
        servos = self._servos
        setpoints = self._next_setpoints
        self._next_setpoints = None
        self._advance_fingers()
        if setpoints is None:
            # Unless they are held, the servos' targets go on moving at the rates of the last command.
            servos.hold(servos.setpoints())
            self.world.physics.tick()
        else:
            # This runs a trajectory of one row, which steps the physics.
            next(servos.advance(setpoints[None]))
        return Reading(
            joints=np.array(servos.joints()),
            velocities=np.array(servos.velocities()),
            grippers=[gripper.state() if gripper else None for gripper in self._grippers],
            fingers_moving=bool(self._finger_motions),
            wrenches=[np.array((*servos.force(arm), *servos.torque(arm))) for arm in range(len(self._grippers))],
        )

    def _advance_fingers(self) -> None:
        """Give each moving gripper its next setpoint, and forget the motions that have ended."""
        for arm, motion in list(self._finger_motions.items()):
            try:
                next(motion)
            except StopIteration:
                del self._finger_motions[arm]
