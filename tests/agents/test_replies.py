import json
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from capgym.agents import replies
from capgym.agents.replies import NoCodeError, extract_code


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("Sure.\n```python\nhome()\n```\nDone.", "home()"),
        ("```py\nhome()\n```", "home()"),
        ("```Python \nhome()\n```", "home()"),
        ("```\nhome()\n```", "home()"),
        ("~~~python3\nhome()\n~~~", "home()"),
        ("```python title=step.py\nhome()\n```", "home()"),
        ("1. Go:\n   ```python\n   if x:\n       home()\n   ```", "if x:\n    home()"),
        ("```python\r\nif x:\r\n    home()\r\n```\r\n", "if x:\n    home()"),
        ("```python\na()\n```\nthen\n```python\nb()\n```", "a()\nb()"),
        ("Here: ```python\nhome()```", "home()"),
        ("```python home()```", "home()"),
        ("home()\nprint(1)", "home()\nprint(1)"),
        ("    x = 1\n    home()", "x = 1\nhome()"),
        ("```python\nhome()\n```\nIt prints:\n```\nstatus is reached\n```", "home()"),
        ('```json\n{"plan": 1}\n```\n```python\nhome()\n```', "home()"),
        ("I will use one ```python block now.\n```python\nhome()\n```", "home()"),
        ("````python\ntext = '''\n```\n'''\n````", "text = '''\n```\n'''"),
        ("<think>\n```python\ndraft()\n```\n</think>\n```python\nhome()\n```", "home()"),
        ("```python\ndraft()\n```\n</think>\n\n```python\nhome()\n```", "home()"),
        ("<THINK>a</THINK>```python\na()\n```<think>```python\nb()\n```</think>", "a()"),
        ('```python\ndraft()\n```\nprint "ok"</think>```python\nhome()\n```', "home()"),
        ("<think>use `move_to`</think>```python\nhome()\n```", "home()"),
        ("No `<think>` needed.\n```python\nhome()\n```", "home()"),
        ("```\n[Motion(status='reached')]\n```\n```python\nhome()\n```", "home()"),
        ("```py\na()\n```\n```\nb()\n```", "a()\nb()"),
        ("After ```look()``` I go.\n```python\nhome()\n``` That should work.", "home()"),
        ("<think>hm</think>\nhome()", "home()"),
        ("```python\nprint('<think>')\n```", "print('<think>')"),
        ("```python\nif x\n```", "if x"),
        ("Here's my thought process:\n```python\nhome()\n```", "home()"),
        ("Here is my thought process:\n```py\ndraft()\n```\nHere is my response:\n```py\nhome()\n```", "home()"),
        ("```python\ndraft()\n```\n[BEGIN FINAL RESPONSE]\nhome()\n[END FINAL RESPONSE]", "home()"),
        ('{"source": "red cube"}\n```python\nhome()\n```', "home()"),
        ("[Tool call plan] use fit(source='wrist')\n```python\nhome()\n```", "home()"),
        ("```python\nprint('<answer>1</answer>')\n```", "print('<answer>1</answer>')"),
        ('print({"arguments": {"code": "x"}})', 'print({"arguments": {"code": "x"}})'),
        ("analysis = home()", "analysis = home()"),
        ("```python\nx = y[think]\n```", "x = y[think]"),
        ("```python\nprint('[THINK]')\n```", "print('[THINK]')"),
        ('```python\nprint(\'<tool_call>\', {"code": "x"})\n```', 'print(\'<tool_call>\', {"code": "x"})'),
        ("```python\nhome()\n```\nHere is my response: done.", "home()"),
        ("```tool_code\nhome()\n```", "home()"),
        ("<think>a</think><answer>\nhome()\n</answer>", "home()"),
    ],
)
def test_a_reply_is_read_as_it_was_meant(reply, code):
    assert extract_code(reply) == code


@pytest.mark.parametrize(
    ("reply", "cut_off", "problem"),
    [
        (None, False, replies.EMPTY),
        (None, True, replies.CUT_OFF),
        (" \n", False, replies.EMPTY),
        ("```python\nhome()\nmove_to([0.5,", True, replies.CUT_OFF),
        ("```python\nhome()", False, replies.CUT_OFF),
        ("```python\na()\n```\n```python\nb()", True, replies.CUT_OFF),
        ("Let me draft it.\n```python\ndraft()\n```\nHmm, but the cube", True, replies.CUT_OFF),
        ('<tool_call>{"name": "python", "arguments": {"code": "draft()', False, replies.NO_CODE),
        ('<tool_call>{"name": "python", "arguments": {"code": "draft(); print("a")"}}', False, replies.NO_CODE),
        ('<tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>', False, replies.NO_CODE),
        ("analysis We try\n```python\ndraft()\n```", False, replies.EMPTY),
        ("<tool_call><function=python><parameter=code>draft()", False, replies.NO_CODE),
        ("<|channel|>analysis<|message|>```python\ndraft()\n```<|end|>", False, replies.EMPTY),
        ("analysisWe try\n```python\ndraft()\n```", False, replies.EMPTY),
        ("home()\nmove_by([0, 0, 0.1])", True, replies.CUT_OFF),
        ("<think>\n```python\ndraft()\n```", True, replies.CUT_OFF),
        ("<think>```python\ndraft()\n```</think>I give up.", False, replies.NO_CODE),
        ("<think>'x'\n```python\ndraft()\n```", False, replies.CUT_OFF),
        ("Done", False, replies.NO_CODE),
        ("```bash\nls\n```", False, replies.NO_CODE),
        ("x" * (3 << 20), False, replies.TOO_LONG),
    ],
    ids=lambda case: str(case)[:20],
)
def test_nothing_runs_from_a_reply_with_no_whole_code(reply, cut_off, problem):
    with pytest.raises(NoCodeError) as caught:
        extract_code(reply, cut_off=cut_off)
    assert str(caught.value) == problem


DRAFT, ANSWER = "Maybe:\n```python\ndraft()\n```\n", "```python\nhome()\n```"
REASONING_MARKS = [
    ("[THINK]", "[/THINK]"),
    ("<thought>", "</thought>"),
    ("<seed:think>", "</seed:think>"),
    ("<mm:think>", "</mm:think>"),
    ("<longcat_think>", "</longcat_think>"),
    ("<ifm|think_fast>", "</ifm|think_fast>"),
    ("<think:opensource>", "</think:opensource>"),
    ("◁think▷", "◁/think▷"),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>"),
    ("[think]", "[/think]"),
    ("<unused94>thought", "<unused95>"),
    ("<|think|>", "<|/think|>"),
    ("<|think|>", "<|end|><|begin|>assistant<|content|>"),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>"),
    ("<|channel|>analysis", "<|channel|>final"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("<|channel|>analysis<|message|>", "<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
]


@pytest.mark.parametrize(("opening", "closing"), REASONING_MARKS)
def test_no_familys_draft_runs(opening, closing):
    assert extract_code(opening + DRAFT + closing + ANSWER) == "home()"
    assert extract_code(DRAFT + closing + ANSWER) == "home()"
    for unanswered in (opening + DRAFT, opening + DRAFT + closing + "I give up."):
        with pytest.raises(NoCodeError):
            extract_code(unanswered)


CODE = """for name in ["a", 'b']:\n    print({"code": name}, 1 < 2)"""
CALL_FORMS = [
    "I will look.\n<tool_call>\nCALL\n</tool_call>",
    "<tool_call>\nSTRINGIFIED\n</tool_call>",
    "<tool_call>\nRAW\n</tool_call>",
    "<TOOLCALL>[CALL]</TOOLCALL>",
    "<|tool_call|>[CALL]",
    "functools[CALL]",
    "CALL",
    "```json\nCALL\n```",
    "[TOOL_CALLS]python[ARGS]JSON",
    "pythonJSON",
    "I will look first. CALL",
    "```xml\n<tool_call>CALL</tool_call>\n```",
    "```\nCALL\n```",
    "<tool_call>{'name': 'python', 'arguments': {'code': LITERAL}}</tool_call>",
    "<function=python><parameter=input>RAW</parameter></function>",
    "<tool_code>\nRAW\n</tool_code>",
    '<|START_ACTION|>[{"tool_name": "python", "parameters": JSON}]<|END_ACTION|>',
    '<|inner_prefix|>hm<|tools_prefix|>[{"python": JSON}]<|tools_suffix|>',
    "<\uff5ctool▁call▁begin\uff5c>function<\uff5ctool▁sep\uff5c>python\n```json\nJSON\n```<\uff5ctool▁call▁end\uff5c>",
    "<|tool_call_begin|>functions.python:0<|tool_call_argument_begin|>JSON<|tool_call_end|>",
    "<|channel|>commentary to=functions.python <|constrain|>json<|message|>JSON<|call|>",
    "<|channel|>analysis<|message|>hm<|end|><|start|>assistant to=python<|channel|>analysis<|message|>RAW<|call|>",
    "analysisWe look.assistantcommentary to=functions.python jsonJSON",
    "<|python_tag|>RAW<|eom_id|>",
    "<function=python>JSON</function>",
    "<tool_call>\n<function=python>\n<parameter=code>\nRAW\n</parameter>\n</function>\n</tool_call>",
    "<tool_call>python\n<arg_key>code</arg_key>\n<arg_value>RAW</arg_value>\n</tool_call>",
    '<minimax:tool_call><invoke name="python"><parameter name="code">RAW</parameter></invoke></minimax:tool_call>',
    '<|DSML|invoke name="python"><|DSML|parameter name="code" string="true">RAW</|DSML|parameter>'.replace(
        "|", "\uff5c"
    ),
    ']<]minimax[>[<tool_call>]<]minimax[>[<invoke name="python">]<]minimax[>[<code>RAW]<]minimax[>[</code>',
    '<|open|>tools<|sep|><|open|>argument key="code" type="string"<|sep|>RAW<|close|>argument<|sep|>',
    '<|tool_call>call:python{code:<|"|>RAW<|"|>}<tool_call|>',
    "<start_function_call>call:python{code:<escape>RAW<escape>}<end_function_call>",
    "<|tool_call_start|>[python(code=LITERAL)]<|tool_call_end|>",
    "[python(code=LITERAL)]",
    "<|python_tag|>python.call(code=LITERAL)<|eom_id|>",
]


@pytest.mark.parametrize("form", CALL_FORMS)
def test_code_in_any_familys_tool_tags_runs_unless_it_is_in_the_reasoning(form):
    arguments = json.dumps({"code": CODE})
    fillings = {"CALL": f'{{"name": "python", "arguments": {arguments}}}', "JSON": arguments, "RAW": CODE}
    fillings |= {"LITERAL": repr(CODE), "STRINGIFIED": json.dumps({"name": "python", "arguments": arguments})}
    reply = re.sub(r"(?<![A-Z_])(CALL|JSON|RAW|LITERAL|STRINGIFIED)", lambda word: fillings[word[0]], form)
    assert extract_code(reply) == CODE
    if not re.search("channel|analysis|inner_prefix", form):
        assert extract_code(f"<think>{reply}</think>{ANSWER}") == "home()"


PIECES = st.sampled_from(
    [
        "<|message|>",
        "<tool_call>",
        '"code": "',
        "python(code='",
        "[THINK]",
        "assistantfinal",
        '"}',
        "```",
        "~~~",
        "python",
        "\n",
        "\r\n",
        " ",
        "<think>",
        "</think>",
        "home()",
        "'",
        "#",
        "\0",
        "(",
    ]
)
PROSE = st.text("abc .,:\n*1", max_size=30)


@settings(max_examples=500)
@given(st.lists(PIECES, max_size=12).map("".join))
def test_any_reply_gives_text_or_a_problem(reply):
    with suppress(NoCodeError):
        assert "\r" not in extract_code(reply)


@given(
    PROSE,
    PROSE,
    st.sampled_from(["", "py", "Python"]),
    st.sampled_from(["", "  ", "\t"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_fenced_code_comes_back_whatever_surrounds_it(before, after, language, indent, newline):
    code = "for step in range(2):\n    move_by([0, 0, 0.01])  # up"
    block = newline.join(indent + line for line in [f"```{language}", *code.split("\n"), "```"])
    assert extract_code(f"<think>{before}\n```python\ndraft()\n```</think>{before}\n{block}\n{after}") == code
