"""This module asks one chat model for the next turn of a conversation, and makes an `Action` of its reply.

A turn is one piece of code for the robot, which the model writes in a fenced block or passes to a tool named `python`.
A chat agent has one requester for its main model, and one for each candidate model that proposes code to that one. They
share the conversation, but each sends it in the form that its model takes: with or without pictures and the `python`
tool.
"""

import json
import secrets
from collections.abc import Sequence

from capgym.agents.agent import Action
from capgym.agents.completion import ChatClient, usage_of
from capgym.agents.conversation import Conversation
from capgym.agents.messages import Message, cut_middle
from capgym.agents.meter import running_meter
from capgym.agents.model import Model
from capgym.agents.replies import ASK_FOR_BLOCK, ASK_FOR_TOOL_CALL, NO_CODE_IN_CALL, REFUSED, code_or_problem
from capgym.agents.response import Completion
from capgym.agents.server_errors import ContextFullError
from capgym.agents.tool_calls import PYTHON_TOOL, code_in_arguments
from capgym.agents.truncation import TruncationDetector
from capgym.errors import RequestRefusedError
from capgym.records.agent import SideCall
from capgym.source_files import valid_text

MAX_RECORDED_LENGTH = 256 << 10
"""An action's `reply` and `reasoning` are each cut to this many characters. Its code and `tool_message` are not cut."""
TOOL_CALL_ID_LENGTH = 9
"""Mistral takes only ids of nine letters and digits, so an id that has to be made up has this length."""


class TurnRequester:
    """This sends a conversation to one model, and takes the next turn's code from the reply.

    Args:
        model: The model to ask.
        role: Why it is asked, such as "candidate", if its replies are not the episode's turns. The tokens of its calls
            are then listed apart in the episode's record, as side calls.
    """

    def __init__(self, model: Model, role: str | None = None) -> None:
        self.model = model
        self._role = role
        self._client = ChatClient(model, role=role)
        self._tools = [PYTHON_TOOL] if model.tool else []
        self._truncation = TruncationDetector(self._count_tokens)

    def reset(self) -> None:
        """Begin another conversation."""
        self._truncation.reset()

    def request_turn(self, conversation: Conversation) -> Action:
        """Ask the model for the next turn. The caller adds the reply to the conversation.

        Raises:
            ContextFullError: The server refused the conversation as too long, or silently read only a part of it.
        """
        if self._truncation.server_may_truncate and len(conversation) > 1:
            # Such a server drops the oldest messages but keeps the system prompt. So the task is repeated there from
            # the second turn on, when it is no longer the latest message.
            conversation.repeats_task = True
        messages = self._messages(conversation)
        completion = self._client.complete(messages, tools=self._tools)
        if self._truncation.was_truncated(messages, completion):
            self._count_as_discarded(completion)
            raise ContextFullError(
                f'The server of "{self.model.name}" silently cut the conversation. For Ollama, set '
                "OLLAMA_CONTEXT_LENGTH."
            )
        return self._make_action(completion, messages)

    def recall(self, conversation: Conversation, action: Action) -> None:
        """Learn how the server counted the tokens of a conversation that it answered before an interruption.

        The conversation must end with the observation that `action` answered.
        """
        if action.usage and action.usage.input_tokens:
            self._truncation.add_untruncated(self._messages(conversation), action.usage.input_tokens)
        elif not action.problem:
            # The server gave a good reply with no count, so it could truncate unnoticed.
            self._truncation.server_may_truncate = True

    def _messages(self, conversation: Conversation) -> list[Message]:
        return conversation.messages(with_images=self.model.images, with_tool=self.model.tool)

    def _count_tokens(self, messages: list[Message]) -> int | None:
        """Return the server's count of the messages' tokens, by asking it for a reply of one token.

        The result is None if it gives no count, or if it refuses the messages, for then it truncates nothing.
        """
        try:
            completion = self._client.complete(messages, tools=self._tools, max_tokens=1)
        except RequestRefusedError:
            return None
        self._count_as_discarded(completion)
        if completion.usage is None:
            return None
        return completion.usage.input_tokens

    def _count_as_discarded(self, completion: Completion) -> None:
        """Count the tokens of a reply that is not used. With a role, the client has counted them already."""
        if not self._role:
            running_meter().side_calls.append(SideCall("discarded", self.model.name, completion.usage))

    def _make_action(self, completion: Completion, messages: list[Message]) -> Action:
        """Turn the reply to these messages into an action, which has either code or the reason why there is none."""
        code_per_call = [code_in_arguments(call.name, call.arguments) for call in completion.tool_calls]
        called_code = [code for code in code_per_call if code and code.strip()]
        code, problem = self._code_or_problem(completion, called_code)
        tool_message = None
        if self.model.tool and called_code and code:
            tool_message = _tool_message(completion, code)
        return Action(
            valid_text(code),
            reply=self._recordable(_reply_text(completion, code_per_call)),
            reasoning=self._recordable(completion.reasoning),
            problem=problem,
            usage=usage_of(completion, messages),
            reply_id=completion.id,
            tool_message=tool_message,
        )

    def _code_or_problem(self, completion: Completion, called_code: list[str]) -> tuple[str, str | None]:
        """Return the code to run and None, or else no code and what to tell the model."""
        code, problem = code_or_problem(completion.content, called_code, cut_off=completion.cut_off)
        has_only_empty_calls = bool(completion.tool_calls) and not called_code
        if completion.refusal:
            code = ""
            problem = REFUSED
        elif problem and has_only_empty_calls and not completion.cut_off:
            problem = NO_CODE_IN_CALL
        if problem and self.model.tool:
            problem = problem.replace(ASK_FOR_BLOCK, ASK_FOR_TOOL_CALL)
        return code, problem

    def _recordable(self, text: str | None) -> str | None:
        """Return the model's text as the record keeps it: valid as UTF-8, of limited length, and without secrets."""
        if not text:
            return None
        return self.model.redact_reply(cut_middle(valid_text(text), MAX_RECORDED_LENGTH))


def _reply_text(completion: Completion, code_per_call: Sequence[str | None]) -> str:
    """Return the whole reply as one text, in which a tool call with code stands as a fenced block."""
    pieces = [completion.content, completion.refusal]
    for call, code in zip(completion.tool_calls, code_per_call, strict=True):
        if code:
            pieces.append(f"```python\n{code}\n```")
        else:
            pieces.append(f"(A call of {call.name}: {call.arguments})")
    return "\n".join(piece for piece in pieces if piece)


def _tool_message(completion: Completion, code: str) -> Message:
    """Return the reply as it goes back to the server: one well-formed tool call, with all the code that ran."""
    first_call = completion.tool_calls[0]
    call: Message = {
        "id": first_call.id or secrets.token_hex(TOOL_CALL_ID_LENGTH)[:TOOL_CALL_ID_LENGTH],
        "type": "function",
        "function": {"name": "python", "arguments": json.dumps({"code": valid_text(code)})},
    }
    # Gemini signs its calls in this field, and wants the signature back.
    if first_call.extra_content:
        call["extra_content"] = first_call.extra_content
    message: Message = {"role": "assistant", "content": completion.content or "", "tool_calls": [call]}
    # DeepSeek and Kimi refuse a call that comes back without its reasoning.
    if completion.reasoning_field == "reasoning_content":
        message["reasoning_content"] = completion.reasoning
    return message
