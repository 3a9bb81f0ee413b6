"""The driver `sim`: the env's own simulated robot, in real time."""

from collections.abc import Iterator

import numpy as np

from capgym.hardware import Reading, RobotFile
from capgym.robots.pose import Array
from capgym.sim_drivers.staged import StagedDriver
from capgym.tasks.loader import TaskLike


class MujocoDriver(StagedDriver):
    def __init__(self, file: RobotFile, task: TaskLike | None = None) -> None:
        super().__init__(file, task)
        self._servos, self._grippers = self.world.robot.servos, self.world.robot.grippers
        self._next: Array | None = None
        self._fingers: dict[int, Iterator[None]] = {}

    def command(self, joints: Array) -> None:
        self._next = joints

    def hold(self, joints: Array) -> None:
        self._next = None
        self._servos.hold(joints)

    def grip(self, arm: int, width: float, force: float) -> None:
        if gripper := self._grippers[arm]:
            self._fingers[arm] = gripper.moving(width, force)

    def _step(self) -> Reading:
        servos, target, self._next = self._servos, self._next, None
        self._fingers = {arm: steps for arm, steps in self._fingers.items() if next(steps, "done") is None}
        if target is None:
            servos.hold(servos.setpoints())
            self.world.physics.tick()
        else:
            next(servos.advance(target[None]))
        return Reading(
            joints=np.array(servos.joints()),
            velocities=np.array(servos.velocities()),
            grippers=[gripper.state() if gripper else None for gripper in self._grippers],
            fingers_moving=bool(self._fingers),
            wrenches=[np.array(servos.force(arm) + servos.torque(arm)) for arm in range(len(self._grippers))],
        )
