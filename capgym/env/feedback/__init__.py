"""This package writes the feedback that an env may add to a turn: a trace of its calls, marks, and what changed.

A turn is one run of the policy's code. The trace lists the robot functions that it called, and the marks are pixel axes
and numbered outlines that are drawn on the pictures.
"""
