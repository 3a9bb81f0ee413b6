"""This module writes a thing's name as a variable and in a comment, and rewrites code for the second arm."""

import ast
import builtins
import keyword
import re

from capgym.primitives import Arm, Primitive, geometry, manipulation, motion, perception

_PRIMITIVES = {
    name: member
    for module in (geometry, manipulation, motion, perception)
    for name, member in vars(module).items()
    if isinstance(member, Primitive)
}
_OWN_VARIABLES = """
along ahead axis base behind edge far_end foot gap grasp grip grips handle head hinge hole math middle np objects offer
options others outwards path place roll sides spot spots start tap target top turn way yaw
"""
_TAKEN_NAMES = {*_PRIMITIVES, *vars(builtins), *keyword.kwlist, *_OWN_VARIABLES.split()}


def variable(name: str) -> str:
    """Return the variable for a thing of this name, which hides nothing that the code uses."""
    word = re.sub(r"\W+", "_", name.lower(), flags=re.ASCII).strip("_")
    if word.isidentifier() and word not in _TAKEN_NAMES:
        return word
    return f"the_{word or name.encode().hex()}"


def in_comment(name: str) -> str:
    """Return a name on one line."""
    return " ".join(name.split())


def with_arm(code: str, arm: int) -> str:
    """Return code that was written for the first arm, for this one. A call that names its arm is left as it is."""
    if not arm:
        return code
    ends = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Call) and _lacks_arm(node):
            ends.append((node.end_lineno or 0, node.end_col_offset or 0, bool(node.args or node.keywords)))
    # The parser counts columns in bytes.
    lines = code.encode().split(b"\n")
    for line, column, has_arguments in sorted(ends, reverse=True):
        text = lines[line - 1]
        argument = f", arm={arm}" if has_arguments else f"arm={arm}"
        lines[line - 1] = text[: column - 1] + argument.encode() + text[column - 1 :]
    return b"\n".join(lines).decode()


def _lacks_arm(call: ast.Call) -> bool:
    primitive = _PRIMITIVES.get(getattr(call.func, "id", ""))
    return bool(primitive and primitive.takes(Arm) and all(each.arg != "arm" for each in call.keywords))
