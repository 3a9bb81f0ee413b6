"""This module defines the steps of the expert, which its planner chooses and its writer turns into code.

A step names things by their true state, and spots by their true positions. The writer may use those only to choose a
pixel to point at, so no true number reaches the code. Arms are numbered from 0.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from capgym.robots.pose import Array
from capgym.tasks.state import ThingState

Side: TypeAlias = tuple[int, int]
"""A side is a point of the compass, given as the signs of its x and its y."""
NO_SIDE = (0, 0)


@dataclass(frozen=True, eq=False)
class Landmark:
    """This is a spot that a person would point at.

    Attributes:
        name: What the code calls it.
        owners: The names of the things, or "table", whose surface it lies on.
        tolerance: If it is hidden, a visible point within this many metres will do.
        height_tolerance: That point must be within this many metres of its height too.
    """

    name: str
    position: Array
    owners: frozenset[str]
    tolerance: float = 0.015
    height_tolerance: float = 1.0


@dataclass(frozen=True, eq=False)
class Destination:
    """This is where a thing is to be put down.

    Attributes:
        relation: How it is to lie to the anchor. "aside" is on the table, some way from where it stands, and "between"
            is on the table, between the two arms.
        anchor: The thing that it goes on, in or beside.
        position: Roughly where it will be, which the planner uses to choose an arm and to imagine the outcome.
        landmark: The spot to point at, if the anchor as a whole does not say where.
        side: The side to which it goes, which leaves room for others or is the way aside.
        is_lying: Whether it is laid on its side.
    """

    relation: Literal["on", "in", "beside", "aside", "between"]
    anchor: ThingState | None
    position: Array
    landmark: Landmark | None = None
    side: Side = NO_SIDE
    is_lying: bool = False


@dataclass(frozen=True, eq=False)
class Carry:
    """Pick a thing up, and put it down at a destination or else keep it.

    Attributes:
        lift: The metres by which it is lifted at first. It is one of the planner's few constants.
        grip: The part to take it by, if that matters.
        withdraws: Whether the arm then takes it home, out of another arm's way.
        stays_low: Whether it goes straight across at that height, since a planned move might lift it against a rule.
        is_dish: Whether it is as wide and low as a plate, so that the fingers feel their way onto its rim.
    """

    thing: ThingState
    destination: Destination | None
    arm: int
    lift: float
    grip: Landmark | None = None
    withdraws: bool = False
    stays_low: bool = False
    is_dish: bool = False


@dataclass(frozen=True, eq=False)
class Work:
    """Open or shut a fixture's moving part.

    Attributes:
        mechanism: What a person would call it. A "lid" swings about a level hinge, and a "door" about an upright one.
        handle: Where it is held or pushed.
        base: For a drawer a spot on the cabinet behind the handle, and for a door or a lid its hinge.
        is_clockwise: Whether a door or a knob has to turn clockwise, seen from above.
        pushes: Whether it is pushed or hooked with shut fingers, and not held.
    """

    thing: ThingState
    mechanism: Literal["drawer", "door", "lid", "knob", "button"]
    opens: bool
    arm: int
    handle: Landmark
    base: Landmark | None = None
    is_clockwise: bool = False
    pushes: bool = False


@dataclass(frozen=True, eq=False)
class Push:
    """Move a thing a short way over the table without holding it. One that `is_flat` is dragged by its top."""

    thing: ThingState
    destination: Destination
    arm: int
    is_flat: bool


@dataclass(frozen=True, eq=False)
class Insert:
    """Put a peg into a socket that fits it so closely that the hole has to be found by touch."""

    thing: ThingState
    socket: ThingState
    arm: int


@dataclass(frozen=True, eq=False)
class Thread:
    """Lower a thing that has a hole over a peg. It is held at `grip`."""

    thing: ThingState
    peg: ThingState
    arm: int
    grip: Landmark


@dataclass(frozen=True, eq=False)
class StandUp:
    """Stand a lying thing on its foot. The hand tips things sideways, so one that `needs_turning` is only turned."""

    thing: ThingState
    arm: int
    foot: Landmark
    head: Landmark
    needs_turning: bool


@dataclass(frozen=True, eq=False)
class LiftTogether:
    """Lift a thing with two arms, each at its own one of the `grips`."""

    thing: ThingState
    grips: tuple[Landmark, Landmark]
    lift: float


@dataclass(frozen=True, eq=False)
class HandOver:
    """Pass a long thing from one arm to the other. The giver holds it at `grip`, and offers the `far_end`."""

    thing: ThingState
    arm: int
    taker: int
    grip: Landmark
    far_end: Landmark


@dataclass(frozen=True, eq=False)
class Wipe:
    """Wipe the table along a path."""

    path: tuple[Landmark, ...]
    arm: int


@dataclass(frozen=True)
class Raise:
    """Lift what an arm holds higher."""

    arm: int


@dataclass(frozen=True)
class PutDown:
    """Put what an arm holds down where it is."""

    arm: int


Step: TypeAlias = Carry | Work | Push | Insert | Thread | StandUp | LiftTogether | HandOver | Wipe | Raise | PutDown


def name_of(step: Step) -> str:
    """Return a name that is the same for every try at one step."""
    words = [type(step).__name__]
    if not isinstance(step, Wipe | Raise | PutDown):
        words.append(step.thing.thing.name)
    if isinstance(step, Carry) and step.destination:
        words.append(step.destination.relation)
    if isinstance(step, Work):
        words.append("open" if step.opens else "shut")
    if isinstance(step, StandUp):
        words.append("turn" if step.needs_turning else "tip")
    return " ".join(words)
