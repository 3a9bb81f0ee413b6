"""This module defines the `python` tool that a model can be offered, and takes the code out of a call of it.

A call of the tool runs its code on the robot, as one turn of the episode. A server with a tool parser returns each call
as a name and JSON arguments. A server without one leaves the call in the reply's text, in the syntax that the model's
family was trained on. The code then stands in one of four ways:

    unescaped, between markers      <function=python><parameter=code>home()</parameter></function>
    as a JSON string                <tool_call>{"name": "python", "arguments": {"code": "home()"}}</tool_call>
    as a Python string              [python(code='home()')]
    as the whole body of the call   <|python_tag|>home()<|eom_id|>
"""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

PYTHON_TOOL = {
    "type": "function",
    "function": {
        "name": "python",
        "description": "Run one turn of Python code on the robot, and get what it printed.",
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The code to run."}},
            "required": ["code"],
        },
    },
}
CODE_ARGUMENT_NAMES = ("code", "script", "source", "program", "cell")
"""Models give the argument one of these names when they call the tool without having been shown its schema."""

_CODE_TOOL_NAME = re.compile("python|code|interpreter|exec", re.IGNORECASE)
"""This matches the name of a tool that runs code."""
_AMBIGUOUS_ARGUMENT = re.compile(r"\b(?:input|command)\b")
"""An argument with such a name holds Python only if the tool's name says so. It could be a shell command."""
_ARGUMENT_NAME = f"(?:{'|'.join(CODE_ARGUMENT_NAMES)}|input|command)"

_CALL_MARKER = re.compile(
    r"(?i:<[^<>\n]{0,24}(?:tool.?call|function.?call|tool.request|tools_prefix|invoke))|\[TOOL_CALLS\]|<function="
    r"|functools\[|<\|(?:python_tag|python_start|action_start|START_ACTION|open\|>tools|role_sep)|>>>python\n"
    r"|<(?:tool_code|python|execute)>"
)
"""This matches the marker with which any known family begins a tool call, such as <tool_call> or [TOOL_CALLS]."""
_UNMARKED_CALL_START = re.compile(r"""(?:```json\s*+)?\[?\s*+(?:\{|python(?:\.call)?\(|python\s*+\{|call:python)""")
"""This matches the start of a call with no marker: a JSON object, or a form such as `python(` or `call:python`."""
_ARGUMENTS_KEY = re.compile(r"""["'](?:arguments|parameters)["']\s*+:""")
"""This matches the key under which a call that is written as a dictionary has its arguments."""

_UNESCAPED_CODE_MARKERS = (
    # Qwen3-Coder, Nemotron, Seed-OSS
    (f"<parameter={_ARGUMENT_NAME}>", "</parameter>"),
    # MiniMax M2, DeepSeek V3.2, Step, Muse
    (f'parameter name="{_ARGUMENT_NAME}"[^<>]{{0,40}}>', "</[^<>]{0,20}parameter>"),
    # GLM
    (rf"arg_key[:\w]{{0,20}}>{_ARGUMENT_NAME}</(?s:.{{1,120}}?)arg_value[:\w]{{0,20}}>", "</[^<>]{0,20}arg_value"),
    # MiniMax M3
    (rf"\]<\]minimax\[>\[<{_ARGUMENT_NAME}>", r"\]<\]minimax\[>\["),
    # Kimi K3
    (rf'argument key="{_ARGUMENT_NAME}"[^<>]{{0,40}}<\|sep\|>', r"<\|close\|>"),
    # Gemma
    (rf'{_ARGUMENT_NAME}:(?:<\|"\|>|<escape>)', r'<\|"\|>|<escape>'),
)
"""These are the patterns before and after an argument whose code stands unescaped."""
_CALL_BODY_MARKERS = (
    (r"<\|python_tag\|>|>>>python\n", r"<\|eo[mt]_id\|>|\Z"),
    ("<(?:tool_call|tool_code|python|execute)>", "</(?:tool_call|tool_code|python|execute)>"),
)
"""These are the patterns before and after the body of a call that may be nothing but its code."""
_JSON_ARGUMENT = re.compile(rf'"({_ARGUMENT_NAME}|arguments)"\s*+:\s*+(?=")')
"""This matches a JSON key up to its string value. Under "arguments", that string is itself JSON."""
_PYTHON_ARGUMENT = re.compile(
    rf"(?:(?:python|code|interpreter|call)\(\s*+{_ARGUMENT_NAME}\s*+=|'{_ARGUMENT_NAME}'\s*+:)\s*+"
    r"(?P<literal>(?P<quote>'''|\"\"\"|'|\")(?:\\.|(?!(?P=quote))[^\\])*+(?P=quote))",
    re.DOTALL,
)
"""This matches `python(code=` or `'code':`, with the Python string literal that follows."""
_LOOKAHEAD_LENGTH = 100
"""The delimiter after a string is looked for within this many characters."""


def code_in_arguments(tool_name: str, arguments: str) -> str | None:
    """Return the code in the arguments of a call that the server has parsed, or None if they hold none."""
    is_code_tool = bool(_CODE_TOOL_NAME.search(tool_name))
    try:
        values = json.loads(arguments, strict=False)
    except (ValueError, RecursionError):
        # gpt-oss writes the code itself, as its built-in `python` tool takes it. Broken JSON is not code.
        if is_code_tool and not arguments.lstrip().startswith("{"):
            return arguments
        return None
    if isinstance(values, str):
        # The arguments were encoded twice.
        return code_in_arguments(tool_name, values)
    if not isinstance(values, dict):
        return None
    strings = {name: value for name, value in values.items() if isinstance(value, str)}
    for name in CODE_ARGUMENT_NAMES:
        if name in strings:
            return strings[name]
    if is_code_tool and len(strings) == 1:
        return next(iter(strings.values()))
    return None


def code_in_marked_calls(answer: str) -> list[str]:
    """Return the code of each call in the answer's text that has a marker, in the syntax of any known family."""
    start = _first_marker_outside_fences(answer)
    if start is None:
        return []
    return _code_in_calls(answer[start:])


def code_in_unmarked_calls(answer: str) -> list[str]:
    """Return the code of each call in the answer's text that has no marker, or that stands in a fenced block."""
    if begins_like_a_call(answer) or _ARGUMENTS_KEY.search(answer) or _CALL_MARKER.search(answer):
        return _code_in_calls(answer)
    return []


def begins_like_a_call(text: str) -> bool:
    """Return whether the text begins like a call with no marker. Llama writes no marker, and a server may strip one."""
    return bool(_UNMARKED_CALL_START.match(text.lstrip()))


def _code_in_calls(text: str) -> list[str]:
    """Return the code of each call in the text, trying the four ways in which it can stand there."""
    if _AMBIGUOUS_ARGUMENT.search(text) and not _CODE_TOOL_NAME.search(text):
        return []
    for opening, closing in _UNESCAPED_CODE_MARKERS:
        unescaped_code = list(_texts_between(text, opening, closing))
        if unescaped_code:
            return unescaped_code
    if not _first_body_is_code(text):
        json_match = _JSON_ARGUMENT.search(text)
        python_match = _PYTHON_ARGUMENT.search(text)
        # The code in a call that is written as Python may well hold JSON, and the other way round. So the first counts.
        if python_match and (json_match is None or python_match.start() < json_match.start()):
            return list(_code_in_python_strings(text))
        if json_match:
            return list(_code_in_json_strings(text))
    # A body that begins so is JSON or XML in which no code was found, and is not code itself.
    return [body for body in _call_bodies(text) if not body.lstrip().startswith(("{", "<"))]


def _first_marker_outside_fences(answer: str) -> int | None:
    """Return the index at which the first call begins. A marker inside a fenced block is only text in the code."""
    fence_count = 0
    counted_up_to = 0
    for marker in _CALL_MARKER.finditer(answer):
        fence_count += answer.count("```", counted_up_to, marker.start())
        counted_up_to = marker.start()
        if fence_count % 2 == 0:
            return marker.start()
    return None


def _first_body_is_code(text: str) -> bool:
    """Return whether the first call's body is the code itself, so that a dictionary in it is not its arguments."""
    body = next(_call_bodies(text), None)
    if body is None:
        return False
    return not (begins_like_a_call(body) or body.lstrip().startswith("<"))


def _call_bodies(text: str) -> Iterator[str]:
    for opening, closing in _CALL_BODY_MARKERS:
        yield from _texts_between(text, opening, closing)


def _texts_between(text: str, opening: str, closing: str) -> Iterator[str]:
    """Yield each stretch of the text between a match of the pattern `opening` and the next match of `closing`."""
    opening_pattern = re.compile(opening)
    closing_pattern = re.compile(closing)
    position = 0
    while True:
        start = opening_pattern.search(text, position)
        if start is None:
            return
        end = closing_pattern.search(text, start.end())
        if end is None:
            return
        yield text[start.end() : end.start()]
        position = end.end()


def _code_in_json_strings(text: str) -> Iterator[str]:
    """Yield the code of each call that is written as JSON, up to the first whose string is broken."""
    decoder = json.JSONDecoder(strict=False)
    position = 0
    while True:
        key = _JSON_ARGUMENT.search(text, position)
        if key is None:
            return
        try:
            code, position = decoder.raw_decode(text, key.end())
        except ValueError:
            return
        if not _is_delimiter_next(text, position, (",", "}")):
            return
        if key[1] == "arguments":
            code = code_in_arguments("python", code)
        if code:
            yield code


def _code_in_python_strings(text: str) -> Iterator[str]:
    """Yield the code of each call that is written as Python, up to the first whose string ends too early."""
    for argument in _PYTHON_ARGUMENT.finditer(text):
        if not _is_delimiter_next(text, argument.end(), (",", ")", "}")):
            return
        literal = argument["literal"]
        is_triple_quoted = len(argument["quote"]) == 3
        if not is_triple_quoted:
            # Some chat templates leave line ends in the string unescaped.
            literal = literal.replace("\n", "\\n")
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            yield ast.literal_eval(literal)


def _is_delimiter_next(text: str, position: int, delimiters: tuple[str, ...]) -> bool:
    """Return whether the string that ends at `position` is followed by one of the delimiters, as a whole one is.

    A quote that the model forgot to escape ends the string early, and half of its code must not run.
    """
    return text[position : position + _LOOKAHEAD_LENGTH].lstrip().startswith(delimiters)
