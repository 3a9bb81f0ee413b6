"""A teacher's episodes as data: all of them for the critic, and the successful ones as conversations."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from capgym.agents import FileAgent
from capgym.agents.chat import DEFAULT_PROMPT, MANUAL
from capgym.agents.conversation import observation_text, picture_label
from capgym.bench import bench
from capgym.env import Options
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
from capgym.train.card import INTERFACE, Card
from capgym.train.data.faults import FaultyTeacher
from capgym.workers.job import AgentSource

SFT_FILE = "sft.jsonl"


@dataclass(frozen=True)
class Collected:
    results: Results
    rows: int
    held_out: list[str]
    """Tasks that were played, and are left out of the conversations."""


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
    """A benchmark run, with `sft.jsonl` beside it. `settings` are those of `bench`."""
    options = Options.of(settings.get("tier"), **{k: v for k, v in settings.items() if k in Options.__annotations__})
    if options.privileged:
        raise InputError("Nothing privileged may enter the data, so the option privileged and the tier S1 are refused.")
    if teacher is Expert and options.level == "low" and not options.images:
        # It raises where it would have to point at pixels, which its student could not see.
        teacher = partial(Expert, text_mode=True)
    if isinstance(teacher, FileAgent) and (faults or fatal_faults) and settings.get("scheduler"):
        raise InputError("On a cluster, faults cannot be injected into an agent from a file.")
    agent = (
        partial(FaultyTeacher, teacher=teacher, rate=faults, fatal_rate=fatal_faults)
        if faults or fatal_faults
        else teacher
    )
    results = bench(tasks, seeds, out, agent=agent, video=settings.pop("video", False), **settings)

    chosen = [(s.task, s.seed) for s in results.scores if s.outcome == "success" and s.task not in HELD_OUT]
    rows = (msgspec.json.encode(_row(results.episode(*key), student_prompt, options.images)) + b"\n" for key in chosen)
    write_atomically(results.folder / SFT_FILE, b"".join(rows))
    plan, setup = read_manifest(results.folder), results.setup
    Card(
        prompt=student_prompt,
        options={name: setup.options[name] for name in INTERFACE},
        trained_on=with_episodes({}, chosen, plan.starts if plan else {}),
        history=[{"stage": "collect", "teacher": setup.agent, "episodes": len(results.scores), "rows": len(chosen)}],
    ).write(results.folder)
    return Collected(results, len(chosen), [task for task in results.tasks if task in HELD_OUT])


def _row(episode: Episode, prompt: str, has_images: bool) -> dict[str, Any]:
    """The conversation that a chat agent would have had. `datasets` needs every message to have the same shape."""
    messages, images, folder = [], [], episode_folder(Path(), episode.task, episode.seed)

    def say(role: str, text: str, pictures: dict[str, str] | None = None, weight: int = 0) -> None:
        parts: list[dict[str, str]] = [{"type": "text", "text": text}]
        for name, file in pictures.items() if pictures and has_images else ():
            parts += [{"type": "text", "text": picture_label(name)}, {"type": "image"}]
            images.append((folder / file).as_posix())
        messages.append({"role": role, "content": parts if has_images else text, "weight": weight})

    if (system := prompt.replace(MANUAL, episode.prompt)).strip():
        say("system", system)
    text, pictures = observation_text(episode.instruction, None, is_first=True), episode.images
    for turn in episode.turns:
        say("user", text, pictures)
        say(
            "assistant",
            _reply(turn, fenced="```" in prompt),
            weight=int(not (turn.injected or turn.problem or turn.error)),
        )
        text, pictures = observation_text(turn.output, turn.problem, is_first=False), turn.images
    return {"task": episode.task, "seed": episode.seed, "messages": messages} | (
        {"images": images} if has_images else {}
    )


def _reply(turn: Turn, fenced: bool) -> str:
    if turn.problem or (turn.reply and not turn.injected):
        return turn.reply or "(no reply)"
    return f"```python\n{turn.code}\n```" if fenced else turn.code
