"""The journal of an episode that is being played, from which it goes on after a fault or an interruption.

Playing the episode again from its start would give the policy a second chance, and pay for its turns twice.
"""

import msgspec

from capgym.agents.agent import Action
from capgym.agents.meter import Meter
from capgym.env.past_turn import PastTurn

FORMAT = 1


class Journal(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    scene_digest: str = ""
    """As in the episode's record. A journal of another scene is of no use."""
    actions: list[Action] = []
    turns: list[PastTurn] = []
    """What came of each action. The last action has none if its turn had not ended."""
    meter: Meter = msgspec.field(default_factory=Meter)
