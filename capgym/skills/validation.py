"""This module tests which functions of one successful episode are worth keeping as reusable skills.

The episode's code was written by a model, in pieces called turns, and calls the robot's own functions, the primitives.
Two tests decide, and neither asks a model. First, the episode's code is played again on fresh seeds, which are other
scenes with the same instruction, and it must mostly succeed. That rejects code with one scene's positions written into
it. Second comes an ablation: each function in turn is replaced by a stub that does nothing, and the code must then
fail. That rejects functions that play no part in the success.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from capgym.env import CodeEnv
from capgym.env.toolbox import PrimitiveSource
from capgym.errors import PhysicsError, SkillsError, TaskError
from capgym.records.layout import episode_folder
from capgym.runs import Episode, Results
from capgym.runs.recorded_env import recorded_env
from capgym.skills.definitions import Definition
from capgym.skills.extraction import EpisodeCode
from capgym.skills.library import SkillLibrary

FIRST_FRESH_SEED = 1_000_000
"""The search for fresh seeds begins here, far from the seeds that benchmarks usually play."""
MAX_SEEDS_SEARCHED = 400
"""The search gives up after this many seeds, since few scenes of a task may have the episode's instruction."""
MIN_SUCCESS_RATE = 0.6
"""The episode's code must succeed on this fraction of the fresh seeds."""
MIN_ABLATION_FAILURES = 2
"""Without a function, the code must fail on this many of the seeds on which it succeeded with it."""
MAX_FUNCTIONS = 20
"""Only the last so many functions of an episode are tested, since each test plays several episodes."""
MAX_TURNS = 10_000
"""An env's option `turns` may be no higher than this."""


@dataclass(frozen=True)
class Verdict:
    """This says whether one function of an episode was kept as a skill, and why.

    Attributes:
        function: The function's name.
        task: The task of the episode that defined it.
        seed: That episode's seed.
        kept: Whether it went into the library.
        reason: Why it did or did not, in words for the user.
    """

    function: str
    task: str
    seed: int
    kept: bool
    reason: str


class SkillValidator:
    """This tests the functions of one recorded episode, in envs like the one that it was played in.

    Args:
        run: The benchmark run that the episode belongs to.
        episode: The episode's record.
        primitives: The files of the user's own primitives, in place of those that the record names.
        unconfined: Whether the code runs outside the sandbox, with the user's own rights.
    """

    def __init__(self, run: Results, episode: Episode, primitives: Sequence[PrimitiveSource], unconfined: bool) -> None:
        self._run = run
        self._episode = episode
        self._primitives = primitives
        self._unconfined = unconfined
        # `aids` holds what was added to the episode's env. If it had a library of skills, those are gathered again, so
        # every function is credited to that library's tasks too.
        earlier_tasks = episode.aids.get("skills", {}).get("tasks", ())
        self._source_tasks = {episode.task} | {str(task) for task in earlier_tasks}

    def add_skills_to(self, library: SkillLibrary, seed_count: int) -> Iterator[Verdict]:
        """Test each function on up to `seed_count` fresh seeds, add those that pass, and yield a verdict on each.

        Only the last MAX_FUNCTIONS get a verdict. The library grows as the caller iterates.
        """
        with self._make_env("") as env:
            program = EpisodeCode(episode_code(self._episode), env.primitive_names)
            seeds = self._find_fresh_seeds(env, seed_count)
        closures = {}
        for name in program.functions[-MAX_FUNCTIONS:]:
            try:
                closures[name] = program.closure(name)
            except ValueError as problem:
                yield self._rejection(name, str(problem))
        if closures:
            yield from self._test_functions(program, closures, seeds, library)

    def _test_functions(
        self,
        program: EpisodeCode,
        closures: Mapping[str, Mapping[str, Definition]],
        seeds: Sequence[int],
        library: SkillLibrary,
    ) -> Iterator[Verdict]:
        """Run both tests on the functions that can stand alone. `closures` has the definitions that each one needs."""
        # The functions move from the turns into a library of their own, so that they are tested as they will be used.
        trial_library = SkillLibrary(library.level)
        for name, closure in closures.items():
            trial_library.add(name, closure, self._source_tasks)
        trial_source = trial_library.source()
        turns = program.turns_without(trial_library.definitions)

        with self._make_env(trial_source) as env:
            solved_seeds = [seed for seed in seeds if _succeeds(env, turns, seed)]
        score = f"{len(solved_seeds)} of {len(seeds)} fresh seeds"
        # With fewer solved seeds than MIN_ABLATION_FAILURES, no function could pass the ablation.
        min_solved = max(MIN_SUCCESS_RATE * len(seeds), MIN_ABLATION_FAILURES)
        if len(solved_seeds) < min_solved:
            for name in closures:
                yield self._rejection(name, f"its episode's code succeeds on {score}")
            return

        for name, closure in closures.items():
            conflicting_name = library.conflicting_name(closure)
            if conflicting_name:
                yield self._rejection(name, f"another {conflicting_name} has been kept already")
                continue
            # The stub comes last in the library, and so replaces the function.
            ablated_source = trial_source + closure[name].stub_source
            if self._fails_often_enough(ablated_source, turns, solved_seeds):
                library.add(name, closure, self._source_tasks)
                yield Verdict(name, self._episode.task, self._episode.seed, kept=True, reason=f"it works on {score}")
            else:
                yield self._rejection(name, "the code succeeds without it")

    def _fails_often_enough(self, library_source: str, turns: Sequence[str], seeds: Sequence[int]) -> bool:
        """Return whether the turns fail on MIN_ABLATION_FAILURES of the seeds with this library."""
        failure_count = 0
        with self._make_env(library_source) as env:
            for seed in seeds:
                if not _succeeds(env, turns, seed):
                    failure_count += 1
                if failure_count == MIN_ABLATION_FAILURES:
                    return True
        return False

    def _find_fresh_seeds(self, env: CodeEnv, count: int) -> list[int]:
        """Return up to `count` seeds that the run has not played, whose scenes all differ.

        Each has the episode's instruction, because the episode's code names the objects in that instruction.
        """
        played_seeds = {score.seed for score in self._run.scores}
        # A scene is known by the digest of the simulator's state at its start.
        seen_scenes = {self._episode.state}
        fresh_seeds: list[int] = []
        for seed in range(FIRST_FRESH_SEED, FIRST_FRESH_SEED + MAX_SEEDS_SEARCHED):
            if seed in played_seeds:
                continue
            try:
                observation, _ = env.reset(seed=seed)
            except TaskError:
                # The task cannot build a scene from this seed.
                continue
            if observation["text"] == self._episode.instruction and env.world.digest() not in seen_scenes:
                seen_scenes.add(env.world.digest())
                fresh_seeds.append(seed)
            if len(fresh_seeds) == count:
                break
        return fresh_seeds

    def _make_env(self, library_source: str) -> CodeEnv:
        """Make the episode's env with this library, if any. It has the default perception, so no model is asked."""
        episode = self._episode
        addons = {}
        if library_source:
            addons["skills"] = {"name": "skills", "source": library_source}
        # What remains of a library that the episode was given is played as one more turn.
        turn_limit = min(int(episode.options["turns"]) + 1, MAX_TURNS)
        options = episode.options | {"turns": turn_limit}
        folder = episode_folder(self._run.folder, episode.task, episode.seed)
        changed_episode = msgspec.structs.replace(episode, aids=addons, options=options)
        # With None for the task, the record's own is loaded.
        return recorded_env(changed_episode, folder, None, self._primitives, self._unconfined)

    def _rejection(self, function_name: str, reason: str) -> Verdict:
        return Verdict(function_name, self._episode.task, self._episode.seed, kept=False, reason=reason)


def episode_code(episode: Episode) -> list[str]:
    """Return the code of each turn, after any library that the episode had, so that its skills are gathered again."""
    library_source = str(episode.aids.get("skills", {}).get("source", ""))
    return [library_source] + [turn.code for turn in episode.turns]


def _succeeds(env: CodeEnv, turns: Sequence[str], seed: int) -> bool:
    """Play the turns on one seed, and return whether the task is solved at the end."""
    env.reset(seed=seed)
    success = False
    try:
        for code in turns:
            _, _, terminated, truncated, info = env.step(code)
            success = bool(info["success"])
            if terminated or truncated:
                break
    except (SkillsError, PhysicsError):
        # The library raised as it was loaded, or the simulation became unstable.
        return False
    return success
