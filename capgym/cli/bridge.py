"""`capgym bridge`."""

import gc
import sys
import time
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from capgym.cli.operator import confirm
from capgym.cli.terminal import say
from capgym.errors import InputError
from capgym.hardware.addresses import DEFAULT_ADDRESS

SWITCH_INTERVAL = 0.001
"""Seconds for which another thread may keep the control loop waiting."""
CHECK_LABELS = {True: ("ok  ", ""), False: ("FAIL", "red"), None: ("??  ", "yellow")}

app = typer.Typer(help="Serve an arm over the network, and set it up.", no_args_is_help=True, rich_markup_mode=None)

Robot = Annotated[str, Option("--robot", help="The bridge's address.")]
Keys = Annotated[Path | None, Option(help="This client's folder of keys, or the server's own.")]
Yes = Annotated[bool, Option("--yes", help="Move without asking.")]


@app.command()
def serve(
    file: Annotated[Path | None, Argument(help="The robot's TOML file. A simulated driver needs none.")] = None,
    driver: Annotated[
        str | None, Option(help="sim, pybullet, franka, trossen, so101 or FILE.py:Class, in place of the file's.")
    ] = None,
    task: Annotated[str | None, Option(help="For a simulated driver: the task whose scene it stands in.")] = None,
    seed: Annotated[int | None, Option(min=0, max=2**63 - 1, help="That scene's seed.")] = None,
    bind: Annotated[str, Option(help="Where to listen. Stops come on the next port.")] = DEFAULT_ADDRESS,
    keys: Annotated[Path | None, Option(help="The server's folder of keys. Any address but loopback needs it.")] = None,
) -> None:
    """Serve a robot until Ctrl-C. This does not replace the arm's own emergency stop."""
    from capgym.hardware import RobotFile, Server
    from capgym.robots.rig import limits_in_words

    if driver and ":" in driver:
        driver = str(Path(driver).expanduser().absolute())
    scene = {name: value for name, value in (("task", task), ("seed", seed)) if value is not None}
    robot = (RobotFile.read(file) if file else RobotFile()).with_driver(driver, **scene)
    sys.setswitchinterval(SWITCH_INTERVAL)
    with Server(robot, bind, keys=keys) as server:
        # A full collection of all that has been imported would take several control periods.
        gc.freeze()
        told = server.description
        arms = " and ".join(mount.model.name for mount in told.rig.arms)
        say(f"Serving {'a simulated' if told.simulated else 'the'} {arms} on {server.address}", "bold")
        say(f"{limits_in_words(told.rig)}.")
        for name in told.uncalibrated:
            say(f'The camera "{name}" is not calibrated. See `capgym bridge calibrate --help`.', "yellow")
        try:
            while True:
                time.sleep(0.02)
                while server.log:
                    say(server.log.popleft())
        except KeyboardInterrupt:
            say("Stopping. The arm is left holding its place.")


@app.command()
def keys(
    folder: Annotated[Path, Argument(help="The server's folder of keys.")] = Path("keys"),
    client: Annotated[str, Option(help="The new client's name.")] = "client",
) -> None:
    """Make a client's key and allow it. The first time, make the server's too."""
    from capgym.hardware import make_keys

    own = make_keys(folder, client)
    say(f"Serve with --keys {folder}. Move {own} to the client's machine, and name it there with --keys.")


@app.command()
def stop(
    robot: Robot = DEFAULT_ADDRESS,
    keys: Keys = None,
    clear: Annotated[
        bool, Option("--clear", help="Clear a stop or a fault. With keys, it takes the server's.")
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
        bool, Option("--move", help="Also move each joint a little and the fingers, and test the stops.")
    ] = False,
    out: Annotated[Path, Option(help="The folder for each camera's picture.")] = Path("runs/bridge-check"),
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
    file: Annotated[Path | None, Argument(help="The robot file that the server was started with.")] = None,
    camera: Annotated[str | None, Option(help="The camera's name, if the file has several.")] = None,
    square: Annotated[float, Option(help="The side of the printed board's squares, in metres.")] = 0.03,
    board: Annotated[Path | None, Option(help="Only write the board to this SVG file, to print at 100%.")] = None,
    robot: Robot = DEFAULT_ADDRESS,
    keys: Keys = None,
    yes: Yes = False,
) -> None:
    """Find where a camera is. Fix the board to the hand, or for the wrist camera lay it on the table, in view."""
    import math

    from capgym import hardware
    from capgym.hardware.calibration.board import Board

    pattern = Board(square)
    if board:
        if board.suffix.lower() != ".svg":
            raise InputError(f"--board takes the name of an SVG file, such as board.svg; got {board}.")
        try:
            board.write_text(pattern.svg())
        except OSError as error:
            raise InputError(f"Cannot write {board}: {error.strerror}.") from error
        say(f"Wrote {board}. Print it at 100%, glue it to something flat, and measure a square.")
        return
    if file is None:
        raise InputError("Give the robot file, or --board FILE.svg to print the board.")
    described = hardware.RobotFile.read(file)
    names = [entry.name for entry in described.cameras]
    if camera is None and len(names) != 1:
        raise InputError(f"Name one of the file's cameras with --camera: {', '.join(names) or 'it has none'}.")
    with hardware.RemoteRobot(robot, keys=keys) as remote:
        if not yes and not confirm(
            "The hand will tilt by 20°, twist by 30° and move up to 20 cm each way. Is there room?"
        ):
            return
        found = hardware.calibrate(remote, described, camera or names[0], square=square, tell=say)
    say(
        f"From {found.pictures} pictures, it is at {[round(each, 4) for each in found.position]}, to "
        f"{1000 * found.position_error:.1f} mm and {math.degrees(found.angle_error):.2f}° (standard errors). "
        f"The corners fit to {found.pixel_error:.2f} pixels.",
        "bold",
    )
