"""A sandbox process may copy itself only at the host's request, whatever its code has done to the interpreter."""

import errno
import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

from capgym.sandbox import copier
from capgym.sandbox.launcher import Launcher
from capgym.sandbox.listener import Listener
from capgym.sandbox.sandbox import Sandbox
from capgym.sandbox.turn import SandboxLimits
from tests.support import all_gone, until

LIMITS = SandboxLimits(cpu_seconds=5, memory_bytes=256 << 20, source_bytes=1 << 18, output_bytes=1 << 14, calls=10)
GATE = """
import gc, os, sys, time
cloning = sys.modules["inside.cloning"]
frame = sys._getframe()
while "gate" not in frame.f_locals:
    frame = frame.f_back
gate = frame.f_locals["gate"]
def raw_clone():
    return cloning._system_call(gate._clone_number, cloning.CLONE_FLAGS, 0, cloning.MARKER)
"""


@pytest.fixture(scope="module")
def launcher():
    with closing(Launcher()) as launcher:
        yield launcher


@pytest.fixture
def sandbox(launcher, monkeypatch):
    monkeypatch.setattr(copier, "COPY_SLEEP_SECONDS", 0.5)
    with closing(Sandbox([], 0, LIMITS, launcher=lambda: launcher)) as sandbox:
        yield sandbox
    assert not children(launcher)


def run(sandbox, code):
    return sandbox.run(code, "<test>", None)


def children(launcher):
    return psutil.Process(launcher.process.pid).children()


def test_a_copy_has_its_own_output_variables_and_limits(sandbox):
    run(sandbox, "import random\nitems = [1]")
    with closing(sandbox.copy()) as copy:
        assert run(copy, "items.append(2); print(items)").text == "[1, 2]\n"
        assert run(sandbox, "print(items)").text == "[1]\n"
        draw = "random.random(), np.random.default_rng().random()"
        assert run(copy, draw).text == run(sandbox, draw).text
        assert run(copy, "bytearray(512 << 20)").error == "MemoryError"
        assert run(copy, "import os; os._exit(3)").error == "Crash"
    assert run(sandbox, "items").text == "[1]\n"


def test_both_are_paused_after_a_copy(sandbox, launcher):
    run(sandbox, "pass")
    with closing(sandbox.copy()):
        until(lambda: [child.status() for child in children(launcher)] == ["stopped", "stopped"])


def test_copies_of_one_family_are_made_from_many_threads(sandbox):
    run(sandbox, "depth = 0")

    def descend(copy):
        for _ in range(5):
            with closing(copy):
                run(copy, "depth += 1")
                copy = copy.copy()
        with closing(copy):
            return run(copy, "depth").text

    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(descend, [sandbox.copy() for _ in range(6)])) == {"5\n"}


@pytest.mark.slow
def test_code_that_makes_the_gates_own_call_gets_no_process(launcher):
    limits = SandboxLimits(0.05, 256 << 20, 1 << 18, 1 << 14, 10)
    with closing(Sandbox([], 0, limits, launcher=lambda: launcher)) as sandbox:
        assert run(sandbox, f"{GATE}raw_clone()").error == "WallClockLimit"
        assert len(children(launcher)) == 1


def test_one_request_gives_one_copy_however_often_the_code_clones(sandbox, launcher):
    run(sandbox, f"{GATE}honest = gate.clone\ndef greedy():\n    honest()\n    raw_clone()\ngate.clone = greedy")
    assert sandbox.copy() is None
    assert len(children(launcher)) == 1


@pytest.mark.parametrize("behaviour", ["time.sleep(1000)", "[0 for _ in iter(int, 1) if False]", "os._exit(0)"])
def test_a_copy_that_never_reports_is_killed_and_the_original_goes_on(sandbox, launcher, behaviour):
    run(sandbox, f"{GATE}kept = 1\ngate.clone = lambda: raw_clone() or {behaviour}")
    assert sandbox.copy() is None
    assert len(children(launcher)) == 1 and run(sandbox, "kept").text == "1\n"


@pytest.mark.parametrize(
    "link",
    [
        "import mmap; shared = mmap.mmap(-1, 4096)",
        "shared = open(np.__file__)",
        "import os; os.close(0); shared = open(np.__file__)",
    ],
)
def test_a_copy_that_would_share_memory_or_a_file_is_refused(sandbox, link):
    assert run(sandbox, link).error is None
    assert sandbox.copy() is None
    run(sandbox, "shared.close()")
    with closing(sandbox.copy()) as copy:
        assert run(copy, "shared.closed").text == "True\n"


def test_the_original_goes_on_if_the_kernel_will_not_let_its_call_through(sandbox, monkeypatch):
    def refuse(listener, call):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(Listener, "allow", refuse)
    run(sandbox, "kept = 1")
    assert sandbox.copy() is None and run(sandbox, "kept").text == "1\n"


def test_copies_that_are_dropped_do_not_pile_up(sandbox, launcher):
    run(sandbox, "pass")
    for _ in range(3):
        sandbox.copy()
    gc.collect()
    with closing(sandbox.copy()):
        assert len(children(launcher)) == 2


def test_a_copy_dies_with_the_warm_parent():
    with closing(Launcher()) as launcher, closing(Sandbox([], 0, LIMITS, launcher=lambda: launcher)) as sandbox:
        run(sandbox, "pass")
        with closing(sandbox.copy()):
            family = children(launcher)
            os.kill(launcher.process.pid, signal.SIGKILL)
            assert len(family) == 2
            until(lambda: all_gone(family))
