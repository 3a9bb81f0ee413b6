"""Bringing a fresh sandbox to where another one is, by running its turns against the answers that they got."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from capgym.env.toolbox import Exchange
from capgym.errors import ForkError
from capgym.sandbox.sandbox import Ending, Sandbox


@dataclass(frozen=True)
class PastTurn:
    code: str | None
    calls: list[Exchange]
    """With the replies of external primitives only. The others, which may be pictures, can be had again."""
    text: str
    timed_out: bool


def rerun(sandbox: Sandbox, number: int, past: PastTurn, answered: Sequence[Exchange]) -> None:
    """Nothing moves. A turn that a time limit cut short ends at its last call, or at that limit again."""
    calls, strayed = iter(answered), False

    def respond(request: bytes, write_line: Callable[[str], None]) -> tuple[bytes, Ending | None]:
        nonlocal strayed
        if (call := next(calls, None)) is None or call.request != request:
            strayed = True
            return b"", Ending(None)
        return call.reply, None

    if past.code is not None:
        sandbox.run(past.code, f"<turn {number}>", respond)
        if (strayed or next(calls, None)) and not past.timed_out:
            raise ForkError(
                f"The episode cannot be forked: turn {number}'s code does not repeat. Does it read a clock?"
            )
