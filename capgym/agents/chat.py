"""An agent that is a chat model."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from capgym.agents.agent import Action, DeadEndError, TokenLimitError
from capgym.agents.conversation import KEEP_IMAGES, Conversation, observation_text
from capgym.agents.correspondent import Correspondent
from capgym.agents.ensemble import MAX_CANDIDATES, Ensemble
from capgym.agents.meter import running_meter
from capgym.agents.model import Model
from capgym.agents.server_errors import ContextFullError, PicturesRefusedError
from capgym.errors import InputError, ModelSetupError, ModerationError, RequestRefusedError
from capgym.records.agent import AgentInfo, Candidate, Usage
from capgym.robots.pose import Array

if TYPE_CHECKING:
    from capgym.env import CodeEnv

MANUAL = "{manual}"
DEFAULT_PROMPT = f"{MANUAL}\nEach turn, think briefly and then reply with one ```python block."
TOOL_PROMPT = f"{MANUAL}\nEach turn, think briefly and then call the python tool once."
UNKNOWN_REFUSAL_PAUSES = (0.5, 2.0)
"""Seconds before asking again unchanged, when a refusal names no known cause. Gateways report outages so, too."""
T = TypeVar("T")


class ChatAgent:
    """`prompt` replaces the system prompt. In it, {manual} stands for the env's own.

    Each of the `candidates` first proposes a turn, and `model` merges those. With `rehearse_in`, the env that is being
    played, each is first tried in a fork of it. Only the latest `keep_images` observations keep their pictures, and
    only the latest `keep_turns` turns stay. No turn begins once the episode has used `episode_tokens`.
    """

    def __init__(
        self,
        model: Model,
        prompt: str = DEFAULT_PROMPT,
        *,
        candidates: Sequence[Model] = (),
        rehearse_in: "CodeEnv | None" = None,
        keep_images: int = KEEP_IMAGES,
        keep_turns: int | None = None,
        episode_tokens: int | None = None,
    ) -> None:
        self._limits = {"keep_images": keep_images, "keep_turns": keep_turns, "episode_tokens": episode_tokens}
        for name, value in self._limits.items():
            if not (isinstance(value, int) and value >= 1) and (value is not None or name == "keep_images"):
                raise InputError(f"{name} must be a whole number, 1 or more; got {value!r}.")
        if len(candidates) > MAX_CANDIDATES:
            raise InputError(f"An ensemble may have {MAX_CANDIDATES} candidates; got {len(candidates)}.")
        if rehearse_in is not None and not (candidates and hasattr(rehearse_in, "fork")):
            raise InputError("A rehearsal needs candidates (--candidates), and a simulated task.")
        if model.tool and prompt == DEFAULT_PROMPT:
            prompt = TOOL_PROMPT
        self._model, self._template, self._candidates, self._stage = model, prompt, tuple(candidates), rehearse_in
        self._keep, self._budget = (keep_images, keep_turns), episode_tokens
        self._correspondent = Correspondent(model)
        self._ensemble = Ensemble(candidates, rehearse_in) if candidates else None
        self.reset("")

    def __reduce__(self) -> tuple[Any, ...]:
        """Only the settings travel to a worker, which takes the key from its own environment."""
        if self._stage is not None:
            raise TypeError("an agent that rehearses belongs to one env, so give a function from an env to the agent")
        return partial(type(self), candidates=self._candidates, **self._limits), (self._model, self._template)  # type: ignore[arg-type]

    def describe(self) -> AgentInfo:
        settings = self._model.settings() | {"prompt": self._template} | self._limits
        settings["candidates"] = [each.lasting_settings() for each in self._candidates]
        return AgentInfo("model", self._model.name, rehearses=self._stage is not None, settings=settings)

    def reset(self, prompt: str) -> None:
        system = self._template.replace(MANUAL, prompt)
        if self._budget is not None:
            system += (
                f"\nThe episode ends once it has used {self._budget} tokens, counting all that is read and written."
            )
        self._conversation = Conversation(system, *self._keep)
        self._problem: str | None = None
        self._usages: list[Usage | None] = []
        self._proposed: list[Candidate] = []
        self._correspondent.reset()
        if self._ensemble:
            self._ensemble.reset()

    def act(self, text: str, images: Mapping[str, Array]) -> Action:
        """Ask for the next turn. After a fault it may be called again, and goes on with the same conversation."""
        conversation, ensemble = self._conversation, self._ensemble
        if not conversation.awaits_reply:
            self._check_budget()
            self._tell(text, images)
        if ensemble and not self._proposed:
            proposals = self._fitting(lambda: ensemble.propose(conversation))
            self._proposed, conversation.advice = ensemble.consult(proposals, self._model)
        action = self._fitting(lambda: self._correspondent.ask(conversation))
        action = replace(action, candidates=self._proposed)
        self._note(action)
        return action

    def recall(self, text: str, images: Mapping[str, Array], action: Action) -> None:
        """Take in a turn that was played before an interruption, without asking the model again."""
        self._tell(text, images)
        self._correspondent.recall(self._conversation, action)
        self._note(action)

    def _tell(self, text: str, images: Mapping[str, Array]) -> None:
        sees = any(each.images for each in (self._model, *self._candidates))
        is_first = len(self._conversation) == 0
        self._conversation.tell(observation_text(text, self._problem, is_first=is_first), images if sees else {})
        self._proposed = []

    def _note(self, action: Action) -> None:
        self._conversation.note_reply(action.reply or "(no reply)", action.tool_message)
        self._usages.append(action.usage)
        self._problem = action.problem

    def _check_budget(self) -> None:
        if self._budget is None:
            return
        usages = [*self._usages, *(call.usage for call in running_meter().side_calls)]
        if None in usages:
            raise ModelSetupError("A model's server does not report its usage, so no budget of tokens can be kept.")
        if sum(each.input_tokens + each.output_tokens for each in usages if each) >= self._budget:
            raise TokenLimitError

    def _fitting(self, ask: Callable[[], T]) -> T:
        """Ask, and leave more of the conversation out for as long as the server refuses it."""
        pauses = list(UNKNOWN_REFUSAL_PAUSES) if len(self._conversation) > 1 else []
        while True:
            try:
                return ask()
            except RequestRefusedError as refusal:
                if type(refusal) is RequestRefusedError and pauses:
                    running_meter().retries += 1
                    time.sleep(pauses.pop(0))
                    continue
                if not self._shorten(refusal):
                    raise self._blame(refusal) from None
                running_meter().shortened = True

    def _shorten(self, refusal: RequestRefusedError) -> bool:
        """Leave out what the refusal is most likely about. Returns False if nothing that could help is left."""
        conversation = self._conversation
        if isinstance(refusal, ModerationError):
            return False
        if isinstance(refusal, PicturesRefusedError):
            if refusal.most is not None:
                conversation.most_pictures = refusal.most
                return refusal.most > 0
            if conversation.drop_shown_pictures():
                return True
        return conversation.make_room()

    def _blame(self, refusal: RequestRefusedError) -> Exception:
        """What to raise for a refusal that leaving things out has not cured."""
        holds_own_output = len(self._conversation) > 1 or bool(self._conversation.advice)
        if isinstance(refusal, ModerationError):
            return DeadEndError("refused") if holds_own_output else refusal
        if isinstance(refusal, ContextFullError):
            if holds_own_output:
                return DeadEndError("context_limit")
            return ModelSetupError(
                "The model's context is too small for the prompt and the task. Give the server a longer one, or use "
                f"--no-images, a lower --max-tokens or a shorter --prompt. {refusal}"
            )
        # Nothing of the model's own is left in the request, so the cause lies with the settings or the server.
        return ModelSetupError(str(refusal)) if isinstance(refusal, PicturesRefusedError) else refusal
