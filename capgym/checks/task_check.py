"""This module looks for mistakes that would ruin a task as a benchmark, such as a goal that holds from the start.

A task builds a scene and a goal from a seed. The expert is a scripted agent that reads the simulator's true state, and
a turn is one piece of an agent's code. The rig is the layout of the scene's arms and cameras.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from capgym.env.code_env import CodeEnv
from capgym.errors import TaskError
from capgym.expert import Expert
from capgym.expert.pointing import pixel_on
from capgym.records.episode import Episode
from capgym.robots.pose import Array
from capgym.robots.rig import Rig
from capgym.runs.single_run import play
from capgym.tasks.goals import FirstMoment
from capgym.tasks.world import World

MAX_START_DRIFT = 0.003
"""An object may move this many metres from its given place while the scene settles."""
IDLE_SECONDS = 2.0
"""The robot does nothing for this long, to see whether the task solves itself, which fails "needs doing"."""
REACH_TOLERANCE = 0.03
"""An object may lie this many metres outside an arm's stated reach."""

CHECKS = (
    "starts unsolved",
    "needs doing",
    "at rest",
    "in reach",
    "in view",
    "seeds differ",
    "repeats",
    "expert solves",
)
"""These are the names of the checks, in the order in which they are reported."""


@dataclass(frozen=True)
class TaskReport:
    """This is what checking a task has found.

    A check that is in neither dictionary has found nothing wrong. A seed that fails "starts unsolved" is not held
    against "needs doing" as well.

    Attributes:
        problems: For each check that failed, what it found on each seed.
        skipped: For each check that could not be made, the reason.
    """

    problems: dict[str, list[str]]
    skipped: dict[str, str]


class _Problem(NamedTuple):
    """This is the name of a check that failed on one seed, and what it found."""

    check: str
    text: str


def check_task(env: CodeEnv, seeds: Sequence[int]) -> TaskReport:
    """Run every check on the env's task, for each of the seeds. A task that cannot be built raises TaskError."""
    report = TaskReport(problems={}, skipped={})
    distinct_starts = set()
    for seed in seeds:
        _, info = env.reset(seed=seed)
        # The digest is a hash of the simulator's state, such as positions and velocities.
        start = (env.world.digest(), env.world.instruction)
        # The placements also describe the objects, so seeds that change only an object's colour count as different.
        distinct_starts.add((start, tuple(env.world.scene.placements.values())))
        problems = list(_check_scene(env.world))
        succeeds_idle = _succeeds_idle(env)
        if info["success"]:
            problems.append(_Problem("starts unsolved", "the goal holds at reset"))
        elif succeeds_idle:
            problems.append(_Problem("needs doing", "it succeeds when nothing is done"))
        env.reset(seed=seed)
        if (env.world.digest(), env.world.instruction) != start:
            problems.append(_Problem("repeats", "the same seed gave another scene; take all randomness from rng"))
        try:
            problems += _check_with_expert(env, seed, plays_twice=seed == seeds[0])
        except TaskError as error:
            # The expert cannot plan for every goal that a user may write.
            report.skipped["expert solves"] = str(error)
        for problem in problems:
            report.problems.setdefault(problem.check, []).append(f"seed {seed}: {problem.text}")
    if len(seeds) == 1:
        report.skipped["seeds differ"] = "it needs two seeds or more"
    elif len(distinct_starts) == 1:
        report.problems["seeds differ"] = [f"all {len(seeds)} seeds give the same scene and instruction"]
    return report


def _succeeds_idle(env: CodeEnv) -> bool:
    """Play a turn in which the robot does nothing, and return whether the goal holds afterwards."""
    # Only the low-level set of functions for the agent's code has `wait`. With another, the scene just settles.
    code = f"wait({IDLE_SECONDS})" if env.options.level == "low" else "pass"
    *_, info = env.step(code)
    return bool(info["success"])


def _check_scene(world: World) -> Iterator[_Problem]:
    """Check that the scene starts at rest, with each object where it was put, within reach and in view."""
    rig = world.scene.rig
    if not world.at_rest:
        yield _Problem("at rest", "the scene does not come to rest")
    goal_names = {thing.name for predicate in world.goal.predicates for thing in predicate.named_things}
    for name, placement in world.scene.placements.items():
        # LIBERO's tasks, whose goals count at the first moment they hold, have objects as mere scenery, some far away.
        if isinstance(world.goal, FirstMoment) and name not in goal_names:
            continue
        thing = world.start[name]
        drift = math.dist(thing.position, placement.position)
        # Some scenes start their objects in the air and let them fall into place, so drift says nothing there.
        if drift > MAX_START_DRIFT and not world.compiled.drops_objects:
            yield _Problem("at rest", f'"{name}" moves {drift * 1000:.0f} mm from where it was put')
        if not placement.out_of_reach and not _is_in_reach(rig, thing.position):
            yield _Problem("in reach", f'no arm reaches "{name}". If that is on purpose, add it with out_of_reach=True')
        frames = (world.robot.capture(camera) for camera in rig.camera_names)
        if not placement.hidden and not any(pixel_on(world, frame, thing) for frame in frames):
            yield _Problem("in view", f'no camera sees "{name}". If that is on purpose, add it with hidden=True')


def _is_in_reach(rig: Rig, position: Array) -> bool:
    """Return whether a position, seen from above, lies within the ring that some arm can work in."""
    for mount in rig.arms:
        nearest, farthest = mount.model.reach
        distance = math.dist(position[:2], mount.position[:2])
        if nearest - REACH_TOLERANCE < distance < farthest + REACH_TOLERANCE:
            return True
    return False


def _check_with_expert(env: CodeEnv, seed: int, plays_twice: bool) -> Iterator[_Problem]:
    """Check that the scripted expert solves the seed, and if it `plays_twice`, that both times go alike."""
    episode = play(env, Expert(env), seed)
    if not episode.success:
        shortfall = f"the expert got to progress {episode.progress:.2f}; see `capgym run --seed {seed}`"
        yield _Problem("expert solves", episode.fault or shortfall)
    if plays_twice:
        repetition = play(env, Expert(env), seed)
        if _turn_results(repetition) != _turn_results(episode):
            yield _Problem("repeats", "the expert's episode went differently the second time")


def _turn_results(episode: Episode) -> list[tuple[str | None, bool | None]]:
    """Return, for each turn, the digest of the simulator's state after it and whether the task had then succeeded."""
    return [(turn.state, turn.success) for turn in episode.turns]
