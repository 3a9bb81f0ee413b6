"""This module writes the prompt's section on the robot: its arms, where they may go, and its cameras.

The prompt is the manual for the model that writes the robot's code. The functions that it may call, the primitives, are
either a low-level or a high-level set, and the text names only what that set has. A rig is the robot's arms, cameras
and workspace. Lengths are in metres, in the first arm's base frame.
"""

import math

from capgym.primitives.results import short_text
from capgym.robots.arm_model import ArmModel, Gripper, Hand
from capgym.robots.kinematics import FULL_POSE_JOINTS
from capgym.robots.rig import Rig

MIN_OVERHANG = 0.005
"""A wrist camera's housing is worth a mention if it sticks out this many metres beyond the palm."""

_TWO_ARMS = """\
- The wrists are bulkier than the hands: two that point down need about 0.2 between them, or to tilt apart. A motion \
that would make them touch is refused. The arms may start turned differently{read}."""

_NO_FORCE = """\
- This arm senses no force: forces read 0, and `compliance` and `press` are refused. It notices contact only by being \
held back, as "contact" in `move_until_contact` and "blocked" elsewhere, so go slowly near things."""

_NO_FORCE_HIGH_LEVEL = """\
- This arm senses no force: forces read 0. It notices contact only by being held back, as "blocked"."""

_NO_DEPTH = """\
- "{name}" has no depth. `deproject`, `segment` and `point_cloud` take each pixel to lie on the table. `find_objects` \
and `locate` guess each object's shape from its outline, as if it stood on the table: mind `.uncertainty`, look while \
the arm is clear and before things are stacked or put in others, and feel for heights."""

_NO_DEPTH_HIGH_LEVEL = """\
- "{name}" has no depth, so each object's pose is guessed from its outline, as if it stood on the table."""


def describe_robot(rig: Rig, *, is_low_level: bool, is_simulated: bool, is_calibrated: bool) -> str:
    """Return the section, in the terms of the low-level primitives or of the high-level ones.

    `is_calibrated` is false if the simulated cameras are given wrong poses.
    """
    lines = ["# The robot"]
    # On a robot that is reached over the network, the fingers are as the last episode left them.
    lines += _describe_arms(rig, is_low_level, fingers_start_open=is_simulated)
    lines += _describe_workspace(rig)
    senses_force = all(mount.senses_force for mount in rig.arms)
    if not senses_force:
        lines.append(_NO_FORCE if is_low_level else _NO_FORCE_HIGH_LEVEL)
    if math.isfinite(rig.max_speed):
        force = f" and `max_force` to {rig.max_force:g}" if senses_force else ""
        lines.append(f"- Whatever you ask for, `speed` is held to {rig.max_speed:g}{force}.")
    lines += _describe_cameras(rig, is_low_level, is_calibrated)
    return "\n".join(lines)


def _describe_arms(rig: Rig, is_low_level: bool, fingers_start_open: bool) -> list[str]:
    lines = []
    for index, mount in enumerate(rig.arms):
        description = _describe_arm(mount.model, fingers_start_open)
        if index > 0 and mount.model == rig.arms[0].model:
            description = "The same."
        if not is_low_level:
            description = description.replace("gripper_down()", "the quaternion (0, 0, 1, 0)")
        if len(rig.arms) > 1:
            name = f"arm={index}" if is_low_level else f"Arm {index}"
            description = f"{name}, based at {short_text(list(mount.position))}: {description}"
        lines.append(f"- {description}")
    if len(rig.arms) > 1:
        lines.append(_TWO_ARMS.format(read=", so read `robot_state(arm).quaternion`" if is_low_level else ""))
    return lines


def _describe_arm(model: ArmModel, fingers_start_open: bool) -> str:
    """Describe an arm's joints, its reach and its hand."""
    nearest, farthest = model.reach
    text = (
        f"A {model.name} arm with {len(model.links)} joints. Pointing down just above the table, it reaches from "
        f"about {nearest:g} to {farthest:g} from its base; higher up or tilted it may reach less."
    )
    if len(model.links) < FULL_POSE_JOINTS:
        text += (
            " Where it cannot hold an orientation, such as straight down when high up, it tilts the hand and says so."
        )
    gripper = model.hand.gripper
    if gripper is None:
        return f"{text} It has {model.hand.description}."
    return f"{text} {_describe_gripper(gripper, fingers_start_open)}{_describe_camera_housing(model.hand, gripper)}"


def _describe_gripper(gripper: Gripper, starts_open: bool) -> str:
    opening = "start open," if starts_open else "open up to"
    least_force = f"from {gripper.least_force:g}" if gripper.least_force else "up"
    return (
        f"Its two fingers {opening} {gripper.max_width:g} apart, and squeeze with {least_force} to "
        f"{gripper.max_force:g} N. Their tips reach {gripper.tip_reach:g} past the hand's position, and the palm, "
        f"{gripper.palm_size[1]:g} wide and {gripper.palm_size[0]:g} thick, is {gripper.depth:g} behind it."
    )


def _describe_camera_housing(hand: Hand, gripper: Gripper) -> str:
    """Warn of a wrist camera that sticks out from the palm, since it can hit what the fingers clear."""
    # The shapes are in the tool frame, whose -x is the base's +x when the gripper points down with no yaw.
    # `palm_size` is the palm's extent along that frame's x and y.
    sticks_out = max(-float(shape.corners[:, 0].min()) for shape in hand.shapes)
    if hand.camera is None or sticks_out < gripper.palm_size[0] / 2 + MIN_OVERHANG:
        return ""
    return (
        f" The wrist camera's housing sticks out {sticks_out:.2f} from the palm's middle, along +x at gripper_down()."
    )


def _describe_workspace(rig: Rig) -> list[str]:
    lines = [f"- The hand must stay within {rig.workspace}."]
    # This is set where the links are kept above the table. It says how far the hand may be sent into it.
    if rig.workspace.table_depth is not None:
        lines.append('- A motion that would take any part of the arm into the table is refused as "out_of_bounds".')
    for box in rig.workspace.keep_out:
        corners = f"from {short_text(list(box.low))} to {short_text(list(box.high))}"
        lines.append(f'- No part of the arm may enter the box "{box.name}", {corners}.')
    return lines


def _describe_cameras(rig: Rig, is_low_level: bool, is_calibrated: bool) -> list[str]:
    cameras = []
    for camera in rig.cameras:
        position = f"at {short_text(list(camera.position))}"
        if not is_calibrated:
            # The rig has the true position, which the policy is not to be told.
            position = f"near {short_text([round(coordinate, 1) for coordinate in camera.position])}"
        # A camera's x axis points to the right in its picture.
        x, y, _ = camera.pose.rotation[:, 0].round(1).tolist()
        right = short_text([x, y, 0])
        cameras.append(f'"{camera.name}" (fixed {position}, with {right} to the right in its picture)')
    for name, arm in rig.wrist_cameras.items():
        carrier = f"arm {arm}" if len(rig.arms) > 1 else "the hand"
        cameras.append(f'"{name}" (on {carrier})')
    listing = f"- Cameras: {', '.join(cameras) or 'none'}."
    if is_low_level and cameras:
        listing += " `camera=None` means the first."
    no_depth = _NO_DEPTH if is_low_level else _NO_DEPTH_HIGH_LEVEL
    warnings = [no_depth.format(name=name) for name in rig.camera_names if not rig.camera(name).senses_depth]
    return [listing, *warnings]
