"""The primitives of one env, and answering the sandbox's calls of them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from capgym.errors import CapgymError, FaultError, InputError, ModelSetupError, with_place
from capgym.primitives import Primitive, Session
from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import Packer, WireError
from capgym.source_files import import_file

PrimitiveSource: TypeAlias = Primitive[..., Any] | str | os.PathLike[str]


@dataclass(frozen=True)
class Exchange:
    """A call and its reply, as they crossed the wire, and the simulated time at which it ended."""

    name: str
    request: bytes
    reply: bytes
    time: float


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
    """Answers one turn's calls, and keeps them. External primitives get their `recorded` answers, if any."""

    def __init__(self, toolbox: Toolbox, session: Session, recorded: Sequence[Exchange] = ()) -> None:
        self.exchanges: list[Exchange] = []
        self._toolbox, self._session = toolbox, session
        self._recorded = deque(call for call in recorded if getattr(toolbox.by_name.get(call.name), "external", False))

    def answer(self, request: bytes, write_line: Callable[[str], None]) -> bytes:
        call, unpacker = messages.decode_from_sandbox(request)
        if not isinstance(call, messages.Call) or call.name not in self._toolbox.by_name:
            raise WireError("a call of no primitive")
        args = [unpacker.unpack(value) for value in call.args]
        kwargs = {name: unpacker.unpack(value) for name, value in call.kwargs.items()}
        if self._recorded and self._recorded[0].request == request:
            reply = self._recorded.popleft().reply
        else:
            reply = self._invoke(self._toolbox.by_name[call.name], args, kwargs)
        for notice in self._session.take_notices():
            write_line(f"[{call.name}] {notice}")
        self.exchanges.append(Exchange(call.name, request, reply, self._session.robot.time))
        return reply

    def _invoke(self, primitive: Primitive[..., Any], args: list[Any], kwargs: dict[str, Any]) -> bytes:
        try:
            result = primitive.invoke(self._session, args, kwargs)
        except Exception as error:
            # From one of ours, a bare ValueError is our own fault and not the policy's.
            is_policys = isinstance(error, InputError if _is_ours(primitive) else ValueError)
            if is_policys and not isinstance(error, ModelSetupError):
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
