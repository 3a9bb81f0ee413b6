"""This module defines the interface of an agent, which writes the code for each turn of an episode.

An episode is a sequence of turns. In each, the agent is given text and camera pictures, and answers with Python code
that the env runs on the robot. What the code prints is the text that the agent is given next. The usual agent asks a
language model for the code, over HTTP, and "the server" below is the one that runs that model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from capgym.errors import CapgymError
from capgym.records.agent import AgentInfo, Candidate, Usage
from capgym.robots.pose import Array


class TokenLimitError(CapgymError):
    """`act` raises this when the episode's budget of tokens is spent. The episode ends, and is judged as it stands."""


class DeadEndError(CapgymError):
    """`act` raises this when the model's own output has made it impossible to go on.

    That is the model's failure, so the episode is judged as it stands. A failure of the server would leave it unscored.

    Attributes:
        ending: "context_limit" if the conversation cannot be made to fit, or "refused" if the server's content filter
            has blocked it.
    """

    def __init__(self, ending: Literal["context_limit", "refused"]) -> None:
        super().__init__(ending)
        self.ending = ending


@dataclass(frozen=True)
class Action:
    """An action is the code for one turn, with what the episode's record should keep about where it came from.

    Attributes:
        code: The Python source to run. It is run even if `problem` is set, so it should then be "".
        reply: The model's whole reply, from which the code was taken.
        reasoning: The model's reasoning, if the server sent it apart from the reply.
        problem: Why this turn has no code, such as a reply that was cut off, in words for the model. The turn is spent
            all the same.
        usage: The tokens that the reply cost.
        reply_id: The server's identifier for the reply.
        injected: The kind of fault that was put into the code on purpose, when training data is collected.
        candidates: The proposals for this turn that the model was shown before it replied, if the agent gathers some.
        tool_message: A model may be offered a tool named `python`, whose argument is the code. If it called that, this
            is the reply as an assistant's message with "tool_calls", in the JSON of OpenAI's chat API. Later requests
            send it back to the server as the model's side of the conversation.
    """

    code: str
    reply: str | None = None
    reasoning: str | None = None
    problem: str | None = None
    usage: Usage | None = None
    reply_id: str | None = None
    injected: str | None = None
    candidates: Sequence[Candidate] = ()
    tool_message: dict[str, Any] | None = None


class Agent(Protocol):
    """An agent writes the code for each turn of an episode.

    An agent that you write yourself may leave out `describe`, and may return plain code in place of an `Action`. It
    may also have a method `recall(text, images, action)`. When an interrupted episode is resumed, that is called in
    place of `act` for each turn that has already been played, with the action that was taken then, so that the agent
    can rebuild its memory of the episode. Without `recall`, `act` is called again and its answer is not used.
    """

    def describe(self) -> AgentInfo:
        """Return the agent's name and settings, for the episode's record."""

    def reset(self, prompt: str) -> None:
        """Begin an episode. `prompt` is the env's manual, which lists the functions that the code may call."""

    def act(self, text: str, images: Mapping[str, Array]) -> Action | None:
        """Return the next turn's action, or None to end the episode.

        Args:
            text: The task's instruction before the first turn, and the last turn's output after that.
            images: The cameras' RGB pictures by name, and then any that the last turn's code passed to `show`, as
                "shown-1" and so on. Each is a uint8 array of the shape (height, width, 3).
        """
