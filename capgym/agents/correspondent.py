"""One model's side of a conversation: it asks for the next turn, and makes an action of the reply."""

import json
import secrets

from capgym.agents.agent import Action
from capgym.agents.completion import Completer, usage_of
from capgym.agents.conversation import Conversation
from capgym.agents.messages import Message, clipped
from capgym.agents.meter import running_meter
from capgym.agents.model import Model
from capgym.agents.replies import FENCED_REPLY, REFUSED, TOOL_REPLY, code_or_problem
from capgym.agents.response import Completion
from capgym.agents.server_errors import ContextFullError
from capgym.agents.tool_calls import PYTHON_TOOL, code_in_arguments
from capgym.agents.truncation import TruncationCheck
from capgym.errors import RequestRefusedError
from capgym.records.agent import SideCall
from capgym.source_files import valid_text

KEPT_LENGTH = 256 << 10
"""Characters of a reply, and of its reasoning, that the record and the conversation keep."""


class Correspondent:
    """With a `role`, its calls are counted among the episode's side calls."""

    def __init__(self, model: Model, role: str | None = None) -> None:
        self.model, self._role = model, role
        self._completer = Completer(model, role=role)
        self._fields = {"tools": [PYTHON_TOOL]} if model.tool else {}
        self._truncation = TruncationCheck(self._count_tokens)

    def reset(self) -> None:
        """Begin another conversation."""
        self._truncation.reset()

    def ask(self, conversation: Conversation) -> Action:
        """Ask for the next turn. It raises ContextFullError, too, if the server silently read only a part."""
        if self._truncation.server_may_cut and len(conversation) > 1:
            conversation.repeats_task = True
        messages = self._messages(conversation)
        completion = self._completer.complete(messages, **self._fields)
        if self._truncation.was_cut(messages, completion):
            self._discard(completion)
            raise ContextFullError(
                f'The server of "{self.model.name}" silently cut the conversation. For Ollama, set '
                "OLLAMA_CONTEXT_LENGTH."
            )
        return self._action(completion, messages)

    def recall(self, conversation: Conversation, action: Action) -> None:
        """Learn how the server counted a conversation that it answered before an interruption."""
        if action.usage and action.usage.input_tokens:
            self._truncation.note_whole(self._messages(conversation), action.usage.input_tokens)
        elif not action.problem:
            self._truncation.server_may_cut = True

    def _messages(self, conversation: Conversation) -> list[Message]:
        return conversation.messages(with_images=self.model.images, with_tool=self.model.tool)

    def _count_tokens(self, messages: list[Message]) -> int | None:
        """The server's count of the messages. It is None if the server refuses them, for then it cuts nothing."""
        try:
            completion = self._completer.complete(messages, **self._fields, max_tokens=1)
        except RequestRefusedError:
            return None
        self._discard(completion)
        return completion.usage.input_tokens if completion.usage else None

    def _discard(self, completion: Completion) -> None:
        """Count the tokens of a reply that is not used. With a role, they have been counted already."""
        if not self._role:
            running_meter().side_calls.append(SideCall("discarded", self.model.name, completion.usage))

    def _action(self, completion: Completion, messages: list[Message]) -> Action:
        codes = [code_in_arguments(call.name, call.arguments) for call in completion.tool_calls]
        called = [code for code in codes if code and code.strip()]
        code, problem = code_or_problem(completion.content, called, cut_off=completion.cut_off)
        if completion.refusal:
            code, problem = "", REFUSED
        elif problem and codes and not (completion.cut_off or called):
            problem = f"Your tool call held no Python code, so nothing ran. {FENCED_REPLY}"
        if problem and self.model.tool:
            problem = problem.replace(FENCED_REPLY, TOOL_REPLY)

        # In the reply's text, a call stands as a fenced block.
        calls = [
            f"```python\n{own}\n```" if own else f"(A call of {call.name}: {call.arguments})"
            for call, own in zip(completion.tool_calls, codes, strict=True)
        ]
        reply = "\n".join(filter(None, [completion.content, completion.refusal, *calls]))
        return Action(
            valid_text(code),
            reply=self._for_the_record(reply),
            reasoning=self._for_the_record(completion.reasoning),
            problem=problem,
            usage=usage_of(completion, messages),
            reply_id=completion.id,
            tool_message=_tool_message(completion, code) if self.model.tool and called and code else None,
        )

    def _for_the_record(self, text: str | None) -> str | None:
        return self.model.scrub_reply(clipped(valid_text(text), KEPT_LENGTH)) if text else None


def _tool_message(completion: Completion, code: str) -> Message:
    """The reply as it goes back to the server: one well-formed call, with all the code that ran."""
    first = completion.tool_calls[0]
    call: Message = {
        # Mistral takes only ids of nine letters and digits.
        "id": first.id or secrets.token_hex(5)[:9],
        "type": "function",
        "function": {"name": "python", "arguments": json.dumps({"code": valid_text(code)})},
    }
    if first.extra_content:
        call["extra_content"] = first.extra_content
    message: Message = {"role": "assistant", "content": completion.content or "", "tool_calls": [call]}
    # DeepSeek and Kimi refuse a call that comes back without its reasoning.
    if completion.reasoning_field == "reasoning_content":
        message["reasoning_content"] = completion.reasoning
    return message
