"""Agents: whatever writes the next turn's code."""

from capgym.agents.agent import Action, Agent, AgentInfo, Candidate, TokenLimitError, Usage
from capgym.agents.chat import ChatAgent
from capgym.agents.describing import ModelDescriber
from capgym.agents.model import Model
from capgym.agents.own import FileAgent
from capgym.agents.pointing import ModelGrounder
from capgym.agents.program import ProgramAgent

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
