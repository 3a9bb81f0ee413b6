"""This module words an exception from a driver or a camera for the server's log and for its clients."""

import traceback

from capgym.errors import CapgymError

MAX_MESSAGE_LENGTH = 600
"""A message is cut after this many characters, since a vendor's library may give any amount of text."""


def describe_error(error: Exception) -> str:
    """Return an exception as one line of text. Unless it is capgym's own, add its type and where it was raised."""
    one_line = " ".join(str(error).split())
    # Lone surrogates could not be sent as UTF-8.
    encodable = one_line.encode(errors="replace").decode()
    message = encodable[:MAX_MESSAGE_LENGTH].rstrip(".")
    if isinstance(error, CapgymError):
        return f"{message}."
    frames = traceback.extract_tb(error.__traceback__)
    location = ""
    if frames:
        location = f" ({frames[-1].filename}, line {frames[-1].lineno})"
    return f"{type(error).__name__}: {message}{location}."
