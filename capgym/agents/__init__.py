"""Agents: whatever writes the next turn's code."""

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
