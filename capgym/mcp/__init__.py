"""This package serves an episode over the Model Context Protocol (MCP), so that any coding agent can be the policy."""

from capgym.mcp.host import serve_mcp

__all__ = ["serve_mcp"]
