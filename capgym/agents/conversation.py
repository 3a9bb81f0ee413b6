"""What a chat model is told, and what is left out when its server cannot take it all."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from capgym.agents.messages import Message, Part, clipped, data_url, image_part, text_part, user_message
from capgym.robots.pose import Array

KEEP_IMAGES = 2
"""By default, only this many of the latest observations keep their pictures."""
LONG_TEXT, SHORT_TEXT = 2000, 200
"""Characters to which replies and outputs are shortened: before old turns are left out, and after that."""
SHOWN = "shown-"
"""The start of the names of the pictures that the policy has shown itself."""
LEFT_OUT = "(left out)"
ADVICE = -1
"""Where pictures are listed by their round, this stands for the advice."""


@dataclass
class _Round:
    """What the model was told, and what it said."""

    text: str
    images: dict[str, str] = field(default_factory=dict)
    reply: str | None = None
    tool_message: Message | None = None
    """The reply as a call of the tool, if it was one."""


class Conversation:
    """The system prompt and the instruction always stay whole."""

    def __init__(self, system: str, keep_images: int, keep_turns: int | None) -> None:
        self.most_pictures: int | None = None
        """How many pictures the server takes in one request, once it has said so."""
        self.repeats_task = False
        """Whether the system prompt ends with the task, for a server that may drop the oldest other messages."""
        self.advice: list[Part] = []
        """Parts that are added to the last message, until the model has replied to it."""
        self._system, self._keep_images, self._keep_turns = system, keep_images, keep_turns
        self._rounds: list[_Round] = []
        self._dropped = 0

    def __len__(self) -> int:
        return len(self._rounds)

    @property
    def awaits_reply(self) -> bool:
        return bool(self._rounds) and self._rounds[-1].reply is None

    def tell(self, text: str, images: Mapping[str, Array]) -> None:
        self._rounds.append(_Round(text, {name: data_url(image) for name, image in images.items()}))
        for old in self._rounds[: -self._keep_images]:
            old.images = {}
        if self._keep_turns and len(self._rounds) > self._keep_turns + 1:
            self._drop(1)

    def note_reply(self, reply: str, tool_message: Message | None) -> None:
        self._rounds[-1].reply, self._rounds[-1].tool_message = reply, tool_message
        self.advice = []

    def make_room(self) -> bool:
        """Leave out the next least useful thing. Returns False once nothing is left that the model has caused."""
        return (
            self._drop_older_pictures()
            or self._halve_texts(LONG_TEXT)
            or self._drop_older_turns()
            or self.drop_shown_pictures()
            or self._halve_texts(SHORT_TEXT)
            or self._drop_the_rest()
        )

    def drop_shown_pictures(self) -> bool:
        """Leave out the pictures that the policy has shown itself. Returns whether there were any."""
        shown = [(each, name) for each in self._rounds for name in each.images if name.startswith(SHOWN)]
        for each, name in shown:
            del each.images[name]
        return bool(shown)

    def messages(self, *, with_images: bool, with_tool: bool) -> list[Message]:
        """The request for a model, which may or may not see, and may or may not have been offered the tool."""
        system = f"{self._system}\n\n{self._rounds[0].text}".lstrip() if self.repeats_task else self._system
        messages: list[Message] = [{"role": "system", "content": system}] if system.strip() else []
        left_out = self._pictures_over_the_limit() if with_images else set()
        calls: list[Message] = []
        for index, each in enumerate(self._rounds):
            text = each.text
            if self._dropped and not index:
                text += f"\n(Your first {self._dropped} turns are left out here. Their variables still exist.)"
            parts = self._picture_parts(index, left_out) if with_images else []
            if each is self._rounds[-1]:
                parts += [
                    part
                    for place, part in enumerate(self.advice)
                    if part["type"] == "text" or (with_images and (ADVICE, str(place)) not in left_out)
                ]
            # Only a user's message can hold pictures, so those follow the tool's result.
            messages += [{"role": "tool", "tool_call_id": call["id"], "content": text} for call in calls]
            if parts or not calls:
                messages.append(user_message(parts if calls else [text_part(text), *parts]))
            if each.reply is not None:
                said = each.tool_message if with_tool else None
                messages.append(said or {"role": "assistant", "content": each.reply})
                calls = said["tool_calls"] if said else []
        return messages

    def _picture_parts(self, index: int, left_out: set[tuple[int, str]]) -> list[Part]:
        parts = []
        for name, url in self._rounds[index].images.items():
            if (index, name) not in left_out:
                parts += [text_part(picture_label(name)), image_part(url)]
            elif index == len(self) - 1:
                parts.append(text_part(f"{picture_label(name)} (left out: {self.most_pictures} can be sent)"))
        return parts

    def _pictures_over_the_limit(self) -> set[tuple[int, str]]:
        """The oldest pictures, by their round and name. Of one round's cameras, the main one goes last."""
        if self.most_pictures is None:
            return set()
        oldest_first = []
        for index, each in enumerate(self._rounds):
            cameras = [name for name in each.images if not name.startswith(SHOWN)]
            shown = [name for name in each.images if name.startswith(SHOWN)]
            oldest_first += [(index, name) for name in (*reversed(cameras), *shown)]
        oldest_first += [(ADVICE, str(place)) for place, part in enumerate(self.advice) if part["type"] != "text"]
        return set(oldest_first[: max(len(oldest_first) - self.most_pictures, 0)])

    def _drop_older_pictures(self) -> bool:
        older = [each for each in self._rounds[:-1] if each.images]
        for each in older:
            each.images = {}
        if older:
            self._keep_images = 1
        return bool(older)

    def _halve_texts(self, shortest: int) -> bool:
        """Shorten the longest replies, outputs and advice to half of their length, but not below `shortest`."""
        lengths = [len(each.text) for each in self._rounds[1:]]
        lengths += [len(each.reply or "") for each in self._rounds]
        lengths += [len(str(each.tool_message)) // 2 for each in self._rounds if each.tool_message]
        lengths += [len(part.get("text", "")) for part in self.advice]
        if max(lengths) <= shortest:
            return False
        length = max(max(lengths) // 2, shortest)
        for each in self._rounds[1:]:
            each.text = clipped(each.text, length)
        for each in self._rounds:
            each.reply = each.reply and clipped(each.reply, length)
            # Half of a call would be no JSON, so the reply's text takes its place.
            if len(str(each.tool_message)) // 2 > length:
                each.tool_message = None
        self.advice = [text_part(clipped(part["text"], length)) if "text" in part else part for part in self.advice]
        return True

    def _drop_older_turns(self) -> bool:
        droppable = len(self._rounds) - 2
        if droppable > 0:
            self._drop((droppable + 1) // 2)
        return droppable > 0

    def _drop_the_rest(self) -> bool:
        """Leave out the advice; then the model's last reply and its output; and then the latest pictures."""
        first, last = self._rounds[0], self._rounds[-1]
        if self.advice:
            self.advice = []
        elif first is last:
            return False
        elif last.text != LEFT_OUT:
            first.reply, first.tool_message, last.text = LEFT_OUT, None, LEFT_OUT
        elif last.images:
            last.images = {}
        else:
            return False
        return True

    def _drop(self, count: int) -> None:
        # The instruction stays, and takes the reply of the last round that goes: roles must alternate.
        first, last_dropped = self._rounds[0], self._rounds[count]
        first.reply, first.tool_message, first.images = last_dropped.reply, last_dropped.tool_message, {}
        del self._rounds[1 : count + 1]
        self._dropped += count


def observation_text(text: str, problem: str | None, *, is_first: bool) -> str:
    """What a model is told of an observation's text, or of why its last reply ran nothing."""
    return f"Task: {text}" if is_first else problem or f"Output:\n{text.rstrip() or '(nothing was printed)'}"


def picture_label(name: str) -> str:
    return f"\nPicture: {name}"
