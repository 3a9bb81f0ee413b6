"""This module collects training data, by letting a teacher play a benchmark run.

The teacher is any agent, and by default the scripted expert. It writes the robot's code, one piece in each turn. The
student is the model that will be trained on its episodes. Both successes and failures serve to fit a critic, which
predicts success from the simulator's true state. The successes are also written to `sft.jsonl`, as the conversations
that the student would have had, for supervised fine-tuning (SFT).
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from capgym.agents import FileAgent
from capgym.agents.chat import DEFAULT_PROMPT, MANUAL_PLACEHOLDER
from capgym.agents.conversation import observation_text, picture_label
from capgym.bench.benchmark import Progress, run_benchmark
from capgym.bench.config import BenchmarkConfig
from capgym.errors import InputError
from capgym.expert import Expert
from capgym.records.episode import Episode, Turn
from capgym.records.layout import episode_folder
from capgym.records.manifest import read_manifest
from capgym.records.results import Results
from capgym.records.splits import with_episodes
from capgym.stored import write_atomically
from capgym.tasks.catalogue import HELD_OUT
from capgym.tasks.loader import TaskLike
from capgym.train.card import INTERFACE_OPTIONS, Card
from capgym.train.data.conversations import SFT_FILE
from capgym.train.data.faults import FaultyTeacher
from capgym.workers.job import AgentSource


@dataclass(frozen=True)
class Collected:
    """This is what `collect` has produced.

    Attributes:
        results: The results of all episodes that the teacher played.
        rows: The number of conversations in `sft.jsonl`.
        held_out: The tasks that were played, but are reserved for testing and so left out of the conversations.
    """

    results: Results
    rows: int
    held_out: list[str]


def collect(
    tasks: TaskLike | Iterable[TaskLike],
    seeds: Iterable[int] | None,
    out: str | os.PathLike[str],
    *,
    teacher: AgentSource = Expert,
    student_prompt: str = DEFAULT_PROMPT,
    faults: float = 0.0,
    fatal_faults: float = 0.0,
    **settings: Any,
) -> Collected:
    """Play a benchmark run into the folder `out`, or go on with the one there, and write `sft.jsonl` into it.

    Args:
        tasks: The suites or tasks to play.
        seeds: The seeds on which to play each task, or None for those that `bench` would choose.
        teacher: The agent that plays, or a function that makes one from an env.
        student_prompt: The system prompt of the conversations, in which "{manual}" stands for the env's manual of the
            robot's functions.
        faults: The chance that a turn is spoiled in a way that the teacher can recover from.
        fatal_faults: The chance that a turn is spoiled in a way that loses the episode.
        settings: Any further keyword arguments of `capgym.bench.bench`. Here `video` is off by default.
    """
    watch = settings.pop("watch", _ignore_progress)
    settings.setdefault("video", False)
    config = BenchmarkConfig.of(tasks, seeds, out, teacher, **settings)
    # With this option the code may read the simulator's true state, which the student will not have. The tier S1 is a
    # preset of options that turns it on.
    if config.env.options.privileged:
        raise InputError("Nothing privileged may enter the data, so the option privileged and the tier S1 are refused.")
    config = replace(config, agent=_teaching_agent(config, faults, fatal_faults))
    results = run_benchmark(config, watch)

    successes = [score for score in results.scores if score.outcome == "success"]
    tasks_and_seeds = [(score.task, score.seed) for score in successes if score.task not in HELD_OUT]
    _write_conversations(results, tasks_and_seeds, student_prompt, config.env.options.images)
    _write_card(results, tasks_and_seeds, student_prompt)
    held_out_tasks = [task for task in results.tasks if task in HELD_OUT]
    return Collected(results, len(tasks_and_seeds), held_out_tasks)


def _ignore_progress(progress: Progress) -> None:
    """Do nothing, for a caller that does not watch the run."""


def _teaching_agent(config: BenchmarkConfig, faults: float, fatal_faults: float) -> AgentSource:
    """Return the run's agent, restricted to what its student will see, and with any faults injected."""
    teacher = config.agent
    options = config.env.options
    if teacher is Expert and options.level == "low" and not options.images:
        # The "low" level is the robot's basic functions, some of which take a pixel. In text mode the expert raises
        # where it would have to point at one, which its student could not see.
        teacher = partial(Expert, text_mode=True)
    if not (faults or fatal_faults):
        return teacher
    if isinstance(teacher, FileAgent) and config.pool.scheduler:
        raise InputError("On a cluster, faults cannot be injected into an agent from a file.")
    return partial(FaultyTeacher, teacher=teacher, rate=faults, fatal_rate=fatal_faults)


def _write_card(results: Results, tasks_and_seeds: list[tuple[str, int]], prompt: str) -> None:
    """Write `capgym.json`, which says what the conversations were collected with, and which episodes they are."""
    # Some tasks have a fixed list of initial states, which their seeds wrap round. These are the lists' lengths.
    start_counts: dict[str, int | None] = {}
    manifest = read_manifest(results.folder)
    if manifest:
        start_counts.update(manifest.starts)
    stage = {
        "stage": "collect",
        "teacher": results.setup.agent,
        "episodes": len(results.scores),
        "rows": len(tasks_and_seeds),
    }
    card = Card(
        prompt=prompt,
        options={name: results.setup.options[name] for name in INTERFACE_OPTIONS},
        trained_on=with_episodes({}, tasks_and_seeds, start_counts),
        history=[stage],
    )
    card.write(results.folder)


def _write_conversations(
    results: Results, tasks_and_seeds: list[tuple[str, int]], prompt: str, has_images: bool
) -> None:
    """Write `sft.jsonl`, with one line for each of the chosen episodes."""
    lines = []
    for task, seed in tasks_and_seeds:
        row = _conversation_row(results.episode(task, seed), prompt, has_images)
        lines.append(msgspec.json.encode(row) + b"\n")
    write_atomically(results.folder / SFT_FILE, b"".join(lines))


def _conversation_row(episode: Episode, prompt: str, has_images: bool) -> dict[str, Any]:
    """Return the conversation that a chat agent with this prompt would have had in the episode, as a JSON object."""
    builder = _RowBuilder(episode, has_images)
    system_text = prompt.replace(MANUAL_PLACEHOLDER, episode.prompt)
    if system_text.strip():
        builder.add_message("system", system_text)
    asks_for_code_blocks = "```" in prompt
    observation = observation_text(episode.instruction, None, is_first=True)
    pictures = episode.images
    for turn in episode.turns:
        builder.add_message("user", observation, pictures=pictures)
        # A turn that was spoiled on purpose, had no code or raised stays in the conversation, but is not learned.
        is_good_example = not (turn.injected or turn.problem or turn.error)
        builder.add_message("assistant", _reply_text(turn, asks_for_code_blocks), is_trained=is_good_example)
        observation = observation_text(turn.output, turn.problem, is_first=False)
        pictures = turn.images
    return builder.row()


def _reply_text(turn: Turn, as_code_block: bool) -> str:
    """Return the teacher's reply, or make one from the code if the teacher wrote none or its code was spoiled.

    A turn with a `problem` had no code, so its reply is kept as it was.
    """
    if turn.problem or (turn.reply and not turn.injected):
        return turn.reply or "(no reply)"
    if as_code_block:
        return f"```python\n{turn.code}\n```"
    return turn.code


class _RowBuilder:
    """This builds one row of `sft.jsonl`, message by message.

    The `datasets` library needs all messages to have the same shape. So each has a weight, which is 1 for a reply to be
    learned and otherwise 0, and in a run with pictures each one's content is a list of parts, even if it is only text.
    """

    def __init__(self, episode: Episode, has_images: bool) -> None:
        self._episode = episode
        self._has_images = has_images
        self._relative_folder = episode_folder(Path(), episode.task, episode.seed)
        self._messages: list[dict[str, Any]] = []
        self._image_paths: list[str] = []

    def add_message(
        self, role: str, text: str, *, pictures: dict[str, str] | None = None, is_trained: bool = False
    ) -> None:
        """Add a message. `pictures` gives the file of each picture in the episode's folder, by its name."""
        content: str | list[dict[str, str]] = text
        if self._has_images:
            content = [{"type": "text", "text": text}]
            for name, file in (pictures or {}).items():
                content.append({"type": "text", "text": picture_label(name)})
                content.append({"type": "image"})
                self._image_paths.append((self._relative_folder / file).as_posix())
        self._messages.append({"role": role, "content": content, "weight": int(is_trained)})

    def row(self) -> dict[str, Any]:
        """Return the row as a JSON object."""
        row = {"task": self._episode.task, "seed": self._episode.seed, "messages": self._messages}
        if self._has_images:
            row["images"] = self._image_paths
        return row
