"""Running turns of policy code, as a notebook runs cells."""

import ast
import io
import linecache
import mmap
import os
import random
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from . import messages
from .messages import Call, EndTurn, Finished, FromHost, Raised, Ready, Returned, Run, Start
from .values import Packer, Unpacker, WireError

CHANNEL = 3
INTERRUPT = signal.SIGUSR1
RESERVE_BYTES = 4 << 20
MAX_FRAMES = 8
MAX_TRACEBACK = 4000


class TurnEnded(BaseException):
    """Not an Exception, so that a policy's `except Exception` lets it through."""


def send(frame: bytes) -> None:
    rest = memoryview(frame)
    while rest:
        rest = rest[os.write(CHANNEL, rest) :]


def receive() -> tuple[FromHost, Unpacker]:
    header = _fill(bytearray(messages.HEADER.size), 0)
    size = messages.frame_size(header, limited=False)
    try:
        frame = bytearray(size)
    except MemoryError:
        # The rest must still be read, or it would be taken for the next message.
        left = size - len(header)
        while left:
            left -= len(os.read(CHANNEL, min(left, 4096))) or left
        raise
    frame[: len(header)] = header
    return messages.decode_from_host(_fill(frame, len(header)))


def _fill(buffer: bytearray, done: int) -> bytearray:
    while done < len(buffer):
        if not (count := os.readv(CHANNEL, [memoryview(buffer)[done:]])):
            os._exit(0)
        done += count
    return buffer


class Interpreter:
    def __init__(self, start: Start) -> None:
        self._module = sys.modules["__main__"] = ModuleType("__main__")
        primitives = {name: self._stub(name, manual) for name, manual in start.primitives}
        vars(self._module).update(primitives, np=np, math=sys.modules["math"], exit=sys.exit, quit=sys.exit, help=_help)
        self._filenames: set[str] = set()
        self._interruptible = self._interrupted = False
        self._output = _open_output()
        self._reserve: mmap.mmap | None = _reserve()
        _seed(start.seed)
        signal.signal(INTERRUPT, self._interrupt)

    def serve(self) -> None:
        send(messages.encode(Ready()))
        while True:
            run, _ = receive()
            assert isinstance(run, Run)
            send(messages.encode(self._run(run)))

    def _run(self, run: Run) -> Finished:
        self._filenames.add(run.filename)
        linecache.cache[run.filename] = (
            len(run.source),
            None,
            [f"{line}\n" for line in run.source.split("\n")],
            run.filename,
        )
        if self._output.closed:
            self._output = _open_output()
        sys.stdout = sys.stderr = self._output
        try:
            try:
                self._interrupted, self._interruptible = False, True
                self._execute(run)
            finally:
                self._interruptible = False
            return Finished(None, "")
        except MemoryError as error:
            self._reserve = None
            text = self._describe(error)
        except BaseException as error:
            return Finished(
                None if type(error) is TurnEnded else _clean(type(error).__name__)[:80], self._describe(error)
            )
        finally:
            self._flush()
        # With its variables filling all of the memory, the policy could not even run the line that frees them.
        with suppress(MemoryError):
            self._reserve = [_reserve(), _reserve()][0]
        return Finished("MemoryError", text, memory_full=self._reserve is None)

    def _execute(self, run: Run) -> None:
        tree = ast.parse(run.source, run.filename)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        # Both are compiled first, so that a syntax error anywhere means that nothing has run.
        body = compile(tree, run.filename, "exec")
        final = compile(ast.Expression(last.value), run.filename, "eval") if isinstance(last, ast.Expr) else None
        exec(body, vars(self._module))
        if final and (value := eval(final, vars(self._module))) is not None:
            print(repr(value))

    def _stub(self, name: str, manual: str) -> Callable[..., Any]:
        def stub(*args: Any, **kwargs: Any) -> Any:
            frame = _encode_call(name, args, kwargs)
            self._flush()
            # An interruption waits for the reply, or half a message would be left in the channel.
            interruptible, self._interruptible = self._interruptible, False
            try:
                send(frame)
                reply, unpacker = receive()
            finally:
                self._interruptible = interruptible
            if self._interrupted or isinstance(reply, EndTurn):
                raise TurnEnded
            if isinstance(reply, Raised):
                raise ValueError(reply.message)
            assert isinstance(reply, Returned)
            return unpacker.unpack(reply.value)

        stub.__name__ = stub.__qualname__ = name
        stub.__doc__ = manual
        return stub

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        self._interrupted = True
        if self._interruptible:
            raise TurnEnded

    def _flush(self) -> None:
        with suppress(OSError, ValueError, RuntimeError):
            self._output.flush()

    def _describe(self, error: BaseException) -> str:
        """A traceback of the policy's own lines."""
        places = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        own = [
            (code.co_filename, line, code.co_name, None) for code, line in places if code.co_filename in self._filenames
        ]
        lines = traceback.StackSummary.from_list(own[-MAX_FRAMES:]).format()
        if lines:
            lines.insert(0, "Traceback (most recent call last):\n")
        if type(error) is not TurnEnded:
            try:
                lines += traceback.format_exception_only(error)
            except BaseException:
                lines.append(type(error).__name__)
        if isinstance(error, ImportError):
            lines.append(
                "Only numpy, scipy.spatial, cv2 and the standard library can be imported. Primitives need no import.\n"
            )
        return _clean("".join(line[:MAX_TRACEBACK] for line in lines[:50]))


def _encode_call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    packer, call = Packer(), Call(name, [], {})
    which = "its arguments"
    try:
        for number, value in enumerate(args, 1):
            which = f"argument {number}"
            call.args.append(packer.pack(value))
        for which, value in kwargs.items():
            call.kwargs[which] = packer.pack(value)
        which = "its arguments"
        frame = messages.encode(call, packer)
        messages.frame_size(frame, limited=True)
    except WireError as error:
        raise ValueError(f"{name}: {which} cannot be passed: {error}.") from None
    return frame


def _reserve() -> mmap.mmap:
    """Address space that is given up to report a MemoryError."""
    try:
        return mmap.mmap(-1, RESERVE_BYTES)
    except OSError:
        raise MemoryError from None


def _open_output() -> io.TextIOWrapper:
    # Line by line, so that what was printed survives if the process has to be killed.
    return open(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)


def _clean(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()


def _help(thing: object) -> None:
    print(getattr(thing, "__doc__", None) or repr(thing))


def _seed(seed: int) -> None:
    """OpenCV needs nothing: its generator starts from a constant."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    # Generators made with no seed ask the system for one. Give them ours.
    entropy = random.Random(seed + 1)
    np.random.bit_generator.randbits = entropy.getrandbits  # type: ignore[attr-defined]
    plain_seed = random.Random.seed

    def seed_from_episode(self: random.Random, a: Any = None, version: int = 2) -> None:
        plain_seed(self, entropy.getrandbits(128) if a is None else a, version)

    random.Random.seed = seed_from_episode  # type: ignore[method-assign]
    random.seed = random._inst.seed
