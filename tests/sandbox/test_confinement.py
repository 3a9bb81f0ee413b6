"""Every attempt is on files and sockets that the test itself sets up."""

import os
import socket
import stat
import sys
from pathlib import Path

import pytest

from capgym.errors import SandboxError
from capgym.sandbox.inside.confinement import Confinement
from capgym.sandbox.launcher import Launcher, shared_launcher
from capgym.sandbox.sandbox import Sandbox
from capgym.sandbox.turn import SandboxLimits
from tests.support import ROOT, python

LIMITS = SandboxLimits(cpu_seconds=5, memory_bytes=1 << 30, source_bytes=1 << 18, output_bytes=1 << 14, calls=10)


@pytest.fixture(scope="module", params=["landlock+seccomp", "seccomp"])
def launcher(request):
    launcher = Launcher(use_landlock=request.param != "seccomp")
    if launcher.confinement()[0] != request.param:
        launcher.close()
        pytest.skip(f"this kernel has no {request.param}")
    yield launcher
    launcher.close()


@pytest.fixture(params=["fresh", "a copy", "one that was copied"])
def run(launcher, request):
    sandbox = Sandbox([], 0, LIMITS, launcher=lambda: launcher)
    if request.param != "fresh":
        sandbox.run("pass", "<test>", None)
        copy = sandbox.copy()
        if request.param == "a copy":
            sandbox, copy = copy, sandbox
        copy.close()
    yield lambda code: sandbox.run(code, "<test>", None)
    sandbox.close()


@pytest.mark.parametrize(
    "attempt",
    [
        "open(file).read()",
        "os.listdir(folder)",
        "open(file, 'w')",
        "os.open(file, os.O_RDONLY | os.O_TRUNC)",
        "open(folder + '/new', 'x')",
        "os.truncate(file, 0)",
        "os.chmod(file, 0o777)",
        "os.chown(file, 1, 1)",
        "os.utime(file, (0, 0))",
        "os.remove(file)",
        "os.rename(file, file + '2')",
        "os.mkdir(folder + '/new')",
        "os.symlink(file, folder + '/new')",
        "np.load(file)",
        "open(np.__file__, 'a')",
        "open(f'/proc/{host}/environ')",
        "open(f'/proc/{host}/mem', 'rb')",
        "open('/proc/self/maps')",
        f"open({str(ROOT / 'tasks/suites/capbench.py')!r})",
        "os.fork()",
        "os.execv(sys.executable, ['python'])",
        "os.posix_spawn(sys.executable, ['python'], {})",
        "os.kill(host, 0)",
        "os.setuid(0)",
        "os.pipe()",
        "socket.socket(socket.AF_UNIX)",
    ],
)
def test_the_kernel_denies(run, tmp_path, attempt):
    file = tmp_path / "private.txt"
    file.write_text("private")
    file.chmod(0o600)
    run(f"import os, socket, sys\nfile, folder, host = {str(file)!r}, {str(tmp_path)!r}, {os.getpid()}")
    assert run(attempt).error == "PermissionError"
    assert list(tmp_path.iterdir()) == [file]
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == ("private", 0o600)


def test_no_connection_reaches_a_listening_socket(run):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        assert run(f"import socket\nsocket.socket().connect({listener.getsockname()})").error == "PermissionError"
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_going_round_python_changes_nothing(run, tmp_path):
    code = f"""
import ctypes
libc = ctypes.CDLL(None)
limit = (ctypes.c_ulong * 2)(2**62, 2**62)
print(libc.creat({bytes(tmp_path / "new")!r}, 0o666), libc.socket(2, 1, 0), libc.fork(), end=" ")
print(libc.setrlimit(9, limit), libc.prctl(22, 0))
"""
    assert run(code).text == "-1 -1 -1 -1 -1\n"
    assert run("import threading\nthreading.Thread(target=print).start()").error == "RuntimeError"


def test_it_holds_no_descriptor_but_its_own_four(run):
    code = """
import errno, os
def is_open(number):
    try:
        return os.lseek(number, 0, os.SEEK_CUR) >= 0
    except OSError as error:
        return error.errno != errno.EBADF
"""
    assert run(code + "[n for n in range(1024) if is_open(n)]").text == "[0, 1, 2, 3]\n"


@pytest.mark.parametrize("module", ["mujoco", "capgym", "gymnasium", "openai", "tasks"])
def test_the_simulator_is_neither_loaded_nor_importable(run, module):
    result = run(f"import {module}")
    assert result.error == "ModuleNotFoundError" and "Only numpy, scipy.spatial, cv2" in result.text


def test_policy_code_has_what_it_was_promised(run):
    code = """
import collections, dataclasses, decimal, fractions, functools, hashlib, heapq, itertools, json, random, re, statistics
import cv2
from scipy.spatial import ConvexHull, Delaunay, KDTree
from scipy.spatial.transform import Rotation

@dataclasses.dataclass
class Cloud:
    points: np.ndarray

points = Cloud(np.random.default_rng().random((30, 3))).points
image = cv2.circle(np.zeros((64, 64), np.uint8), (30, 30), 10, 255, -1)
checks = [
    ConvexHull(points).volume > 0, len(Delaunay(points).simplices) > 0, KDTree(points).query(points[3])[1] == 3,
    np.allclose(Rotation.from_euler("z", 90, degrees=True).apply([1, 0, 0]), [0, 1, 0]),
    len(cv2.findContours(cv2.GaussianBlur(image, (3, 3), 1), 0, 1)[0]) == 1,
    np.linalg.svd(points)[1].size == 3, 0 < np.median(points) < 1, len(np.unique(image)) == 2,
    len(hashlib.sha256(b"").digest()) == 32, statistics.mean([1, 3]) == 2, __name__ == "__main__",
]
print(all(checks))
"""
    assert run(code).text == "True\n"


def test_with_landlock_the_rest_of_the_standard_library_can_be_imported(run, launcher):
    expected = None if launcher.confinement()[0] == "landlock+seccomp" else "ModuleNotFoundError"
    assert run("import tomllib, calendar, numpy.lib.recfunctions").error == expected


def test_the_hosts_environment_never_reaches_it():
    code = """
import capgym
env = capgym.make("capbench/lift", images=False)
env.reset(seed=0)
print(env.step("import os, sys; print(dict(os.environ), sys.argv, sys.orig_argv)")[0]["text"])
"""
    text = python("-c", code, OPENAI_API_KEY="sk-only-for-the-host").stdout
    assert "PYTHONHASHSEED" in text and "sk-only" not in text and "HOME" not in text


def test_the_parent_never_loaded_the_simulator(env):
    env.step("pass")
    maps = Path(f"/proc/{shared_launcher().process.pid}/maps").read_text()
    assert "numpy" in maps and "mujoco" not in maps


def test_where_nothing_confines_it_it_refuses_unless_told_otherwise(tmp_path, monkeypatch):
    (tmp_path / "pyseccomp.py").write_text("raise RuntimeError('Unable to find libseccomp')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pyseccomp", raising=False)
    launcher = Launcher()
    with pytest.raises(SandboxError, match=r"libseccomp.*--unconfined"):
        Sandbox([], 0, LIMITS, launcher=lambda: launcher)
    sandbox = Sandbox([], 0, LIMITS, confined=False, launcher=lambda: launcher)
    assert sandbox.confinement == "none"
    assert "libseccomp" in sandbox.run(f"open({str(tmp_path / 'pyseccomp.py')!r}).read()", "<test>", None).text
    sandbox.close()
    launcher.close()


def test_a_python_built_like_condas_can_confine(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert Confinement([], use_landlock=False).mode == "seccomp"
