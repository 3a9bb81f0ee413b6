"""The order in which a goal's predicates are brought about."""

from collections.abc import Sequence

from capgym.errors import TaskError
from capgym.expert.geometric.steps import GEOMETRIC
from capgym.expert.planning import things_named
from capgym.tasks.goals import Goal, Predicate
from capgym.tasks.joint_predicates import Closed, Open, Pressed, TurnedOn
from capgym.tasks.predicates import Around, Held, In, Lifted, Near, On, Upright, Wiped

ORDER = (Upright, On, In, Near, Around, Wiped, Closed, Open, TurnedOn, Pressed, Held, Lifted)
"""Things move first, and a drawer is opened as that needs. Last comes what has to stay in the hand."""
PLACING = (On, In, Near, Around)


def is_plain(predicate: Predicate) -> bool:
    """Whether picking up and putting down with any one arm achieves it."""
    if isinstance(predicate, Held):
        return predicate.arm is None and predicate.by is None
    return isinstance(predicate, On | Near) or (isinstance(predicate, Lifted) and predicate.arms == 1)


def require_standard(predicates: Sequence[Predicate]) -> None:
    for predicate in predicates:
        if not isinstance(predicate, ORDER + GEOMETRIC):
            raise TaskError(
                f"The expert cannot plan for {type(predicate).__name__}. Give the task a `solution` or an "
                "`expert_turn`, or play it with a program or a model."
            )


def ordered_agenda(goal: Goal) -> list[Predicate]:
    """What a thing is put on, in or beside comes to its own place first."""
    # Being near goes both ways, so it is the loose one that moves.
    agenda = [Near(p.other, p.thing, p.within) if isinstance(p, Near) and p.thing.fixed else p for p in goal.agenda]
    anchors = {each.thing.name: things_named([each])[1].name for each in agenda if isinstance(each, PLACING)}

    def rank(predicate: Predicate) -> tuple[int, int, int]:
        kind, depth = [isinstance(predicate, each) for each in ORDER].index(True), 0
        if not isinstance(predicate, PLACING):
            return kind, 0, 0
        name = predicate.thing.name
        while name in anchors and depth <= len(anchors):
            name, depth = anchors[name], depth + 1
        return ORDER.index(PLACING[0]), depth, kind

    return sorted((each for each in agenda if isinstance(each, ORDER)), key=rank)
