"""The expert's text mode with the brief set. Every choice follows from the goal and from the printed list."""

import re
from collections.abc import Generator

from capgym.expert.ordering import ordered_agenda
from capgym.expert.planning import things_named
from capgym.tasks.goals import Goal, Predicate
from capgym.tasks.predicates import Near, On

MAX_TURNS = 12
_LIST = re.compile(r"^\[(?:see|put)\] (\w+=\d+(?: on \d+)*(?:, .*)?|nothing)$", re.MULTILINE)
_ENTRY = re.compile(r"(\w+)=(\d+)(?: on (\d+))?")


def play_briefly(goal: Goal) -> Generator[str, str, None]:
    code, colors, supports, placed = "see()", list[str](), dict[int, int](), set[str]()
    aim: Predicate | None = None
    for _ in range(MAX_TURNS):
        printed = yield code
        if lists := _LIST.findall(printed):
            entries = _ENTRY.findall(lists[-1])
            colors = [color for color, _, _ in entries]
            supports = {int(number): int(below) for _, number, below in entries if below}
            # The list does not say what is near what.
            placed |= {things_named([aim])[0].name} if aim is not None and "near=" in code else set()
        steps = ((each, _step(each, colors, supports, printed, placed)) for each in ordered_agenda(goal))
        aim, code = next((pair for pair in steps if pair[1]), (None, ""))
        if not code:
            break
    yield "done()"


def _step(predicate: Predicate, colors: list[str], supports: dict[int, int], printed: str, placed: set[str]) -> str:
    """Empty if the predicate seems to hold."""
    things = things_named([predicate])
    if f"holding {things[0].color}" in printed and len(things) == 1:
        return ""
    if any(thing.color not in colors for thing in things):
        return "see()"
    numbers = [colors.index(thing.color) for thing in things]
    if isinstance(predicate, On) and supports.get(numbers[0]) == numbers[1]:
        return ""
    if isinstance(predicate, Near) and things[0].name in placed:
        return ""
    above = {below: number for number, below in supports.items()}
    for number in numbers[: 1 + isinstance(predicate, On)]:
        if number in above:
            while number in above:
                number = above.pop(number)
            return _call("put({})", [number], colors)
    if len(numbers) == 1:
        return _call("lift({})", numbers, colors)
    return _call("put({}, on={})" if isinstance(predicate, On) else "put({}, near={})", numbers, colors)


def _call(template: str, numbers: list[int], colors: list[str]) -> str:
    """A comment first quotes the list. A small model can copy from it long before it can look a number up unaided."""
    return f"# {', '.join(f'{colors[number]}={number}' for number in numbers)}\n{template.format(*numbers)}"
