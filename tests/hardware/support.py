"""Bridges to test on, and ways to break their links."""

import queue
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import numpy as np

from capgym.hardware import RobotFile, Server, check_bridge, protocol
from capgym.hardware.addresses import Address
from capgym.hardware.connection import Connection
from capgym.hardware.setup_motions import all_joints
from capgym.robots import line
from capgym.robots.kinematics import Kinematics
from capgym.robots.planner import plan_paths
from capgym.sim_drivers.mujoco_driver import MujocoDriver
from tests.support import one_cube, until

ANYWHERE = "tcp://127.0.0.1:0"
PATIENT = 3.0
"""A heartbeat for the tests that are not about it, which a busy machine does not miss."""
SLOW_MOTION = "move_by([0, 0.3, 0], speed=0.01)"


class Spy(MujocoDriver):
    """It notes all that it is told to do, and fails or hangs on request."""

    def __init__(self, robot, task=None):
        super().__init__(robot, task)
        self.told, self.failure, self.awake = [], None, threading.Event()
        self.awake.set()

    def read(self):
        self.awake.wait()
        if self.failure:
            raise self.failure
        return super().read()

    def command(self, joints):
        self.told.append(("command", time.monotonic(), joints))
        super().command(joints)

    def hold(self, joints):
        self.told.append(("hold", time.monotonic(), joints))
        super().hold(joints)

    def grip(self, arm, width, force):
        self.told.append(("grip", time.monotonic(), (width, force)))
        super().grip(arm, width, force)

    def kinds(self):
        return [kind for kind, *_ in self.told]

    def until_moving(self):
        until(lambda: self.kinds().count("command") > 20)

    def until_held(self):
        """The moment at which it was first told to hold."""
        return until(lambda: next((moment for kind, moment, _ in self.told if kind == "hold"), None))


def robot_file(folder, text="", heartbeat=PATIENT):
    """With its own [limits] table, if any, first."""
    text = text.strip().removeprefix("[limits]")
    (path := folder / "robot.toml").write_text(f"[limits]\nheartbeat = {heartbeat}\n{text}\n")
    return RobotFile.read(path)


def serve(robot, task=None, kind=Spy, bind=ANYWHERE, keys=None, **settings):
    task = task or one_cube(at=(0.55, -0.25))
    return Server(robot.with_driver("sim", **settings), bind, keys=keys, driver=lambda file: kind(file, task))


def verdict(server):
    """The next of the server's own."""
    return until(lambda: next((line for line in list(server.log) if line.startswith("Judged")), None))


def failures(address, **settings):
    findings = list(check_bridge(address, **settings))
    assert not settings.get("move") or findings[-1].subject == "stop" or "not tried" in findings[-1].text
    return [finding for finding in findings if not finding.passed]


def shift(robot, offset, speed=0.2, arm=0):
    """Planned with no regard for the robot's keep-out boxes, as a careless client would."""
    rig, pose = robot.rig, robot.state(arm).pose
    careless = Kinematics(type(rig)(rig.arms, ()))
    careless.set_widths([0.08] * len(rig.arms))
    return plan_paths(careless, all_joints(robot), {arm: line(pose, pose.shifted(offset))}, speed).trajectory


class RawClient:
    """It does nothing by itself."""

    def __init__(self, address, keys=None):
        self.commands, self.signals = (
            Connection(Address.of(address), keys),
            Connection(Address.of(address).stop_address, keys),
        )
        self.lease, self.sequence = self.commands.ask(protocol.Acquire(), protocol.Lease).lease, 0

    def leased(self):
        self.sequence += 1
        self.beat(0)
        return {"lease": self.lease, "sequence": self.sequence, "seen": self.signals.server_clock}

    def execute(self, trajectory, **changes):
        rows = np.asarray(trajectory.joints, "<f8").tobytes()
        return protocol.Execute(
            **self.leased() | {"arms": (0,), "joints": rows, "guard": protocol.GuardSettings()} | changes
        )

    def send(self, request):
        return self.commands.ask(request, protocol.State, 30)

    def beat(self, sequence):
        seen = max(self.signals.server_clock, self.commands.server_clock)
        return self.signals.ask(protocol.Beat(lease=self.lease, sequence=sequence, seen=seen), protocol.State)

    def finish(self):
        return until(lambda: self.beat(self.sequence).outcome)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.commands.close()
        self.signals.close()


@contextmanager
def process(*arguments, **settings):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([sys.executable, *map(str, arguments)], **pipes | settings) as running:
        try:
            yield running
        finally:
            running.kill()


def read_until(running, pattern):
    lines = []
    for text in running.stdout:
        lines.append(text)
        if match := re.search(pattern, text):
            return match
    raise AssertionError(f"it never said {pattern!r}:\n{''.join(lines)}")


@contextmanager
def server_process(*arguments, bind=ANYWHERE):
    with process("-m", "capgym", "bridge", "serve", *arguments, "--bind", bind) as running:
        running.address = read_until(running, r"Serving .* on (\S+)")[1]
        yield running


def client_process(address, code=SLOW_MOTION):
    script = f"import capgym\nwith capgym.connect({address!r}, 'Move.', images=False) as env:\n"
    return process("-c", f"{script}    env.reset()\n    env.step({code!r})")


class Relay:
    """A link to both of a bridge's ports. Nothing that is delayed is lost: a `delay` of inf is a pulled cable."""

    def __init__(self, address):
        self.delay, self._sockets, self._closed = 0.0, [], False
        while True:
            with suppress(OSError):
                self._sockets.append(first := socket.create_server(("127.0.0.1", 0)))
                self._sockets.append(second := socket.create_server(("127.0.0.1", first.getsockname()[1] + 1)))
                break
        self.address = f"tcp://127.0.0.1:{first.getsockname()[1]}"
        for offset, listener in enumerate((first, second)):
            self._start(self._accept, listener, Address.of(address).port + offset)

    def _start(self, work, *arguments):
        def quietly():
            with suppress(OSError):
                work(*arguments)

        threading.Thread(target=quietly, daemon=True).start()

    def _accept(self, listener, port):
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
            self._sockets += ends
            for source, sink in (ends, ends[::-1]):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._start(self._take, source, waiting := queue.SimpleQueue())
                self._start(self._give, sink, waiting)

    def _take(self, source, waiting):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                waiting.put((time.monotonic(), data))
        waiting.put(None)

    def _give(self, sink, waiting):
        for arrived, data in iter(waiting.get, None):
            while time.monotonic() < arrived + self.delay and not self._closed:
                time.sleep(0.002)
            sink.sendall(data)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self._closed = True
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
