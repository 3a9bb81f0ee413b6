"""An episode as an MCP server, so that any coding agent can be the policy."""

from capgym.mcp.hosting import serve_mcp

__all__ = ["serve_mcp"]
