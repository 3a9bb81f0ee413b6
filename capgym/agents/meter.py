"""Counting the calls of models that an episode makes besides its turns' own replies, wherever they are made."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from capgym.agents.agent import Usage


@dataclass(frozen=True)
class SideCall:
    role: str
    """One of "candidate", "grounder" and "describer"."""
    model: str
    usage: Usage | None


_calls: ContextVar[list[SideCall] | None] = ContextVar("side calls", default=None)


@contextmanager
def metered(calls: list[SideCall]) -> Iterator[None]:
    """Within it, and within copies of its context, each call is added to `calls`."""
    token = _calls.set(calls)
    try:
        yield
    finally:
        _calls.reset(token)


def charge(call: SideCall) -> None:
    if (calls := _calls.get()) is not None:
        calls.append(call)


def side_calls() -> list[SideCall]:
    return list(_calls.get() or ())
