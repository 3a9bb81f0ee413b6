"""This package holds the agents. An agent writes the Python code that the robot runs in each turn of an episode.

A turn is one piece of code, whose output the agent sees before it writes the next. `ChatAgent` asks a language model on
an OpenAI-compatible server, `ProgramAgent` plays a fixed program, and `FileAgent` loads a user's class. `ModelGrounder`
and `ModelDescriber` are not agents: they are vision models that an env can use for perception, and they are here
because they talk to the same servers.
"""

from typing import TYPE_CHECKING

from capgym.lazy import lazy_names

if TYPE_CHECKING:
    from capgym.agents.agent import Action as Action
    from capgym.agents.agent import Agent as Agent
    from capgym.agents.agent import TokenLimitError as TokenLimitError
    from capgym.agents.chat import ChatAgent as ChatAgent
    from capgym.agents.describer import ModelDescriber as ModelDescriber
    from capgym.agents.grounder import ModelGrounder as ModelGrounder
    from capgym.agents.model import Model as Model
    from capgym.agents.program import ProgramAgent as ProgramAgent
    from capgym.agents.user_agent import FileAgent as FileAgent
    from capgym.records.agent import AgentInfo as AgentInfo
    from capgym.records.agent import Candidate as Candidate
    from capgym.records.agent import Usage as Usage
else:
    # These load on demand, so that a run does not wait for the agents that it has no use for.
    __all__, __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "capgym.agents.agent": ("Action", "Agent", "TokenLimitError"),
            "capgym.agents.chat": ("ChatAgent",),
            "capgym.agents.describer": ("ModelDescriber",),
            "capgym.agents.grounder": ("ModelGrounder",),
            "capgym.agents.model": ("Model",),
            "capgym.agents.program": ("ProgramAgent",),
            "capgym.agents.user_agent": ("FileAgent",),
            "capgym.records.agent": ("AgentInfo", "Candidate", "Usage"),
        },
    )
