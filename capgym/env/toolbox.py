"""The primitives of one env, and answering the sandbox's calls of them."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from capgym.env.call_log import CallLog, Exchange, checksum
from capgym.env.hooks import TurnHooks
from capgym.errors import CapgymError, FaultError, InputError, ModelSetupError, PhysicsError, with_place
from capgym.primitives import Primitive, Session
from capgym.primitives.reasons import CallError
from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import Packer, WireError
from capgym.source_files import import_file

PrimitiveSource: TypeAlias = Primitive[..., Any] | str | os.PathLike[str]


SMALL_REQUEST = 1024
"""Bytes. A user's primitive may keep state of its own, so a replay is given all its calls up to this size."""


def load_primitives(sources: Iterable[PrimitiveSource]) -> list[Primitive[..., Any]]:
    loaded: list[Primitive[..., Any]] = []
    for source in sources:
        if isinstance(source, Primitive):
            loaded.append(source)
        elif isinstance(source, str | os.PathLike):
            module = import_file(Path(source).expanduser(), "primitives file")
            defined = [v for v in vars(module).values() if isinstance(v, Primitive) and not _is_ours(v)]
            if not defined:
                raise InputError(f"{source} defines no function marked with @primitive.")
            loaded += defined
        else:
            raise InputError(f"primitives takes files, and functions marked with @primitive; got {source!r}.")
    return loaded


class Toolbox:
    """A later primitive replaces an earlier one of the same name."""

    def __init__(self, sections: Mapping[str, Sequence[Primitive[..., Any]]]) -> None:
        self.by_name = {each.name: each for section in sections.values() for each in section}
        self.sections = {
            title: [each for each in section if self.by_name[each.name] is each] for title, section in sections.items()
        }


class Dispatcher:
    """Answers an episode's calls, and notes them in its `log`."""

    def __init__(self, toolbox: Toolbox, session: Session, hooks: TurnHooks) -> None:
        self._hooks = hooks
        for arm in session.arms:
            arm.on_plan = hooks.report_plan
        self.log = CallLog()
        self.has_acted = False
        """Whether the policy has done anything with the robot, besides letting time pass."""
        self._toolbox, self._session = toolbox, session
        self._recorded: defaultdict[int, deque[Exchange]] = defaultdict(deque)

    def begin_turn(self, recorded: Sequence[Exchange]) -> None:
        """Start a turn. An external primitive whose call is among the `recorded` gets its answer from there."""
        self.log.begin_turn()
        self._recorded.clear()
        for call in recorded:
            primitive = self._toolbox.by_name.get(call.name)
            if primitive and primitive.external and call.packed_reply:
                self._recorded[call.checksum].append(call)

    def answer(self, request: bytes, write_line: Callable[[str], None]) -> bytes:
        call, unpacker = messages.decode_from_sandbox(request)
        if not isinstance(call, messages.Call) or call.name not in self._toolbox.by_name:
            raise WireError("a call of no primitive")
        args = [unpacker.unpack(value) for value in call.args]
        kwargs = {name: unpacker.unpack(value) for name, value in call.kwargs.items()}
        primitive, began = self._toolbox.by_name[call.name], self._session.robot.time
        recorded = self._recorded.get(checksum(request)) if primitive.external else None
        self._session.reason = None
        try:
            if recorded:
                earlier = recorded.popleft()
                reply, reason = earlier.reply, earlier.reason
            else:
                reply, reason = self._invoke(primitive, args, kwargs), self._session.reason
        except PhysicsError as error:
            self._note(primitive, request, messages.encode(messages.Raised(str(error))), None, took_time=True)
            raise
        for notice in self._session.take_notices():
            write_line(f"[{call.name}] {notice}")
        self._note(primitive, request, reply, reason, took_time=self._session.robot.time > began)
        return reply

    def _note(
        self, primitive: Primitive[..., Any], request: bytes, reply: bytes, reason: str | None, took_time: bool
    ) -> None:
        if took_time and primitive.name != "wait":
            self.has_acted = True
        may_keep_state = not _is_ours(primitive) and len(request) <= SMALL_REQUEST
        exchange = self.log.add(
            primitive.name,
            request,
            reply,
            self._session.robot.time,
            reason,
            needs_request=took_time or self._session.finished or may_keep_state,
            needs_reply=primitive.external,
        )
        self._hooks.report_call(exchange)

    def _invoke(self, primitive: Primitive[..., Any], args: list[Any], kwargs: dict[str, Any]) -> bytes:
        try:
            result = primitive.invoke(self._session, args, kwargs)
        except Exception as error:
            # From one of ours, a bare ValueError is our own fault and not the policy's.
            is_policys = isinstance(error, InputError if _is_ours(primitive) else ValueError)
            if is_policys and not isinstance(error, ModelSetupError):
                self._session.reason = error.reason if isinstance(error, CallError) else None
                return messages.encode(messages.Raised(f"{primitive.name}: {error}"))
            if isinstance(error, CapgymError):
                raise
            raise FaultError(f"The primitive {primitive.name} failed: {with_place(error)}") from error
        try:
            packer = Packer()
            return messages.encode(messages.Returned(packer.pack(result)), packer)
        except WireError as error:
            raise FaultError(f"The result of the primitive {primitive.name} cannot be sent: {error}.") from None


def _is_ours(primitive: Primitive[..., Any]) -> bool:
    return primitive.function.__module__.startswith("capgym.")
