"""This module asks the operator of a real robot, at a terminal, to approve each turn and to judge each trial.

The operator is the person beside the robot. A trial is one episode on it, and a turn is one piece of the agent's code.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from capgym.cli.terminal import say
from capgym.source_files import valid_text

if TYPE_CHECKING:
    from capgym.agents import Action
    from capgym.runs import Episode

YES = ("y", "yes")
NO = ("n", "no")
QUIT = ("q", "quit")


class TerminalOperator:
    """This puts the questions of `capgym run --robot` to the operator.

    Attributes:
        has_interrupted: The caller's handler of Ctrl-C sets this, after which no verdict is asked for.
    """

    def __init__(self, show_action: "Callable[[Action], None]", unattended: bool, pause: float) -> None:
        """An `unattended` operator approves everything, judges nothing, and waits `pause` seconds between trials."""
        self.has_interrupted = False
        self._show_action = show_action
        self._unattended = unattended
        self._pause = pause
        self._has_quit = False

    def approve(self, action: "Action") -> bool | str:
        """Show the code, and return True to run it, False to quit, or a string to decline it.

        The string holds the operator's words for the agent, and is empty after a plain "n".
        """
        self._show_action(action)
        # A reply with no code moves nothing, so it needs no approval.
        if self._unattended or not action.code:
            return True
        answer = ask("Run this? y runs it; n declines it; words of your own decline it and go to the agent; q quits:")
        if answer is None or answer.lower() in QUIT:
            self._has_quit = True
            return False
        if answer.lower() in YES:
            return True
        return "" if answer.lower() in NO else answer

    def judge(self, episode: "Episode") -> bool | None:
        """Ask whether the trial succeeded, and return None if it is left unjudged."""
        if self._unattended or self.has_interrupted:
            return None
        answer = ask("\nDid it succeed? y, n, or u to leave it unjudged:", (*YES, *NO, "u"))
        if answer in (None, "u"):
            return None
        return answer in YES

    def approve_return(self) -> bool:
        """Warn that the arm is about to move back, and return whether it may."""
        if self._has_quit:
            return False
        warning = "\nThe arm will now open its fingers, and go back to where it began or else home."
        if self._unattended:
            say(warning)
            return True
        return confirm(f"{warning} Is its way clear?")

    def reset_scene(self) -> bool:
        """Wait until the scene has been reset, and return whether the next trial is to begin."""
        if self._unattended:
            say(f"The next trial begins in {self._pause:g} s.")
            time.sleep(self._pause)
            return True
        return confirm("Reset the scene, and step back. Begin the next trial?")


def confirm(question: str) -> bool:
    """Ask a question until the answer is yes or no. The end of the input counts as no."""
    return ask(f"{question} y or n:", (*YES, *NO)) in YES


def ask(question: str, choices: tuple[str, ...] = ()) -> str | None:
    """Ask until the answer is one of the `choices`, or any text if there are none. Return None if the input ends."""
    while True:
        _discard_typed_ahead()
        say(question, "bold")
        line = sys.stdin.readline() if sys.stdin else ""
        if not line:
            say("The input has ended, which counts as no answer.", "yellow")
            return None
        answer = valid_text(line.strip())
        if answer and not choices:
            return answer
        if answer.lower() in choices:
            return answer.lower()


def _discard_typed_ahead() -> None:
    """Throw away any keys that were pressed before the question is shown, so that they approve nothing."""
    # Windows has no termios.
    with suppress(ImportError):
        import termios

        if sys.stdin and sys.stdin.isatty():
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
