"""This module defines the commands under `capgym bridge`, which serve a robot over the network and set it up.

The bridge is a server beside the robot, to which clients send motions. The robot file is the TOML file that describes
the arm, its driver, its cameras and its limits. A stop stays latched until the operator, the person beside the robot,
clears it.
"""

import gc
import math
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from capgym.cli.flags import MAX_SEED
from capgym.cli.operator import confirm
from capgym.cli.terminal import say
from capgym.errors import InputError
from capgym.hardware.addresses import DEFAULT_ADDRESS

if TYPE_CHECKING:
    from capgym.hardware import Server

SWITCH_INTERVAL = 0.001
"""Another Python thread may keep the control loop waiting for at most this many seconds."""
LOG_POLL_SECONDS = 0.02
CHECK_LABELS = {True: ("ok  ", ""), False: ("FAIL", "red"), None: ("??  ", "yellow")}
"""This gives the label and the colour of a check that passed, that failed, and that could not be made."""

app = typer.Typer(help="Serve an arm over the network, and set it up.", no_args_is_help=True, rich_markup_mode=None)

Robot = Annotated[str, Option("--robot", help="Connect to the bridge at this address.")]
Keys = Annotated[Path | None, Option(help="Use the keys in this folder, which are a client's or the server's own.")]


@app.command()
def serve(
    file: Annotated[Path | None, Argument(help="Name the robot's TOML file. A simulated driver needs none.")] = None,
    driver: Annotated[
        str | None,
        Option(help="Use this driver in place of the file's: sim, pybullet, franka, trossen, so101 or FILE.py:Class."),
    ] = None,
    task: Annotated[str | None, Option(help="Put a simulated driver's arm into the scene of this task.")] = None,
    seed: Annotated[int | None, Option(min=0, max=MAX_SEED, help="Build that scene from this seed.")] = None,
    bind: Annotated[str, Option(help="Listen at this address. Stops come on the next port.")] = DEFAULT_ADDRESS,
    keys: Annotated[
        Path | None, Option(help="Use the server's keys in this folder. Any address but loopback needs keys.")
    ] = None,
) -> None:
    """Serve a robot until Ctrl-C. This does not replace the arm's own emergency stop."""
    from capgym.hardware import RobotFile, Server

    if driver and ":" in driver:
        # A path in a robot file is relative to that file, but one on the command line is relative to here.
        driver = str(Path(driver).expanduser().absolute())
    driver_settings: dict[str, str | int] = {}
    if task is not None:
        driver_settings["task"] = task
    if seed is not None:
        driver_settings["seed"] = seed
    robot_file = RobotFile.read(file) if file else RobotFile()
    robot_file = robot_file.with_driver(driver, **driver_settings)
    sys.setswitchinterval(SWITCH_INTERVAL)
    with Server(robot_file, bind, keys=keys) as server:
        # A full garbage collection of all that has been imported would take several control periods.
        gc.freeze()
        _announce(server)
        try:
            while True:
                time.sleep(LOG_POLL_SECONDS)
                while server.log:
                    say(server.log.popleft())
        except KeyboardInterrupt:
            say("Stopping. The arm is left holding its place.")


def _announce(server: "Server") -> None:
    """Print what is being served, under which limits, and which cameras still need calibrating."""
    from capgym.robots.rig import describe_rig_limits

    description = server.description
    arms = " and ".join(mount.model.name for mount in description.rig.arms)
    say(f"Serving {'a simulated' if description.simulated else 'the'} {arms} on {server.address}", "bold")
    say(f"{describe_rig_limits(description.rig)}.")
    for name in description.uncalibrated:
        say(f'The camera "{name}" is not calibrated. See `capgym bridge calibrate --help`.', "yellow")


@app.command()
def keys(
    folder: Annotated[Path, Argument(help="Name the server's folder of keys.")] = Path("keys"),
    client: Annotated[str, Option(help="Give the new client this name.")] = "client",
) -> None:
    """Make a client's key and allow it. The first time, make the server's too."""
    from capgym.hardware import make_keys

    client_folder = make_keys(folder, client)
    say(f"Serve with --keys {folder}. Move {client_folder} to the client's machine, and name it there with --keys.")


@app.command()
def stop(
    robot: Robot = DEFAULT_ADDRESS,
    keys: Keys = None,
    clear: Annotated[
        bool, Option("--clear", help="Clear a stop or a fault. On a bridge with keys, this needs the server's own.")
    ] = False,
) -> None:
    """Stop the arm and hold it, until the operator clears that."""
    from capgym.hardware import stop_client

    if clear:
        reason = stop_client.clear_stop(robot, keys=keys)
        say(f"Cleared. It had been: {reason}" if reason else "No stop was latched.")
    else:
        stop_client.stop(robot, keys=keys)
        say("Stopped. When all is safe, the operator clears it by adding --clear to this command.")


@app.command()
def check(
    robot: Robot = DEFAULT_ADDRESS,
    keys: Keys = None,
    move: Annotated[
        bool, Option("--move", help="Also move each joint and the fingers a little, and test the stops.")
    ] = False,
    out: Annotated[Path, Option(help="Write each camera's picture into this folder.")] = Path("runs/bridge-check"),
) -> None:
    """Run the conformance suite. It only reads, unless asked to move.

    It exits with 0 if every check passed, with 1 if one failed, and with 3 if one could not be made.
    """
    from capgym.hardware import check_bridge

    outcomes = set()
    for finding in check_bridge(robot, keys=keys, move=move, out=out):
        label, style = CHECK_LABELS[finding.passed]
        say(f"{label}  {finding.subject}: {finding.text}", style)
        outcomes.add(finding.passed)
    if False in outcomes:
        raise typer.Exit(1)
    if None in outcomes:
        raise typer.Exit(3)


@app.command()
def calibrate(
    file: Annotated[Path | None, Argument(help="Name the robot file that the server was started with.")] = None,
    camera: Annotated[str | None, Option(help="Calibrate the camera of this name, if the file has several.")] = None,
    square: Annotated[float, Option(help="Give the side of the printed board's squares, in metres.")] = 0.03,
    board: Annotated[Path | None, Option(help="Only write the board to this SVG file, to print at 100%.")] = None,
    robot: Robot = DEFAULT_ADDRESS,
    keys: Keys = None,
    yes: Annotated[bool, Option("--yes", help="Move the arm without asking first.")] = False,
) -> None:
    """Find where a camera is. Fix the board to the hand, or for the wrist camera lay it on the table, in view."""
    from capgym import hardware
    from capgym.hardware.calibration.board import Board

    pattern = Board(square)
    if board:
        _write_board(board, pattern.svg())
        return
    if file is None:
        raise InputError("Give the robot file, or --board FILE.svg to print the board.")
    robot_file = hardware.RobotFile.read(file)
    names = [entry.name for entry in robot_file.cameras]
    if camera is None and len(names) != 1:
        raise InputError(f"Name one of the file's cameras with --camera: {', '.join(names) or 'it has none'}.")
    with hardware.RemoteRobot(robot, keys=keys) as remote:
        question = "The hand will tilt by 20°, twist by 30° and move up to 20 cm each way. Is there room?"
        if not (yes or confirm(question)):
            return
        result = hardware.calibrate(remote, robot_file, camera or names[0], square=square, tell=say)
    # The position is in metres, in the arm's base frame, or for the wrist camera in the tool frame.
    position = [round(coordinate, 4) for coordinate in result.position]
    say(
        f"From {result.pictures} pictures, it is at {position}, to "
        f"{1000 * result.position_error:.1f} mm and {math.degrees(result.angle_error):.2f}° (standard errors). "
        f"The corners fit to {result.pixel_error:.2f} pixels.",
        "bold",
    )


def _write_board(path: Path, svg: str) -> None:
    if path.suffix.lower() != ".svg":
        raise InputError(f"--board takes the name of an SVG file, such as board.svg; got {path}.")
    try:
        path.write_text(svg)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
    say(f"Wrote {path}. Print it at 100%, glue it to something flat, and measure a square.")
