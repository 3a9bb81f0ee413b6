"""The `python` tool, and taking the code out of a call of it: one that the server has parsed, or one in the text."""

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
CODE_ARGUMENTS = ("code", "script", "source", "program", "cell")
"""Names that models give the argument, when they have not been told ours."""

_RUNS_CODE = re.compile("python|code|interpreter|exec", re.IGNORECASE)
_OTHER_TOOL = re.compile(r"\b(?:input|command)\b")
"""Arguments that hold Python only if the tool's name says so."""
_KEY = f"(?:{'|'.join(CODE_ARGUMENTS)}|input|command)"
_CALL_MARK = re.compile(
    r"(?i:<[^<>\n]{0,24}(?:tool.?call|function.?call|tool.request|tools_prefix|invoke))|\[TOOL_CALLS\]|<function="
    r"|functools\[|<\|(?:python_tag|python_start|action_start|START_ACTION|open\|>tools|role_sep)|>>>python\n"
    r"|<(?:tool_code|python|execute)>"
)
_UNMARKED_START = re.compile(r"""(?:```json\s*+)?\[?\s*+(?:\{|python(?:\.call)?\(|python\s*+\{|call:python)""")
_CALL_SHAPE = re.compile(r"""["'](?:arguments|parameters)["']\s*+:""")
_RAW_VALUES = (
    (f"<parameter={_KEY}>", "</parameter>"),  # Qwen3-Coder, Nemotron, Seed-OSS
    (f'parameter name="{_KEY}"[^<>]{{0,40}}>', "</[^<>]{0,20}parameter>"),  # MiniMax M2, DeepSeek V3.2, Step, Muse
    (rf"arg_key[:\w]{{0,20}}>{_KEY}</(?s:.{{1,120}}?)arg_value[:\w]{{0,20}}>", "</[^<>]{0,20}arg_value"),  # GLM
    (rf"\]<\]minimax\[>\[<{_KEY}>", r"\]<\]minimax\[>\["),  # MiniMax M3
    (rf'argument key="{_KEY}"[^<>]{{0,40}}<\|sep\|>', r"<\|close\|>"),  # Kimi K3
    (rf'{_KEY}:(?:<\|"\|>|<escape>)', r'<\|"\|>|<escape>'),  # Gemma
)
"""The marks before and after code that stands unescaped in a call."""
_BARE_BODIES = (
    (r"<\|python_tag\|>|>>>python\n", r"<\|eo[mt]_id\|>|\Z"),
    ("<(?:tool_call|tool_code|python|execute)>", "</(?:tool_call|tool_code|python|execute)>"),
)
"""The marks round a call that is nothing but its code."""
_JSON_VALUE = re.compile(rf'"({_KEY}|arguments)"\s*+:\s*+(?=")')
_PYTHON_VALUE = re.compile(
    rf"(?:(?:python|code|interpreter|call)\(\s*+{_KEY}\s*+=|'{_KEY}'\s*+:)\s*+"
    r"(?P<literal>(?P<quote>'''|\"\"\"|'|\")(?:\\.|(?!(?P=quote))[^\\])*+(?P=quote))",
    re.DOTALL,
)


def code_in_arguments(name: str, arguments: str) -> str | None:
    """The code of a call that the server has parsed, or None if it holds none."""
    runs_code = bool(_RUNS_CODE.search(name))
    try:
        values = json.loads(arguments, strict=False)
    except (ValueError, RecursionError):
        # gpt-oss writes the code itself, as its own `python` tool takes it. Broken JSON is no code.
        return arguments if runs_code and not arguments.lstrip().startswith("{") else None
    if isinstance(values, str):
        return code_in_arguments(name, values)
    if not isinstance(values, dict):
        return None
    texts = {key: value for key, value in values.items() if isinstance(value, str)}
    named = [texts[key] for key in CODE_ARGUMENTS if key in texts]
    if not named and runs_code and len(texts) == 1:
        named = list(texts.values())
    return named[0] if named else None


def code_in_tags(answer: str) -> list[str]:
    """The code of each call that is marked as one in an answer's text, in the syntax of any family of models."""
    mark = _first_mark_outside_fences(answer)
    return [] if mark is None else _code_in_calls(answer[mark:])


def begins_like_a_call(answer: str) -> bool:
    """Llama marks no call, and a server may have stripped the marks of other families."""
    return bool(_UNMARKED_START.match(answer.lstrip()))


def code_in_unmarked_calls(answer: str) -> list[str]:
    """The code of calls that have no mark, or that stand in a fence."""
    has_calls = begins_like_a_call(answer) or _CALL_SHAPE.search(answer) or _CALL_MARK.search(answer)
    return _code_in_calls(answer) if has_calls else []


def _code_in_calls(calls: str) -> list[str]:
    if _OTHER_TOOL.search(calls) and not _RUNS_CODE.search(calls):
        return []
    for opening, closing in _RAW_VALUES:
        if found := list(_between(calls, opening, closing)):
            return found
    # In a call that is written as Python, the code may well hold JSON, and the other way round.
    as_json, as_python = _JSON_VALUE.search(calls), _PYTHON_VALUE.search(calls)
    if not _is_bare_code(calls):
        if as_json and not (as_python and as_python.start() < as_json.start()):
            return list(_json_values(calls))
        if as_python:
            return list(_python_values(calls))
    bodies = (body for marks in _BARE_BODIES for body in _between(calls, *marks))
    return [body for body in bodies if not body.lstrip().startswith(("{", "<"))]


def _first_mark_outside_fences(answer: str) -> int | None:
    """Where the first call begins. A mark inside a fenced block is only text in the code."""
    fences = counted_to = 0
    for mark in _CALL_MARK.finditer(answer):
        fences += answer.count("```", counted_to, mark.start())
        counted_to = mark.start()
        if fences % 2 == 0:
            return mark.start()
    return None


def _is_bare_code(calls: str) -> bool:
    """Whether the first call is the code itself, in which a dictionary is no argument."""
    body = next((body for marks in _BARE_BODIES for body in _between(calls, *marks)), "{")
    return not (begins_like_a_call(body) or body.lstrip().startswith("<"))


def _between(text: str, opening: str, closing: str) -> Iterator[str]:
    opener, closer, position = re.compile(opening), re.compile(closing), 0
    while (start := opener.search(text, position)) and (end := closer.search(text, start.end())):
        yield text[start.end() : end.start()]
        position = end.end()


def _json_values(calls: str) -> Iterator[str]:
    decoder, position = json.JSONDecoder(strict=False), 0
    while key := _JSON_VALUE.search(calls, position):
        try:
            value, position = decoder.raw_decode(calls, key.end())
        except ValueError:
            return
        # A quote that the model forgot to escape ends the string early, and half of its code must not run.
        if not calls[position : position + 100].lstrip().startswith((",", "}")):
            return
        code = code_in_arguments("python", value) if key[1] == "arguments" else value
        if code:
            yield code


def _python_values(calls: str) -> Iterator[str]:
    for call in _PYTHON_VALUE.finditer(calls):
        if not calls[call.end() : call.end() + 100].lstrip().startswith((",", ")", "}")):
            return
        # Some templates leave line ends in the string as they are.
        literal = call["literal"] if len(call["quote"]) == 3 else call["literal"].replace("\n", "\\n")
        with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            yield ast.literal_eval(literal)
