"""All the checks, in order, on the robot behind a bridge."""

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from capgym.errors import CapgymError
from capgym.hardware.addresses import DEFAULT_ADDRESS, Address
from capgym.hardware.conformance import InconclusiveError, NonconformingError, bridge, cameras, expect, motion, sensors
from capgym.hardware.protocol import RefusedError
from capgym.hardware.remote import RemoteRobot
from capgym.hardware.setup_motions import go_to_joints
from capgym.hardware.stop_client import stop
from capgym.png import encode_png
from capgym.robots.camera import Frame
from capgym.robots.pose import Array
from capgym.robots.robot import Robot


@dataclass(frozen=True)
class Finding:
    subject: str
    text: str
    passed: bool | None = True
    """None if the check could not be made."""


def _untried(subject: str, why: str = "until the above is mended") -> Finding:
    return Finding(subject, f"not tried, {why}", passed=None)


def check_bridge(
    address: str = DEFAULT_ADDRESS,
    *,
    keys: str | os.PathLike[str] | None = None,
    move: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> Iterator[Finding]:
    """It checks as it is iterated. Without `move` it only reads, and takes no control.

    Each camera's picture goes into the folder `out`."""
    place = Address.of(address)
    with RemoteRobot(address, keys=keys, control=False) as robot:
        told = robot.description
        arms = " and ".join(mount.model.name for mount in told.rig.arms)
        yield Finding("robot", f"{'a simulated ' * told.simulated}{arms}, on the driver {told.driver}")
        yield Finding("versions", ", ".join(f"{name} {version}" for name, version in told.versions.items()))
        yield _try("latency", bridge.latency, place, keys, told.heartbeat)
        yield (latch := _try("latch", bridge.latch, place, keys))
        yield _try("refusals", bridge.strangers, place, keys)
        yield _try("other users", bridge.other_users, place, keys)
        yield _try("limits", sensors.bounds, robot)
        senses = list(check_senses(robot, told.arrived, robot.force_bias))
        yield from senses
        yield from check_cameras(robot, told.uncalibrated, Path(out).expanduser() if out else None)
        grippers = [robot.state(arm).gripper for arm, _ in _arms(robot)]
    if not move:
        return
    if not all(finding.passed for finding in (latch, *senses)):
        yield _untried("motion")
        return
    if any(gripper and gripper.holding for gripper in grippers):
        yield _untried("motion", "since it would drop what the hand holds. Empty that first")
        return
    try:
        with RemoteRobot(address, keys=keys) as robot:
            robot.end_trial()
            start = robot.state(0).joints
            for finding in check_motion(robot, told.arrived):
                yield finding
                if not finding.passed:
                    yield _untried("further motion, heartbeat and stop")
                    return
            for name in () if told.simulated else told.rig.camera_names:
                yield _try(f"camera {name}'s latency", cameras.latency, robot, name)
        yield (heartbeat := _try("heartbeat", bridge.lost_heartbeat, place, keys))
        if not heartbeat.passed:
            yield _untried("stop")
            return
        with RemoteRobot(address, keys=keys) as robot:
            robot.end_trial()
            go_to_joints(robot, 0, start)
        yield _try("stop", bridge.stop, place, keys)
    except KeyboardInterrupt:
        stop(address, keys=keys)
        raise


def check_senses(robot: Robot, arrived: float, force_bias: Callable[[int], Array]) -> Iterator[Finding]:
    yield _try("joints", sensors.joints, robot, arrived)
    for arm, name in _arms(robot):
        yield _try(f"{name}resting wrench", sensors.resting_wrench, robot, arm, force_bias(arm))


def check_cameras(robot: Robot, uncalibrated: list[str], folder: Path | None) -> Iterator[Finding]:
    frames: dict[str, Frame] = {}
    files: dict[str, Path] = {}

    def look(number: int, name: str) -> str:
        frame = robot.capture(name)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            files[name] = folder / f"{name if name.isidentifier() else number}.png"
            files[name].write_bytes(encode_png(frame.rgb))
        expect(name not in uncalibrated, "it is not calibrated: run `capgym bridge calibrate`")
        if robot.rig.camera(name).senses_depth:
            frames[name] = frame
        return cameras.picture(robot.rig, name, frame)

    for number, name in enumerate(robot.rig.camera_names):
        finding = _try(f"camera {name}", look, number, name)
        yield replace(finding, text=f"{finding.text}. See {files[name]}") if name in files else finding
    for (one, first), (other, second) in itertools.combinations(frames.items(), 2):
        yield _try(f"{one} and {other}", cameras.agreement, first, second, robot.rig.workspace)


def check_motion(robot: Robot, arrived: float) -> Iterator[Finding]:
    yield _try("bad trajectories", motion.bad_trajectories, robot, arrived)
    for arm, name in _arms(robot):
        yield _try(f"{name}arrival", motion.arrival, robot, arm, arrived)
        yield _try(f"{name}probe", motion.probe, robot, arm)
        yield _try(f"{name}halts", motion.halts, robot, arm, arrived)
        yield _try(f"{name}gripper", motion.gripper, robot, arm)


def _arms(robot: Robot) -> list[tuple[int, str]]:
    return [(arm, f"arm {arm}: " * (len(robot.rig.arms) > 1)) for arm in range(len(robot.rig.arms))]


def _try(subject: str, check: Callable[..., str], *arguments: Any) -> Finding:
    try:
        return Finding(subject, check(*arguments))
    except InconclusiveError as error:
        return Finding(subject, f"could not be checked: {error}", passed=None)
    except (NonconformingError, RefusedError, CapgymError) as error:
        return Finding(subject, str(error), passed=False)
