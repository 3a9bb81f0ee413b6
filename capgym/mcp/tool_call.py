"""This module defines one call of an MCP tool, which has to be answered before the client gives up on it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

PROGRESS_SECONDS = 1.0
"""A waiting call reports progress this often, which suffices for any client that resets its timeout on that."""


class ToolCall:
    """This is a request from the client, which is to be answered within `seconds`. It lives on the event loop.

    Attributes:
        request_id: The client's id for the request, by which it may cancel it.
        code: The code to run, which is empty if the call has none.
        arrived: The time of its arrival, on the monotonic clock.
        closed: A future that whoever handles the call completes, once it has been answered or cancelled.
    """

    def __init__(
        self, request_id: str, code: str, seconds: float, send_progress: Callable[[int, str], Awaitable[None]]
    ) -> None:
        """`send_progress` sends the client a progress notification, with a rising number and a message."""
        self.request_id = request_id
        self.code = code if code.strip() else ""
        self.arrived = time.monotonic()
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._deadline = self.arrived + seconds
        self._send_progress = send_progress
        self._notifications = 0

    async def wait_for(self, future: asyncio.Future[Any], message: str) -> None:
        """Wait until `future` is done or the call must be answered. Cancelling the call leaves `future` alone."""
        while not future.done() and time.monotonic() < self._deadline:
            # The progress is a bare count, so that it tells the agent nothing about the scene or the goal.
            self._notifications += 1
            await self._send_progress(self._notifications, message)
            seconds_left = self._deadline - time.monotonic()
            await asyncio.wait([future], timeout=min(PROGRESS_SECONDS, seconds_left))
