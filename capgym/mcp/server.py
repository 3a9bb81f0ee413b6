"""This module offers the tools `read_task` and `run_code` through the official MCP SDK, on a thread of its own.

A coding agent plays an episode through them. Each piece of code that it sends is one turn, which the main thread takes
from the `TurnQueue` and runs on the robot. `Delivery` sees to it that each turn's output reaches the agent.
"""

import base64
import re
import threading
from collections.abc import Mapping
from typing import Any

import capgym
from capgym.errors import MissingExtraError
from capgym.mcp.delivery import Delivery
from capgym.mcp.tool_call import ToolCall
from capgym.mcp.turn_queue import Answer, TurnQueue
from capgym.source_files import valid_text

try:
    from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.types import CallToolResult, ImageContent, TextContent, ToolAnnotations
except ImportError as missing:
    raise MissingExtraError("mcp", missing) from missing

MAX_CLIENT_NAME = 80
"""The episode's record keeps this many characters of the client's name."""
CALL_SECONDS = 45.0
"""Every call is answered within this time. Many clients give up after 60 s, even those that ask for progress."""
_TIMEOUT_REASON = re.compile(r"timed?[ _-]?out", re.IGNORECASE)
"""The protocol has no field for why a call is cancelled, only free text. The SDKs all name a timeout in it."""


def start_server(manual: str, instruction: str, pictures: Mapping[str, bytes], turn_queue: TurnQueue) -> None:
    """Start a thread that serves the tools on stdin and stdout until the client leaves, and return at once.

    `manual` documents the functions that the agent's code may call. `pictures` are PNG files of the start, by name.
    """
    delivery = Delivery(turn_queue)

    # The docstrings of these two functions are the descriptions that the client's model reads.
    async def read_task(context: Context[Any, Any]) -> CallToolResult:
        """The robot's task, the manual of its Python functions, and pictures of the start. It costs no turn."""
        missed = await delivery.catch_up(_call(context, ""))
        return _result([Answer(f"{manual}\nTask: {instruction}", pictures), *missed])

    async def run_code(code: str, context: Context[Any, Any]) -> CallToolResult:
        """Run Python on the robot, as one turn. It gives what was printed, and pictures. Variables last.

        If the reply says that the turn is still running, or if a call fails or times out, do not send its code again.
        Call this with empty code, which waits for the latest turn, gives its output and costs no turn.
        """
        return _result(await delivery.run(_call(context, code), _client_name(context)))

    async def watch_cancellations(message: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        # A tool never learns why it was cancelled, nor of a cancellation that crossed its reply.
        # After any cancellation, the turn's output is kept for a later call. After a timeout the turn runs on, but any
        # other reason is taken for a person's wish to end it, and stops a real arm.
        if message.method == "notifications/cancelled" and message.params:
            timed_out = bool(_TIMEOUT_REASON.search(str(message.params.get("reason"))))
            delivery.cancel(str(message.params.get("requestId")), timed_out=timed_out)
        return await call_next(message)

    # The task comes first, since some clients cut these instructions short.
    instructions = f"Task: {instruction}\n\nCall `read_task` first. Each call of `run_code` is one turn.\n\n{manual}"
    server = MCPServer(
        "capgym",
        instructions=instructions,
        version=capgym.__version__,
        log_level="WARNING",
        middleware=[watch_cancellations],
    )
    server.add_tool(read_task, annotations=ToolAnnotations(read_only_hint=True))
    server.add_tool(run_code)

    def serve() -> None:
        try:
            server.run("stdio")
        finally:
            turn_queue.leave()

    threading.Thread(target=serve, daemon=True).start()


def _call(context: Context[Any, Any], code: str) -> ToolCall:
    """Wrap the SDK's request in a call with our deadline."""

    async def send_progress(count: int, message: str) -> None:
        await context.report_progress(count, message=message)

    return ToolCall(context.request_id, code, CALL_SECONDS, send_progress)


def _client_name(context: Context[Any, Any]) -> str:
    """Return the name and version that the client gave, as one short line that the record can hold."""
    parameters = context.session.client_params
    if parameters is None or parameters.client_info is None:
        return ""
    words = f"{parameters.client_info.name} {parameters.client_info.version}".split()
    return valid_text(" ".join(words)[:MAX_CLIENT_NAME])


def _result(answers: list[Answer]) -> CallToolResult:
    """Turn answers into a tool's result, in which each picture follows a line with its name."""
    content: list[Any] = []
    for answer in answers:
        content.append(TextContent(text=answer.text))
        for name, png in answer.pictures.items():
            content.append(TextContent(text=f"Picture: {name}"))
            content.append(ImageContent(data=base64.b64encode(png).decode(), mime_type="image/png"))
    return CallToolResult(content=content, is_error=any(answer.is_error for answer in answers))
