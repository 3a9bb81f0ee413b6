"""The code of the expert's turns. It uses the ordinary primitives, and takes every position from them."""

import keyword
import re
from collections.abc import Mapping

from capgym.expert.planning import Move
from capgym.robots.rig import Rig

LOOK = "objects = find_objects()\nprint(objects)"
PUT_DOWN = """\
# Put down what the hand still holds.
move_until_contact([0, 0, -1], distance=0.6)
open_gripper()
move_by([0, 0, 0.08])
home()"""
FINISH = "done()"
_OWN_NAMES = (
    "objects",
    "grasp",
    "spot",
    "target",
    "np",
    "math",
    "home",
    "look",
    "done",
    "wait",
    "show",
    "grasps",
)


def variable(name: str) -> str:
    word = re.sub(r"\W+", "_", name.lower(), flags=re.ASCII).strip("_")
    usable = word.isidentifier() and not keyword.iskeyword(word) and word not in _OWN_NAMES
    return word if usable else f"the_{word or name.encode().hex()}"


def retreat(rig: Rig) -> str:
    lines = ["# Let go, and clear the view to try again."]
    for index, mount in enumerate(rig.arms):
        arm = f"arm={index}" if len(rig.arms) > 1 else ""
        lines += [f"open_gripper({arm})"] if mount.model.hand.gripper else []
        lines += [f"move_by([0, 0, 0.08]{arm and ', '}{arm})", f"home({arm})"]
    return "\n".join(lines)


def pick(move: Move, finders: Mapping[str, str], also: str = "") -> str:
    """`finders` gives, for each thing, the expression that finds it. The target is found before the arm hides it."""
    found = "".join(f"{variable(name)} = {finder}\n" for name, finder in finders.items())
    return f"""\
# Pick up the {in_comment(move.thing)}.
{found}{also}grasp = grasps({variable(move.thing)}.points)[0]
open_gripper(grasp.opening)
if move_to(grasp.position + [0, 0, 0.1], grasp.quaternion).status == "reached":
    move_to(grasp.position, grasp.quaternion)
    print(close_gripper())
    move_by([0, 0, {move.lift:g}])"""


def place(move: Move) -> str:
    thing = variable(move.thing)
    if move.onto is not None:
        support = variable(move.onto)
        spot = f"{support}.position + [0, {(move.aside or (0, 0))[1]:g}, ({support}.size[2] + {thing}.size[2]) / 2]"
    else:
        assert move.aside is not None
        x, y = (
            f"{variable(move.beside or move.thing)}.position[{axis}]{plus(offset)}"
            for axis, offset in enumerate(move.aside)
        )
        spot = f"[{x}, {y}, {thing}.size[2] / 2]"
    return f"""\
{move.heading}
spot = {spot}
target = grasp.position - {thing}.position + spot
if move_to([target[0], target[1], robot_state().position[2]]).status == "reached":
    move_to(target + [0, 0, 0.006], grasp.quaternion)
    print(move_until_contact([0, 0, -1], distance=0.02).status)
    open_gripper(grasp.opening)
    move_by([0, 0, 0.08])
    home()"""


def by_color(color: str) -> str:
    return f'next(o for o in find_objects() if o.color == "{color}")'


def plus(number: float) -> str:
    return f" {'+' if number > 0 else '-'} {abs(number):g}" if number else ""


def in_comment(name: str) -> str:
    return " ".join(name.split())
