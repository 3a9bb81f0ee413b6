"""This module controls a gripper whose fingers are driven by a plain position servo.

Such a servo takes no force command. The fingers squeeze an object because the servo is sent a target a little past the
width at which the object has stopped them. Every width is the gap between the fingers, in metres.
"""

from collections import deque

from capgym.robots.arm_model import Gripper
from capgym.robots.robot import CONTROL_PERIOD, GripperState

EMPTY_WIDTH = 0.002
"""Fingers within this many metres of each other hold nothing. Real ones read their gap less exactly than MuJoCo's."""
STILL_WIDTH = 0.0005
"""Fingers have stopped if their gap changes by no more than this many metres in `STILL_PERIODS`."""
STILL_PERIODS = 25
"""The gap is watched over this many control periods."""
SQUEEZING_FRACTION = 0.75
"""At the start, the servo counts as squeezing if its target is narrower than the gap by this part of `max_lead`."""


class ServoFingers:
    """This chooses the servo's target in each control period, and works out whether the fingers hold something.

    While the fingers move or squeeze, the target goes towards the commanded width at the gripper's speed, but leads the
    measured width by at most `max_lead`. Otherwise it stays as it is. Only squeezing fingers count as holding.

    Attributes:
        target: The width that the driver should send to the servo.
        is_squeezing: Whether the fingers were told to close fully, and so keep pressing on whatever stops them.
        is_moving: Whether the fingers have yet to come to rest after the last command.
    """

    def __init__(self, gripper: Gripper, max_lead: float, width: float, target: float) -> None:
        """Take over the fingers as they are. If they are squeezing something, they go on squeezing it.

        Args:
            gripper: The gripper's model, which gives the fingers' speed.
            max_lead: The greatest distance in metres between the target and the measured width.
            width: The measured width now.
            target: The width that the servo is aiming at now.
        """
        self._speed = gripper.speed
        self._max_lead = max_lead
        self.target = target
        self.is_squeezing = width - target > SQUEEZING_FRACTION * max_lead
        self.is_moving = False
        self._commanded_width = 0.0 if self.is_squeezing else target
        self._recent_widths = deque([width] * STILL_PERIODS, maxlen=STILL_PERIODS)

    def begin(self, width: float) -> None:
        """Begin to move the fingers to `width`. A width of 0 means to close and keep squeezing."""
        self._commanded_width = width
        self.is_squeezing = width == 0
        self.is_moving = True
        self._recent_widths.clear()

    def update(self, width: float) -> GripperState:
        """Take this control period's measured width, advance `target`, and return the state of the gripper."""
        self._recent_widths.append(width)
        if self._has_stopped():
            self.is_moving = False
        if self.is_moving or self.is_squeezing:
            max_step = self._speed * CONTROL_PERIOD
            stepped_target = min(max(self._commanded_width, self.target - max_step), self.target + max_step)
            self.target = min(max(stepped_target, width - self._max_lead), width + self._max_lead)
        is_holding = self.is_squeezing and not self.is_moving and width > EMPTY_WIDTH
        return GripperState(max(width, 0.0), is_holding)

    def _has_stopped(self) -> bool:
        """Return whether the width has been steady for the last `STILL_PERIODS`."""
        if len(self._recent_widths) < STILL_PERIODS:
            return False
        has_moved = max(self._recent_widths) - min(self._recent_widths) > STILL_WIDTH
        return not has_moved
