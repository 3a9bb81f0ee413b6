"""This module plays one episode with an agent: `play` gives its record, and `run` also a video and a report.

The agent writes one piece of code in each turn, and the env runs it. A FaultError is a failure of the infrastructure,
such as a model's server that is down.
"""

import os
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from capgym.agents.agent import Agent
from capgym.agents.user_agent import UserAgent
from capgym.env import BridgeEnv, CodeEnv
from capgym.errors import FaultError, InputError
from capgym.records.episode import Episode
from capgym.records.episode_writer import EpisodeWriter
from capgym.runs.agent_loop import play_to_end
from capgym.runs.events import EpisodeBegan, Event, EventListener, Watcher, watcher_as_listener
from capgym.runs.live_view import LiveView
from capgym.runs.provenance import check_env
from capgym.runs.recorder import Recorder
from capgym.runs.run_folder import add_video, recording_into


def play(
    env: CodeEnv | BridgeEnv,
    agent: Agent,
    seed: int,
    folder: str | os.PathLike[str] | None = None,
    *,
    watch: Watcher | None = None,
) -> Episode:
    """Play one episode, and return its record.

    A FaultError ends the episode, and is named in `Episode.fault`. Any other exception is raised, once what was played
    so far has been stored.

    Args:
        env: An env from `capgym.make` or `capgym.connect`.
        agent: Whatever writes each turn's code.
        seed: The scene's seed.
        folder: A new or empty folder in which to store the whole record. Without one, nothing is stored.
        watch: A function that follows the episode. It is called as `watch(episode, None)` at the start, and then twice
            in each turn: as `watch(episode, action)` before the code runs, and as `watch(episode, turn)` afterwards.
    """
    check_env(env)
    writer = None
    if folder is not None:
        writer = EpisodeWriter(Path(folder).expanduser())
        if any(writer.folder.iterdir()):
            raise InputError(f"{folder} is not empty, and an episode's record needs a folder of its own.")
    checked_agent = UserAgent(agent)
    recorder = Recorder(env, checked_agent.describe(), seed, writer.add_file if writer else None)
    if watch:
        recorder.listeners.append(watcher_as_listener(watch))
    try:
        with suppress(FaultError), recorder:
            play_to_end(recorder, checked_agent, recorder.begin())
    finally:
        if writer:
            writer.write_episode(recorder.episode)
    return recorder.episode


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
    """Play one episode as a whole run, with its summary and report, and return its record.

    A FaultError ends the episode, which is stored with the fault named in it, even if it has no turns. Any other
    exception is raised, once the turns that were played have been stored. If there were none, `out` is left as it is.

    Args:
        env: An env from `capgym.make`.
        agent: Whatever writes each turn's code.
        seed: The scene's seed.
        out: The run's folder. A run that is already there moves to `out/earlier/N`.
        video: Whether to draw the episode's video afterwards.
        watch: A function that follows the episode, as for `play`.
        viewer: Whether to show the simulation in a window, slowed to real time.
    """
    out = Path(out).expanduser()
    checked_agent = UserAgent(agent)
    listeners: list[EventListener] = []
    with ExitStack() as stack:
        if viewer:
            live_view = stack.enter_context(closing(LiveView()))

            def open_window(event: Event) -> None:
                if isinstance(event, EpisodeBegan):
                    live_view.follow(env.world)

            listeners.append(open_window)
        if watch:
            listeners.append(watcher_as_listener(watch))
        # `recording_into` catches a FaultError. As the block ends, it stores the record, the summary and the report.
        with recording_into(out, env, checked_agent.describe(), seed) as recorder:
            recorder.listeners += listeners
            play_to_end(recorder, checked_agent, recorder.begin())
    if video:
        add_video(out, env, recorder.episode)
    return recorder.episode
