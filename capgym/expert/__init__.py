"""The expert: a privileged agent that writes unprivileged code."""

from capgym.expert.expert import Expert

__all__ = ["Expert"]
