"""This package serves an episode over the Model Context Protocol (MCP), so that any coding agent can play it."""

from typing import TYPE_CHECKING

from capgym.lazy import lazy_names

if TYPE_CHECKING:
    from capgym.mcp.host import serve_mcp as serve_mcp
else:
    # It loads on demand, since it needs the extra "mcp".
    __all__, __getattr__, __dir__ = lazy_names(__name__, {"capgym.mcp.host": ("serve_mcp",)})
