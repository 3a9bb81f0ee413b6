"""This package is the conformance suite, which `capgym bridge check` runs on a robot, its driver and its cameras.

Each check is a function. If it passes, it returns a phrase that says what it measured. It raises NonconformingError if
it fails, and InconclusiveError if it could not be made. The module `suite` runs the checks in order.
"""


class NonconformingError(Exception):
    """A check raises this when the robot fails it. The message says what was wrong."""


class InconclusiveError(Exception):
    """A check raises this when it can neither pass nor fail the robot. The message says what it lacked."""


def expect(condition: object, failure_message: str) -> None:
    """Fail the check with the message, unless the condition is true."""
    if not condition:
        raise NonconformingError(failure_message)
