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


PIECES = st.sampled_from(
    ["```", "~~~", "python", "\n", "\r\n", " ", "<think>", "</think>", "home()", "'", "#", "\0", "("]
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
