"""This module makes the env that a record was played in, while taking care not to trust the record.

A record is the stored account of one episode, and may come from another person. So it may neither turn the sandbox off,
nor have a Python file run that this user has not run before.

The policy's code is what the agent wrote, and it runs in the sandbox. A task's file, and a file of primitives (the
functions that this code may call), run outside it with the user's own rights.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import capgym
from capgym.env.code_env import CodeEnv
from capgym.env.options import Options
from capgym.env.skills import Skills
from capgym.env.toolbox import PrimitiveSource
from capgym.errors import InputError
from capgym.records.episode import Episode
from capgym.robots.pose import Array
from capgym.runs.old_rigs import with_old_rig
from capgym.runs.provenance import source_file
from capgym.source_files import was_run_here
from capgym.tasks.loader import TaskLike, split_source


def recorded_env(
    episode: Episode, folder: Path, task: TaskLike | None, primitives: Sequence[PrimitiveSource], unconfined: bool
) -> CodeEnv:
    """Make an env with the record's task, options and add-ons, which gives no pictures and asks no model.

    The add-ons are the policy's helpers: models that find objects in pictures, and a library of skills. The cameras
    still work for code that looks through them. Only the pictures that would go to the agent are left out.

    Args:
        episode: The record.
        folder: The record's folder, which messages name.
        task: The task to use in place of the recorded one, if its file has moved or changed.
        primitives: The primitives to use in place of the recorded files. If it is empty, those are used.
        unconfined: Whether policy code runs outside the sandbox. The record's own setting is ignored.
    """
    uses_recorded_task = task is None
    if task is None:
        task = _recorded_task(episode, folder)
    if not primitives:
        primitives = [Path(file) for file in episode.primitive_files]
        for file in episode.primitive_files:
            _check_trusted(Path(file), episode, folder, "--primitives")
    options = _replay_options(episode, folder, unconfined)
    # With `rig_version` 1, an arm that replaced the task's own had older coordinate frames, so that arm is built into
    # the task here. The option's value "task" keeps the task's own arm.
    if episode.rig_version == 1 and options.get("arm", "task") != "task":
        task = with_old_rig(task, Options.of(**options).arm)
        options["arm"] = "task"

    skills = episode.aids.get("skills")
    env = capgym.make(
        task,
        primitives=primitives,
        grounder=_RecordedModel() if "grounder" in episode.aids else None,
        segmenter=_RecordedModel() if "segmenter" in episode.aids else None,
        skills=Skills(str(skills.get("name")), str(skills.get("source"))) if skills else None,
        **options,
    )
    if uses_recorded_task and env.task.task.digest != episode.task_digest:
        raise InputError(
            f"{folder}: the files of {episode.task} have changed since the episode. To use them as they are now, "
            "give it with --task."
        )
    return env


class _RecordedModel:
    """This stands in for a model that points at objects (a grounder) or outlines them (a segmenter).

    It finds nothing, since in a replay their answers come from the record.
    """

    def mask(self, rgb: Array, corners: Array) -> Array:
        return np.zeros(rgb.shape[:2], bool)

    def point(self, rgb: object, description: str) -> None:
        return None

    def settings(self) -> dict[str, object]:
        return {}


def _recorded_task(episode: Episode, folder: Path) -> str:
    """Return the id or the file of the record's task, if that may be loaded."""
    if episode.task_source is None:
        raise InputError(f"{folder}: the task {episode.task} came from no file. Give it with --task.")
    file, _ = split_source(episode.task_source)
    # A task file of any other kind is only data.
    if file and file.suffix.lower() == ".py":
        _check_trusted(file, episode, folder, "--task")
    return episode.task_source


def _replay_options(episode: Episode, folder: Path, unconfined: bool) -> dict[str, Any]:
    """Return the record's options, with the pictures and the feedback that needs them turned off."""
    options = episode.options | {
        "renderer": episode.renderer,
        "images": False,
        "marks": False,
        "changes": False,
        "unconfined": unconfined,
    }
    # Any other key would reach `capgym.make` as an argument, and `primitives` among them names files to run.
    unknown = options.keys() - {field.name for field in dataclasses.fields(Options)}
    if unknown:
        raise InputError(f"{folder}: the record is damaged: {min(unknown)} is no option.")
    return options


def _check_trusted(file: Path, episode: Episode, folder: Path, flag: str) -> None:
    """Refuse a Python file that is missing, has changed, or was never run by this user. Loading it would run it."""
    if not file.is_file():
        raise InputError(f"{folder}: the episode used {file}, which is not there. Give it with {flag}.")
    if source_file(file) not in episode.source_files:
        raise InputError(
            f"{folder}: {file} has changed since the episode. To use it as it is now, give it with {flag}."
        )
    if not was_run_here(file):
        raise InputError(f"{folder}: the record asks to run {file}, unconfined. If you trust it, give it with {flag}.")
