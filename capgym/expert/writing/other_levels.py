"""This module writes the turns that carry a thing with the high-level primitives, and with the brief ones.

Those take names or numbers where the low-level ones take pixels, and can do nothing but pick up and put down.
"""

from collections.abc import Mapping
from dataclasses import replace

from capgym.expert.planning.carries import ASIDE_DISTANCE
from capgym.expert.steps import Carry, Destination
from capgym.expert.writing.carrying import SHARING_DISTANCE, heading, offset
from capgym.expert.writing.names import in_comment, variable
from capgym.tasks.scene import TABLE
from capgym.tasks.state import PrivilegedState

HIGH_LEVEL_RETREAT = "# Let go, and clear the view to try again.\nopen_gripper()\nhome_pose()"
CARRYING_HEIGHT = 0.15
"""These primitives find no way round things, so a thing is carried this many metres above both its places."""


def high_level_carry(step: Carry, state: PrivilegedState) -> list[str]:
    """Return the turns that pick a thing up by its name, and put it down."""
    destination = step.destination
    things = [step.thing, *([destination.anchor] if destination and destination.anchor else [])]
    names = [each.thing.name for each in things]
    lines = [f"{variable(name)}, _, {variable(name)}_size = get_object_pose({name!r}, True)\n" for name in names]
    if destination:
        others = [name for name, each in state.things.items() if name not in names and TABLE in each.touching]
        lines.append(_finding_spot(destination, list(map(variable, names)), others, state.table_rise) + "\n")
    picking = f"""\
# Pick up the {in_comment(names[0])}.
{"".join(lines)}grasp, turn = sample_grasp_pose({names[0]!r})
if goto_pose(grasp, turn, z_approach=0.1):
    print(close_gripper())
    goto_pose(grasp + [0, 0, {CARRYING_HEIGHT if destination else step.lift:g}], turn)"""
    if destination is None:
        return [picking]
    return [
        picking,
        f"""\
{heading(destination)}
target = grasp - {variable(names[0])} + spot + [0, 0, 0.002]
if goto_pose([target[0], target[1], max(grasp[2], target[2] - 0.1) + {CARRYING_HEIGHT:g}], turn):
    print(goto_pose(target, turn).status)
    open_gripper()
    goto_pose(target + [0, 0, 0.08], turn)
    home_pose()""",
    ]


def brief_carry(step: Carry, numbers: Mapping[str, int]) -> str:
    """Return the turn that carries a thing by its number in the printed list."""
    destination = step.destination
    things = [step.thing, *([destination.anchor] if destination and destination.anchor else [])]
    first, *others = (numbers[each.thing.name] for each in things)
    call = f"lift({first})"
    if destination and others:
        call = f"put({first}, {'on' if destination.relation == 'on' else 'near'}={others[0]})"
    elif destination:
        call = f"put({first})"
    # A small model can copy a number from a comment that quotes the list long before it can look one up unaided.
    quoted = ", ".join(f"{each.thing.color}={numbers[each.thing.name]}" for each in things)
    return f"# {quoted}\n{call}"


def _finding_spot(destination: Destination, variables: list[str], others: list[str], table: float) -> str:
    """Return the lines that set `spot` to where a thing's centre goes.

    Args:
        variables: The thing's own, and then the anchor's.
        others: The names of what else stands on the table.
        table: The height of its top, which the prompt states.
    """
    thing = variables[0]
    anchor = variables[-1]
    if destination.relation == "on":
        aside = f" + {offset(destination, SHARING_DISTANCE)}" if any(destination.side) else ""
        return f"spot = {anchor} + [0, 0, ({anchor}_size[2] + {thing}_size[2]) / 2]{aside}"
    standing = f"{anchor} * [1, 1, 0] + [0, 0, {thing}_size[2] / 2{f' + {table:g}' if table else ''}]"
    distance = f"{ASIDE_DISTANCE:g}"
    if destination.relation == "beside":
        distance = f"((max({thing}_size) + max({anchor}_size)) / 2 + 0.03)"
    x, y = destination.side
    sides = [(x, y), (-x, -y), (y, -x), (-y, x)]
    return f"""\
sides = np.array([{", ".join(offset(replace(destination, side=side), 1) for side in sides)}])
others = [get_object_pose(name)[0] for name in {others}]
spots = {standing} + {distance} * sides
spot = max(spots, key=lambda spot: min([0.1] + [math.dist(spot, other) for other in others]))"""
