"""This package writes the feedback that an env may add to a turn: a trace of its calls, marks, and what changed."""
