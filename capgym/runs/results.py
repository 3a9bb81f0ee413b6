"""A run's results: one score an episode, and their tallies."""

import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from capgym.errors import InputError, unknown_name
from capgym.runs.episode import CAUSES, EPISODE_FILE, EPISODES, Cause, Episode, Outcome, episode_folder, load_episode
from capgym.runs.setup import Plan, Setup, read_plan
from capgym.runs.splits import Seeds, overlap
from capgym.runs.statistics import wilson
from capgym.tasks.catalogue import PORTS
from capgym.tasks.libero import suites as libero


class Score(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """One episode, in brief."""

    task: str
    seed: int
    outcome: Outcome
    success_at_rest: bool
    progress: float
    turns: int
    input_tokens: int
    output_tokens: int
    """Both count every call of a model, and tries that ended in an error too."""
    uncounted_calls: int
    """Those whose server reported no usage."""
    sim_seconds: float
    wall_seconds: float
    ending: str
    cause: Cause | None
    cause_turn: int | None
    detail: str
    """Of the failure's cause, or of the error."""
    tries: int
    start_state: str | None
    end_state: str | None
    """Digests of the simulator at the start and at the end."""
    scene_digest: str = ""
    retries: int = 0
    """How often it went on after a fault, or sent a request again."""
    shortened: bool = False

    @property
    def is_judged(self) -> bool:
        return self.outcome in ("success", "failure")

    @classmethod
    def of(cls, episode: Episode) -> "Score":
        usages = [episode.usage, *(attempt.usage for attempt in episode.attempts)]
        failure, last = episode.failure, episode.turns[-1] if episode.turns else None
        return cls(
            task=sys.intern(episode.task),
            seed=episode.seed,
            outcome=episode.outcome,
            success_at_rest=bool(episode.success_at_rest),
            progress=episode.progress,
            turns=len(episode.turns),
            input_tokens=sum(usage.input_tokens for usage in usages),
            output_tokens=sum(usage.output_tokens for usage in usages),
            uncounted_calls=episode.usages.count(None),
            sim_seconds=last.time if last else 0.0,
            wall_seconds=episode.wall_seconds,
            ending=episode.ending,
            cause=failure.cause if failure else None,
            cause_turn=failure.turn if failure else None,
            detail=(episode.fault or (failure.detail if failure else ""))[:500],
            tries=len(usages),
            start_state=episode.state,
            end_state=last.state if last else episode.state,
            scene_digest=episode.scene_digest,
            retries=episode.retries + len(episode.attempts),
            shortened=episode.shortened,
        )


class Tally(msgspec.Struct, frozen=True, kw_only=True):
    """Errors and the unjudged count among the `episodes` and in the tokens. They are in no rate and no mean."""

    episodes: int
    successes: int
    failures: int
    errors: int
    unjudged: int
    success_rate: float | None
    success_low: float
    success_high: float
    """Wilson's 95% interval."""
    successes_at_rest: int
    """By our own rule, which differs only for a benchmark that has an official one."""
    mean_progress: float | None
    mean_turns: float | None
    mean_sim_seconds: float | None
    mean_wall_seconds: float | None
    input_tokens: int
    output_tokens: int
    causes: dict[Cause, int]
    retries: int = 0

    @classmethod
    def of(cls, scores: Sequence[Score]) -> "Tally":
        judged = [score for score in scores if score.is_judged]
        successes, causes = sum(score.outcome == "success" for score in judged), Counter(s.cause for s in judged)
        low, high = wilson(successes, len(judged))

        def mean(name: str) -> float | None:
            return sum(getattr(score, name) for score in judged) / len(judged) if judged else None

        return cls(
            episodes=len(scores),
            successes=successes,
            failures=len(judged) - successes,
            errors=sum(score.outcome == "error" for score in scores),
            unjudged=sum(score.outcome == "unjudged" for score in scores),
            success_rate=successes / len(judged) if judged else None,
            success_low=low,
            success_high=high,
            successes_at_rest=sum(score.success_at_rest for score in judged),
            mean_progress=mean("progress"),
            mean_turns=mean("turns"),
            mean_sim_seconds=mean("sim_seconds"),
            mean_wall_seconds=mean("wall_seconds"),
            input_tokens=sum(score.input_tokens for score in scores),
            output_tokens=sum(score.output_tokens for score in scores),
            causes={cause: causes[cause] for cause in CAUSES},
            retries=sum(score.retries for score in scores),
        )


@dataclass(eq=False)
class Results:
    folder: Path
    setup: Setup
    task_digests: dict[str, str]
    """Of each task's data files, and of its code if it is not built in."""
    planned: int = 0
    """Episodes that were asked for."""
    unreadable: dict[Path, str] = field(default_factory=dict)
    """The folder of each record that had to be left out, and what is wrong with it."""
    versions: dict[str, list[str]] = field(default_factory=dict)
    """All that the episodes ran on."""
    repeating: dict[str, int] = field(default_factory=dict)
    """Each task of which two seeds are the same start, with the number of starts that it has."""
    task_versions: dict[str, int] = field(default_factory=dict)
    """Of each task that has been judged."""
    answered_by: dict[str, str] = field(default_factory=dict)
    """For each model that was asked for, the name under which its server answered."""
    longest_reply_seconds: float = 0.0
    """Of the judged episodes."""
    _scores: dict[tuple[str, int], Score] = field(default_factory=dict, repr=False)

    @property
    def scores(self) -> list[Score]:
        """By task, and then by seed."""
        order = {task: place for place, task in enumerate(self.task_digests)}
        return sorted(self._scores.values(), key=lambda score: (order[score.task], score.seed))

    @property
    def tasks(self) -> dict[str, Tally]:
        groups: dict[str, list[Score]] = {}
        for score in self.scores:
            groups.setdefault(score.task, []).append(score)
        return {task: Tally.of(scores) for task, scores in groups.items()}

    @property
    def overall(self) -> Tally:
        """Over all episodes, each with the same weight."""
        return Tally.of(self.scores)

    @property
    def missing(self) -> int:
        """Episodes that were asked for, and have not been played."""
        return max(self.planned - len(self._scores), 0)

    @property
    def notes(self) -> list[str]:
        """What a reader must know of the tasks."""
        suites = {task.partition("/")[0] for task in self.task_digests}
        notes = [
            f"The {suite} tasks are ports from {origin}. Scores are not comparable with its published ones."
            for suite, origin in PORTS.items()
            if suite in suites
        ]
        notes += [f'The server answered for {asked} with "{name}".' for asked, name in self.answered_by.items()]
        if split := self.setup.agent.settings.get("trained_on"):
            with suppress(msgspec.ValidationError):
                notes.append(overlap(msgspec.convert(split, dict[str, Seeds]), self._scores, "the model"))
        if skills := self.setup.aids.get("skills"):
            origins = [task for task in skills.get("tasks", ()) if isinstance(task, str)]
            notes.append(
                f"The skills came from {', '.join(origins) or 'no task that they name'}. Of this run's "
                f"{len(self.task_digests)} tasks, those include {len(set(origins) & set(self.task_digests))}."
            )
        if count := sum(score.uncounted_calls for score in self._scores.values()):
            notes.append(
                f"The tokens leave out {count} calls, for which the server reported no usage. Without that, a "
                "conversation that it cut cannot be noticed."
            )
        if count := sum(score.shortened for score in self._scores.values()):
            notes.append(f"In {count} episodes, text or pictures were left out for the server to take the request.")
        if self.setup.timeout is not None and self.longest_reply_seconds >= self.setup.timeout:
            notes.append(
                "Some replies ran past the timeout and were cut off, so the server's speed bears on the score."
            )
        if count := sum(score.retries for score in self._scores.values()):
            notes.append(f"Retries after faults of the infrastructure: {count}. Each went on from what had failed.")
        if count := sum(score.outcome == "unjudged" for score in self._scores.values()):
            notes.append(f"Unjudged: {count}. Nobody said whether these succeeded, and they are in no rate.")
        if self.has_official_rule:
            notes.append("LIBERO counts the first moment that the goal holds. At rest, it must hold at the end.")
        if self.repeating:
            task, count = next(iter(self.repeating.items()))
            notes.append(
                f"Some seeds repeat a start ({task} has {count}). The intervals take every episode as independent, "
                "so they are too narrow."
            )
        return notes

    @property
    def caveats(self) -> dict[str, str]:
        """For each task whose score does not mean what its instruction suggests, a sentence that says why."""
        return {task: libero.CAVEATS[task] for task in self.task_digests if task in libero.CAVEATS}

    @property
    def has_official_rule(self) -> bool:
        """Whether success at rest is a figure of its own."""
        differs = (score.success_at_rest != (score.outcome == "success") for score in self._scores.values())
        return any(task.partition("/")[0] in libero.SIZES for task in self.task_digests) or any(differs)

    def score(self, task: str, seed: int) -> Score | None:
        return self._scores.get((task, seed))

    def episode(self, task: str, seed: int) -> Episode:
        """The whole record."""
        if task not in self.task_digests:
            raise InputError(f"{self.folder}: {unknown_name('task', task, self.task_digests)}")
        return load_episode(episode_folder(self.folder, task, seed))

    def add(self, episode: Episode) -> Score:
        score = self._scores[sys.intern(episode.task), episode.seed] = Score.of(episode)
        if self.unreadable:
            self.unreadable.pop(episode_folder(self.folder, episode.task, episode.seed), None)
        own_files = [file.sha256[:16] for file in episode.source_files if file.path not in episode.primitive_files]
        self.task_digests.setdefault(episode.task, "".join(own_files) + episode.task_digest)
        if score.is_judged:
            self.task_versions[episode.task] = episode.task_version
            self.answered_by |= episode.answered_by
            self.longest_reply_seconds = max(self.longest_reply_seconds, episode.longest_reply_seconds)
        for name, version in episode.versions.items():
            if version not in (seen := self.versions.setdefault(name, [])):
                seen.append(version)
        return score


def results_of(folder: Path, episode: Episode) -> Results:
    """Of a run of one episode."""
    results = Results(folder, Setup.of(episode), {}, 1)
    results.add(episode)
    return results


def load_results(folder: str | os.PathLike[str]) -> Results:
    """From the records that `bench` or `run` has left in a folder. The run may still be going on."""
    folder = Path(folder).expanduser()
    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    return read_results(folder, read_plan(folder))


def read_results(folder: Path, plan: Plan | None) -> Results:
    results = Results(folder, plan.setup, dict(plan.tasks), sum(map(len, plan.seeds.values()))) if plan else None
    unreadable = {}
    for path in sorted(folder.glob(f"{EPISODES}/*/[0-9]*/")):
        try:
            episode = load_episode(path)
            if episode_folder(folder, episode.task, episode.seed) != path:
                raise InputError(f"{path / EPISODE_FILE} is of {episode.task}, seed {episode.seed}, and is misplaced.")
        except InputError as error:
            unreadable[path] = str(error)
            continue
        results = results or Results(folder, Setup.of(episode), {})
        results.add(episode)
    if results is None:
        raise InputError(next(iter(unreadable.values()), f"{folder} holds no run of `capgym bench` or `capgym run`."))
    results.unreadable, results.repeating = unreadable, plan.repeating if plan else {}
    return results
