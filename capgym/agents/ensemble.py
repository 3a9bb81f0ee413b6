"""Several proposals for a turn, each perhaps rehearsed in a fork of the simulation, as a final call is shown them."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TYPE_CHECKING

from capgym.agents.agent import Action
from capgym.agents.conversation import Conversation
from capgym.agents.correspondent import Correspondent
from capgym.agents.messages import Part, clipped, data_url, image_part, text_part
from capgym.agents.model import Model
from capgym.errors import ForkError
from capgym.records.agent import Candidate
from capgym.robots.pose import Array

if TYPE_CHECKING:
    from capgym.env import CodeEnv

MAX_CANDIDATES = 16
MAX_OUTCOME = 3000
"""Characters of a rehearsal's text that are shown: its head and its tail."""
_MERGE = "\n\nNone of that has run on the robot. Find the candidates' mistakes, take what is best in them, and {}."
_CHOOSE = (
    "\n\nEach was rehearsed in a separate copy of the scene. The robot itself has not moved, and their variables "
    "do not exist. Choose the one that did best, mend it if need be, and {}."
)
_IN_A_BLOCK = "reply with this turn's code in one ```python block"
_IN_A_CALL = "call the python tool with this turn's code"


class Ensemble:
    def __init__(self, models: Sequence[Model], stage: "CodeEnv | None") -> None:
        self._members = [Correspondent(model, role="candidate") for model in models]
        self._stage = stage
        self._proposals: dict[Correspondent, Action] = {}

    def reset(self) -> None:
        self._proposals = {}
        for member in self._members:
            member.reset()

    def propose(self, conversation: Conversation) -> list[Action]:
        """Ask all the members at once. If one fails, the others' proposals are kept for the next call."""

        def ask(member: Correspondent) -> None:
            self._proposals[member] = member.ask(conversation)

        missing = [member for member in self._members if member not in self._proposals]
        with ThreadPoolExecutor(len(self._members)) as threads:
            asked = [threads.submit(copy_context().run, ask, member) for member in missing]
        for each in asked:
            each.result()
        return [self._proposals.pop(member) for member in self._members]

    def consult(self, proposals: Sequence[Action], judge: Model) -> tuple[list[Candidate], list[Part]]:
        """The proposals for the record, and as the `judge` is shown them. The same code is rehearsed only once."""
        candidates, parts, outcomes = [], list[Part](), dict[str, str | None]()
        for member, proposal in zip(self._members, proposals, strict=True):
            code = proposal.code
            if code and code not in outcomes:
                outcomes[code], picture = self._rehearse(code)
                parts.append(text_part(f"\n\nCandidate {len(outcomes)}:\n```python\n{code}\n```"))
                if (outcome := outcomes[code]) is not None:
                    parts.append(text_part(f"\nIts rehearsal's output:\n{outcome}"))
                if picture is not None and judge.images:
                    parts += [text_part("\nPicture: after its rehearsal"), image_part(data_url(picture))]
            candidates.append(Candidate(member.model.name, proposal.reply, outcomes.get(code)))
        if parts:
            request = _CHOOSE if self._stage else _MERGE
            parts.append(text_part(request.format(_IN_A_CALL if judge.tool else _IN_A_BLOCK)))
        return candidates, parts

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
        return clipped(text, MAX_OUTCOME), next(iter(observation["images"].values()), None)
