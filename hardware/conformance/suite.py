"""This module runs all the conformance checks, in order, on the robot behind a bridge (the robot's server).

The checks that only read come first. Those that move the arm run only if they are asked for, no earlier stop is still
in force ("latched"), the joints and the forces read soundly, and the hands are empty. They end at the first motion that
does not pass, since moving on might not be safe.
"""

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from capgym.errors import CapgymError
from capgym.hardware.addresses import DEFAULT_ADDRESS, Address
from capgym.hardware.conformance import InconclusiveError, NonconformingError, bridge, cameras, expect, motion, sensors
from capgym.hardware.protocol import Description, RefusedError
from capgym.hardware.remote import RemoteRobot
from capgym.hardware.setup_motions import go_to_joints
from capgym.hardware.stop_client import stop
from capgym.png import encode_png
from capgym.robots.camera import Frame
from capgym.robots.pose import Array
from capgym.robots.robot import Robot


@dataclass(frozen=True)
class Finding:
    """This is the result of one check.

    Attributes:
        subject: What was checked, such as "joints" or "camera front".
        text: What was measured, or what is wrong and how to mend it.
        passed: Whether the check passed. It is None if the check could not be made.
    """

    subject: str
    text: str
    passed: bool | None = True


def check_bridge(
    address: str = DEFAULT_ADDRESS,
    *,
    keys: str | os.PathLike[str] | None = None,
    move: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> Iterator[Finding]:
    """Check a robot's server, its driver and its cameras. Each check is made only as its finding is iterated to.

    Args:
        address: The server's address.
        keys: The folder of the client's keys, if the server needs them.
        move: Whether to make the checks that move the arm too. Without it this only reads, and takes no control. The
            last of them stops the arm part-way, and leaves that stop latched unless this client may clear it.
        out: A folder in which to save a picture from each camera.
    """
    parsed_address = Address.of(address)
    with RemoteRobot(address, keys=keys, control=False) as robot:
        description = robot.description
        yield from _describe_robot(description)
        yield run_check("latency", bridge.check_round_trip, parsed_address, keys, description.heartbeat)
        latch_finding = run_check("latch", bridge.check_no_latched_stop, parsed_address, keys)
        yield latch_finding
        yield run_check("refusals", bridge.check_refusals, parsed_address, keys)
        yield run_check("other users", bridge.check_other_users, parsed_address, keys)
        yield run_check("limits", sensors.check_limits, robot)
        sensor_findings = list(check_senses(robot, description.arrived, robot.force_bias))
        yield from sensor_findings
        picture_folder = Path(out).expanduser() if out else None
        yield from check_cameras(robot, description.uncalibrated, picture_folder)
        grippers = [robot.state(arm).gripper for arm in range(len(robot.rig.arms))]
    if not move:
        return
    if not all(finding.passed for finding in (latch_finding, *sensor_findings)):
        yield _skipped("motion")
        return
    if any(gripper and gripper.holding for gripper in grippers):
        yield _skipped("motion", "since it would drop what the hand holds. Empty that first")
        return
    try:
        yield from _check_with_motion(address, keys, description)
    except KeyboardInterrupt:
        stop(address, keys=keys)
        raise


def check_senses(robot: Robot, arrived: float, force_bias: Callable[[int], Array]) -> Iterator[Finding]:
    """Check the joint readings and the force sensing of any robot at rest.

    Args:
        robot: The robot, which is not moved.
        arrived: The error of a joint, in radians, at which a motion counts as having arrived.
        force_bias: A function that gives, for an arm's index, the wrench that is subtracted from what that arm senses.
    """
    yield run_check("joints", sensors.check_joints, robot, arrived)
    for arm in range(len(robot.rig.arms)):
        subject = _arm_subject(robot, arm, "resting wrench")
        yield run_check(subject, sensors.check_resting_wrench, robot, arm, force_bias(arm))


def check_cameras(robot: Robot, uncalibrated: list[str], folder: Path | None) -> Iterator[Finding]:
    """Check each camera of any robot by itself, and then each pair of calibrated depth cameras against each other.

    Args:
        robot: The robot, which is not moved.
        uncalibrated: The names of the cameras that have no calibration, and so fail.
        folder: A folder in which to save a picture from each camera, or None.
    """
    depth_frames: dict[str, Frame] = {}
    saved_files: dict[str, Path] = {}

    def capture_and_check(number: int, name: str) -> str:
        frame = robot.capture(name)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            # The name comes from the server, and is used in a path only if it is plainly safe.
            file_stem = name if name.isidentifier() else str(number)
            saved_files[name] = folder / f"{file_stem}.png"
            saved_files[name].write_bytes(encode_png(frame.rgb))
        expect(name not in uncalibrated, "it is not calibrated: run `capgym bridge calibrate`")
        if robot.rig.camera(name).senses_depth:
            depth_frames[name] = frame
        text = cameras.check_picture(robot.rig, name, frame)
        if name in depth_frames:
            cameras.check_registration(robot, name, frame)
        return text

    for number, name in enumerate(robot.rig.camera_names):
        finding = run_check(f"camera {name}", capture_and_check, number, name)
        if name in saved_files:
            finding = replace(finding, text=f"{finding.text}. See {saved_files[name]}")
        yield finding
    for first, second in itertools.combinations(depth_frames, 2):
        subject = f"{first} and {second}"
        yield run_check(
            subject, cameras.check_agreement, depth_frames[first], depth_frames[second], robot.rig.workspace
        )


def check_motion(robot: Robot, arrived: float) -> Iterator[Finding]:
    """Check any robot by moving each of its arms and grippers a little.

    Args:
        robot: The robot, whose hands must be empty and clear of obstacles.
        arrived: The error of a joint, in radians, at which a motion counts as having arrived.
    """
    yield run_check("bad trajectories", motion.check_bad_trajectories, robot, arrived)
    for arm in range(len(robot.rig.arms)):
        yield run_check(_arm_subject(robot, arm, "arrival"), motion.check_arrival, robot, arm, arrived)
        yield run_check(_arm_subject(robot, arm, "probe"), motion.check_probe, robot, arm)
        yield run_check(_arm_subject(robot, arm, "halts"), motion.check_halts, robot, arm, arrived)
        yield run_check(_arm_subject(robot, arm, "gripper"), motion.check_gripper, robot, arm)


def _describe_robot(description: Description) -> Iterator[Finding]:
    """Yield the two findings that only say what the robot is, and which versions of software its server runs."""
    arms = " and ".join(mount.model.name for mount in description.rig.arms)
    if description.simulated:
        arms = f"a simulated {arms}"
    yield Finding("robot", f"{arms}, on the driver {description.driver}")
    yield Finding("versions", ", ".join(f"{name} {version}" for name, version in description.versions.items()))


def _check_with_motion(address: str, keys: bridge.KeysFolder, description: Description) -> Iterator[Finding]:
    """Make the checks that move the arm: its motions, the cameras' latency, and then the two ways of stopping it.

    `end_trial` keeps a simulated server from judging these motions as an attempt at its task.
    """
    with RemoteRobot(address, keys=keys) as robot:
        robot.end_trial()
        start_joints = robot.state(0).joints
        for finding in check_motion(robot, description.arrived):
            yield finding
            if not finding.passed:
                yield _skipped("further motion, heartbeat and stop")
                return
        if not description.simulated:
            for name in description.rig.camera_names:
                yield run_check(f"camera {name}'s latency", cameras.check_latency, robot, name)

    # The next two checks take control themselves, so no other connection may have it while they run.
    parsed_address = Address.of(address)
    heartbeat_finding = run_check("heartbeat", bridge.check_lost_heartbeat, parsed_address, keys)
    yield heartbeat_finding
    if not heartbeat_finding.passed:
        yield _skipped("stop")
        return
    with RemoteRobot(address, keys=keys) as robot:
        robot.end_trial()
        # The heartbeat check has left the arm part-way through a motion.
        go_to_joints(robot, 0, start_joints)
    yield run_check("stop", bridge.check_stop, parsed_address, keys)


def _arm_subject(robot: Robot, arm: int, subject: str) -> str:
    """Return a finding's subject, with the arm's index before it if the robot has several."""
    if len(robot.rig.arms) > 1:
        return f"arm {arm}: {subject}"
    return subject


def _skipped(subject: str, reason: str = "until the above is mended") -> Finding:
    """Return the finding of a check that was not tried."""
    return Finding(subject, f"not tried, {reason}", passed=None)


def run_check(subject: str, check: Callable[..., str], *arguments: Any) -> Finding:
    """Call a check with the arguments, and turn what it returns or raises into a finding."""
    try:
        return Finding(subject, check(*arguments))
    except InconclusiveError as error:
        return Finding(subject, f"could not be checked: {error}", passed=None)
    except (NonconformingError, RefusedError, CapgymError) as error:
        return Finding(subject, str(error), passed=False)
