"""The operator of `capgym run --robot`, at a terminal."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from capgym.cli.terminal import say

if TYPE_CHECKING:
    from collections.abc import Callable

    from capgym.agents import Action
    from capgym.runs import Episode

YES, NO = ("y", "yes"), ("n", "no")


class TerminalOperator:
    """With `unattended`, it approves all, judges nothing, and gives the scene `pause` seconds."""

    def __init__(self, show: "Callable[[Action], None]", unattended: bool, pause: float) -> None:
        self._show, self._unattended, self._pause = show, unattended, pause
        self.has_left = False
        """After Ctrl-C, nothing more is asked."""
        self._quits = False

    def approve(self, action: "Action") -> bool | str:
        self._show(action)
        if self._unattended or not action.code:
            return True
        answer = ask("Run this? y runs it; n declines it; words of your own decline it and go to the agent; q quits:")
        if answer is None or answer.lower() in ("q", "quit"):
            self._quits = True
            return False
        return True if answer.lower() in YES else "" if answer.lower() in NO else answer

    def judge(self, episode: "Episode") -> bool | None:
        if self._unattended or self.has_left:
            return None
        answer = ask("\nDid it succeed? y, n, or u to leave it unjudged:", (*YES, *NO, "u"))
        return True if answer in YES else False if answer in NO else None

    def approve_return(self) -> bool:
        if self._quits:
            return False
        question = "\nThe arm will now open its fingers, and go back to where it began or else home."
        if self._unattended:
            say(question)
        return self._unattended or confirm(f"{question} Is its way clear?")

    def reset_scene(self) -> bool:
        if self._unattended:
            say(f"The next trial begins in {self._pause:g} s.")
            time.sleep(self._pause)
        return self._unattended or confirm("Reset the scene, and step back. Begin the next trial?")


def confirm(question: str) -> bool:
    return ask(f"{question} y or n:", (*YES, *NO)) in YES


def ask(question: str, choices: tuple[str, ...] = ()) -> str | None:
    """None at the end of the input. An empty line is no answer."""
    while True:
        # A key that was pressed before the question was shown approves nothing.
        with suppress(ImportError):
            import termios

            if sys.stdin and sys.stdin.isatty():
                termios.tcflush(sys.stdin, termios.TCIFLUSH)
        say(question, "bold")
        if not sys.stdin or not (line := sys.stdin.readline()):
            say("The input has ended, which counts as no answer.", "yellow")
            return None
        if (answer := line.strip().encode(errors="replace").decode()) and not choices:
            return answer
        if answer.lower() in choices:
            return answer.lower()
