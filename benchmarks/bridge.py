"""This script measures the bridge, the server through which capgym drives an arm, on simulated arms.

It has five parts, which --part chooses among. docs/measurements.md has the results.

programs: how often example programs succeed across the bridge.
stops: how soon the arm is told to hold when a motion is interrupted.
refusals: whether any of 10,000 bad messages is accepted, or reaches the driver.
calibration: how accurately a camera's pose is calibrated.
checks: whether `capgym bridge check` notices a camera that has been knocked out of place.
"""

import argparse
import math
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np

import capgym
from capgym.agents import ProgramAgent
from capgym.cli.bridge import SWITCH_INTERVAL
from capgym.errors import BridgeError
from capgym.hardware import RemoteRobot, RobotFile, calibrate, clear_stop
from capgym.hardware.conformance import cameras
from capgym.hardware.conformance.suite import run_check
from capgym.robots import Guard, Pose
from capgym.robots.robot import CONTROL_PERIOD
from capgym.runs import play

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))
from tests.hardware import abuse, boards, support  # noqa: E402

Interruption = Literal[
    "client killed", "client frozen", "link cut", "link delayed by 0.5 s", "server restarted", "stop"
]
CLIENT_SIGNALS = {"client killed": signal.SIGKILL, "client frozen": signal.SIGSTOP}
"""These interruptions send a signal to the client's process."""
LINK_DELAYS = {"link cut": math.inf, "link delayed by 0.5 s": 0.5}
"""These interruptions delay all traffic between the client and the server by so many seconds."""
MAX_INTERRUPTION_DELAY = 0.2
"""An interruption comes up to this many seconds after the motion is under way."""
WATCH_SECONDS = 1
"""After an interruption has been undone, the driver is watched for this many seconds, in case the motion resumes."""
PEG_SEEDS = 5
"""The peg's insertion is run on only this many of the seeds."""
BAD_MESSAGES = 10_000
KNOCK_DISTANCE = 0.025
"""A knocked camera is this many metres from its calibrated position, along the table."""


@dataclass(frozen=True)
class StopMeasurement:
    """This is the result of interrupting one motion.

    Attributes:
        seconds: The time from the interruption until the driver was told to hold.
        later_setpoints: How many setpoints any driver got after that, which should be none.
    """

    seconds: float
    later_setpoints: int


def measure_programs(seeds: range, folder: Path) -> None:
    """Print how often two example programs succeed on each simulated driver, followed by the seeds that failed."""
    for task, program, task_seeds in (
        ("capbench/stack", "stack.py", seeds),
        ("tabletop/insert-peg", "insert_peg.py", seeds[:PEG_SEEDS]),
    ):
        for driver in ("sim", "pybullet"):
            failed_seeds = [seed for seed in task_seeds if not _program_succeeds(driver, task, program, seed)]
            successes = len(task_seeds) - len(failed_seeds)
            print(f"{program} on {driver}: {successes} of {len(task_seeds)}", *failed_seeds, flush=True)


def _program_succeeds(driver: str, task: str, program: str, seed: int) -> bool:
    """Play a program in real time, against a new server process with the default limits, and read its verdict."""
    with support.server_process("--driver", driver, "--task", task, "--seed", seed) as server:
        with capgym.connect(server.address, "As the program says.") as env:
            episode = play(env, ProgramAgent(ROOT / "examples/programs" / program), seed)
        if episode.fault:
            return False
        return support.read_until(server, r"Judged .*: (\w+)")[1] == "success"


def measure_stops(seeds: range, folder: Path) -> None:
    """Print, for each kind of interruption, how soon the arm is told to hold, and whether it moves afterwards."""
    for interruption in get_args(Interruption):
        delays = [np.random.default_rng(seed).uniform(0, MAX_INTERRUPTION_DELAY) for seed in seeds]
        measurements = [_interrupt_motion(interruption, delay) for delay in delays]
        seconds = np.array([measurement.seconds for measurement in measurements])
        later_setpoints = sum(measurement.later_setpoints for measurement in measurements)
        worst = f"{1000 * seconds.max():.0f} ms ({seconds.max() / CONTROL_PERIOD:.1f} control periods)"
        print(f"{interruption}: told to hold after {1000 * np.median(seconds):.0f} ms, at worst {worst}; ", end="")
        print(f"{later_setpoints} setpoints later, in {len(seeds)} tries", flush=True)


def _interrupt_motion(interruption: Interruption, delay: float) -> StopMeasurement:
    """Start a slow motion, interrupt it `delay` seconds after it is under way, and then undo the interruption."""
    with ExitStack() as stack:
        # This server's driver notes each call that it gets, and the relay is a link that can be delayed.
        server = stack.enter_context(support.serve(RobotFile()))
        relay = stack.enter_context(support.Relay(server.address))
        if interruption in CLIENT_SIGNALS:
            client = stack.enter_context(support.client_process(server.address))
        else:
            threads = stack.enter_context(ThreadPoolExecutor(1))
            address = relay.address if interruption in LINK_DELAYS else server.address
            robot = stack.enter_context(RemoteRobot(address))
            motion = threads.submit(robot.execute, support.shift(robot, [0, 0.3, 0], speed=0.05), Guard())
        server.driver.until_moving()
        time.sleep(delay)

        interruption_time = time.monotonic()
        if interruption in CLIENT_SIGNALS:
            client.send_signal(CLIENT_SIGNALS[interruption])
        elif interruption in LINK_DELAYS:
            relay.delay = LINK_DELAYS[interruption]
        elif interruption == "stop":
            robot.stop()
        else:
            server.close()
        hold_time = server.driver.until_held()

        relay.delay = 0.0
        drivers = [server.driver]
        if interruption in CLIENT_SIGNALS:
            client.send_signal(signal.SIGCONT)
        elif interruption == "server restarted":
            new_server = stack.enter_context(support.serve(RobotFile(), bind=server.address))
            drivers.append(new_server.driver)
        else:
            with suppress(BridgeError):
                motion.result()
            clear_stop(server.address)
        time.sleep(WATCH_SECONDS)
        later_setpoints = sum(_count_setpoints_after(driver, hold_time) for driver in drivers)
        return StopMeasurement(hold_time - interruption_time, later_setpoints)


def _count_setpoints_after(driver: support.Spy, start_time: float) -> int:
    return sum(method == "command" and call_time > start_time for method, call_time, _ in driver.told)


def measure_refusals(seeds: range, folder: Path) -> None:
    """Send a server bad messages, print what became of them, and then see whether it still runs a good motion."""
    with support.serve(support.robot_file(folder, abuse.FENCED)) as server:
        with RemoteRobot(server.address, control=False) as watcher:
            refusals = Counter(abuse.abuse(server, watcher, BAD_MESSAGES, seeds[0]))
        # A message that was accepted has no refusal's code.
        accepted = refusals.pop(None, 0)
        driver_calls = len(server.driver.told)
        with RemoteRobot(server.address) as robot:
            status = robot.execute(support.shift(robot, [0, 0, 0.01]), Guard()).status
    print(
        f"{refusals.total()} refused ({dict(refusals)}), {accepted} accepted, {driver_calls} driver calls; "
        f"then a motion {status}"
    )


def measure_calibration(seeds: range, folder: Path) -> None:
    """Calibrate misplaced cameras, and print the errors. A camera without depth has its lens fitted as well."""
    for camera, senses_depth in (("front", True), ("wrist", True), ("front", False), ("wrist", False)):
        millimetres = []
        degrees = []
        reported_millimetres = []
        for seed in seeds:
            seed_folder = Path(tempfile.mkdtemp(dir=folder))
            server, file, true_pose = boards.misplaced_camera(seed_folder, camera, seed, senses_depth)
            with server, RemoteRobot(server.address) as robot:
                calibration = calibrate(robot, file, camera, tell=lambda text: None)
            pose = Pose.of(calibration.position, calibration.quaternion)
            millimetres.append(1000 * pose.distance(true_pose))
            degrees.append(math.degrees(pose.angle(true_pose)))
            reported_millimetres.append(1000 * calibration.position_error)
        lens = "known" if senses_depth else "fitted"
        print(
            f"{camera}, lens {lens}: at worst {max(millimetres):.2f} mm and {max(degrees):.2f}° in {len(seeds)}; "
            f"at the median {np.median(millimetres):.2f} mm, reported as {np.median(reported_millimetres):.2f} mm",
            flush=True,
        )


def measure_checks(seeds: range, folder: Path) -> None:
    """Print how the check that two cameras agree comes out, on exact pictures and with the fixed camera knocked."""
    result_names = {True: "passed", False: "failed", None: "not made"}
    for arm in ("panda", "ur5e", "widowx250", "widowxai", "so101"):
        results: dict[str, Counter[str]] = {"exact": Counter(), "knocked": Counter()}
        with capgym.make("capbench/stack", arm=arm, images=False, image_size=512) as env:
            for seed in seeds:
                env.reset(seed=seed)
                front = env.robot.capture("front")
                wrist = env.robot.capture("wrist")
                angle = np.random.default_rng(seed).uniform(0, 2 * math.pi)
                knock = KNOCK_DISTANCE * np.array([np.cos(angle), np.sin(angle), 0])
                knocked = replace(front, pose=front.pose.shifted(knock))
                for name, frame in (("exact", front), ("knocked", knocked)):
                    finding = run_check(name, cameras.check_agreement, frame, wrist, env.robot.rig.workspace)
                    results[name][result_names[finding.passed]] += 1
        print(f"{arm}: exact {dict(results['exact'])}, knocked {dict(results['knocked'])}", flush=True)


def main() -> None:
    """Run the parts that the command line names, or all of them. Each gets the seeds and a temporary folder."""
    parts = {
        "programs": measure_programs,
        "stops": measure_stops,
        "refusals": measure_refusals,
        "calibration": measure_calibration,
        "checks": measure_checks,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
    # The servers in this process switch threads as often as `capgym bridge serve` does.
    sys.setswitchinterval(SWITCH_INTERVAL)
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.part or parts:
            parts[name](seeds, Path(folder))


if __name__ == "__main__":
    main()
