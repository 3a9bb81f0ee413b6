"""This module turns a snapshot of the simulator's true state into the critic's input, a vector of fixed length.

The critic predicts an episode's chance of success before each turn, which is one piece of code that the robot runs. The
vector names no task and no object, so that one critic serves every task. Its first part describes the episode as a
whole. The rest describes the goal's unmet conditions, such as "the red cube is on the green cube". A task may have any
number of those, so each of their features is pooled into its minimum and its maximum.

Lengths are in metres, in the base frame of the first arm, with x ahead and z up. A "thing" is an object of the scene. A
stored critic depends on the order and the meaning of the features, so any change here needs a new `FORMAT` in
`capgym.train.critic.forest`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capgym.records.snapshots import Condition, Snapshot, ThingFacts
from capgym.robots.pose import Array

# Some features are clipped, since beyond these values they would only tell one task or scene from another.
AMPLE_TURNS = 12
"""More turns to spare than this do not change the chance of success."""
AMPLE_SECONDS = 40.0
"""More simulated seconds to spare than this do not change it either."""
AMPLE_REACH_MARGIN = 0.05
"""An object is easy to reach if it is at least this many metres inside the arm's working range."""
EASY_BEARING = 1.0
"""A place is easy to turn to if it lies within this many radians of straight ahead."""

SECONDS_PER_STEP = 5.0
"""One step of manipulation, which is a pick or a placement, takes roughly this many simulated seconds."""
STEPS_TO_CLEAR_OBJECT = 2
"""An object that lies on top of a needed one has to be picked and then placed elsewhere."""
CONDITION_FEATURE_COUNT = 14
"""This is the length of the list that `_condition_features` returns."""

_NEUTRAL_OBJECT = ThingFacts(
    position=(0.5, 0.0, 0.0),
    size=(0.0, 0.0, 0.0),
    upright=1.0,
    opening=0.0,
    fixed=True,
    held=False,
    touched=False,
    in_view=True,
    touching=[],
)
"""This stands in for the object of a condition that is about none. It is upright, in view and within reach.

`size` is a bounding box's sides, `opening` how far a drawer or the like is open, and `fixed` means bolted to the table.
"""


@dataclass(frozen=True, eq=False)
class EpisodeFeatures:
    """This is one episode in the form that the critic learns from.

    Attributes:
        features: One row of features for the state before each turn.
        success: Whether the episode ended in success.
    """

    features: Array
    success: bool

    @classmethod
    def of(cls, snapshots: Sequence[Snapshot], success: bool) -> "EpisodeFeatures":
        """Build it from the snapshots at the start and after each turn. An episode with no turn gets one row."""
        snapshots_before_turns = snapshots[:-1] or snapshots
        rows = [snapshot_features(snapshot) for snapshot in snapshots_before_turns]
        return cls(np.array(rows), success)


def snapshot_features(snapshot: Snapshot) -> Array:
    """Return the vector of features of one snapshot, in float32."""
    unmet = [condition for condition in snapshot.conditions if not condition.holds]
    # Once every condition is met, all of them are described.
    described = unmet or snapshot.conditions
    rows = [_condition_features(snapshot, condition) for condition in described]
    if not rows:
        rows = [[0.0] * CONDITION_FEATURE_COUNT]
    table = np.array(rows)
    overall = _overall_features(snapshot, unmet)
    return np.concatenate([overall, table.min(axis=0), table.max(axis=0)]).astype(np.float32)


def _overall_features(snapshot: Snapshot, unmet: list[Condition]) -> list[float]:
    """Describe the goal's progress, the turns and time that are left for it, and the hands."""
    steps_left = sum(_steps_to_meet(snapshot, condition) for condition in unmet)
    spare_turns = snapshot.turns_left - steps_left
    spare_seconds = snapshot.seconds_left - SECONDS_PER_STEP * steps_left
    needed_names = {condition.thing for condition in unmet}
    held_names = [name for name, thing in snapshot.things.items() if thing.held]
    holds_needed_object = any(name in needed_names for name in held_names)
    holds_other_object = any(name not in needed_names for name in held_names)
    # `table_rise` is the height of the table's top above the arm's base.
    lowest_hand_height = min(hand.position[2] for hand in snapshot.hands) - snapshot.table_rise
    return [
        snapshot.success,
        # Something has happened that the goal forbids, so that it can no longer be met.
        snapshot.rule_broken,
        # This is how much of the goal is met, from 0 to 1.
        snapshot.progress,
        len(unmet),
        # In a goal with several stages, a condition is due if it belongs to the present one.
        sum(condition.due for condition in unmet),
        steps_left,
        min(snapshot.turns_left, AMPLE_TURNS),
        min(spare_turns, AMPLE_TURNS),
        min(snapshot.seconds_left, AMPLE_SECONDS),
        min(spare_seconds, AMPLE_SECONDS),
        holds_needed_object,
        holds_other_object,
        # The width is the gap between the fingers, and the force is in newtons.
        min(hand.width for hand in snapshot.hands),
        lowest_hand_height,
        max(hand.force for hand in snapshot.hands),
    ]


def _condition_features(snapshot: Snapshot, condition: Condition) -> list[float]:
    """Describe a condition's object, relative to the nearest hand, to its target and to the arm's reach."""
    thing = _object_of(snapshot, condition)
    x, y, z = thing.position
    # The target is where the object has to go, and is None if the condition names no place.
    target = condition.target or thing.position
    hand_positions = [hand.position for hand in snapshot.hands]
    nearest_hand = min(hand_positions, key=lambda position: math.dist(position, thing.position))

    # These are the least and the greatest distance from its base at which the arm can work.
    min_reach, max_reach = snapshot.reach
    radius = math.hypot(x, y)
    distance_out_of_reach = max(min_reach - radius, radius - max_reach, -AMPLE_REACH_MARGIN)
    object_bearing = abs(math.atan2(y, x))
    target_bearing = abs(math.atan2(target[1], target[0]))
    # This is negative only for an object that has fallen off the table.
    height_below_table = min(z - snapshot.table_rise, 0.0)
    return [
        # This is roughly how far the hand has yet to travel to meet the condition.
        condition.distance,
        math.dist(nearest_hand[:2], (x, y)),
        nearest_hand[2] - z,
        math.dist(target[:2], (x, y)),
        z - target[2],
        distance_out_of_reach,
        max(object_bearing, target_bearing, EASY_BEARING),
        height_below_table,
        # This is the cosine of the object's tilt.
        thing.upright,
        # It lies in the main camera's field of view, even if it is hidden.
        thing.in_view,
        # It is held if a hand has both fingers on it, and touched if the robot has any contact with it.
        thing.held,
        thing.touched,
        # These are the other objects and surfaces that it touches.
        len(thing.touching),
        _count_objects_on_top(snapshot, thing),
    ]


def _steps_to_meet(snapshot: Snapshot, condition: Condition) -> int:
    """Estimate how many picks and placements it takes to meet a condition."""
    thing = _object_of(snapshot, condition)
    steps = 1
    if condition.target is not None and not thing.held:
        # The object has to be picked before it can be placed.
        steps += 1
    return steps + STEPS_TO_CLEAR_OBJECT * _count_objects_on_top(snapshot, thing)


def _count_objects_on_top(snapshot: Snapshot, thing: ThingFacts) -> int:
    """Count the loose objects that touch this one and have their centre above its top."""
    top_height = thing.position[2] + thing.size[2] / 2
    neighbours = [snapshot.things[name] for name in thing.touching if name in snapshot.things]
    return sum(not neighbour.fixed and neighbour.position[2] > top_height for neighbour in neighbours)


def _object_of(snapshot: Snapshot, condition: Condition) -> ThingFacts:
    """Return the state of the object that a condition is about, or a neutral one if it is about none."""
    return snapshot.things.get(condition.thing or "", _NEUTRAL_OBJECT)
