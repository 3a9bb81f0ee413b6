"""This module converts a camera's pose from a calibration file of format 1, which capgym 0.1 wrote.

That release gave some arms another base frame or another tool frame than they have now.
"""

from capgym.errors import InputError
from capgym.robots.arms import arm_named
from capgym.robots.old_frames import old_arm
from capgym.robots.pose import Pose


def in_present_frames(pose: Pose, arm: str, *, on_hand: bool) -> Pose:
    """Return a camera's pose from a calibration of format 1, in the frames that the arm has now.

    Args:
        pose: The camera's pose in the old base frame, or in the old tool frame without the tool's offset.
        arm: The arm's name, or the path of its model file.
        on_hand: Whether the camera is on the hand, so that its pose is in the tool frame.
    """
    old_base, old_tool = _old_frames(arm)
    if on_hand:
        return old_tool @ pose
    return old_base @ pose


def _old_frames(arm: str) -> tuple[Pose, Pose]:
    """Return the old base frame in the present base frame, and the old tool frame in the present tool frame."""
    present_model = arm_named(arm)
    try:
        old = old_arm(arm)
    except InputError:
        # An arm that capgym 0.1 could not load has no old frames, so the camera was calibrated in the present ones.
        return Pose.of(), Pose.of()
    return old.base.inverse(), old.tool_in(present_model)
