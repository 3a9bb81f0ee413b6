"""This module defines `states.json`: a snapshot of the true state at an episode's start and after each turn.

A turn is one piece of the agent's code. The agent never sees these snapshots. They are for training the critic, a model
that predicts from them whether the episode will succeed. Lengths are in metres, and positions are in the base frame of
the first arm.
"""

from pathlib import Path
from typing import TypeAlias

import msgspec

from capgym.stored import read_versioned

FORMAT = 1
STATES_FILE = "states.json"

Triple: TypeAlias = tuple[float, float, float]


class HandFacts(msgspec.Struct):
    """This is one hand's position, the gap between its fingers, and the size of the force on it in newtons."""

    position: Triple
    width: float
    force: float


class ThingFacts(msgspec.Struct):
    """This is the state of one object of the scene.

    Attributes:
        size: The sides of its bounding box, along its own axes.
        upright: The cosine of its tilt, which is 1 when it stands as it was modelled.
        opening: How far its joint is open, from 0 to 1, if it is a fixture such as a drawer.
        fixed: Whether it is bolted to the table.
        held: Whether a hand has both fingers on it.
        touched: Whether the robot touches it at all.
        in_view: Whether its centre is in the main camera's field of view, even if hidden. It is True if no camera is
            fixed.
        touching: The names of the other objects and surfaces that it touches.
    """

    position: Triple
    size: Triple
    upright: float
    opening: float
    fixed: bool
    held: bool
    touched: bool
    in_view: bool
    touching: list[str]


class Condition(msgspec.Struct):
    """This is how one predicate of the goal stands.

    Attributes:
        kind: The name of the predicate's class, such as "On".
        distance: Roughly how far the hand has yet to travel to make it hold.
        due: Whether it belongs to the present stage, in a goal that has several.
        thing: The name of the object that it is about.
        target: Where that object has to go, if the predicate names a place.
    """

    kind: str
    holds: bool
    distance: float
    due: bool
    thing: str | None
    target: Triple | None


class Snapshot(msgspec.Struct, kw_only=True):
    """This is the true state of the scene and the goal between two turns.

    Attributes:
        seconds_left: The simulated time that the episode has left.
        progress: How much of the task is done, from 0 to 1.
        rule_broken: Whether something has happened that the goal forbids, so that it can no longer be met.
        reach: The nearest and the farthest horizontal distance from its base at which the first arm can work.
        table_rise: How far the table has been moved up from z = 0 to match a user's robot.
    """

    turns_left: int
    seconds_left: float
    success: bool
    progress: float
    rule_broken: bool
    reach: tuple[float, float]
    table_rise: float = 0.0
    hands: list[HandFacts]
    things: dict[str, ThingFacts]
    conditions: list[Condition]


class States(msgspec.Struct, kw_only=True):
    """This is the whole of `states.json`, where the list of snapshots has the key "moments"."""

    format: int = FORMAT
    snapshots: list[Snapshot] = msgspec.field(name="moments")


def read_snapshots(folder: Path) -> list[Snapshot]:
    """Read the snapshots in an episode's folder."""
    return read_versioned(folder / STATES_FILE, States, FORMAT).snapshots
