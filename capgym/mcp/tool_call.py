"""One call of a tool, which waits with progress notifications and never for as long as the client's timeout."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

PROGRESS_SECONDS = 1.0
"""Between two progress notifications: often enough for any client that resets its timeout on them."""


class ToolCall:
    """A request from the client, which is to be answered within `seconds`. Its `code` is empty if it has none to run.

    `send_progress` takes a number that grows each time, and a message.
    """

    def __init__(
        self, request_id: str, code: str, seconds: float, send_progress: Callable[[int, str], Awaitable[None]]
    ) -> None:
        self.request_id = request_id
        self.code = code if code.strip() else ""
        self.arrived = time.monotonic()
        self.closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        """Done once the call has been answered or cancelled."""
        self._deadline = self.arrived + seconds
        self._send_progress = send_progress
        self._notifications = 0

    async def wait_for(self, future: asyncio.Future[Any], message: str) -> None:
        """Wait until `future` is done or the call must be answered. Cancelling the call leaves `future` alone."""
        while not future.done() and time.monotonic() < self._deadline:
            # A count tells the agent nothing about the scene or the goal.
            self._notifications += 1
            await self._send_progress(self._notifications, message)
            seconds_left = self._deadline - time.monotonic()
            await asyncio.wait([future], timeout=min(PROGRESS_SECONDS, seconds_left))
