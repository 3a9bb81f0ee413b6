"""This module writes the turns that pick a thing up and put it down, with the low-level primitives.

Each function returns a step's turns in order. The lines that find things go in front of the first.
"""

from capgym.expert.planning.carries import ASIDE_DISTANCE
from capgym.expert.steps import NO_SIDE, Carry, Destination
from capgym.expert.writing.finders import Finder
from capgym.expert.writing.names import in_comment
from capgym.primitives.manipulation import FEELING_IN

GO_HOME = "home(planned=True)"
SHARING_DISTANCE = 0.04
"""Things that share a place are aimed this many metres to either side of its middle."""


def carry(step: Carry, finder: Finder, attempt: int) -> list[str]:
    """Return the turn that picks a thing up, unless it is held, and the one that puts it down, if it is to be."""
    name = in_comment(step.thing.thing.name)
    destination = step.destination
    if destination is None:
        held = finder.spot(step.grip) if step.grip else finder.thing(step.thing)
        return [
            f"# Pick up the {name}.\n{pick(held, '', step.lift, attempt, step.is_dish)}"
            + f"\n    {GO_HOME}" * step.withdraws
        ]
    if step.thing.held_by:
        target, definition = _target(destination, "held_object()", finder)
        return [_place(destination, target, definition, step.stays_low)]
    thing = finder.thing(step.thing)
    target, definition = _target(destination, thing, finder)
    # After two tries it no longer asks for a grasp that also fits there, since it may see more once it is close.
    fitting = f", target={target}{_lying(destination)}" if attempt < 2 or destination.is_lying else ""
    return [
        f"# Pick up the {name}.\n{definition}{pick(thing, fitting, step.lift, attempt, step.is_dish)}",
        _place(destination, target, "", step.stays_low),
    ]


def pick(what: str, arguments: str, lift: float, attempt: int, is_dish: bool = False, force: str = "") -> str:
    """Return the lines that take hold of what an expression gives, and lift it. A later try takes another grasp."""
    feeling_in = f"\n    {FEELING_IN}" if is_dish else ""
    return f"""\
options = grasps({what}{arguments}) or grasps({what}, "any"{arguments})
grasp = options[{-1 if attempt % 3 == 2 else 0}]
open_gripper(grasp.opening)
if move_planned(grasp.position, grasp.quaternion):{feeling_in}
    print(close_gripper({force}))
    move_by([0, 0, {lift:g}])"""


def _target(destination: Destination, thing: str, finder: Finder) -> tuple[str, str]:
    """Return the variable that `placements` is to be given, and the line that defines it, if the finder does not."""
    if destination.landmark:
        return finder.spot(destination.landmark), ""
    if destination.relation == "between":
        middle = "(robot_state(arm=0).position + robot_state(arm=1).position) / 2"
        return "spot", f"spot = {middle} * [1, 1, 0]\n"
    if destination.anchor is None:
        return "spot", f"spot = {thing}.position * [1, 1, 0] + {offset(destination, ASIDE_DISTANCE)}\n"
    anchor = finder.thing(destination.anchor)
    if destination.relation == "beside":
        return "spot", f"spot = {anchor}.position * [1, 1, 0]\n"
    return anchor, ""


def _lying(destination: Destination) -> str:
    return ", lying=True" if destination.is_lying else ""


def offset(destination: Destination, distance: float) -> str:
    """Return the list that leads about this far to a destination's side."""
    x, y = destination.side
    length = round(distance * 2 / 3, 2) if x and y else distance
    return f"[{x * length + 0.0:g}, {y * length + 0.0:g}, 0]"


def heading(destination: Destination) -> str:
    """Return the comment that begins the turn which puts a thing down."""
    if destination.anchor is None:
        return "# Put it down on the table."
    return f"# Put it {destination.relation} the {in_comment(destination.anchor.thing.name)}."


def _place(destination: Destination, target: str, definition: str, stays_low: bool) -> str:
    near = ""
    if destination.side != NO_SIDE and destination.relation in ("on", "in"):
        middle = target if destination.landmark else f"{target}.position"
        near = f", near={middle} + {offset(destination, SHARING_DISTANCE)}"
    carrying = "move_planned(place.position, place.quaternion)"
    if stays_low:
        above = "[*place.position[:2], robot_state().position[2]]"
        carrying = f"move_to({above}, place.quaternion) and move_to(place.position)"
    return f"""\
{heading(destination)}
{definition}place = placements({target}{near}{_lying(destination)})[0]
if {carrying}:
    print(move_until_contact([0, 0, -1], distance=0.025).status)
    open_gripper(place.opening)
    {GO_HOME}"""


def put_down() -> str:
    """Return the turn that puts down whatever the hand holds, at the nearest free spot on the table."""
    return f"""\
# Put down what the hand holds.
for place in placements(robot_state().position * [1, 1, 0])[:1]:
    move_planned(place.position, place.quaternion)
print(move_until_contact([0, 0, -1], distance=0.3).status)
open_gripper()
{GO_HOME}"""
