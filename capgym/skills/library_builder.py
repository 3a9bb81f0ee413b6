"""This module builds a library of skills from the records of benchmark runs. The command `capgym skills` calls it.

A policy is the model that writes the robot's code. That code calls the robot's own functions, the primitives, of which
there are several sets, or levels. A skill is a function that a policy defined in a successful episode, and that proves
to work on other scenes too. The library is a Python file, which a later run can be given so that its policy can call
those functions.
"""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from capgym.env import Skills
from capgym.env.toolbox import PrimitiveSource
from capgym.errors import InputError
from capgym.runs import Episode, Results, load_results
from capgym.skills.extraction import EpisodeCode
from capgym.skills.library import SkillLibrary
from capgym.skills.validation import MIN_ABLATION_FAILURES, SkillValidator, Verdict, episode_code
from capgym.source_files import Paths, as_list
from capgym.stored import write_atomically

MAX_FRESH_SEEDS = 100
"""An episode's code may be tried on at most this many other scenes. Each may be played again for every function."""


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
    """Test the functions of the runs' successful episodes, write those that pass to a library, and return the verdicts.

    An episode's code is played again on other scenes that have its instruction. A function is kept if the code mostly
    succeeds there, and fails on two or more of those scenes once the function is made to do nothing.

    Args:
        runs: The folders of one or more runs, all with the same level of primitives.
        out: The Python file to write, which must not exist yet. It is written only if a function is kept.
        fresh_seeds: How many other scenes each episode's code is tried on.
        episodes: The most episodes to try, for each task of each run.
        primitives: The files of the user's own primitives, in place of those that the records name.
        unconfined: Whether the code runs outside the sandbox, with the user's own rights.
        watch: A function that is called with each verdict as soon as it is reached.
    """
    if not (MIN_ABLATION_FAILURES <= fresh_seeds <= MAX_FRESH_SEEDS and episodes >= 1):
        raise InputError(
            f"fresh_seeds must be from {MIN_ABLATION_FAILURES} to {MAX_FRESH_SEEDS}, and episodes 1 or more."
        )
    out = Path(out).expanduser()
    if out.exists() or not out.parent.is_dir():
        raise InputError(f"{out} must be a new file, in a folder that exists: one that is there may have been edited.")
    loaded_runs = _load_runs(runs)
    library = SkillLibrary(_common_level(loaded_runs))
    verdicts = []
    for run in loaded_runs:
        for episode in _episodes_to_try(run, episodes):
            validator = SkillValidator(run, episode, primitives, unconfined)
            for verdict in validator.add_skills_to(library, fresh_seeds):
                verdicts.append(verdict)
                watch(verdict)
    if library.definitions:
        # Making a `Skills` checks that an env will accept the file.
        skills = Skills(out.name, library.source())
        write_atomically(out, skills.source.encode())
    return verdicts


def _load_runs(folders: Paths) -> list[Results]:
    """Load the runs, and refuse any whose agent read the simulator's true state, or that was played across a bridge.

    A bridge is the connection to a robot outside capgym's simulator, on which no code can be tried again here.
    """
    runs = [load_results(folder) for folder in as_list(folders)]
    for run in runs:
        if run.setup.privileged or run.setup.robot:
            raise InputError(f"{run.folder} used true state or a bridge. Skills come from a policy's simulated runs.")
    return runs


def _common_level(runs: Sequence[Results]) -> str:
    """Return the level of primitives that all the runs used. A library's functions can call those of only one."""
    levels = {str(run.setup.options["level"]) for run in runs}
    if len(levels) != 1:
        raise InputError("Give one run or more, all with the same level of primitives.")
    return levels.pop()


def _episodes_to_try(run: Results, max_per_task: int) -> Iterator[Episode]:
    """Yield the successful episodes that define a function. Of a task's episodes with equal code, the first will do."""
    # A score is the summary of one episode, and those of a task stand together.
    for task, scores in itertools.groupby(run.scores, lambda score: score.task):
        tried_code: set[tuple[str, ...]] = set()
        for score in scores:
            if score.outcome != "success":
                continue
            episode = run.episode(task, score.seed)
            code = tuple(episode_code(episode))
            # Only the functions' names are wanted here, and those do not depend on the primitives.
            if code in tried_code or not EpisodeCode(code, primitives=()).functions:
                continue
            tried_code.add(code)
            yield episode
            if len(tried_code) == max_per_task:
                break
