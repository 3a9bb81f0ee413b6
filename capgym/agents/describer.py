"""A vision model that says what changed between two pictures."""

from capgym.agents.completion import Completer
from capgym.agents.messages import data_url, image_part, text_part
from capgym.agents.model import Model
from capgym.agents.replies import answer_in
from capgym.errors import ModerationError
from capgym.robots.pose import Array

_QUESTION = (
    "\nA robot is working on this task: {}\nIn three sentences at most, say which objects moved between the two "
    "pictures, where they are now, and what the gripper holds. Say only what you see. If none moved, answer NOTHING."
)


class ModelDescriber:
    def __init__(self, model: Model) -> None:
        self._model, self._completer = model, Completer(model, role="describer")

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self._model,)

    def settings(self) -> dict[str, object]:
        return self._model.settings()

    def describe(self, before: Array, after: Array, instruction: str) -> str:
        if before is after:
            return ""
        parts = [text_part("Before:"), image_part(data_url(before)), text_part("\nAfter:"), image_part(data_url(after))]
        asked = [{"role": "user", "content": [*parts, text_part(_QUESTION.format(instruction))]}]
        try:
            completion = self._completer.complete(asked)
        except ModerationError:
            # The policy has arranged the scene, and must not be able to make an error of that.
            return ""
        said = answer_in(completion.content, cut_off=completion.cut_off)
        return "" if said.strip(".*\"'").lower() == "nothing" else said
