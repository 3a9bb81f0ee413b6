"""This module defines what is kept of a played turn, so that a fork or a resumed episode can come to the same state.

A turn is one run of the policy's code, and a fork is an independent copy of a running episode.
"""

from dataclasses import dataclass

from capgym.env.call_log import Exchange


@dataclass(frozen=True)
class PastTurn:
    """This holds all that `TurnEnv.repeat_turn` needs in order to play a turn again.

    Attributes:
        code: The turn's code, or None if the turn was itself replayed from recorded calls.
        calls: Its calls of primitives, which are the robot functions such as `move_to`. A call that a replay does not
            need may lack its arguments and result.
        text: What the policy was told after the turn.
        error: The name of the exception or limit that ended the code, if one did.
        timed_out: Whether a limit on CPU time or sleep cut it short, at a point that depends on the machine's speed.
    """

    code: str | None
    calls: list[Exchange]
    text: str
    error: str | None
    timed_out: bool
