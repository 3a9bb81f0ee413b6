"""This module manages the folder of a run that is no benchmark: a single episode, or a series of trials on a robot.

In each turn of an episode, an agent writes a piece of Python code that drives the robot. A trial is one episode on a
robot, and a record is the folder that is stored for an episode. A fault is a failure of the infrastructure, such as a
lost connection.
"""

import itertools
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from capgym.env import BridgeEnv, CodeEnv
from capgym.errors import FaultError, InputError
from capgym.records.agent import AgentInfo
from capgym.records.episode import Episode
from capgym.records.episode_writer import EpisodeWriter
from capgym.records.layout import EPISODE_FILE, EPISODES_FOLDER, VIDEO_FILE, episode_folder, safe_name
from capgym.records.manifest import MANIFEST_FILE
from capgym.records.results import load_results, results_of
from capgym.report.run_report import REPORT_FILES, write_report
from capgym.report.tables import SUMMARY_FILE
from capgym.report.video import draw_video
from capgym.runs.recorder import Recorder
from capgym.runs.true_state import recorded_motion
from capgym.stored import write_atomically, writing_in

EARLIER_FOLDER = "earlier"
"""A run that was already in the folder is moved to a numbered folder in here, and is never overwritten."""


def fresh_folder(task_id: str) -> Path:
    """Return a path under `runs/`, named after the time and the task, that does not exist yet."""
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{safe_name(task_id)}"
    folder = Path("runs", name)
    numbers = itertools.count(2)
    while folder.exists():
        folder = Path("runs", f"{name}-{next(numbers)}")
    return folder


@contextmanager
def recording_into(
    out: Path, env: CodeEnv | BridgeEnv, agent: AgentInfo, seed: int, *, joins_run: bool = False
) -> Iterator[Recorder]:
    """Yield a recorder for the caller to step, and afterwards store its episode in `out` and write the report.

    A FaultError ends the block quietly, and is named in the record. Any other exception is raised, once the turns that
    were played have been stored. If it came before any turn, nothing is stored, and `out` is left as it was.

    Args:
        out: The run's folder.
        env: The env to play in.
        agent: What the record is to say about whoever writes the code.
        seed: The scene's seed, or the trial's number.
        joins_run: Whether the episode is added to the run that is in `out`. Otherwise that run is moved aside.
    """
    if (out / MANIFEST_FILE).exists():
        raise InputError(f"{out} holds a benchmark run. Choose another folder.")
    is_new_folder = not out.exists()
    with writing_in(out):
        # The record grows in a scratch folder, so that the run which is in `out` stays whole until it is replaced.
        writer = EpisodeWriter(out / f"playing-{secrets.token_hex(4)}")
    try:
        recorder = Recorder(env, agent, seed, writer.add_file)
        try:
            with suppress(FaultError), recorder:
                yield recorder
        except BaseException:
            if recorder.episode.turns:
                _store(out, writer, recorder.episode, joins_run)
            raise
        _store(out, writer, recorder.episode, joins_run)
    finally:
        # A complete record is never removed, even if it could not be moved out of the scratch folder.
        if not (writer.folder / EPISODE_FILE).exists():
            shutil.rmtree(writer.folder)
            if is_new_folder and not any(out.iterdir()):
                out.rmdir()


def add_video(out: Path, env: CodeEnv, episode: Episode) -> None:
    """Draw the video of the episode that the env has just played, and put it into the run's report.

    This is only for a run of one episode, since the report is written again from this episode alone.
    """
    if episode.state is None:
        # A fault came before the scene had been built.
        return
    video = draw_video(episode, recorded_motion(env.world), env.world)
    write_atomically(episode_folder(out, episode.task, episode.seed) / VIDEO_FILE, video)
    write_report(results_of(out, episode))


def _store(out: Path, writer: EpisodeWriter, episode: Episode, joins_run: bool) -> None:
    """Complete the record in its scratch folder, move it to its place in the run, and write the report."""
    writer.write_episode(episode)
    destination = episode_folder(out, episode.task, episode.seed)
    try:
        if not joins_run:
            _move_earlier_run_aside(out, destination)
        writer.move_to(destination)
    except OSError as error:
        raise InputError(
            f"Cannot write {error.filename}: {error.strerror}. The episode is in {writer.folder}"
        ) from error
    write_report(load_results(out) if joins_run else results_of(out, episode))


def _move_earlier_run_aside(out: Path, destination: Path) -> None:
    """Move the report and the episodes that are in `out` to the next free folder `earlier/N`."""
    names = list(REPORT_FILES)
    # With no summary beside it, a folder of episodes is the user's own, and stays unless it is in the way.
    if (out / SUMMARY_FILE).exists() or destination.exists():
        names.append(EPISODES_FOLDER)
    earlier_files = [out / name for name in names if (out / name).exists()]
    if not earlier_files:
        return
    number = 1
    while (out / EARLIER_FOLDER / str(number)).exists():
        number += 1
    archive = out / EARLIER_FOLDER / str(number)
    archive.mkdir(parents=True)
    for path in earlier_files:
        path.rename(archive / path.name)
