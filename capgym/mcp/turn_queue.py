"""This module carries each turn's code from the thread that speaks MCP to the main thread, and its output back.

A turn is one run of a coding agent's code on the robot. The protocol has a thread of its own because it must keep
answering the agent's client, and take cancellations, while a turn runs.
"""

import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field

POLL_SECONDS = 0.1
"""The main thread looks this often at whether the client has left."""


@dataclass(frozen=True)
class Answer:
    """This is text for the agent, with the pictures that go with it as PNG files by name."""

    text: str
    pictures: Mapping[str, bytes] = field(default_factory=dict)
    is_error: bool = False


@dataclass
class TurnRequest:
    """This is the code of one turn, with the name of the client that sent it and the future of its answer."""

    code: str
    client_name: str
    answer: Future[Answer] = field(default_factory=Future)


class TurnQueue:
    """This holds the one turn that is waiting or running.

    The protocol's thread calls `start_turn` and `stop_arm`. It, or a signal's handler, calls `leave`. The other methods
    are the main thread's, which ends with `close` and then `answer`. That answers any turn that is still queued.

    Attributes:
        farewell: The sentence that tells the agent that the episode is over, or None until it is.
        has_left: An event that is set once the client has gone.
    """

    def __init__(self, stop_robot: Callable[[], None] | None) -> None:
        """`stop_robot` halts a real arm at once. It is None for a simulation, whose turns run on."""
        self.farewell: str | None = None
        self.has_left = threading.Event()
        self._stop_robot = stop_robot
        self._lock = threading.Lock()
        """This orders `start_turn` and `close`: a turn either gets the farewell, or is there for the last `answer`."""
        self._waiting = queue.SimpleQueue[TurnRequest]()
        self._unanswered: TurnRequest | None = None
        self._may_move = False

    def start_turn(self, code: str, client_name: str) -> Future[Answer]:
        """Hand the main thread a turn's code, and return at once with the future of its output.

        The caller must not start another turn until that future is done, and must not cancel it.
        """
        request = TurnRequest(code, client_name)
        with self._lock:
            if self.farewell:
                request.answer.set_result(Answer(self.farewell, is_error=True))
            else:
                self._unanswered = request
                self._may_move = True
                self._waiting.put(request)
        return request.answer

    def stop_arm(self) -> None:
        """Stop a real arm, if a turn is running on it or is about to. That is all that a cancellation can do."""
        if self._may_move and self._stop_robot:
            self._stop_robot()

    def leave(self) -> None:
        """Note that the client has gone, which ends the episode."""
        self.has_left.set()
        self.stop_arm()

    def next_request(self) -> TurnRequest | None:
        """Wait for the next turn's code. Return None if the client has left, even if a turn is queued."""
        while not self.has_left.is_set():
            try:
                request = self._waiting.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if not self.has_left.is_set():
                return request
        return None

    def note_played(self) -> None:
        """Note that the turn's code has ended, so that the arm needs no stop while its record is being stored."""
        self._may_move = False

    def answer(self, answer: Answer) -> None:
        """Give the output of the turn that is unanswered, if there is one."""
        request = self._unanswered
        self._unanswered = None
        self._may_move = False
        if request:
            request.answer.set_result(answer)

    def close(self, farewell: str) -> None:
        """Take no more turns, and answer any that come later with the `farewell`."""
        with self._lock:
            self.farewell = farewell

    def wait_until_left(self) -> None:
        """Wait for the client to go, in short spans so that a signal's handler gets to run."""
        while not self.has_left.wait(POLL_SECONDS):
            pass
