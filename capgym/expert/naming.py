"""A thing's name, as a variable and in a comment."""

import keyword
import re

# What the turns themselves use.
_OWN_NAMES = {
    "objects",
    "grasp",
    "spot",
    "target",
    "turn",
    "grip",
    "yaw",
    "np",
    "math",
    "print",
    "next",
    "min",
    "range",
}
_OWN_NAMES |= {"home", "look", "done", "wait", "show", "grasps", "follow", "rotate", "deproject"}


def variable(name: str) -> str:
    word = re.sub(r"\W+", "_", name.lower(), flags=re.ASCII).strip("_")
    usable = word.isidentifier() and not keyword.iskeyword(word) and word not in _OWN_NAMES
    return word if usable else f"the_{word or name.encode().hex()}"


def in_comment(name: str) -> str:
    return " ".join(name.split())
