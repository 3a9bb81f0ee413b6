"""Trying an episode's functions on fresh seeds, and writing those that work to a library."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from capgym.env import CodeEnv, Skills
from capgym.env.skills import FORMAT, HELPER
from capgym.env.toolbox import PrimitiveSource
from capgym.errors import InputError, PhysicsError, SkillsError, TaskError
from capgym.records.layout import episode_folder
from capgym.runs import Episode, Results, load_results
from capgym.runs.recorded_env import recorded_env
from capgym.skills.extraction import Definition, Program
from capgym.source_files import Paths, as_list
from capgym.stored import write_atomically

FIRST_SEED, SEEDS_SEARCHED = 1_000_000, 400
MOSTLY, NEEDED = 0.6, 2
"""The share of fresh seeds on which the episode's code must succeed, and on how many it must need the function."""
MAX_FUNCTIONS = 20
"""Of one episode."""


@dataclass(frozen=True)
class Verdict:
    function: str
    task: str
    seed: int
    kept: bool
    reason: str


@dataclass
class _Library:
    level: str
    definitions: dict[str, Definition] = field(default_factory=dict)
    tasks: dict[str, set[str]] = field(default_factory=dict)

    def clash(self, closure: Mapping[str, Definition]) -> str | None:
        return next(
            (name for name, each in closure.items() if self.definitions.get(name, each).meaning != each.meaning), None
        )

    def add(self, function: str, closure: Mapping[str, Definition], tasks: Iterable[str]) -> None:
        self.definitions = {**self.definitions, **closure, **self.definitions}
        self.tasks.setdefault(function, set()).update(" ".join(task.split()) for task in tasks)

    def source(self) -> str:
        head = "# Skills for capgym. Edit them as you like: they run only in its sandbox.\n"
        head += f"# Format: {FORMAT}\n# Level: {self.level}\n"
        plain = [each.source for each in self.definitions.values() if not each.is_function]
        head += "".join(f"\n{line}" for line in sorted(plain, key=lambda line: ("import " not in line, line)))
        functions = (
            (f"# From: {', '.join(sorted(self.tasks[name]))}" if name in self.tasks else HELPER) + f"\n{each.source}"
            for name, each in self.definitions.items()
            if each.is_function
        )
        return "\n\n\n".join([head.rstrip(), *functions]) + "\n"


def gather_skills(
    runs: Paths,
    out: str | os.PathLike[str],
    *,
    fresh_seeds: int = 5,
    episodes: int = 10,
    primitives: Sequence[PrimitiveSource] = (),
    unconfined: bool = False,
    watch: Callable[[Verdict], None] = lambda verdict: None,
) -> list[Verdict]:
    """From up to `episodes` successes of each task in each run. The new file `out` is written if any is kept.

    An episode's code is played again on `fresh_seeds` other scenes that have its instruction. A function is kept if
    that mostly succeeds, and fails on two or more of those scenes once the function is made to do nothing.
    """
    if not (NEEDED <= fresh_seeds <= 100 and episodes >= 1):
        raise InputError(f"fresh_seeds must be from {NEEDED} to 100, and episodes 1 or more.")
    if (out := Path(out).expanduser()).exists() or not out.parent.is_dir():
        raise InputError(f"{out} must be a new file, in a folder that exists: one that is there may have been edited.")
    loaded = [load_results(run) for run in as_list(runs)]
    for run in loaded:
        if run.setup.privileged or run.setup.robot:
            raise InputError(f"{run.folder} used true state or a bridge. Skills come from a policy's simulated runs.")
    if len(levels := {str(run.setup.options["level"]) for run in loaded}) != 1:
        raise InputError("Give one run or more, all with the same level of primitives.")
    library, verdicts = _Library(levels.pop()), []
    for run in loaded:
        for episode in _with_functions(run, episodes):
            for verdict in _Trial(run, episode, primitives, unconfined).verdicts(library, fresh_seeds):
                verdicts.append(verdict)
                watch(verdict)
    if library.definitions:
        write_atomically(out, Skills(out.name, library.source()).source.encode())
    return verdicts


def _with_functions(run: Results, most: int) -> Iterator[Episode]:
    for task, scores in itertools.groupby(run.scores, lambda score: score.task):
        won = (run.episode(task, score.seed) for score in scores if score.outcome == "success")
        different: dict[tuple[str, ...], Episode] = {}
        for episode in (each for each in won if Program(_code(each), ()).functions):
            if different.setdefault(tuple(_code(episode)), episode) is episode:
                yield episode
            if len(different) == most:
                break


def _code(episode: Episode) -> list[str]:
    """A library that it had comes first, so that what was used of that is gathered again."""
    return [str(episode.aids.get("skills", {}).get("source", "")), *(turn.code for turn in episode.turns)]


class _Trial:
    def __init__(self, run: Results, episode: Episode, primitives: Sequence[PrimitiveSource], unconfined: bool) -> None:
        self._run, self._episode, self._primitives, self._unconfined = run, episode, primitives, unconfined

    def verdicts(self, library: _Library, count: int) -> Iterator[Verdict]:
        episode, closures = self._episode, {}
        tasks = {episode.task, *map(str, episode.aids.get("skills", {}).get("tasks", ()))}

        def verdict(name: str, kept: bool, reason: object) -> Verdict:
            return Verdict(name, episode.task, episode.seed, kept, str(reason))

        with self._env("") as env:
            program = Program(_code(episode), env.primitive_names)
            seeds = list(itertools.islice(self._fresh_seeds(env), count))
        for name in program.functions[-MAX_FUNCTIONS:]:
            try:
                closures[name] = program.closure(name)
            except ValueError as problem:
                yield verdict(name, False, problem)
        if not closures:
            return
        trial = _Library(library.level)
        for name, closure in closures.items():
            trial.add(name, closure, tasks)
        source, turns = trial.source(), program.without(trial.definitions)
        won = [seed for seed, success in self._play(source, turns, seeds) if success]
        record = f"{len(won)} of {len(seeds)} fresh seeds"
        for name, closure in closures.items():
            if len(won) < max(MOSTLY * len(seeds), NEEDED):
                yield verdict(name, False, f"its episode's code succeeds on {record}")
            elif clash := library.clash(closure):
                yield verdict(name, False, f"another {clash} has been kept already")
            else:
                hollow = self._play(source + closure[name].hollowed, turns, won)
                if kept := len(list(itertools.islice((1 for _, success in hollow if not success), NEEDED))) == NEEDED:
                    library.add(name, closure, tasks)
                yield verdict(name, kept, f"it works on {record}" if kept else "the code succeeds without it")

    def _fresh_seeds(self, env: CodeEnv) -> Iterator[int]:
        """With the episode's instruction, since its code names that one's objects, and each with another scene."""
        played, starts = {score.seed for score in self._run.scores}, {self._episode.state}
        for seed in (each for each in range(FIRST_SEED, FIRST_SEED + SEEDS_SEARCHED) if each not in played):
            try:
                instruction = env.reset(seed=seed)[0]["text"]
            except TaskError:
                continue
            if instruction == self._episode.instruction and env.world.digest() not in starts:
                starts.add(env.world.digest())
                yield seed

    def _play(self, library: str, turns: Sequence[str], seeds: Sequence[int]) -> Iterator[tuple[int, bool]]:
        with self._env(library) as env:
            for seed in seeds:
                env.reset(seed=seed)
                success = over = False
                try:
                    for code in turns:
                        if not over:
                            _, _, terminated, truncated, info = env.step(code)
                            success, over = info["success"], terminated or truncated
                except (SkillsError, PhysicsError):
                    success = False
                yield seed, success

    def _env(self, library: str) -> CodeEnv:
        """With the default perception, since no outside model is asked."""
        episode, aids = self._episode, {"skills": {"name": "skills", "source": library}} if library else {}
        options = episode.options | {"turns": min(int(episode.options["turns"]) + 1, 10_000)}
        folder = episode_folder(self._run.folder, episode.task, episode.seed)
        changed = msgspec.structs.replace(episode, aids=aids, options=options)
        return recorded_env(changed, folder, None, self._primitives, self._unconfined)
