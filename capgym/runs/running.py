"""One episode as a whole run: its record and video, with the summary and the report."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from capgym.agents.agent import Agent
from capgym.env.code_env import CodeEnv
from capgym.errors import InputError
from capgym.runs.episode import EPISODE_FILE, Episode, load_episode
from capgym.runs.playing import Watcher, play, safe_name
from capgym.runs.report import REPORT_FILE, write_report
from capgym.runs.summary import SUMMARY_FILE, write_summary
from capgym.runs.video import VIDEO_FILE, write_video

EPISODES = "episodes"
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
) -> Episode:
    """Play an episode into the folder `out`. A run that is already there moves to `out/earlier/N`.

    What was played is kept even if an exception ends the run. If nothing was, `out` is left as it is.
    """
    out = Path(out).expanduser()
    with _scratch(out) as scratch:
        try:
            episode = play(env, agent, seed, scratch, watch)
        except BaseException:
            if (scratch / EPISODE_FILE).exists() and (cut_short := load_episode(scratch)).turns:
                _publish(out, scratch, cut_short)
            raise
        folder = _publish(out, scratch, episode)
    if video and episode.state:
        write_video(folder / VIDEO_FILE, episode, env.world.robot.rig, env.world.physics.model, env.world.motion())
        write_report(out, {folder: episode})
    return episode


@contextmanager
def _scratch(out: Path) -> Iterator[Path]:
    is_new = not out.exists()
    try:
        out.mkdir(parents=True, exist_ok=True)
        parent = Path(tempfile.mkdtemp(prefix=".playing-", dir=out))
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"Cannot write to the folder {out}: {cause}.") from error
    try:
        yield parent / "episode"
    finally:
        shutil.rmtree(parent)
        if is_new and not any(out.iterdir()):
            out.rmdir()


def _publish(out: Path, scratch: Path, episode: Episode) -> Path:
    if old := [out / name for name in (SUMMARY_FILE, REPORT_FILE, EPISODES) if (out / name).exists()]:
        shelf = next(path for number in itertools.count(1) if not (path := out / EARLIER / str(number)).exists())
        shelf.mkdir(parents=True)
        for path in old:
            path.rename(shelf / path.name)
    folder = out / EPISODES / safe_name(episode.task) / str(episode.seed)
    folder.parent.mkdir(parents=True)
    scratch.rename(folder)
    write_summary(out, [episode])
    write_report(out, {folder: episode})
    return folder
