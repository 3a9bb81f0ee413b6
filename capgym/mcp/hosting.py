"""The episode's side: it is played and recorded like any other, by an agent whose code comes from another thread."""

import os
import queue
import signal
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from capgym.agents import Action, AgentInfo
from capgym.env import BridgeEnv, CodeEnv
from capgym.mcp.server import Answer, Server
from capgym.robots.pose import Array
from capgym.runs import Episode, Turn
from capgym.runs.running import add_video, play_into

POLL = 0.1
_ENDINGS = {
    "done": "you called done()",
    "stopped": "the operator stopped the robot",
    "unstable": "the physics became unstable",
}


class _UnusedError(Exception):
    """Clients start their servers whether or not they will use them, and that is no episode."""


@dataclass
class _Request:
    code: str
    client: str
    answer: Future[Answer] = field(default_factory=Future)


def serve_mcp(
    env: CodeEnv | BridgeEnv, seed: int, out: str | os.PathLike[str], *, video: bool = True
) -> Episode | None:
    """Serve one episode on stdin and stdout, until the client leaves. None if it ran no code.

    Call it from the main thread. The record is stored before the last turn is answered.
    """
    guest, episode, out = _Guest(env), None, Path(out).expanduser()
    with guest.leaving_at_signals():
        try:
            with suppress(_UnusedError):
                episode = play_into(env, guest, seed, out, guest.watch)
        finally:
            guest.finish(episode)
        if episode and video and isinstance(env, CodeEnv):
            add_video(env, episode, out)
        while not guest.has_left.wait(POLL):
            pass
    return episode


class _Guest:
    def __init__(self, env: CodeEnv | BridgeEnv) -> None:
        self._env, self._requests, self._lock = env, queue.SimpleQueue[_Request](), threading.Lock()
        self._server: Server | None = None
        self._current: _Request | None = None
        self._farewell: str | None = None
        self._is_running, self.has_left = False, threading.Event()

    def describe(self) -> AgentInfo:
        return AgentInfo("mcp", "an MCP client")

    def reset(self, prompt: str) -> None:
        pass

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        env = self._env
        if self._server is None:
            self._server = Server(env.prompt, text, dict(images), self._submit, self._interrupt, self._leave)
        elif self._current:
            turns, seconds = env.options.turns - env.turn, env.options.sim_seconds - env.robot.time
            left = f"(Turns left: {turns}. Seconds of robot time: {seconds:.0f}.)"
            self._answer(Answer(f"{text.rstrip() or '(nothing was printed)'}\n{left}", dict(images)))
        while not self.has_left.is_set():
            with suppress(queue.Empty):
                # One that was cancelled while it waited never runs.
                if (request := self._requests.get(timeout=POLL)).answer.set_running_or_notify_cancel():
                    self._current = request
                    if not self.has_left.is_set():
                        return Action(request.code)
        if not env.turn:
            raise _UnusedError
        return None

    def watch(self, episode: Episode, event: Action | Turn | None) -> None:
        self._is_running = isinstance(event, Action)
        if self._current and self._current.client:
            episode.agent = replace(episode.agent, name=self._current.client)

    def finish(self, episode: Episode | None) -> None:
        """It never tells whether the episode succeeded, and a fault's words might."""
        self._is_running = False
        ending = episode.ending if episode else "fault"
        why = (
            "capgym met an error"
            if ending == "fault"
            else _ENDINGS.get(ending, f"it met the {ending.replace('_', ' ')}")
        )
        with self._lock:
            self._farewell = f"The episode is over: {why}. No more code will run."
        output = episode.turns[-1].output.rstrip() if episode and episode.turns else ""
        self._answer(Answer(f"{output}\n{self._farewell}".lstrip(), {}, is_error=ending == "fault"))
        while not self._requests.empty():
            if (answer := self._requests.get().answer).set_running_or_notify_cancel():
                answer.set_result(Answer(self._farewell, {}, is_error=True))
        if self._server is None:
            self.has_left.set()

    @contextmanager
    def leaving_at_signals(self) -> Iterator[None]:
        """Many clients end a server with one. The episode then ends as it stands, and is judged."""

        def leave(number: int, frame: object) -> None:
            self._leave()
            # A kill comes next, and a simulated turn may outlast that. So what was played is stored, as an error.
            if self._is_running and isinstance(self._env, CodeEnv):
                self._is_running = False
                raise SystemExit(128 + number)

        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        usual = [signal.signal(number, leave) for number in numbers]
        try:
            yield
        finally:
            for number, handler in zip(numbers, usual, strict=True):
                signal.signal(number, handler)

    def _submit(self, code: str, client: str) -> Future[Answer]:
        request = _Request(code, client)
        with self._lock:
            if self._farewell:
                request.answer.set_result(Answer(self._farewell, {}, is_error=True))
            else:
                self._requests.put(request)
        return request.answer

    def _answer(self, answer: Answer) -> None:
        if request := self._current:
            self._current = None
            request.answer.set_result(answer)

    def _interrupt(self) -> None:
        """A real arm does not go on with a turn that nobody waits for."""
        if self._current and isinstance(self._env, BridgeEnv):
            self._env.remote.stop()

    def _leave(self) -> None:
        self.has_left.set()
        self._interrupt()
