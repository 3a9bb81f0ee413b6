"""This module plays the episode of an MCP server on the main thread, stepping a recorder with the client's code.

The client is a coding agent's program, which speaks the Model Context Protocol (MCP) to us. Each piece of code that it
sends is one turn. The env is a simulated task (`CodeEnv`), or a robot that is reached over the network (`BridgeEnv`).
The recorder runs each turn in the env, and builds the episode's record.
"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from capgym.agents import Action, AgentInfo
from capgym.env import BridgeEnv, CodeEnv
from capgym.mcp.server import start_server
from capgym.mcp.turn_queue import Answer, TurnQueue
from capgym.png import encode_png
from capgym.records.episode import Episode
from capgym.runs.recorder import AgentView, Recorder
from capgym.runs.run_folder import add_video, recording_into

_ENDING_TEXTS = {
    "done": "you called done()",
    "fault": "capgym met an error",
    "stopped": "the operator stopped the robot",
    "unstable": "the physics became unstable",
}
"""The agent is told these reasons for the end. The other endings are limits, which are told by their names."""


class _NoCodeError(Exception):
    """The client left without running any code. Clients start their servers unasked, so this is no episode."""


def serve_mcp(
    env: CodeEnv | BridgeEnv, seed: int, out: str | os.PathLike[str], *, video: bool = True
) -> Episode | None:
    """Serve one episode on stdin and stdout until the client leaves, and return its record, or None if no code ran.

    Call this from the main thread. The record is stored in the folder `out` before the last turn is answered.
    """
    out = Path(out).expanduser()
    host = _EpisodeHost(env)
    episode = None
    with host.leaving_at_signals():
        try:
            with recording_into(out, env, AgentInfo("mcp", "an MCP client"), seed) as recorder:
                host.play(recorder)
            episode = recorder.episode
        except _NoCodeError:
            pass
        finally:
            host.say_farewell(episode)
        if episode and video and isinstance(env, CodeEnv):
            add_video(out, env, episode)
        if host.is_serving:
            host.turns.wait_until_left()
    return episode


class _EpisodeHost:
    """This runs the turns that the server's thread puts into a queue, and answers each with its output."""

    def __init__(self, env: CodeEnv | BridgeEnv) -> None:
        self.turns = TurnQueue(stop_robot=env.remote.stop if isinstance(env, BridgeEnv) else None)
        self.is_serving = False
        self._env = env
        self._is_turn_running = False
        self._last_view: AgentView | None = None
        """This is the output of the turn that ended the episode, which is held back until the record is stored."""

    def play(self, recorder: Recorder) -> None:
        """Start the server, and play turns until the episode ends or the client leaves."""
        view = recorder.begin()
        start_server(self._env.prompt, view.text, _encode_pictures(view), self.turns)
        self.is_serving = True
        while recorder.ending is None:
            request = self.turns.next_request()
            if request is None:
                break
            if request.client_name:
                recorder.episode.agent = replace(recorder.episode.agent, name=request.client_name)
            view = self._play_turn(recorder, request.code)
            if recorder.ending is None:
                self.turns.answer(self._answer_with_budget(view))
            else:
                self._last_view = view
        if not recorder.episode.turns:
            raise _NoCodeError
        recorder.finish()

    def say_farewell(self, episode: Episode | None) -> None:
        """Answer the last turn, and say why the episode is over, but never whether it succeeded.

        A fault, which is a failure of the infrastructure, is not quoted, since its message might give the outcome away.
        With no `episode`, an exception ended the play or no code ran, and that is told as a fault.
        """
        ending = episode.ending if episode else "fault"
        reason = _ENDING_TEXTS.get(ending, f"it met the {ending.replace('_', ' ')}")
        farewell = f"The episode is over: {reason}. No more code will run."
        self.turns.close(farewell)
        view = self._last_view or AgentView("", {})
        text = f"{view.text.rstrip()}\n{farewell}".lstrip()
        self.turns.answer(Answer(text, _encode_pictures(view), is_error=ending == "fault"))

    @contextmanager
    def leaving_at_signals(self) -> Iterator[None]:
        """Treat a signal as if the client had left, since many clients end their server with one.

        The episode is judged as it stands, unless a simulated turn is running. It is then stored as an error.
        """

        def leave(number: int, frame: object) -> None:
            self.turns.leave()
            # A kill comes next, and a simulated turn may outlast it. So what was played is stored now, as an error.
            if self._is_turn_running and isinstance(self._env, CodeEnv):
                self._is_turn_running = False
                raise SystemExit(128 + number)

        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        usual_handlers = {number: signal.signal(number, leave) for number in numbers}
        try:
            yield
        finally:
            for number, handler in usual_handlers.items():
                signal.signal(number, handler)

    def _play_turn(self, recorder: Recorder, code: str) -> AgentView:
        self._is_turn_running = True
        try:
            view = recorder.step(Action(code))
        finally:
            self._is_turn_running = False
        self.turns.note_played()
        return view

    def _answer_with_budget(self, view: AgentView) -> Answer:
        """Return a turn's output, followed by the turns and the time that are left."""
        env = self._env
        turns_left = env.options.turns - env.turn
        seconds_left = env.options.sim_seconds - env.robot.time
        output = view.text.rstrip() or "(nothing was printed)"
        budget = f"(Turns left: {turns_left}. Seconds of robot time left: {seconds_left:.0f}.)"
        return Answer(f"{output}\n{budget}", _encode_pictures(view))


def _encode_pictures(view: AgentView) -> dict[str, bytes]:
    return {name: encode_png(image) for name, image in view.images.items()}
