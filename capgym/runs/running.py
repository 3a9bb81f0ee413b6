"""One episode as a whole run: its record and video, with the summary and the report."""

import itertools
import os
import secrets
import shutil
from datetime import datetime
from pathlib import Path

from capgym.agents.agent import Action, Agent
from capgym.env import BridgeEnv, CodeEnv
from capgym.errors import InputError
from capgym.runs.episode import (
    EPISODE_FILE,
    EPISODES,
    VIDEO_FILE,
    Episode,
    Turn,
    episode_folder,
    load_episode,
    safe_name,
)
from capgym.runs.live_view import LiveView
from capgym.runs.motion import Motion
from capgym.runs.playing import Watcher, play
from capgym.runs.report import OUTPUTS, SUMMARY_FILE, write_report
from capgym.runs.results import load_results, results_of
from capgym.runs.setup import SETUP_FILE
from capgym.runs.video import draw_video
from capgym.stored import write_atomically, writing_in

EARLIER = "earlier"


def fresh_folder(task_id: str) -> Path:
    """A name under runs/ that is not yet taken."""
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{safe_name(task_id)}"
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(path for path in map(Path("runs").joinpath, names) if not path.exists())


def run(
    env: CodeEnv,
    agent: Agent,
    seed: int,
    out: str | os.PathLike[str],
    *,
    video: bool = True,
    watch: Watcher | None = None,
    viewer: bool = False,
) -> Episode:
    """Play an episode into the folder `out`. A run that is already there moves to `out/earlier/N`.

    What was played is kept even if an exception ends the run. If nothing was, `out` is left as it is.
    `viewer` opens a window on the simulation.
    """
    out, view = Path(out).expanduser(), LiveView() if viewer else None

    def report(episode: Episode, event: Action | Turn | None) -> None:
        if view and event is None:
            view.follow(env.world)
        if watch:
            watch(episode, event)

    try:
        episode = play_into(env, agent, seed, out, report)
    finally:
        if view:
            view.close()
    if video:
        add_video(env, episode, out)
    return episode


def add_video(env: CodeEnv, episode: Episode, out: Path) -> None:
    """Of the episode that the env has just played."""
    if episode.state:
        film = draw_video(episode, Motion.of(env.world), env.world)
        write_atomically(episode_folder(out, episode.task, episode.seed) / VIDEO_FILE, film)
        write_report(results_of(out, episode))


def play_into(
    env: CodeEnv | BridgeEnv, agent: Agent, seed: int, out: Path, watch: Watcher | None, *, joins: bool = False
) -> Episode:
    """If it `joins` the run that is in `out`, that is not moved away."""
    if (out / SETUP_FILE).exists():
        raise InputError(f"{out} holds a benchmark run. Choose another folder.")
    is_new, scratch = not out.exists(), _scratch(out)
    try:
        episode = play(env, agent, seed, scratch, watch=watch)
    except BaseException:
        if (scratch / EPISODE_FILE).exists() and (cut_short := load_episode(scratch)).turns:
            _publish(out, scratch, cut_short, joins)
        else:
            shutil.rmtree(scratch)
            if is_new and not any(out.iterdir()):
                out.rmdir()
        raise
    _publish(out, scratch, episode, joins)
    return episode


def _scratch(out: Path) -> Path:
    with writing_in(out):
        (scratch := out / f"playing-{secrets.token_hex(4)}").mkdir()
    return scratch


def _publish(out: Path, scratch: Path, episode: Episode, joins: bool) -> None:
    folder = episode_folder(out, episode.task, episode.seed)
    # With no summary beside it, a folder of episodes is the user's own, and stays if it can.
    ours = [*OUTPUTS, *([EPISODES] if (out / SUMMARY_FILE).exists() or folder.exists() else [])]
    try:
        if old := [out / name for name in ours if (out / name).exists() and not joins]:
            shelf = next(path for number in itertools.count(1) if not (path := out / EARLIER / str(number)).exists())
            shelf.mkdir(parents=True)
            for path in old:
                path.rename(shelf / path.name)
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch.rename(folder)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}. The episode is in {scratch}") from error
    write_report(load_results(out) if joins else results_of(out, episode))
