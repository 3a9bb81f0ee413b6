"""This module defines what a record says about the agent that played, and about its calls of language models.

An agent writes one piece of code in each turn of an episode. The server is the one that hosts its language model. A
fork of the simulation is a copy in which code can be tried with no effect on the episode.
"""

from dataclasses import dataclass, field
from typing import Any

CONNECTION_SETTINGS = ("key_variable", "timeout", "retries")
"""These settings of a model say only how its server is reached, so they may change while a run goes on.

A benchmark run refuses a new timeout only if one of its replies has run for as long as the old or the new one.
"""


@dataclass(frozen=True)
class AgentInfo:
    """An agent describes itself to the record with this. It must hold no secret, such as an API key.

    Attributes:
        kind: The sort of agent, such as "model", "expert" or "program".
        name: The name that reports show, such as the model's.
        privileged: Whether the agent reads the simulator's true state, as the scripted expert does.
        settings: Every setting that could change the agent's score.
        rehearses: Whether the agent tries turns out in forks of the simulation before it plays them.
    """

    kind: str
    name: str
    privileged: bool = False
    settings: dict[str, Any] = field(default_factory=dict)
    rehearses: bool = False


@dataclass(frozen=True)
class Usage:
    """These are the tokens that a model's server reported for one call, or their sum over several."""

    input_tokens: int
    output_tokens: int


@dataclass(frozen=True)
class Candidate:
    """This is one model's proposal for a turn, when an agent gathers several before it decides.

    Attributes:
        model: The name of the model that proposed it.
        reply: The model's whole reply.
        rehearsal: What its code printed in a fork of the simulation, or None if it was not tried in one.
    """

    model: str
    reply: str | None
    rehearsal: str | None


@dataclass(frozen=True)
class SideCall:
    """This is a call of a model that cost tokens, but whose reply is not the reply of a turn.

    Attributes:
        role: Why the model was called: to propose a turn ("candidate"), to point at an object ("grounder"), or to say
            what a turn has changed ("describer"). A reply that was thrown away, because the server had silently cut the
            conversation, has the role "discarded".
        model: The name of the model.
        usage: The tokens that it used, or None if the server reported none.
    """

    role: str
    model: str
    usage: Usage | None
