import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from capgym.errors import SandboxError
from capgym.sandbox.launcher import shared_launcher
from tests.support import play_turn, value

STUBBORN = "while True:\n    try:\n        while True: {}\n    except BaseException: pass"


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "error", "keeps_variables"),
    [
        ("while True: pass", "CpuLimit", True),
        ("while True:\n    try: pass\n    except Exception: pass", "CpuLimit", True),
        (STUBBORN.format("pass"), "CpuLimit", None),
        (STUBBORN.format("sum(range(10**5))"), "CpuLimit", False),
        ("10**10**8", "CpuLimit", None),
        ("sum(range(10**12))", "CpuLimit", False),
        ("import signal\nsignal.signal(signal.SIGUSR1, signal.SIG_IGN)\nwhile True: pass", "CpuLimit", False),
        ("import time\ntime.sleep(1000)", "WallClockLimit", True),
        ("import time\nwhile True: time.sleep(0.01); print(end='.', flush=True)", "WallClockLimit", True),
        ("import os\nos.close(3)\nwhile True: pass", "Crash", False),
        ("input()", "EOFError", True),
        ("np.ones(50 * 10**9 // 8)", "MemoryError", True),
        ("while True: print('x' * 1000)", "CpuLimit", True),
        ("def f(): f()\nf()", "RecursionError", True),
        ("import sys\nsys.exit()", "SystemExit", True),
        ("raise KeyboardInterrupt", "KeyboardInterrupt", True),
        ("import os\nos._exit(3)", "Crash", False),
        ("import ctypes\nctypes.string_at(0)", "Crash", False),
        ("while True: gripper_down()", "CallLimit", True),
        (STUBBORN.format("gripper_down()"), "CallLimit", False),
        ("x = 1" + " " * 300_000, "SourceLimit", True),
        ("(" * 5000, "SyntaxError", True),
        ("x = 1\0", "SyntaxError", True),
        ("import sys\nsys.stdout.close()\nprint(1)", "ValueError", True),
        ("class E(Exception):\n    def __str__(self): raise self\nraise E", "E", True),
    ],
    ids=lambda case: str(case)[:30],
)
def test_runaway_code_ends_its_turn_says_why_and_the_next_turn_works(make, code, error, keeps_variables):
    env = make(cpu_seconds=0.3, calls=200)
    env.step("kept = 1")
    observation, _, terminated, truncated, info = env.step("print('before')\n" + code)
    assert (info["error"], terminated, truncated) == (error, False, False)
    assert error in observation["text"] and len(observation["text"].encode()) <= 16 << 10
    assert observation["text"].startswith("before\n") == (error not in ("SourceLimit", "SyntaxError"))
    still_there = value(env, "'kept' in globals()")
    assert still_there == ("variables are lost" not in observation["text"])
    assert keeps_variables in (None, still_there)
    assert value(env, "move_by([0, 0, 0.01]).status") == "reached"


def test_a_time_limit_points_at_the_line_that_was_running(make):
    assert (
        "line 2, in <module>\n    while True: pass" in make(cpu_seconds=0.1).step("x = 1\nwhile True: pass")[0]["text"]
    )


def test_cpu_time_is_counted_for_each_turn_and_not_for_the_primitives(make):
    env = make(cpu_seconds=0.4)
    for _ in range(4):
        play_turn(env, "import time\nend = time.process_time() + 0.2\nwhile time.process_time() < end: pass")
    play_turn(env, "wait(100)")


def test_memory_is_counted_above_the_imports(make):
    env = make(memory_bytes=64 << 20)
    play_turn(env, "block = np.ones(40 << 20, np.uint8)")
    assert env.step("more = np.ones(40 << 20, np.uint8)")[4]["error"] == "MemoryError"
    assert value(env, "len(block)") == 40 << 20
    observation, *_, info = env.step("hoard = []\nwhile True: hoard.append([0] * 100)")
    assert info["error"] == "MemoryError" and "variables are lost" in observation["text"]
    play_turn(env, "look()")


def test_long_output_keeps_its_head_and_tail(make):
    text = play_turn(make(output_bytes=1000), "for line in range(10_000): print('é', line)")
    assert text.startswith("é 0\né 1\n") and text.endswith("é 9999\n") and "bytes left out" in text
    assert len(text.encode()) <= 1000


@pytest.mark.slow
def test_floods_from_the_sandbox_do_not_grow_the_host(make):
    env = make(cpu_seconds=1, turns=99)
    env.step("look()")

    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    before = resident()
    assert "bytes left out" in env.step("import os\nwhile True: os.write(1, bytes(1 << 20))")[0]["text"]
    env.step("hoard = np.ones(900 << 20, np.uint8)")
    assert resident() - before < 30 << 20


def test_a_loop_of_pictures_gets_all_the_calls_that_it_is_promised(make):
    observation, *_, info = make(cpu_seconds=0.3, calls=1500).step("for count in range(9999): look()")
    assert info["error"] == "CallLimit" and "1500 times" in observation["text"]


@pytest.mark.slow
def test_waiting_for_a_core_is_not_charged_to_the_policy(make):
    env, core = make(cpu_seconds=0.3), {min(os.sched_getaffinity(0))}
    # Each in a session of its own, since the kernel may share a core out by sessions.
    hogs = [subprocess.Popen(["sh", "-c", "while :; do :; done"], start_new_session=True) for _ in range(16)]
    try:
        for pid in (value(env, "__import__('os').getpid()"), *(hog.pid for hog in hogs)):
            os.sched_setaffinity(pid, core)
        play_turn(env, "import time\nend = time.process_time() + 0.25\nwhile time.process_time() < end: pass")
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


def test_a_sandbox_that_is_killed_from_outside_is_a_fault(env):
    os.kill(value(env, "__import__('os').getpid()"), signal.SIGKILL)
    with pytest.raises(SandboxError, match="from outside"):
        env.step("pass")


def test_a_loop_of_motions_meets_the_limit_on_simulated_time(make):
    env = make(sim_seconds=3)
    observation, reward, terminated, truncated, info = env.step(
        "while True:\n    move_by([0, 0.1, 0])\n    move_by([0, -0.1, 0])"
    )
    assert (reward, terminated, truncated, info["error"]) == (0, False, True, "SimTimeLimit")
    assert "[move_by] timeout" in observation["text"] and env.world.robot.time < 3.2


@pytest.mark.parametrize(
    "forgery",
    [
        "b'\\xff' * 64",
        "struct.pack('<II', 5, 0) + b'hello'",
        "struct.pack('<II', 900_000, 0) + b'\\x91' * 900_000",
        "frame(Call('__class__', [], {}))",
        "frame(Ready())",
        "frame(Call('show', [ArrayNode('u1', (10**6, 10**6), 0)], {}))",
        "frame(Call('show', [ArrayNode('u1', (10**9, 0), 0)], {}))",
        "struct.pack('<II', 500, 0)",
    ],
)
def test_a_forged_message_ends_the_process_and_harms_nothing(make, forgery):
    env = make(cpu_seconds=0.2)
    before = env.world.digest()
    imports = "import os, struct\nfrom inside.messages import *\nfrom inside.values import *\nframe = encode\n"
    observation, *_, info = env.step(f"{imports}os.write(3, {forgery})\nwhile True: pass")
    assert info["error"] in ("Crash", "CpuLimit") and "variables are lost" in observation["text"]
    assert env.world.digest() == before and value(env, "1 + 1") == 2


def test_a_policy_that_claims_to_have_finished_does_not_run_between_turns(env):
    code = "import os\nfrom inside.messages import *\nprint(os.getpid())\nos.write(3, encode(Finished(None, '')))\n"
    status = Path(f"/proc/{play_turn(env, code + 'while True: pass').strip()}/status")
    assert eventually(lambda: "(stopped)" in status.read_text())


@pytest.mark.parametrize("name", ["CpuLimit", "\x1b[2J"])
def test_a_policy_cannot_choose_any_name_for_its_error(env, name):
    assert env.step(f"raise type({name!r}, (Exception,), {{}})")[4]["error"] == "Exception"


def test_a_policy_that_never_reads_its_reply_cannot_hold_the_host(make):
    code = "import os\nfrom inside.messages import *\nos.write(3, encode(Call('look', [], {})))\n" + STUBBORN.format(
        "pass"
    )
    assert make(cpu_seconds=0.2).step(code)[4]["error"] == "CpuLimit"


def test_randomness_repeats_for_a_seed_and_does_not_give_the_seed_away(make):
    code = "import random\nprint(random.random(), random.Random().random(), np.random.rand(), end=' ')\n"
    code += "print(np.random.default_rng().random(), hash('a'))"
    first, again, other = (play_turn(make(seed=seed), code) for seed in (5, 5, 6))
    assert first == again and first.split()[:4] != other.split()[:4]
    guesses = (
        "import random\nx = random.random()\nprint(any(random.Random(seed).random() == x for seed in range(1000)))"
    )
    assert play_turn(make(seed=5), guesses) == "False\n"


def test_losing_the_parent_is_a_fault_and_the_next_episode_recovers(env):
    env.step("pass")
    parent = shared_launcher().process
    parent.kill()
    parent.wait()
    with pytest.raises(SandboxError):
        env.step("import time; time.sleep(5)")
    env.reset(seed=0)
    assert value(env, "1 + 1") == 2


def test_no_process_outlives_a_killed_host():
    code = """
import capgym
from capgym.sandbox.launcher import shared_launcher
env = capgym.make("capbench/lift", images=False, cpu_seconds=60)
env.reset(seed=0)
print(shared_launcher().process.pid, env.step("import os; os.getpid()")[0]["text"], flush=True)
env.step("while True: pass")
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as host:
        pids = host.stdout.readline().split()
        os.kill(host.pid, signal.SIGKILL)

    def running(pid):
        try:
            return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
        except OSError:
            return False

    assert len(pids) == 2 and eventually(lambda: not any(map(running, pids)))
