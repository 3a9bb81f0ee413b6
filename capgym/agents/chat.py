"""An agent that is a chat model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from capgym.agents.agent import Action, AgentInfo, Candidate, TokenLimitError, Usage
from capgym.agents.completion import Completer, ContextFullError
from capgym.agents.conversation import KEEP_IMAGES, Conversation, told
from capgym.agents.ensemble import MAX_CANDIDATES, Ensemble
from capgym.agents.meter import side_calls
from capgym.agents.model import Model
from capgym.agents.replies import code_or_problem
from capgym.errors import InputError, ModelError, ModelSetupError
from capgym.robots.pose import Array

if TYPE_CHECKING:
    from capgym.env import CodeEnv

MANUAL = "{manual}"
DEFAULT_PROMPT = f"{MANUAL}\nEach turn, think briefly and then reply with one ```python block."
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
        self._model, self._template, self._candidates, self._stage = model, prompt, tuple(candidates), rehearse_in
        self._keep, self._budget = (keep_images, keep_turns), episode_tokens
        self._completer, self._ensemble = Completer(model), Ensemble(candidates, rehearse_in) if candidates else None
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
        self._conversation = Conversation(self._template.replace(MANUAL, prompt), *self._keep)
        self._problem: str | None = None
        self._usages: list[Usage | None] = []

    def act(self, text: str, images: Mapping[str, Array]) -> Action:
        self._check_budget()
        talk, sees = self._conversation, any(each.images for each in (self._model, *self._candidates))
        talk.tell(told(text, self._problem, is_first=not len(talk)), images if sees else {})
        proposed: Sequence[Candidate] = ()
        more = None
        if ensemble := self._ensemble:
            proposed, more = ensemble.consult(self._fitting(lambda: ensemble.propose(talk)), self._model.images)
        completion = self._fitting(lambda: self._completer.complete(talk.messages(self._model.images, more)))
        talk.note_reply(completion.content or "(no reply)")
        self._usages.append(completion.usage)
        code, self._problem = code_or_problem(completion.content, cut_off=completion.cut_off)
        said = completion.content, completion.reasoning, self._problem, completion.usage, completion.id
        return Action(code, *said, candidates=proposed)

    def _check_budget(self) -> None:
        if self._budget is None:
            return
        if None in (usages := [*self._usages, *(call.usage for call in side_calls())]):
            raise ModelSetupError("A model's server does not report its usage, so no budget of tokens can be kept.")
        if sum(each.input_tokens + each.output_tokens for each in usages if each) >= self._budget:
            raise TokenLimitError

    def _fitting(self, ask: Callable[[], T]) -> T:
        while True:
            try:
                return ask()
            except ContextFullError as error:
                if not self._conversation.make_room():
                    kind = ModelSetupError if len(self._conversation) == 1 else ModelError
                    raise kind(
                        f'The context of "{error.model}" is too small even with old turns left out. Give the server a '
                        f"longer one, or use --no-images, a lower --max-tokens or a shorter --prompt. {error}"
                    ) from None
