"""Our parsers as functions of bytes, which may refuse them only in their own way.

For a guided search, with atheris installed: python -m tests.fuzzing NAME -max_total_time=60
It is blind for the bridge, which msgspec decodes in C. There, mangling the samples goes deeper.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from capgym.agents.replies import code_or_problem
from capgym.env import Skills
from capgym.errors import InputError, TaskError
from capgym.hardware import protocol
from capgym.robots.camera import Intrinsics
from capgym.robots.rig import Rig
from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import Packer, WireError
from capgym.skills.extraction import EpisodeCode
from capgym.tasks.suites.libero.bddl import read_problem
from tests.support import ROOT

_REQUESTS = msgspec.msgpack.Decoder(protocol.Command | protocol.Signal)
_REPLIES = msgspec.msgpack.Decoder(protocol.AnyReply)
_SCRATCH = tempfile.TemporaryDirectory()


def sandbox(data):
    with suppress(WireError):
        message, unpacker = messages.decode_from_sandbox(data)
        for value in (*message.args, *message.kwargs.values()) if isinstance(message, messages.Call) else ():
            repr(unpacker.unpack(value))


def bridge(data):
    for decoder in (_REQUESTS, _REPLIES):
        with suppress(*protocol.UNREADABLE):
            decoder.decode(data)


def replies(data):
    code, problem = code_or_problem(data[1:].decode(errors="replace"), cut_off=data[:1] == b"1")
    assert bool(code) != bool(problem)


def bddl(data):
    (file := Path(_SCRATCH.name, "task.bddl")).write_bytes(data)
    with suppress(TaskError):
        read_problem(file)


def skills(data):
    program = EpisodeCode([source := data.decode(errors="replace")], ["home"])
    for name in program.functions:
        with suppress(ValueError):
            assert (
                all(each.normalized_ast for each in program.closure(name).values())
                and program.definitions[name].stub_source
            )
    with suppress(InputError):
        Skills("s", source).manual()


def _call(*values):
    packer = Packer()
    return messages.encode(messages.Call("f", list(map(packer.pack, values)), {"k": packer.pack(1.5)}), packer)


_BRIDGE = [
    protocol.Stop(),
    protocol.Execute(arms=(0,), joints=bytes(56), guard=protocol.GuardSettings(), lease="a", sequence=1, seen=0.5),
    protocol.Description("sim", True, {"capgym": "1"}, Rig(), [], ["front"], 0.2, 0.01),
    protocol.Picture(Intrinsics.from_field_of_view(1, 1, 45), (0, 0, 1), (1, 0, 0, 0), bytes(3), bytes(4)),
]
SAMPLES = {
    sandbox: [_call(np.eye(2), [1, ("a", None)], {"b": True}), _call(np.zeros((0, 3), bool), np.float32(1), 2**62)],
    bridge: list(map(protocol.encode, _BRIDGE)),
    replies: [b"0<think>x</think>Go:\n```python\nhome()\n```\n~~~\n1\n~~~", b"1  for x in y:\r\n    done()"],
    bddl: [(ROOT / "examples/bowl_on_plate.bddl").read_bytes()],
    skills: [b"import re\nA = 1\n@d\ndef f(x=A, *y):\n  # c\n  return re, x\ndef g(): '''d'''; return f(1)\ng()\n"],
}

if __name__ == "__main__":
    import atheris

    parser = globals()[sys.argv.pop(1)]
    for number, sample in enumerate(SAMPLES[parser]):
        Path(_SCRATCH.name, "corpus").mkdir(exist_ok=True)
        Path(_SCRATCH.name, "corpus", str(number)).write_bytes(sample)
    for module in [
        each
        for name, each in sys.modules.items()
        if name.rpartition(".")[2] in ("values", "messages", "replies", "bddl", "extraction", "skills")
        and name.startswith("capgym")
    ]:
        for function in [each for each in vars(module).values() if getattr(each, "__module__", 0) == module.__name__]:
            for each in vars(function).values() if isinstance(function, type) else [function]:
                if hasattr(each, "__code__"):
                    atheris.instrument_func(each)
    atheris.Setup([*sys.argv, f"{_SCRATCH.name}/corpus"], parser)
    atheris.Fuzz()
