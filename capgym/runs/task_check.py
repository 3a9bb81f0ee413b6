"""Looking for what would ruin a task as a benchmark."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from capgym.env.code_env import CodeEnv
from capgym.errors import TaskError
from capgym.expert import Expert
from capgym.expert.pointing import pixel_on
from capgym.runs.playing import play
from capgym.tasks.goals import FirstMoment
from capgym.tasks.world import World

START_DRIFT = 0.003
"""Metres that an object may move from its given place as the scene settles."""
IDLE_SECONDS = 2.0
REACH_SLACK = 0.03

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


@dataclass(frozen=True)
class TaskReport:
    problems: dict[str, list[str]]
    """For each check that failed, what it found."""
    skipped: dict[str, str]


def check_task(env: CodeEnv, seeds: Sequence[int]) -> TaskReport:
    """A task that cannot be built at all raises TaskError."""
    problems: dict[str, list[str]] = {}
    skipped: dict[str, str] = {}
    starts = set()
    for seed in seeds:
        _, info = env.reset(seed=seed)
        starts.add(start := (env.world.digest(), env.world.instruction, tuple(env.world.scene.placements.values())))
        found = [*_inspect(env.world), *[("starts unsolved", "the goal holds at reset")] * info["success"]]
        if (
            env.step(f"wait({IDLE_SECONDS})" if env.options.level == "low" else "pass")[4]["success"]
            and not info["success"]
        ):
            found.append(("needs doing", "it succeeds when nothing is done"))
        env.reset(seed=seed)
        if (env.world.digest(), env.world.instruction) != start[:2]:
            found.append(("repeats", "the same seed gave another scene; take all randomness from rng"))
        try:
            found += _try_expert(env, seed, twice=seed == seeds[0])
        except TaskError as beyond:
            skipped["expert solves"] = str(beyond)
        for check, text in found:
            problems.setdefault(check, []).append(f"seed {seed}: {text}")
    if len(starts) == 1 < len(seeds):
        problems["seeds differ"] = [f"all {len(seeds)} seeds give the same scene and instruction"]
    return TaskReport(problems, skipped)


def _inspect(world: World) -> Iterator[tuple[str, str]]:
    rig = world.scene.rig
    if not world.at_rest:
        yield "at rest", "the scene does not come to rest"
    for name, placement in world.scene.placements.items():
        true = world.start[name]
        # LIBERO lets its objects fall into place, and sets far things about as scenery.
        if isinstance(world.goal, FirstMoment) and name not in world.goal.about:
            continue
        if not world.scene.staging and (drift := math.dist(true.position, placement.position)) > START_DRIFT:
            yield "at rest", f'"{name}" moves {drift * 1000:.0f} mm from where it was put'
        distances = ((math.dist(true.position[:2], mount.position[:2]), mount.model.reach) for mount in rig.arms)
        if not placement.out_of_reach and not any(
            low - REACH_SLACK < far < high + REACH_SLACK for far, (low, high) in distances
        ):
            yield "in reach", f'no arm reaches "{name}". If that is on purpose, add it with out_of_reach=True'
        if not placement.hidden and not any(
            pixel_on(world, world.robot.capture(camera), true) for camera in rig.camera_names
        ):
            yield "in view", f'no camera sees "{name}". If that is on purpose, add it with hidden=True'


def _try_expert(env: CodeEnv, seed: int, twice: bool) -> Iterator[tuple[str, str]]:
    episode = play(env, Expert(env), seed)
    if not episode.success:
        yield (
            "expert solves",
            episode.fault or f"the expert got to progress {episode.progress:.2f}; see `capgym run --seed {seed}`",
        )
    if twice:
        again = play(env, Expert(env), seed)
        if [(turn.state, turn.success) for turn in again.turns] != [
            (turn.state, turn.success) for turn in episode.turns
        ]:
            yield "repeats", "the expert's episode went differently the second time"
