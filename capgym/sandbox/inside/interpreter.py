"""This module runs turns of policy code inside a sandbox process, as a notebook runs cells.

The policy is the language model, or other program, that controls the robot. A turn is one block of Python from it. All
turns share one namespace, and the value of a last expression is printed. Each primitive (one of the robot's functions,
such as `move_to`) is a stub that sends its arguments to the host, the process that runs the simulator, and waits for
the result.

Policy code runs in this same process and can tamper with all that is here. So nothing here is a defence: the kernel
confines the process, and the host checks every message.
"""

import ast
import io
import linecache
import mmap
import random
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from . import channel, messages
from .cloning import CloningGate
from .messages import Call, Copy, EndTurn, Finished, Raised, Ready, Returned, Run, Start
from .values import Packer, WireError

INTERRUPT_SIGNAL = signal.SIGUSR1
"""The host sends this when a turn has run out of time."""
MEMORY_RESERVE_BYTES = 4 << 20
"""This much address space is held back, and is released to make room for reporting a `MemoryError`."""

# These keep a traceback short, whatever the policy puts in its exception. An entry is a frame or a line of the error.
MAX_TRACEBACK_FRAMES = 8
MAX_TRACEBACK_ENTRIES = 50
MAX_ENTRY_LENGTH = 4000

IMPORT_ADVICE = "Only numpy, scipy.spatial, cv2 and the standard library can be imported. Primitives need no import.\n"


class TurnEnded(BaseException):
    """This is raised in policy code to stop it. It is no `Exception`, so that `except Exception` lets it through."""


class Interpreter:
    """This holds the policy's variables for one episode, and runs each turn that the host sends."""

    def __init__(self, start: Start) -> None:
        """Set up the policy's namespace, its output and its random generators."""
        # Policy code runs as the main module, which dataclasses and the like look up by its name.
        self._module = ModuleType("__main__")
        sys.modules["__main__"] = self._module
        stubs = {name: self._make_stub(name, docstring) for name, docstring in start.primitives}
        vars(self._module).update(stubs, np=np, math=sys.modules["math"], exit=sys.exit, quit=sys.exit, help=_help)
        self._policy_filenames: set[str] = set()
        self._is_interruptible = False
        self._was_interrupted = False
        self._output = _open_output()
        self._memory_reserve: mmap.mmap | None = _reserve_memory()
        _seed(start.seed)
        signal.signal(INTERRUPT_SIGNAL, self._handle_interrupt)

    def serve(self, gate: CloningGate | None) -> None:
        """Tell the host that this process is ready, and then run turns and make copies until the process is ended."""
        channel.send(messages.encode(Ready()))
        while True:
            request, _ = channel.receive()
            if isinstance(request, Run):
                channel.send(messages.encode(self._run_turn(request)))
            elif isinstance(request, Copy) and gate:
                gate.clone()
                channel.send(messages.encode(Ready()))

    def _run_turn(self, turn: Run) -> Finished:
        """Run one turn, and return the report of how it ended."""
        self._register_source(turn)
        # An earlier turn may have closed the output, or replaced it.
        if self._output.closed:
            self._output = _open_output()
        sys.stdout = self._output
        sys.stderr = self._output
        try:
            try:
                self._was_interrupted = False
                self._is_interruptible = True
                self._execute(turn)
            finally:
                self._is_interruptible = False
            return Finished(None, "")
        except MemoryError as error:
            self._memory_reserve = None
            traceback_text = self._format_traceback(error)
        except BaseException as error:
            return Finished(_error_name(error), self._format_traceback(error))
        finally:
            self._flush_output()
        # This comes after the `except` block, where the error still held on to the failed code's local variables.
        self._renew_memory_reserve()
        return Finished("MemoryError", traceback_text, memory_full=self._memory_reserve is None)

    def _register_source(self, turn: Run) -> None:
        """Let tracebacks quote the lines of a turn, although it has no file."""
        self._policy_filenames.add(turn.filename)
        lines = [f"{line}\n" for line in turn.source.split("\n")]
        # With no time of modification, the entry is never checked against the disk.
        linecache.cache[turn.filename] = (len(turn.source), None, lines, turn.filename)

    def _execute(self, turn: Run) -> None:
        """Execute a turn's code. If its last statement is an expression whose value is not None, print that value."""
        tree = ast.parse(turn.source, turn.filename)
        last_expression = None
        if tree.body and isinstance(tree.body[-1], ast.Expr):
            last_expression = ast.Expression(tree.body[-1].value)
            tree.body.pop()
        # Both parts are compiled first, so that a syntax error anywhere means that nothing has run.
        statements_code = compile(tree, turn.filename, "exec")
        expression_code = None
        if last_expression:
            expression_code = compile(last_expression, turn.filename, "eval")
        exec(statements_code, vars(self._module))
        if expression_code:
            value = eval(expression_code, vars(self._module))
            if value is not None:
                print(repr(value))

    def _make_stub(self, name: str, docstring: str) -> Callable[..., Any]:
        """Return the function through which policy code calls a primitive in the host."""

        def stub(*args: Any, **kwargs: Any) -> Any:
            frame = _encode_call(name, args, kwargs)
            self._flush_output()
            # An interruption has to wait for the reply, or half a message would be left in the channel.
            was_interruptible = self._is_interruptible
            self._is_interruptible = False
            try:
                channel.send(frame)
                reply, unpacker = channel.receive()
            finally:
                self._is_interruptible = was_interruptible
            if self._was_interrupted or isinstance(reply, EndTurn):
                raise TurnEnded
            if isinstance(reply, Raised):
                raise ValueError(reply.message)
            assert isinstance(reply, Returned)
            return unpacker.unpack(reply.value)

        stub.__name__ = name
        stub.__qualname__ = name
        stub.__doc__ = docstring
        return stub

    def _handle_interrupt(self, signal_number: int, frame: FrameType | None) -> None:
        """Stop the policy's code now, or as soon as the call that it is making has its reply."""
        self._was_interrupted = True
        if self._is_interruptible:
            raise TurnEnded

    def _flush_output(self) -> None:
        # Policy code may have closed the stream, or may have been interrupted while it was writing.
        with suppress(OSError, ValueError, RuntimeError):
            self._output.flush()

    def _renew_memory_reserve(self) -> None:
        """Take the reserve back, but only if as much memory again is free.

        With its variables filling all the memory, the policy could not even run the line that frees them.
        """
        with suppress(MemoryError):
            two_reserves = [_reserve_memory(), _reserve_memory()]
            self._memory_reserve = two_reserves[0]

    def _format_traceback(self, error: BaseException) -> str:
        """Return a traceback that shows only the policy's own lines."""
        policy_frames = []
        for frame, line_number in traceback.walk_tb(error.__traceback__):
            code = frame.f_code
            if code.co_filename in self._policy_filenames:
                policy_frames.append((code.co_filename, line_number, code.co_name, None))
        entries = traceback.StackSummary.from_list(policy_frames[-MAX_TRACEBACK_FRAMES:]).format()
        if entries:
            entries.insert(0, "Traceback (most recent call last):\n")
        # The host itself explains why it ended a turn.
        if type(error) is not TurnEnded:
            try:
                entries += traceback.format_exception_only(error)
            except BaseException:
                # Formatting the exception runs the policy's code, which can raise anything.
                entries.append(type(error).__name__)
        if isinstance(error, ImportError):
            entries.append(IMPORT_ADVICE)
        text = "".join(entry[:MAX_ENTRY_LENGTH] for entry in entries[:MAX_TRACEBACK_ENTRIES])
        return _escape_surrogates(text)


def _error_name(error: BaseException) -> str | None:
    """Return the name of an exception for the host, or None if it was the host that stopped the code."""
    if type(error) is TurnEnded:
        return None
    return _escape_surrogates(type(error).__name__)[: messages.MAX_ERROR_NAME_LENGTH]


def _encode_call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    """Return the encoded message for a call of a primitive, or raise a `ValueError` that names the bad argument."""
    packer = Packer()
    call = Call(name, [], {})
    culprit = "its arguments"
    try:
        for number, value in enumerate(args, 1):
            culprit = f"argument {number}"
            call.args.append(packer.pack(value))
        for keyword, value in kwargs.items():
            culprit = keyword
            call.kwargs[keyword] = packer.pack(value)
        culprit = "its arguments"
        frame = messages.encode(call, packer)
        # The host would kill this process for a frame that is too large, so the size is checked here first.
        messages.frame_size(frame, limited=True)
    except WireError as error:
        raise ValueError(f"{name}: {culprit} cannot be passed: {error}.") from None
    return frame


def _reserve_memory() -> mmap.mmap:
    """Map a block of address space, which is released when the returned object is dropped."""
    try:
        return mmap.mmap(-1, MEMORY_RESERVE_BYTES, flags=mmap.MAP_PRIVATE)
    except OSError:
        raise MemoryError from None


def _open_output() -> io.TextIOWrapper:
    """Open standard output line by line, so that what was printed survives if the process has to be killed."""
    return open(1, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)


def _escape_surrogates(text: str) -> str:
    """Return `text` with escapes in place of any lone surrogates, which a message cannot carry."""
    return text.encode("utf-8", "backslashreplace").decode()


# This is the policy's `help`. It has no docstring, since `help(help)` would show that to the policy.
def _help(thing: object) -> None:
    print(getattr(thing, "__doc__", None) or repr(thing))


def _seed(seed: int) -> None:
    """Make the randomness of policy code repeatable. OpenCV needs nothing, since its generator starts at a constant."""
    random.seed(seed)
    # NumPy's global generator takes a seed of at most 32 bits.
    np.random.seed(seed % 2**32)  # noqa: NPY002
    # A generator that is made with no seed asks the system for entropy. From here on it gets that from this one.
    # Its own seed differs by 1, so that it does not repeat the numbers of the `random` module.
    entropy = random.Random(seed + 1)
    np.random.bit_generator.randbits = entropy.getrandbits  # type: ignore[attr-defined]
    original_seed_method = random.Random.seed

    def seed_from_episode(self: random.Random, a: Any = None, version: int = 2) -> None:
        if a is None:
            a = entropy.getrandbits(128)
        original_seed_method(self, a, version)

    random.Random.seed = seed_from_episode  # type: ignore[method-assign]
    # The module's own `seed` was bound to the original method when the module was imported.
    random.seed = random._inst.seed
