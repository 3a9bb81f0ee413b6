"""This module answers the calls of primitives that come out of the sandbox, by running them on the host.

The policy's code runs in a sandbox process, one turn at a time. A primitive is a robot function that it calls, such as
`move_to`, and the host is this process. A call and its reply each travel as one frame of bytes. An external primitive
is one whose answer may not repeat, such as one that asks a model, so a replay uses the recorded answer.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from capgym.env.call_log import CallLog, Exchange, checksum
from capgym.env.hooks import TurnHooks
from capgym.env.toolbox import Toolbox, is_built_in
from capgym.errors import CapgymError, FaultError, InputError, ModelSetupError, PhysicsError, with_place
from capgym.primitives import Camera, Primitive, Session
from capgym.primitives.reasons import CallError
from capgym.sandbox.inside import messages
from capgym.sandbox.inside.values import Packer, WireError

MAX_STATEFUL_REQUEST_BYTES = 1024
"""A user's primitive may keep state, so every call of one is kept for a replay if it has at most this many bytes.

A larger call that takes no robot time is assumed to change nothing.
"""


class _Reply(NamedTuple):
    """This is the frame that goes back to the sandbox, with the reason if the call did not go as asked."""

    frame: bytes
    reason: str | None


class Dispatcher:
    """This answers one episode's calls of primitives, one at a time.

    The `session` holds the robot, and what the primitives note during a call: notices for the policy, and a fixed word
    for the `reason` why the call did not go as asked.

    Attributes:
        log: What is kept of those calls.
        has_acted: Whether any primitive other than `wait` has taken robot time, or made the physics unstable.
    """

    STATE_ATTRIBUTES = ("has_acted",)

    def __init__(self, toolbox: Toolbox, session: Session, hooks: TurnHooks) -> None:
        self.log = CallLog()
        self.has_acted = False
        self._toolbox = toolbox
        self._session = session
        self._hooks = hooks
        self._recorded_by_checksum: defaultdict[int, deque[Exchange]] = defaultdict(deque)
        for arm in session.arms:
            arm.on_plan = hooks.report_plan

    def begin_turn(self, recorded: Sequence[Exchange]) -> None:
        """Start a turn. An external primitive whose call is among the `recorded` ones gets its answer from there."""
        self.log.begin_turn()
        self._recorded_by_checksum.clear()
        for call in recorded:
            primitive = self._toolbox.by_name.get(call.name)
            if primitive and primitive.external and call.packed_reply:
                self._recorded_by_checksum[call.checksum].append(call)

    def answer(self, request: bytes, write_line: Callable[[str], None]) -> bytes:
        """Run the call in the frame `request`, and return its reply's frame.

        `write_line` adds a line to the turn's text, and is given each notice that the primitive has for the policy.
        """
        call, unpacker = messages.decode_from_sandbox(request)
        if not isinstance(call, messages.Call) or call.name not in self._toolbox.by_name:
            raise WireError("a call of no primitive")
        args = [unpacker.unpack(value) for value in call.args]
        kwargs = {name: unpacker.unpack(value) for name, value in call.kwargs.items()}
        primitive = self._toolbox.by_name[call.name]
        start_time = self._session.robot.time
        knowledge = self._knowledge()
        if primitive.external and (primitive.takes(Session) or primitive.takes(Camera)):
            # A replay takes the recorded answer and skips the primitive, so its looks are taken here, for both.
            self._session.look_around()
        try:
            reply = self._recorded_reply(primitive, request) or self._invoke(primitive, args, kwargs)
        except PhysicsError as error:
            # A replay has to make this call too, in order to come to the same end.
            self._log(primitive, request, _Reply(messages.encode(messages.Raised(str(error))), None), took_time=True)
            raise
        for notice in self._session.take_notices():
            write_line(f"[{call.name}] {notice}")
        has_learnt = knowledge != self._knowledge()
        self._log(primitive, request, reply, self._session.robot.time > start_time, has_learnt)
        return reply.frame

    def _recorded_reply(self, primitive: Primitive[..., Any], request: bytes) -> _Reply | None:
        """Return the next recorded answer of an external primitive to this very request, if there is one."""
        if not primitive.external:
            return None
        recorded = self._recorded_by_checksum.get(checksum(request))
        if not recorded:
            return None
        call = recorded.popleft()
        return _Reply(call.reply, call.reason)

    def _invoke(self, primitive: Primitive[..., Any], args: list[Any], kwargs: dict[str, Any]) -> _Reply:
        """Run a primitive. A mistake of the policy's becomes a reply, and any other exception leaves this method."""
        self._session.reason = None
        try:
            with self._cameras_learning(not primitive.external), _thread_limit(primitive):
                result = primitive.invoke(self._session, args, kwargs)
        except Exception as error:
            if _is_policy_mistake(primitive, error):
                reason = error.reason if isinstance(error, CallError) else None
                return _Reply(messages.encode(messages.Raised(f"{primitive.name}: {error}")), reason)
            # Our own errors, such as unstable physics, keep their types, since callers tell them apart.
            if isinstance(error, CapgymError):
                raise
            raise FaultError(f"The primitive {primitive.name} failed: {with_place(error)}") from error
        try:
            packer = Packer()
            frame = messages.encode(messages.Returned(packer.pack(result)), packer)
        except WireError as error:
            raise FaultError(f"The result of the primitive {primitive.name} cannot be sent: {error}.") from None
        return _Reply(frame, self._session.reason)

    def _knowledge(self) -> list[object]:
        """Return something that changes whenever a look corrects a camera or feeds the seen scene."""
        return [self._session.scene.event_count, *(camera.registration for camera in self._session.cameras)]

    @contextmanager
    def _cameras_learning(self, is_learning: bool) -> Iterator[None]:
        """Let the looks within the block correct the cameras' poses and feed the seen scene, if `is_learning`."""
        for camera in self._session.cameras:
            camera.is_learning = is_learning
        try:
            yield
        finally:
            for camera in self._session.cameras:
                camera.is_learning = False

    def _log(
        self, primitive: Primitive[..., Any], request: bytes, reply: _Reply, took_time: bool, has_learnt: bool = False
    ) -> None:
        """Put a call into the log, and report it to whoever listens. `has_learnt` says that its looks were kept."""
        if took_time and primitive.name != "wait":
            self.has_acted = True
        may_keep_state = not is_built_in(primitive) and len(request) <= MAX_STATEFUL_REQUEST_BYTES
        # A replay must make each call that may have changed something. `finished` is set by the primitive `done`.
        exchange = self.log.add(
            primitive.name,
            request,
            reply.frame,
            self._session.robot.time,
            reply.reason,
            needs_request=took_time or has_learnt or self._session.finished or may_keep_state,
            needs_reply=primitive.external,
        )
        self._hooks.report_call(exchange)


def _is_policy_mistake(primitive: Primitive[..., Any], error: Exception) -> bool:
    """Return whether an exception from a primitive is for the policy's code to handle."""
    if isinstance(error, ModelSetupError):
        # This is an InputError too, but only the user can mend a model's settings.
        return False
    if is_built_in(primitive):
        # Ours raise InputError on purpose, so a bare ValueError from one is a bug of ours.
        return isinstance(error, InputError)
    return isinstance(error, ValueError)


def _thread_limit(primitive: Primitive[..., Any]) -> AbstractContextManager[object]:
    """Keep our own primitives to one BLAS thread. On a busy machine, more make their small products far slower."""
    return _thread_pools().limit(limits=1, user_api="blas") if is_built_in(primitive) else nullcontext()


_thread_pools = cache(ThreadpoolController)
