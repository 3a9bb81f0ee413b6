"""This module defines the agent that has a chat model write each turn's code.

An episode is one conversation. The system prompt is the env's manual, which lists the robot's functions. Each
observation is a user's message, and each reply holds the code that the robot runs in one turn. When the model's server
refuses a request, for instance because the context is full, the agent leaves parts of the conversation out and asks
again. If that does not help, it decides whether the model's output is to blame, which counts against the model's score,
or the user's setup, which does not.
"""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from capgym.agents.agent import Action, DeadEndError, TokenLimitError
from capgym.agents.config import AgentConfig
from capgym.agents.conversation import DEFAULT_KEEP_IMAGES, Conversation, observation_text
from capgym.agents.ensemble import Ensemble
from capgym.agents.meter import running_meter
from capgym.agents.model import Model
from capgym.agents.server_errors import ContextFullError, PicturesRefusedError
from capgym.agents.turn_requester import TurnRequester
from capgym.errors import ModelSetupError, ModerationError, RequestRefusedError
from capgym.records.agent import AgentInfo, Candidate, Usage
from capgym.robots.pose import Array

if TYPE_CHECKING:
    from capgym.env import CodeEnv

MANUAL_PLACEHOLDER = "{manual}"
"""In the template of a system prompt, this placeholder stands for the env's manual."""
DEFAULT_PROMPT = f"{MANUAL_PLACEHOLDER}\nEach turn, think briefly and then reply with one ```python block."
TOOL_PROMPT = f"{MANUAL_PLACEHOLDER}\nEach turn, think briefly and then call the python tool once."
"""This replaces the default prompt for a model that hands in its code by calling a tool, named `python`."""
UNKNOWN_REFUSAL_PAUSES = (0.5, 2.0)
"""A refusal with no known cause may be a gateway's outage, so the request is sent again after each of these seconds."""

T = TypeVar("T")


class ChatAgent:
    """This agent asks a chat model for each turn's code.

    Args:
        model: The model that writes the code.
        prompt: The system prompt, in which "{manual}" stands for the env's manual.
        candidates: Models that each propose a turn first. `model` is shown their code, and merges it.
        rehearse_in: The env that is being played. If it is given, each proposal is first tried in a fork, which is an
            independent copy of the simulation.
        keep_images: Only this many of the latest observations keep their pictures.
        keep_turns: Only this many of the latest turns stay in the conversation. None keeps them all.
        episode_tokens: No turn begins once the episode has used this many tokens. None sets no budget.
    """

    def __init__(
        self,
        model: Model,
        prompt: str = DEFAULT_PROMPT,
        *,
        candidates: Sequence[Model] = (),
        rehearse_in: "CodeEnv | None" = None,
        keep_images: int = DEFAULT_KEEP_IMAGES,
        keep_turns: int | None = None,
        episode_tokens: int | None = None,
    ) -> None:
        if model.tool and prompt == DEFAULT_PROMPT:
            prompt = TOOL_PROMPT
        self._config = AgentConfig(
            model=model,
            prompt=prompt,
            candidates=tuple(candidates),
            rehearse_in=rehearse_in,
            keep_images=keep_images,
            keep_turns=keep_turns,
            episode_tokens=episode_tokens,
        )
        self._requester = TurnRequester(model)
        self._ensemble: Ensemble | None = None
        if candidates:
            self._ensemble = Ensemble(self._config)
        self.reset("")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the settings. A worker process takes the API key from its own environment."""
        config = self._config
        if config.rehearses:
            raise TypeError("an agent that rehearses belongs to one env, so give a function from an env to the agent")
        make_agent = partial(
            type(self),
            candidates=config.candidates,
            keep_images=config.keep_images,
            keep_turns=config.keep_turns,
            episode_tokens=config.episode_tokens,
        )
        return make_agent, (config.model, config.prompt)

    def describe(self) -> AgentInfo:
        """Return the model's name and all the settings, without secrets, for the episode's record."""
        config = self._config
        settings = config.model.settings()
        settings["prompt"] = config.prompt
        settings["keep_images"] = config.keep_images
        settings["keep_turns"] = config.keep_turns
        settings["episode_tokens"] = config.episode_tokens
        settings["candidates"] = [model.settings_without_connection() for model in config.candidates]
        return AgentInfo("model", config.model.name, rehearses=config.rehearses, settings=settings)

    def reset(self, prompt: str) -> None:
        """Begin a new conversation. `prompt` is the env's manual."""
        system_prompt = self._config.prompt.replace(MANUAL_PLACEHOLDER, prompt)
        budget = self._config.episode_tokens
        if budget is not None:
            system_prompt += (
                f"\nThe episode ends once it has used {budget} tokens, counting all that is read and written."
            )
        self._conversation = Conversation(system_prompt, self._config)
        # This says why the last reply ran no code, if it ran none. The model is sent it in place of the output.
        self._last_problem: str | None = None
        self._reply_usages: list[Usage | None] = []
        self._turn_candidates: list[Candidate] = []
        self._requester.reset()
        if self._ensemble:
            self._ensemble.reset()

    def act(self, text: str, images: Mapping[str, Array]) -> Action:
        """Ask the model for the next turn, given the instruction or the last turn's output, and the pictures.

        If a server's failure makes this raise, it may be called again. It then asks about the same observation, and
        ignores its arguments.

        Raises:
            TokenLimitError: The episode's budget of tokens is spent.
            DeadEndError: The model's own output has filled its context, or has been refused by a content filter.
        """
        conversation = self._conversation
        if not conversation.awaits_reply:
            self._check_budget()
            self._add_observation(text, images)
        if self._ensemble and not self._turn_candidates:
            proposals = self._request_until_accepted(self._ensemble.propose)
            self._turn_candidates, conversation.proposal_parts = self._ensemble.present(proposals)
        action = self._request_until_accepted(self._requester.request_turn)
        action = dataclasses.replace(action, candidates=self._turn_candidates)
        self._add_reply(action)
        return action

    def recall(self, text: str, images: Mapping[str, Array], action: Action) -> None:
        """Add a turn that was played before an interruption to the conversation, without asking the model again."""
        self._add_observation(text, images)
        self._requester.recall(self._conversation, action)
        self._add_reply(action)

    def _add_observation(self, text: str, images: Mapping[str, Array]) -> None:
        if not self._config.uses_images:
            images = {}
        is_first = len(self._conversation) == 0
        self._conversation.add_observation(observation_text(text, self._last_problem, is_first=is_first), images)
        self._turn_candidates = []

    def _add_reply(self, action: Action) -> None:
        self._conversation.add_reply(action.reply or "(no reply)", action.tool_message)
        self._reply_usages.append(action.usage)
        self._last_problem = action.problem

    def _check_budget(self) -> None:
        """Raise TokenLimitError if the replies and all other calls of models have used up the episode's tokens."""
        budget = self._config.episode_tokens
        if budget is None:
            return
        # The meter is the episode's account of the calls that write no turn, such as those of `candidates`.
        side_usages = [call.usage for call in running_meter().side_calls]
        used_tokens = 0
        for usage in self._reply_usages + side_usages:
            if usage is None:
                raise ModelSetupError("A model's server does not report its usage, so no budget of tokens can be kept.")
            used_tokens += usage.input_tokens + usage.output_tokens
        if used_tokens >= budget:
            raise TokenLimitError

    def _request_until_accepted(self, request: Callable[[Conversation], T]) -> T:
        """Call `request` with the conversation, and leave more of that out for as long as the server refuses it."""
        pauses: list[float] = []
        # The conversation's length counts its observations. In the first turn, a refusal with no known cause is taken
        # for a mistake in the setup, and is not waited out.
        if len(self._conversation) > 1:
            pauses = list(UNKNOWN_REFUSAL_PAUSES)
        while True:
            try:
                return request(self._conversation)
            except RequestRefusedError as refusal:
                # Each known cause has a subclass.
                is_cause_unknown = type(refusal) is RequestRefusedError
                if is_cause_unknown and pauses:
                    running_meter().retries += 1
                    time.sleep(pauses.pop(0))
                elif self._shorten_conversation(refusal):
                    running_meter().shortened = True
                else:
                    raise self._final_error(refusal) from None

    def _shorten_conversation(self, refusal: RequestRefusedError) -> bool:
        """Leave out what the refusal is most likely about. Return False if nothing is left whose removal could help."""
        conversation = self._conversation
        if isinstance(refusal, ModerationError):
            return False
        if isinstance(refusal, PicturesRefusedError):
            if refusal.max_pictures is not None:
                conversation.max_pictures = refusal.max_pictures
                # A server that takes no pictures at all is a mistake in the setup, which the user has to hear of.
                return refusal.max_pictures > 0
            if conversation.drop_shown_pictures():
                return True
        return conversation.shorten()

    def _final_error(self, refusal: RequestRefusedError) -> Exception:
        """Return the exception to raise for a refusal that shortening the conversation has not cured."""
        has_model_output = len(self._conversation) > 1 or bool(self._conversation.proposal_parts)
        if isinstance(refusal, ModerationError) and has_model_output:
            return DeadEndError("refused")
        if isinstance(refusal, ContextFullError):
            if has_model_output:
                return DeadEndError("context_limit")
            return ModelSetupError(
                "The model's context is too small for the prompt and the task. Give the server a longer one, or use "
                f"--no-images, a lower --max-tokens or a shorter --prompt. {refusal}"
            )
        # Nothing that the model wrote is left in the request, so the cause lies with the settings or the server.
        if isinstance(refusal, PicturesRefusedError):
            return ModelSetupError(str(refusal))
        return refusal
