"""This module defines the journal of an unfinished episode, from which it goes on after a fault or an interruption.

The journal holds each turn so far: the code that the agent wrote, and what came of it. A fault is a failure of the
infrastructure, such as a worker that dies. Playing the episode afresh would give the agent a second chance, and would
pay its language model twice for the same turns.
"""

import msgspec

from capgym.agents.agent import Action
from capgym.agents.meter import Meter
from capgym.env.past_turn import PastTurn

FORMAT = 1


class Journal(msgspec.Struct, kw_only=True):
    """This holds all that another process needs in order to bring an episode to the same point.

    Attributes:
        scene_digest: A digest of the objects, the instruction and the goal, if the episode's record has one. A journal
            of another scene is of no use.
        actions: The agent's action for each turn so far.
        turns: What came of each action. The last action has no entry if its turn had not ended.
        meter: The episode's account of its calls of language models, such as how many were retried.
    """

    format: int = FORMAT
    scene_digest: str = ""
    actions: list[Action] = []
    turns: list[PastTurn] = []
    meter: Meter = msgspec.field(default_factory=Meter)
