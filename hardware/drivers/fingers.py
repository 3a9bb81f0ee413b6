"""Fingers on a plain position servo. They squeeze by aiming a little past where they have been stopped."""

from collections import deque

from capgym.robots.arm_model import Gripper
from capgym.robots.robot import CONTROL_PERIOD, GripperState

EMPTY_WIDTH = 0.002
"""Metres. Fingers this close hold nothing. Real ones read their gap less exactly than MuJoCo's."""
STILL_WIDTH, STILL_TICKS = 0.0005, 25
"""Fingers whose gap changes by less than this in that many control periods have stopped."""


class ServoFingers:
    """`full_lead` is how many metres past an object they aim at the gripper's most force. The force is not measured."""

    def __init__(self, gripper: Gripper, width: float, full_lead: float) -> None:
        self._gripper, self._full_lead = gripper, full_lead
        self.target = self._goal = width
        """The width to send to the servo."""
        self._lead, self._squeezing = full_lead, False
        self._recent = deque([width] * STILL_TICKS, maxlen=STILL_TICKS)
        self.is_moving = False

    def begin(self, width: float, force: float) -> None:
        self._goal, self._squeezing, self.is_moving = width, width == 0, True
        # With much less, the servo's own friction would stop it.
        self._lead = self._full_lead * (max(force / self._gripper.max_force, 0.5) if self._squeezing else 1.0)
        self._recent.clear()

    def update(self, width: float) -> GripperState:
        """Once each control period, with the measured gap."""
        self._recent.append(width)
        self.is_moving &= len(self._recent) < STILL_TICKS or max(self._recent) - min(self._recent) > STILL_WIDTH
        if self.is_moving or self._squeezing:
            step = self._gripper.speed * CONTROL_PERIOD
            ramped = min(max(self._goal, self.target - step), self.target + step)
            self.target = min(max(ramped, width - self._lead), width + self._lead)
        return GripperState(max(width, 0.0), self._squeezing and not self.is_moving and width > EMPTY_WIDTH)
