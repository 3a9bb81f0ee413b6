"""This module keeps an episode's conversation with a chat model, and shortens it when a server cannot take it all.

A conversation is a system prompt and a list of rounds. A round is one observation and the model's reply to it. The
first observation is the task's instruction, and each later one is the output of the code in the reply before it. A turn
is one reply with the output of its code. The code comes in a fenced block, or as the argument of a tool named `python`,
if the model is offered that.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from capgym.agents.config import AgentConfig
from capgym.agents.messages import Message, Part, cut_middle, data_url, image_part, text_part, user_message
from capgym.robots.pose import Array

DEFAULT_KEEP_IMAGES = 2
"""By default, only this many of the latest observations keep their pictures."""
LONG_TEXT_LENGTH = 2000
"""Replies and outputs are shortened to this many characters before any old turn is left out."""
SHORT_TEXT_LENGTH = 200
"""Replies and outputs are shortened to this many characters if leaving out old turns was not enough."""
SHOWN_PICTURE_PREFIX = "shown-"
"""This begins the name of a picture that the model's code has passed to `show`, as opposed to a camera's."""
LEFT_OUT = "(left out)"
"""This takes the place of a reply or an output that had to go entirely."""

_PictureId: TypeAlias = tuple[int, str]
"""A picture is identified by the index of its round and its name."""
_PROPOSALS_INDEX = -1
"""A picture in `proposal_parts` is in no round, so it has this index, and its position in that list as its name."""


@dataclass
class _Round:
    """A round is one observation and the model's reply to it.

    Attributes:
        text: The observation's text.
        images: The observation's pictures by name, as data URLs.
        reply: The reply as text, or None until the model has replied.
        tool_message: The reply as a call of the `python` tool, if it was one.
    """

    text: str
    images: dict[str, str] = field(default_factory=dict)
    reply: str | None = None
    tool_message: Message | None = None


class Conversation:
    """This holds the history of one episode, and builds the messages of each request from it.

    Calls of `add_observation` and `add_reply` must alternate, and `messages` and `shorten` come between the two. What
    `shorten` leaves out is gone for good, but the system prompt and the instruction always stay whole.

    Attributes:
        max_pictures: How many pictures the server takes in one request, once it has said so.
        repeats_task: Whether the system prompt ends with the instruction. That keeps the instruction safe from a
            server that silently drops the oldest of the other messages.
        proposal_parts: The text and pictures that show the model what code has been proposed for this turn, if the
            agent gathers proposals. They end the last message until the model has replied.
    """

    def __init__(self, system_prompt: str, config: AgentConfig) -> None:
        self.max_pictures: int | None = None
        self.repeats_task = False
        self.proposal_parts: list[Part] = []
        self._system_prompt = system_prompt
        self._config = config
        # This falls to 1 if the context fills up.
        self._keep_images = config.keep_images
        self._rounds: list[_Round] = []
        self._dropped_turns = 0

    def __len__(self) -> int:
        """Return how many rounds the conversation now holds."""
        return len(self._rounds)

    @property
    def awaits_reply(self) -> bool:
        """Return whether the latest observation has not been answered yet."""
        return bool(self._rounds) and self._rounds[-1].reply is None

    def add_observation(self, text: str, images: Mapping[str, Array]) -> None:
        """Begin a round, and drop the pictures and turns that are now older than the settings keep."""
        image_urls = {name: data_url(image) for name, image in images.items()}
        self._rounds.append(_Round(text, image_urls))
        for old_round in self._rounds[: -self._keep_images]:
            old_round.images = {}
        keep_turns = self._config.keep_turns
        # The latest round has no reply yet, so it is not one of the turns.
        if keep_turns and len(self._rounds) > keep_turns + 1:
            self._drop_oldest_turns(1)

    def add_reply(self, reply: str, tool_message: Message | None) -> None:
        """Complete the latest round with the model's reply, and forget the proposals that led to it."""
        self._rounds[-1].reply = reply
        self._rounds[-1].tool_message = tool_message
        self.proposal_parts = []

    def messages(self, *, with_images: bool, with_tool: bool) -> list[Message]:
        """Build the messages of a request for one model.

        Args:
            with_images: Whether the model takes pictures.
            with_tool: Whether the model is offered the `python` tool. If not, earlier calls of it are sent as text.
        """
        messages = self._system_messages()
        omitted: set[_PictureId] = set()
        if with_images:
            omitted = self._pictures_over_the_limit()
        pending_calls: list[Message] = []
        for index, round_ in enumerate(self._rounds):
            text = round_.text
            if index == 0 and self._dropped_turns:
                text += f"\n(Your first {self._dropped_turns} turns are left out here. Their variables still exist.)"
            attachments: list[Part] = []
            if with_images:
                attachments += self._picture_parts(index, omitted)
            if round_ is self._rounds[-1]:
                attachments += self._sendable_proposal_parts(with_images, omitted)
            messages += _observation_messages(text, attachments, pending_calls)
            if round_.reply is None:
                continue
            if with_tool and round_.tool_message:
                messages.append(round_.tool_message)
                pending_calls = round_.tool_message["tool_calls"]
            else:
                messages.append({"role": "assistant", "content": round_.reply})
                pending_calls = []
        return messages

    def shorten(self) -> bool:
        """Leave out the least useful thing that remains. Return False once all that the model has added is gone."""
        return (
            self._drop_older_pictures()
            or self._halve_longest_texts(LONG_TEXT_LENGTH)
            or self._drop_older_half_of_turns()
            or self.drop_shown_pictures()
            or self._halve_longest_texts(SHORT_TEXT_LENGTH)
            or self._drop_as_last_resort()
        )

    def drop_shown_pictures(self) -> bool:
        """Leave out the pictures that the model's code has passed to `show`. Return whether there were any."""
        has_dropped = False
        for round_ in self._rounds:
            for name in list(round_.images):
                if name.startswith(SHOWN_PICTURE_PREFIX):
                    del round_.images[name]
                    has_dropped = True
        return has_dropped

    def _system_messages(self) -> list[Message]:
        """Return the system message in a list, which is empty if the prompt is blank."""
        text = self._system_prompt
        if self.repeats_task:
            text = f"{text}\n\n{self._rounds[0].text}".lstrip()
        if not text.strip():
            return []
        return [{"role": "system", "content": text}]

    def _picture_parts(self, index: int, omitted: set[_PictureId]) -> list[Part]:
        """Return one round's pictures with their labels. In the latest round, an omitted picture leaves a note."""
        parts = []
        for name, url in self._rounds[index].images.items():
            if (index, name) not in omitted:
                parts += [text_part(picture_label(name)), image_part(url)]
            elif index == len(self) - 1:
                parts.append(text_part(f"{picture_label(name)} (left out: {self.max_pictures} can be sent)"))
        return parts

    def _sendable_proposal_parts(self, with_images: bool, omitted: set[_PictureId]) -> list[Part]:
        """Return the proposals' text, and those of their pictures that the model can be sent."""
        parts = []
        for position, part in enumerate(self.proposal_parts):
            is_omitted = (_PROPOSALS_INDEX, str(position)) in omitted
            if part["type"] == "text" or (with_images and not is_omitted):
                parts.append(part)
        return parts

    def _pictures_over_the_limit(self) -> set[_PictureId]:
        """Return the oldest pictures, as many as have to go for the rest to be within `max_pictures`."""
        if self.max_pictures is None:
            return set()
        drop_order: list[_PictureId] = []
        for index, round_ in enumerate(self._rounds):
            camera_names = [name for name in round_.images if not name.startswith(SHOWN_PICTURE_PREFIX)]
            shown_names = [name for name in round_.images if name.startswith(SHOWN_PICTURE_PREFIX)]
            # The main camera is listed first, and should be the last of the cameras to go.
            drop_order += [(index, name) for name in reversed(camera_names)]
            drop_order += [(index, name) for name in shown_names]
        for position, part in enumerate(self.proposal_parts):
            if part["type"] != "text":
                drop_order.append((_PROPOSALS_INDEX, str(position)))
        excess = max(len(drop_order) - self.max_pictures, 0)
        return set(drop_order[:excess])

    def _drop_older_pictures(self) -> bool:
        """Keep only the latest observation's pictures, from now on. Return whether any others were there."""
        older_rounds = [round_ for round_ in self._rounds[:-1] if round_.images]
        if not older_rounds:
            return False
        for round_ in older_rounds:
            round_.images = {}
        self._keep_images = 1
        return True

    def _halve_longest_texts(self, min_length: int) -> bool:
        """Cut replies, outputs and proposals to half the longest one's length, but not below `min_length` characters.

        Return whether anything was long enough to be cut.
        """
        # The first round's text is the instruction, which stays whole.
        lengths = [len(round_.text) for round_ in self._rounds[1:]]
        lengths += [len(round_.reply or "") for round_ in self._rounds]
        lengths += [_tool_message_length(round_.tool_message) for round_ in self._rounds if round_.tool_message]
        lengths += [len(part.get("text", "")) for part in self.proposal_parts]
        if max(lengths) <= min_length:
            return False
        new_length = max(max(lengths) // 2, min_length)
        for round_ in self._rounds[1:]:
            round_.text = cut_middle(round_.text, new_length)
        for round_ in self._rounds:
            if round_.reply:
                round_.reply = cut_middle(round_.reply, new_length)
            # Half of a tool call would not be valid JSON, so the reply's text takes its place.
            if round_.tool_message and _tool_message_length(round_.tool_message) > new_length:
                round_.tool_message = None
        self.proposal_parts = [_cut_part(part, new_length) for part in self.proposal_parts]
        return True

    def _drop_older_half_of_turns(self) -> bool:
        """Leave out the older half of the rounds between the first and the last. Return whether there were any."""
        droppable_count = len(self._rounds) - 2
        if droppable_count <= 0:
            return False
        self._drop_oldest_turns((droppable_count + 1) // 2)
        return True

    def _drop_as_last_resort(self) -> bool:
        """Leave out the proposals, or else the last reply and its output, or else the latest pictures."""
        first = self._rounds[0]
        last = self._rounds[-1]
        if self.proposal_parts:
            self.proposal_parts = []
        elif first is last:
            return False
        elif last.text != LEFT_OUT:
            # Only two rounds remain by now, so the first one holds the last reply.
            first.reply = LEFT_OUT
            first.tool_message = None
            last.text = LEFT_OUT
        elif last.images:
            last.images = {}
        else:
            return False
        return True

    def _drop_oldest_turns(self, count: int) -> None:
        """Leave out the oldest `count` replies, with their outputs."""
        # The instruction stays, and takes over the reply of the last round that goes, because roles must alternate.
        first = self._rounds[0]
        last_dropped = self._rounds[count]
        first.reply = last_dropped.reply
        first.tool_message = last_dropped.tool_message
        first.images = {}
        del self._rounds[1 : count + 1]
        self._dropped_turns += count


def observation_text(text: str, problem: str | None, *, is_first: bool) -> str:
    """Return the text that a model gets for an observation: the task, why its last reply ran nothing, or the output."""
    if is_first:
        return f"Task: {text}"
    if problem:
        return problem
    return f"Output:\n{text.rstrip() or '(nothing was printed)'}"


def picture_label(name: str) -> str:
    """Return the text that goes before a picture in a message, so that the model knows which one it is."""
    return f"\nPicture: {name}"


def _observation_messages(text: str, attachments: list[Part], pending_calls: list[Message]) -> list[Message]:
    """Return an observation as a user's message or, if the model has just called the tool, as the tool's result."""
    if not pending_calls:
        return [user_message([text_part(text), *attachments])]
    messages: list[Message] = [{"role": "tool", "tool_call_id": call["id"], "content": text} for call in pending_calls]
    # Only a user's message can hold pictures, so those follow the tool's result.
    if attachments:
        messages.append(user_message(attachments))
    return messages


def _tool_message_length(tool_message: Message) -> int:
    """Return the length in characters that a tool call counts as. It is halved to allow for keys and escapes."""
    return len(str(tool_message)) // 2


def _cut_part(part: Part, length: int) -> Part:
    """Return a part of text cut to `length` characters, or a picture as it is."""
    if "text" in part:
        return text_part(cut_middle(part["text"], length))
    return part
