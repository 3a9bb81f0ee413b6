"""This module reads out of a simulation what a record keeps of its true state: snapshots, and the motion.

A snapshot is the state between two turns of the agent's code. Lengths are in metres, and positions are in the base
frame of the first arm. A "thing" is an object of the scene, and the rig is the layout of its arms and cameras.
"""

import numpy as np

from capgym.env import CodeEnv
from capgym.records.motion import RecordedMotion
from capgym.records.snapshots import Condition, HandFacts, Snapshot, ThingFacts
from capgym.robots.camera import Frame
from capgym.robots.pose import Array, Triple, norm
from capgym.robots.rig import Rig
from capgym.tasks.author_errors import author_errors
from capgym.tasks.goals import Predicate
from capgym.tasks.state import HandState, PrivilegedState, ThingState
from capgym.tasks.world import World

DECIMALS = 4
"""A snapshot keeps lengths to a tenth of a millimetre."""
MAX_DISTANCE = 1000.0
"""A user's predicate may give an infinite distance, which JSON cannot hold, so it is cut to this many metres."""


def recorded_motion(world: World) -> RecordedMotion:
    """Return the motion of the world's scene from the start of its episode until now."""
    # The motion is one row of MuJoCo's `qpos` for each recorded frame. The spill is the set of spots that a wiping task
    # wants cleaned, and is empty in other tasks. `wiped_at` is the simulated second when each was wiped, or infinity.
    return RecordedMotion(world.motion(), world.spill.wiped_at)


def take_snapshot(env: CodeEnv, success: bool, progress: float) -> Snapshot:
    """Return the true state of the env's scene and goal as they are now, with the env's verdict on them."""
    world = env.world
    rig = world.scene.rig
    goal = world.goal
    state = env.privileged_state()
    in_view = _things_in_view(state, rig, env.options.image_size)
    # A predicate may be the task author's own code, whose exceptions are reported as mistakes in the task.
    with author_errors(world.task):
        # The agenda holds the predicates of the goal's present stage.
        due_ids = {id(predicate) for predicate in goal.agenda}
        conditions = [_condition(predicate, state, id(predicate) in due_ids) for predicate in goal.predicates]
    return Snapshot(
        turns_left=env.options.turns - env.turn,
        seconds_left=round(env.options.sim_seconds - state.time, 2),
        success=success,
        progress=round(progress, DECIMALS),
        rule_broken=any(rule.broken for rule in goal.rules),
        # This is the least and the greatest horizontal distance from its base at which the arm can work.
        reach=rig.arms[0].model.reach,
        # This is how far the table has been moved up from z = 0 to match a user's robot.
        table_rise=state.table_rise,
        hands=[_hand_facts(hand) for hand in state.hands],
        things={name: _thing_facts(thing, name in in_view) for name, thing in state.things.items()},
        conditions=conditions,
    )


def _things_in_view(state: PrivilegedState, rig: Rig, image_size: int) -> set[str]:
    """Return the names of the objects whose centres lie in the main picture, or all if no camera is fixed."""
    if not rig.cameras or not state.things:
        return set(state.things)
    camera = rig.cameras[0]
    intrinsics = rig.intrinsics(camera.name, image_size)
    # Projecting points needs only the camera's geometry, so no picture is drawn.
    frame = Frame(rgb=np.empty(0), depth=np.empty(0), intrinsics=intrinsics, pose=camera.pose)
    centres = np.array([thing.position for thing in state.things.values()])
    in_view = set()
    for name, (u, v, depth) in zip(state.things, frame.project(centres).tolist(), strict=True):
        if depth > 0 and 0 <= u < intrinsics.width and 0 <= v < intrinsics.height:
            in_view.add(name)
    return in_view


def _hand_facts(hand: HandState) -> HandFacts:
    """Return a hand's position, the gap between its fingers, and the size of the force on it in newtons."""
    return HandFacts(_rounded(hand.pose.position), round(hand.width, DECIMALS), round(norm(hand.force), 2))


def _thing_facts(thing: ThingState, in_view: bool) -> ThingFacts:
    # For a quaternion (w, x, y, z), this is the vertical part of the object's own z axis.
    _, x, y, _ = thing.pose.quaternion.tolist()
    upright = 1 - 2 * (x * x + y * y)
    return ThingFacts(
        position=_rounded(thing.position),
        size=_rounded(np.array(thing.thing.size)),
        upright=round(upright, DECIMALS),
        # This is how far a drawer, door or knob is open, from 0 to 1.
        opening=round(thing.opening, DECIMALS),
        fixed=thing.thing.fixed,
        held=bool(thing.held_by),
        touched=bool(thing.touched_by),
        in_view=in_view,
        touching=sorted(thing.touching),
    )


def _condition(predicate: Predicate, state: PrivilegedState, is_due: bool) -> Condition:
    names = [thing.name for thing in predicate.named_things if thing.name in state.things]
    target = predicate.target_position(state)
    return Condition(
        kind=type(predicate).__name__,
        holds=bool(predicate.holds(state)),
        distance=round(min(MAX_DISTANCE, float(predicate.distance(state))), DECIMALS),
        due=is_due,
        thing=names[0] if names else None,
        target=None if target is None else _rounded(target),
    )


def _rounded(vector: Array) -> Triple:
    x, y, z = vector.tolist()
    return round(x, DECIMALS), round(y, DECIMALS), round(z, DECIMALS)
