"""This module decides which tool calls start a turn, and sees to it that each turn's output reaches the agent.

A turn may take longer than a client waits for a call, and a client may cancel a call or drop its reply. An agent that
then sent its code again would move the robot twice. So each output is kept until it has been delivered, and no new
code runs before that.

The client is the program that calls our MCP tools for a coding agent. A turn is one run of the agent's code on the
robot. The queue's `farewell` is set once the episode is over.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

from capgym.mcp.tool_call import ToolCall
from capgym.mcp.turn_queue import Answer, TurnQueue

BATCH_SECONDS = 1.0
"""Calls that arrive this close together were written together: no model gives up on one and writes another so fast."""

_HOW_TO_WAIT = (
    "Call `run_code` with empty code to wait for its output, which costs no turn. Do not send its code again."
)
_NOT_RUN = (
    "The code of this call was NOT run, and cost no turn, because you sent it before you had an earlier call's output. "
    "Read that output first, and send this code again only if it is still needed."
)


@dataclass
class _StartedTurn:
    """This is a turn that has begun. It is delivered once its output has gone out in a reply that was not cancelled."""

    number: int
    output: asyncio.Future[Answer]
    is_delivered: bool = False


@dataclass
class _Receipt:
    """This notes the turn that a call started, those that it waited for, and those whose output its reply holds."""

    call: ToolCall
    started: _StartedTurn | None = None
    awaited: list[_StartedTurn] = field(default_factory=list)
    delivered: list[_StartedTurn] = field(default_factory=list)


class Delivery:
    """This keeps each turn's output until the agent has it, and runs no new code before then.

    A turn may outlive the call that started it. Use this from the server's event loop only.
    """

    def __init__(self, turn_queue: TurnQueue) -> None:
        self._queue = turn_queue
        self._turns: list[_StartedTurn] = []
        self._receipts: dict[str, _Receipt] = {}

    async def run(self, call: ToolCall, client_name: str) -> list[Answer]:
        """Answer `run_code` with the output of the call's own turn, or of the turns that the agent has missed."""
        async with self._open(call) as receipt:
            if not call.code:
                # A client may drop a reply without a word, so the last output can always be had again.
                turns = self._undelivered() or self._turns[-1:]
                return await self._deliver(receipt, turns) or [Answer("No turn has run yet. Send some code.")]

            previous = self._previous_in_batch(call)
            if previous:
                await call.wait_for(previous.call.closed, "Waiting for an earlier call.")
            missed = self._undelivered()
            if missed:
                # This is not marked as an error, since some clients drop an error's pictures.
                return [Answer(_NOT_RUN), *await self._deliver(receipt, missed)]
            if self._queue.farewell:
                return [Answer(self._queue.farewell, is_error=True)]
            # The call before this one in its batch did not run, and this code may depend on it.
            if previous and not previous.started:
                return [Answer(_NOT_RUN, is_error=True)]

            receipt.started = self._start_turn(call.code, client_name)
            if not previous:
                self._forget_all_but(receipt.started)
            return await self._deliver(receipt, [receipt.started])

    async def catch_up(self, call: ToolCall) -> list[Answer]:
        """Return any output that the agent has missed, for the reply of a tool that runs no code."""
        async with self._open(call) as receipt:
            # If another call is already waiting for the running turn, this one need not be held up too.
            is_awaited = any(other.awaited for other in self._open_receipts())
            return await self._deliver(receipt, self._undelivered(), wait=not is_awaited)

    def cancel(self, request_id: str, *, timed_out: bool) -> None:
        """Note that the client will not read the reply to a call, even if that reply has already been sent.

        Unless the client has only `timed_out`, a person wants the call's turn to end, and a real arm is stopped. A
        simulated turn runs on.
        """
        receipt = self._receipts.get(request_id)
        if receipt is None:
            return
        for turn in receipt.delivered:
            turn.is_delivered = False
        is_running = any(not turn.output.done() for turn in receipt.awaited)
        if is_running and not timed_out:
            self._queue.stop_arm()

    @asynccontextmanager
    async def _open(self, call: ToolCall) -> AsyncIterator[_Receipt]:
        """Yield a new receipt for the call, and mark the call as closed afterwards."""
        # A cancellation that came right behind its request takes effect here, before any code can run.
        await asyncio.sleep(0)
        receipt = _Receipt(call)
        self._receipts[call.request_id] = receipt
        try:
            yield receipt
        finally:
            call.closed.set_result(None)

    def _open_receipts(self) -> list[_Receipt]:
        return [receipt for receipt in self._receipts.values() if not receipt.call.closed.done()]

    def _undelivered(self) -> list[_StartedTurn]:
        return [turn for turn in self._turns if not turn.is_delivered]

    def _previous_in_batch(self, call: ToolCall) -> _Receipt | None:
        """Return the call that this one has to wait for, if several were sent at once.

        A call with the same code as one that is still open is a retry, and waits for none.
        """
        others = [other for other in self._open_receipts() if other.call.code and other.call is not call]
        if not others or any(other.call.code == call.code for other in others):
            return None
        previous = others[-1]
        return previous if call.arrived - previous.call.arrived < BATCH_SECONDS else None

    def _start_turn(self, code: str, client_name: str) -> _StartedTurn:
        number = self._turns[-1].number + 1 if self._turns else 1
        turn = _StartedTurn(number, asyncio.wrap_future(self._queue.start_turn(code, client_name)))
        self._turns.append(turn)
        return turn

    def _forget_all_but(self, turn: _StartedTurn) -> None:
        """Free the earlier outputs. The client has moved on, so it will not cancel their replies any more."""
        self._turns = [turn]
        self._receipts = {receipt.call.request_id: receipt for receipt in self._open_receipts()}

    async def _deliver(self, receipt: _Receipt, turns: list[_StartedTurn], *, wait: bool = True) -> list[Answer]:
        """Return the output of each of the turns, or the news that it is still running.

        With `wait`, first wait for them to end, until the call's deadline at the latest.
        """
        if wait:
            receipt.awaited = turns
            for turn in turns:
                await receipt.call.wait_for(turn.output, f"Turn {turn.number} is running.")
        answers = []
        for turn in turns:
            if not turn.output.done():
                answers.append(Answer(f"Turn {turn.number} is still running. {_HOW_TO_WAIT}"))
                continue
            output = turn.output.result()
            if turn is not receipt.started:
                heading = f"Turn {turn.number}, which an earlier call started, has ended. Its output:"
                output = replace(output, text=f"{heading}\n{output.text}")
            answers.append(output)
            turn.is_delivered = True
            receipt.delivered.append(turn)
        return answers
