"""This package is the scripted expert, an agent that knows what to do next but finds out where with the primitives.

`planning` turns a goal and a state into the next step, and `writing` turns a step into code. Start at `expert.py`.
"""

from capgym.expert.expert import Expert

__all__ = ["Expert"]
