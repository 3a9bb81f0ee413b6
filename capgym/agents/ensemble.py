"""This module gathers several models' proposals for a turn, from which the agent's main model then writes the turn.

A turn is one piece of code that the robot runs. The candidate models all answer the same conversation, in parallel.
Each proposal may also be rehearsed, which means that its code is run in a fork (an independent copy) of the simulation.
The main model is shown the proposals' code, with the output and the picture of each rehearsal.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass

from capgym.agents.agent import Action
from capgym.agents.config import AgentConfig
from capgym.agents.conversation import Conversation
from capgym.agents.messages import Part, cut_middle, data_url, image_part, text_part
from capgym.agents.turn_requester import TurnRequester
from capgym.errors import ForkError
from capgym.records.agent import Candidate
from capgym.robots.pose import Array

MAX_REHEARSAL_OUTPUT = 3000
"""The main model is shown this many characters of a rehearsal's output, from its head and its tail."""

_MERGE_REQUEST = (
    "\n\nNone of that has run on the robot. Find the candidates' mistakes, take what is best in them, and {}."
)
_CHOOSE_REQUEST = (
    "\n\nEach was rehearsed in a separate copy of the scene. The robot itself has not moved, and their variables "
    "do not exist. Choose the one that did best, mend it if need be, and {}."
)
_ANSWER_IN_A_BLOCK = "reply with this turn's code in one ```python block"
_ANSWER_IN_A_CALL = "call the python tool with this turn's code"


@dataclass(frozen=True)
class _RehearsalResult:
    """This is what a proposal's code printed in a fork, and the main camera's picture after it, where those exist."""

    output: str | None = None
    picture: Array | None = None


class Ensemble:
    """This asks each of the config's candidate models for a proposal, and presents those to its main model."""

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._members = [TurnRequester(model, role="candidate") for model in config.candidates]
        # These are the proposals so far for this turn. Each thread writes only its own member's, so there is no lock.
        self._proposals: dict[TurnRequester, Action] = {}

    def reset(self) -> None:
        """Begin another episode."""
        self._proposals = {}
        for member in self._members:
            member.reset()

    def propose(self, conversation: Conversation) -> list[Action]:
        """Ask all the candidate models at once, and return their proposals in the models' order.

        If one of them fails, its error is raised, and the others' proposals are kept for the next call.
        """

        def request_proposal(member: TurnRequester) -> None:
            self._proposals[member] = member.request_turn(conversation)

        unanswered = [member for member in self._members if member not in self._proposals]
        with ThreadPoolExecutor(len(self._members)) as threads:
            # The episode's count of tokens is in a context variable, so each thread needs a copy of the context.
            futures = [threads.submit(copy_context().run, request_proposal, member) for member in unanswered]
        for future in futures:
            future.result()
        return [self._proposals.pop(member) for member in self._members]

    def present(self, proposals: Sequence[Action]) -> tuple[list[Candidate], list[Part]]:
        """Rehearse the proposals, if the config says so, and lay them out. Equal code is rehearsed and shown only once.

        Returns:
            The proposals for the episode's record, and the parts of a message that show the main model those that
            have code.
        """
        candidates = []
        parts: list[Part] = []
        output_by_code: dict[str, str | None] = {}
        for member, proposal in zip(self._members, proposals, strict=True):
            code = proposal.code
            if code and code not in output_by_code:
                rehearsal = self._rehearse(code)
                output_by_code[code] = rehearsal.output
                parts += self._proposal_parts(len(output_by_code), code, rehearsal)
            candidates.append(Candidate(member.model.name, proposal.reply, output_by_code.get(code)))
        if parts:
            parts.append(text_part(self._closing_request()))
        return candidates, parts

    def _rehearse(self, code: str) -> _RehearsalResult:
        """Run the code in a fork of the env, or return an empty result if the agent does not rehearse.

        Only the observation leaves the fork. Its success and progress are true state, which no model may see.
        """
        env = self._config.rehearse_in
        if env is None:
            return _RehearsalResult()
        try:
            fork = env.fork()
        except ForkError as error:
            return _RehearsalResult(output=f"(It was not rehearsed. {error})")
        with fork:
            observation, *_ = fork.step(code)
        output = observation["text"].rstrip() or "(nothing was printed)"
        # The main camera is listed first.
        main_picture = next(iter(observation["images"].values()), None)
        return _RehearsalResult(cut_middle(output, MAX_REHEARSAL_OUTPUT), main_picture)

    def _proposal_parts(self, number: int, code: str, rehearsal: _RehearsalResult) -> list[Part]:
        """Return the parts of a message that show one proposal, whose `number` is counted from 1."""
        parts = [text_part(f"\n\nCandidate {number}:\n```python\n{code}\n```")]
        if rehearsal.output is not None:
            parts.append(text_part(f"\nIts rehearsal's output:\n{rehearsal.output}"))
        if rehearsal.picture is not None and self._config.model.images:
            parts.append(text_part("\nPicture: after its rehearsal"))
            parts.append(image_part(data_url(rehearsal.picture)))
        return parts

    def _closing_request(self) -> str:
        """Return the words that tell the main model what to do with the proposals."""
        answer_form = _ANSWER_IN_A_CALL if self._config.model.tool else _ANSWER_IN_A_BLOCK
        if self._config.rehearses:
            return _CHOOSE_REQUEST.format(answer_form)
        return _MERGE_REQUEST.format(answer_form)
