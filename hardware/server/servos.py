"""A driver as `GuardedMotion` sees it, with the checks that come before each setpoint."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from capgym.hardware.server.bounds import Backstop, Bounds
from capgym.hardware.server.force_bias import ForceBias
from capgym.hardware.server.paced_driver import PacedDriver
from capgym.hardware.server.setpoints import Setpoints
from capgym.robots.collision_checker import WorkspaceCollisionChecker
from capgym.robots.guards import Guard
from capgym.robots.kinematics import Kinematics
from capgym.robots.pose import Array, Triple, norm, unit
from capgym.robots.robot import CONTROL_PERIOD, Status

TRIM_SLACK = 0.002
"""Metres by which a setpoint may lie out of bounds, to hold the arm itself within them against a load."""


class CheckedServos:
    """For one motion. Its trajectory has been vetted, but yielding and trimming bend it."""

    def __init__(
        self,
        paced: PacedDriver,
        setpoints: Setpoints,
        bias: ForceBias,
        kinematics: Kinematics,
        fence: WorkspaceCollisionChecker,
        backstop: Backstop,
        arms: Sequence[int],
        guard: Guard,
        permitted: Callable[[], bool],
    ) -> None:
        self._paced, self._kinematics, self._arms, self._permitted = paced, kinematics, arms, permitted
        self._setpoints, self._bias = setpoints, bias
        rig, start, tracking = kinematics.rig, setpoints.joints, paced.tracking
        self._bounds = Bounds(kinematics, fence, arms, start, paced.reading)
        self._low, self._high = np.minimum(rig.joint_limits[0], start), np.maximum(rig.joint_limits[1], start)
        self._max_lag = tracking.max_lag * min(guard.max_lag / Guard.max_lag, 1.0)
        self._recent = deque([start], maxlen=1 + round(tracking.delay / CONTROL_PERIOD))
        self._push = unit(guard.touch) if guard.touch else None
        self._numb = [arm for arm in arms if not rig.arms[arm].senses_force]
        self._halted, self._backstop = False, backstop
        self.reason = ""

    def setpoints(self) -> Array:
        return self._setpoints.joints

    def joints(self) -> Sequence[float]:
        return list(self._paced.reading.joints.tolist())

    def velocities(self) -> Sequence[float]:
        return list(self._paced.reading.velocities.tolist())

    def force(self, arm: int) -> Triple:
        x, y, z = self._wrench(arm)[:3].tolist()
        return x, y, z

    def torque(self, arm: int) -> Triple:
        x, y, z = self._wrench(arm)[3:].tolist()
        return x, y, z

    def advance(self, rows: Array) -> Iterator[Status | None]:
        for row in rows:
            if not self._halted and (refusal := self._held_back() or self._send(row)):
                yield refusal
                return
            self._paced.tick()
            self._bias.watch()
            yield None

    def hold(self, setpoints: Array) -> None:
        self._halted = True
        self._setpoints.hold(setpoints)

    def _send(self, row: Array) -> Status | None:
        rig, last = self._kinematics.rig, self._setpoints.joints
        step = row.clip(self._low, self._high) - last
        shifts = {arm: self._place(arm, last + step) - self._place(arm, last) for arm in self._arms}
        speeds = [*(abs(step) / rig.max_velocities), *(norm(shift) / rig.max_speed for shift in shifts.values())]
        row = last + step / max(1.0, max(speeds) / CONTROL_PERIOD)
        if breach := self._bounds.breach(row, TRIM_SLACK):
            self.reason = f"it stopped, since {breach}"
            return "out_of_bounds"
        for arm, shift in shifts.items():
            # A guard lets a load that is already there grow a little, which one motion after another would add up.
            # The raw reading counts too, so that a touch that was taken for a bias cannot loosen the limit.
            for wrench in (self._wrench(arm), self._bias.raw(self._paced.reading, arm)):
                if norm(wrench[:3]) > rig.max_force and wrench[:3] @ shift < 0:
                    return "contact"
        if not self._permitted():
            return "stopped"
        self._setpoints.command(row)
        self._recent.append(row)
        return None

    def _held_back(self) -> Status | None:
        """The joints are compared with all setpoints of late, since a real servo trails them."""
        self._backstop.check(self._paced.reading)
        if any(self._shortfall(arm) > self._paced.tracking.touch_lag for arm in self._numb):
            return "contact"
        joints = self._paced.reading.joints
        if min(math.dist(joints, setpoints) for setpoints in self._recent) > self._max_lag:
            return "contact" if self._numb and self._push is not None else "blocked"
        return None

    def _shortfall(self, arm: int) -> float:
        """How far a probing hand is behind even the oldest of those setpoints."""
        if self._push is None:
            return 0.0
        return float((self._place(arm, self._recent[0]) - self._place(arm, self._paced.reading.joints)) @ self._push)

    def _place(self, arm: int, joints: Array) -> Array:
        return self._kinematics.pose(arm, joints).position

    def _wrench(self, arm: int) -> Array:
        return self._bias.felt(self._paced.reading, arm)
