"""Several proposals for a turn, each perhaps rehearsed in a fork of the simulation, as a final call is shown them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TYPE_CHECKING

from capgym.agents.agent import Candidate
from capgym.agents.completion import Completer, Completion
from capgym.agents.conversation import Conversation, Part, data_url, image_part, text_part
from capgym.agents.model import Model
from capgym.agents.replies import code_or_problem
from capgym.errors import ForkError
from capgym.robots.pose import Array

if TYPE_CHECKING:
    from capgym.env import CodeEnv

MAX_CANDIDATES = 16
MAX_OUTCOME = 3000
"""Characters of a rehearsal's text that are shown: its head and its tail."""
_MERGE = (
    "\n\nNone of that has run on the robot. Find the candidates' mistakes, take what is best in them, and reply with "
    "this turn's code in one ```python block."
)
_CHOOSE = (
    "\n\nEach was rehearsed in a separate copy of the scene. The robot itself has not moved, and their variables "
    "do not exist. Choose the one that did best, mend it if need be, and reply with this turn's code in one "
    "```python block."
)


class Ensemble:
    def __init__(self, models: Sequence[Model], stage: "CodeEnv | None") -> None:
        self._members = [(model, Completer(model, role="candidate")) for model in models]
        self._stage = stage

    def propose(self, conversation: Conversation) -> list[Completion]:
        """All are asked at once."""
        with ThreadPoolExecutor(len(self._members)) as threads:
            asked = [
                threads.submit(copy_context().run, completer.complete, conversation.messages(model.images))
                for model, completer in self._members
            ]
        return [each.result() for each in asked]

    def consult(self, proposals: Sequence[Completion], with_images: bool) -> tuple[list[Candidate], list[Part]]:
        """For the record, and for the final call. The same code is shown, and rehearsed, only once."""
        candidates, parts, outcomes = [], list[Part](), dict[str, str | None]()
        for (model, _), proposal in zip(self._members, proposals, strict=True):
            code, _ = code_or_problem(proposal.content, cut_off=proposal.cut_off)
            if code and code not in outcomes:
                outcomes[code], picture = self._rehearse(code)
                parts.append(text_part(f"\n\nCandidate {len(outcomes)}:\n```python\n{code}\n```"))
                if (outcome := outcomes[code]) is not None:
                    parts.append(text_part(f"\nIts rehearsal's output:\n{outcome}"))
                if picture is not None and with_images:
                    parts += [text_part("\nPicture: after its rehearsal"), image_part(data_url(picture))]
            candidates.append(Candidate(model.name, proposal.content, outcomes.get(code)))
        return candidates, [*parts, text_part(_CHOOSE if self._stage else _MERGE)] if parts else []

    def _rehearse(self, code: str) -> tuple[str | None, Array | None]:
        """Only the observation leaves the fork, and never its verdict."""
        if self._stage is None:
            return None, None
        try:
            fork = self._stage.fork()
        except ForkError as error:
            return f"(It was not rehearsed. {error})", None
        with fork:
            observation = fork.step(code)[0]
        text = observation["text"].rstrip() or "(nothing was printed)"
        if len(text) > MAX_OUTCOME:
            text = f"{text[: MAX_OUTCOME // 3]}\n...\n{text[-2 * MAX_OUTCOME // 3 :]}"
        return text, next(iter(observation["images"].values()), None)
