"""This module defines a describer: a vision model that says in words what a turn changed in the scene.

A turn is one piece of code that the policy, which is the model under test, has run on the robot. The env adds the
description to the turn's output, so that a policy that reads only text learns what its code did.
"""

from capgym.agents.completion import ChatClient
from capgym.agents.messages import data_url, image_part, text_part
from capgym.agents.model import Model
from capgym.agents.replies import final_answer
from capgym.errors import ModerationError
from capgym.robots.pose import Array

_QUESTION = (
    "\nA robot is working on this task: {}\nIn three sentences at most, say which objects moved between the two "
    "pictures, where they are now, and what the gripper holds. Say only what you see. If none moved, answer NOTHING."
)


class ModelDescriber:
    """This asks a vision model what changed between the pictures from before and after a turn."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._client = ChatClient(model, role="describer")

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle only the settings, so that a worker process opens a connection of its own."""
        return type(self), (self._model,)

    def settings(self) -> dict[str, object]:
        """Return the model's settings, without secrets, for the episode's record."""
        return self._model.settings()

    def describe(self, before: Array, after: Array, instruction: str) -> str:
        """Return a few sentences on what moved, or "" if nothing did or the model gave no whole answer.

        Args:
            before: The main camera's RGB picture from before the turn.
            after: Its picture from after the turn. If this is the very same array, the model is not asked.
            instruction: The task, which tells the model what matters.
        """
        if before is after:
            return ""
        parts = [
            text_part("Before:"),
            image_part(data_url(before)),
            text_part("\nAfter:"),
            image_part(data_url(after)),
            text_part(_QUESTION.format(instruction)),
        ]
        try:
            completion = self._client.complete([{"role": "user", "content": parts}])
        except ModerationError:
            # The server's content filter has refused the pictures. Raising would leave the episode unscored, and the
            # policy, which arranged the scene, must not be able to escape a failure that way.
            return ""
        answer = final_answer(completion.content, cut_off=completion.cut_off)
        if answer.strip(".*\"'").lower() == "nothing":
            return ""
        return answer
