"""What an agent is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from capgym.errors import CapgymError
from capgym.records.agent import AgentInfo, Candidate, Usage
from capgym.robots.pose import Array


class TokenLimitError(CapgymError):
    """From `act`: the episode's budget is spent. It ends, and is judged as it stands."""


class DeadEndError(CapgymError):
    """From `act`: the model's own output has made it impossible to go on. The episode is judged as it stands."""

    def __init__(self, ending: Literal["context_limit", "refused"]) -> None:
        super().__init__(ending)
        self.ending = ending


@dataclass(frozen=True)
class Action:
    code: str
    reply: str | None = None
    """The whole answer that the code was taken from."""
    reasoning: str | None = None
    problem: str | None = None
    """Why an answer gave no code. It still costs the turn."""
    usage: Usage | None = None
    reply_id: str | None = None
    """The server's name for the answer."""
    injected: str | None = None
    """The kind of fault that was put into the code on purpose."""
    candidates: Sequence[Candidate] = ()
    tool_message: dict[str, Any] | None = None
    """If the answer was a call of the `python` tool, the message that stands for it in the conversation."""


class Agent(Protocol):
    """One of your own may leave out `describe`, and return plain code in place of an `Action`.

    It may also have `recall(text, images, action)`, which takes the place of `act` for the turns that a resumed episode
    has already played.
    """

    def describe(self) -> AgentInfo: ...

    def reset(self, prompt: str) -> None:
        """Begin an episode, with the env's manual."""

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        """The next turn, given the instruction or the last turn's output. None ends the episode."""
