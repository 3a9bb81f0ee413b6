"""A true state as a vector of one length, whatever the task and however many its objects.

Nothing in it names a task or an object. What differs from condition to condition is pooled over those that are unmet.
"""

import math

import numpy as np

from capgym.records.snapshots import Condition, Snapshot, ThingFacts
from capgym.robots.pose import Array

PLENTY_TURNS, PLENTY_SECONDS = 12, 40.0
"""More than this to spare changes nothing, and would only tell one task from another."""
STEP_SECONDS = 5.0
_NO_THING = ThingFacts((0.5, 0.0, 0.0), (0.0, 0.0, 0.0), 1.0, 0.0, True, False, False, True, [])


def features(moment: Snapshot) -> Array:
    unmet = [each for each in moment.conditions if not each.holds]
    rows = np.array([_of_condition(moment, each) for each in unmet or moment.conditions] or [[0.0] * 14])
    wanted = {each.thing for each in unmet}
    # A loose thing has to be taken and then placed, and so has each that stands on it.
    steps = sum(_steps(moment, each) for each in unmet)
    held = [name for name, thing in moment.things.items() if thing.held]
    overall = [
        moment.success,
        moment.rule_broken,
        moment.progress,
        len(unmet),
        sum(each.due for each in unmet),
        steps,
        min(moment.turns_left, PLENTY_TURNS),
        min(moment.turns_left - steps, PLENTY_TURNS),
        min(moment.seconds_left, PLENTY_SECONDS),
        min(moment.seconds_left - STEP_SECONDS * steps, PLENTY_SECONDS),
        any(name in wanted for name in held),
        any(name not in wanted for name in held),
        min(hand.width for hand in moment.hands),
        min(hand.position[2] for hand in moment.hands) - moment.table_rise,
        max(hand.force for hand in moment.hands),
    ]
    return np.concatenate([overall, rows.min(axis=0), rows.max(axis=0)]).astype(np.float32)


def _of_condition(moment: Snapshot, condition: Condition) -> list[float]:
    thing = moment.things.get(condition.thing or "", _NO_THING)
    (x, y, z), (near, far), target = thing.position, moment.reach, condition.target or thing.position
    hand = min((each.position for each in moment.hands), key=lambda each: math.dist(each, thing.position))
    return [
        condition.distance,
        math.dist(hand[:2], (x, y)),
        hand[2] - z,
        math.dist(target[:2], (x, y)),
        z - target[2],
        max(near - math.hypot(x, y), math.hypot(x, y) - far, -0.05),
        max(abs(math.atan2(y, x)), abs(math.atan2(target[1], target[0])), 1.0),
        min(z - moment.table_rise, 0.0),
        thing.upright,
        thing.in_view,
        thing.held,
        thing.touched,
        len(thing.touching),
        _covering(moment, thing),
    ]


def _covering(moment: Snapshot, thing: ThingFacts) -> int:
    others = (moment.things[name] for name in thing.touching if name in moment.things)
    return sum(not other.fixed and other.position[2] > thing.position[2] + thing.size[2] / 2 for other in others)


def _steps(moment: Snapshot, condition: Condition) -> int:
    thing = moment.things.get(condition.thing or "", _NO_THING)
    return 1 + (condition.target is not None and not thing.held) + 2 * _covering(moment, thing)
