"""This package holds the agents. An agent writes the Python code that the robot runs in each turn of an episode.

A turn is one piece of code, whose output the agent sees before it writes the next. `ChatAgent` asks a language model on
an OpenAI-compatible server, `ProgramAgent` plays a fixed program, and `FileAgent` loads a user's class. `ModelGrounder`
and `ModelDescriber` are not agents: they are vision models that an env can use for perception, and they are here
because they talk to the same servers.
"""

from capgym.agents.agent import Action, Agent, TokenLimitError
from capgym.agents.chat import ChatAgent
from capgym.agents.describer import ModelDescriber
from capgym.agents.grounder import ModelGrounder
from capgym.agents.model import Model
from capgym.agents.program import ProgramAgent
from capgym.agents.user_agent import FileAgent
from capgym.records.agent import AgentInfo, Candidate, Usage

__all__ = [
    "Action",
    "Agent",
    "AgentInfo",
    "Candidate",
    "ChatAgent",
    "FileAgent",
    "Model",
    "ModelDescriber",
    "ModelGrounder",
    "ProgramAgent",
    "TokenLimitError",
    "Usage",
]
