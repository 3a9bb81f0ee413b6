"""This package chooses the expert's next step, from the goal and a state of the scene. Start at `planner.py`."""
