"""The protocol's side, on the official SDK, in a thread of its own."""

import asyncio
import base64
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import capgym
from capgym.errors import MissingExtraError
from capgym.png import encode_png
from capgym.robots.pose import Array

try:
    from mcp.server.mcpserver import Context, MCPServer
    from mcp.types import CallToolResult, ImageContent, TextContent, ToolAnnotations
except ImportError as missing:
    raise MissingExtraError("mcp", missing) from missing

MAX_NAME = 80


@dataclass(frozen=True)
class Answer:
    text: str
    images: dict[str, Array]
    is_error: bool = False


class Server:
    """`submit` takes code and the client's name. `interrupt` is called when a running turn's call is cancelled."""

    def __init__(
        self,
        manual: str,
        instruction: str,
        images: dict[str, Array],
        submit: Callable[[str, str], Future[Answer]],
        interrupt: Callable[[], None],
        leave: Callable[[], None],
    ) -> None:
        # The task comes first, since some clients cut these instructions short.
        whole = f"Task: {instruction}\n\nCall `read_task` first. Each call of `run_code` is one turn.\n\n{manual}"
        server = MCPServer("capgym", instructions=whole, version=capgym.__version__, log_level="WARNING")

        def read_task() -> CallToolResult:
            """The robot's task, the manual of its Python functions, and pictures of the start. It costs no turn."""
            return _result(Answer(f"{manual}\nTask: {instruction}", images))

        async def run_code(code: str, context: Context[Any, Any]) -> CallToolResult:
            """Run Python on the robot, as one turn. It gives what was printed, and pictures. Variables last."""
            client = (given := context.session.client_params) and given.client_info
            name = " ".join(f"{client.name} {client.version}".split()) if client else ""
            answer = submit(code, name[:MAX_NAME].encode(errors="replace").decode())
            try:
                return _result(await asyncio.wrap_future(answer))
            except asyncio.CancelledError:
                if not answer.cancel() and answer.running():
                    interrupt()
                raise

        def serve() -> None:
            try:
                server.run("stdio")
            finally:
                leave()

        server.add_tool(read_task, annotations=ToolAnnotations(read_only_hint=True))
        server.add_tool(run_code)
        threading.Thread(target=serve, daemon=True).start()


def _result(answer: Answer) -> CallToolResult:
    content: list[Any] = [TextContent(text=answer.text)]
    for name, image in answer.images.items():
        data = base64.b64encode(encode_png(image)).decode()
        content += [TextContent(text=f"Picture: {name}"), ImageContent(data=data, mime_type="image/png")]
    return CallToolResult(content=content, is_error=answer.is_error)
