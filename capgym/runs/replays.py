"""This module plays a stored episode, or record, again: to see whether each turn ends as it did, or to film it.

A turn is one piece of code that the agent wrote, which drives the robot by calling functions that are named primitives.
A primitive whose answer may not repeat, such as one that asks a model, is answered from the record.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from capgym.env.call_log import Exchange
from capgym.env.code_env import CodeEnv
from capgym.env.toolbox import PrimitiveSource
from capgym.errors import InputError
from capgym.records.episode import Episode, load_episode
from capgym.records.layout import VIDEO_FILE
from capgym.records.motion import RecordedMotion
from capgym.report.video import draw_video
from capgym.robots.sim.renderers import choose_renderer
from capgym.runs import provenance
from capgym.runs.call_files import read_calls
from capgym.runs.recorded_env import recorded_env
from capgym.sandbox.inside.values import WireError
from capgym.stored import write_atomically
from capgym.tasks.loader import TaskLike


@dataclass(frozen=True)
class Replay:
    """This is the result of playing a record again.

    Attributes:
        episode: The record.
        mismatch: Where the replay first differed from it, or None if it never did.
        changes: The versions that differ from the record's, which may explain a mismatch.
    """

    episode: Episode
    mismatch: str | None
    changes: list[str]

    @property
    def matches(self) -> bool:
        """Return whether every turn ended in the recorded state, bit for bit, and the verdict is the same."""
        return self.mismatch is None


def replay(
    folder: str | os.PathLike[str],
    *,
    task: TaskLike | None = None,
    primitives: Sequence[PrimitiveSource] = (),
    unconfined: bool = False,
) -> Replay:
    """Run a recorded episode's code again, and compare the simulator's state after each turn with the record's.

    Where a limit on CPU time or sleep stops a turn depends on the machine's speed. So that turn's recorded calls are
    made in place of its code. The same goes for all later turns, whose code would lack that turn's variables.

    Args:
        folder: One episode's folder.
        task: The task, if its file has moved or changed.
        primitives: The user's primitives, if their files have moved or changed.
        unconfined: Whether to run the recorded code outside the sandbox.
    """
    folder = Path(folder).expanduser()
    episode = _load_simulated_episode(folder)
    with recorded_env(episode, folder, task, primitives, unconfined) as env:
        missing = set(episode.own_primitives) - {primitive.name for primitive in env.own_primitives}
        if missing:
            raise InputError(
                f"{folder}: the episode had the primitive {min(missing)}. Give its file with --primitives."
            )
        try:
            mismatch = _first_mismatch(env, episode, folder)
        except WireError as error:
            raise InputError(f"{folder}: the recorded calls are damaged: {error}.") from error
    return Replay(episode, mismatch, _version_changes(episode, env.task.task.version))


def film(folder: str | os.PathLike[str], *, task: TaskLike | None = None) -> Path:
    """Draw a recorded episode's video from its motion, into its folder, and return the video's path.

    No policy code runs. `task` stands in for a task file that has moved or changed.
    """
    folder = Path(folder).expanduser()
    episode = _load_simulated_episode(folder)
    if episode.state is None:
        raise InputError(f"{folder}: the episode ended in an error with no motion recorded.")
    motion = RecordedMotion.read(folder)
    # Only the scene is needed, so the user's primitives and the `aids` (vision models and a library of skills) are left
    # out. This machine may also have another renderer than the one that played.
    episode = msgspec.structs.replace(episode, primitive_files=[], aids={}, renderer=choose_renderer("auto"))
    # No turn is played, so this works even where the sandbox cannot confine.
    with recorded_env(episode, folder, task, primitives=(), unconfined=True) as env:
        env.reset(seed=episode.seed)
        write_atomically(folder / VIDEO_FILE, draw_video(episode, motion, env.world))
    return folder / VIDEO_FILE


def _load_simulated_episode(folder: Path) -> Episode:
    episode = load_episode(folder)
    # A bridge is the network server of a robot, so none of the scene's state is in the record.
    if episode.robot:
        raise InputError(f"{folder} was played across a bridge, so it has no simulation to replay or to film.")
    return episode


def _first_mismatch(env: CodeEnv, episode: Episode, folder: Path) -> str | None:
    """Play the record's turns, and say where the first difference is, or return None if there is none."""
    _, info = env.reset(seed=episode.seed)
    if episode.state not in (None, env.world.digest()):
        return "the scene differs from the start"
    uses_recorded_calls = False
    is_over = False
    for number, turn in enumerate(episode.turns, 1):
        if turn.state is None:
            # A fault, which is a failure of capgym or its infrastructure, cut this turn off before its state was noted.
            break
        if is_over:
            return f"the episode ended before turn {number}"
        # Only the file's name is used, so that a record cannot lead out of its folder.
        recorded_calls = read_calls(folder / Path(turn.calls_file).name, turn.calls) if turn.calls_file else []
        uses_recorded_calls = uses_recorded_calls or turn.timed_out
        code = None if uses_recorded_calls else turn.code
        _, _, terminated, truncated, info = env.replay_step(code, recorded_calls)
        if env.world.digest() != turn.state:
            return f"the state differs after turn {number}{_likely_cause(env, recorded_calls)}"
        is_over = terminated or truncated
    # An episode that a fault ended counts as an error, so it has no verdict to compare.
    if episode.fault is None and info["success"] != episode.success:
        return f"success is {info['success']}, and the record says {episode.success}"
    return None


def _likely_cause(env: CodeEnv, recorded_calls: Sequence[Exchange]) -> str:
    """Return a clause that says why the turn just played differs from the recorded one, or "" if that is unknown."""
    if env.last_timed_out:
        return ", which ran out of time here"
    for number, (now, then) in enumerate(zip(env.last_calls, recorded_calls, strict=False), 1):
        # The checksum covers the primitive's name and arguments. The same code can pass others if it depends on the
        # time or on memory addresses, as the order of a set of objects does.
        if now.checksum != then.checksum:
            return f", whose code made another call {number}, as code does that reads the clock or orders by address"
        # `packed_reply` is the reply gzipped. It is empty where the log of calls had no room to keep it.
        if now.packed_reply and then.packed_reply and now.reply != then.reply:
            return f", where call {number} ({now.name}) gave another result"
    return ""


def _version_changes(episode: Episode, task_version: int) -> list[str]:
    """Describe each version, of the software or of the task, that is no longer the recorded one."""
    versions_now = provenance.versions()
    changes = [
        f"{name} was {recorded}, and is {versions_now.get(name)}"
        for name, recorded in episode.versions.items()
        if versions_now.get(name) != recorded
    ]
    if task_version != episode.task_version:
        changes.append(f"the task's version was {episode.task_version}, and is {task_version}")
    return changes
