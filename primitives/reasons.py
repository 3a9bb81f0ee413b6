"""This module names the reasons for which a call of a primitive does not go as asked.

A primitive is a robot function, such as `move_to`, that the policy calls from its code. The policy, usually a language
model, reads a message in plain words. The episode's record keeps one of these fixed words too, so that no program has
to read a fact back out of a message.
"""

from typing import Literal, TypeAlias

from capgym.errors import InputError

MotionReason: TypeAlias = Literal["refused", "force_limit", "held_back", "no_contact", "deflected", "interrupted"]
"""A motion has one of these reasons if it did not go as asked:

- "refused": the planner found no safe trajectory, so nothing moved.
- "force_limit": the hand felt more force than the motion allowed.
- "held_back": the arm fell too far behind its trajectory.
- "no_contact": a motion that was to end on contact touched nothing.
- "deflected": a compliant motion yielded to a force, and ended far from its target.
- "interrupted": the person who watches over the robot stopped it, or the episode's time ran out.
"""

CallReason: TypeAlias = Literal["bad_argument", "no_grasp", "no_placement", "out_of_reach"]
"""A call that raised, or that found nothing, may have one of these reasons:

- "bad_argument": an argument had the wrong type, shape or range.
- "no_grasp": the gripper fits the object nowhere.
- "no_placement": what the hand holds can be set down nowhere there.
- "out_of_reach": there are grasps or placements, but the arm can reach none of them.
"""


class CallError(InputError):
    """A primitive cannot do what was asked, for a known reason. Policy code gets this as a ValueError."""

    def __init__(self, message: str, reason: CallReason = "bad_argument") -> None:
        super().__init__(message)
        self.reason = reason
