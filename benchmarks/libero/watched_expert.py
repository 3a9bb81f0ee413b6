"""This module watches the scripted expert as it plays: which other objects it knocks, and which numbers it writes."""

import ast
import json
import re
from pathlib import Path

from capgym.expert import Expert

KNOCK_DISTANCE = 0.01
"""An object was knocked if it ever stands this many metres from its start, though the expert never meant to move it."""
_PIXEL = re.compile(r"\b(object_at|deproject|segment)\(\d+, \d+")


class WatchedExpert(Expert):
    """This plays as the expert does, and keeps a note on each episode in the folder `notes`."""

    def __init__(self, env, notes: Path) -> None:
        super().__init__(env, text_mode=False)
        self._notes = notes

    def reset(self, prompt: str) -> None:
        super().reset(prompt)
        subjects = [predicate.subject_thing for predicate in self._env.world.goal.predicates]
        self._meant = {thing.name for thing in subjects if thing}
        self._moved = set()
        self._numbers = set()

    def act(self, text, images):
        world = self._env.world
        for name, thing in world.state().things.items():
            if thing.held_by:
                self._meant.add(name)
            elif thing.pose.distance(world.start[name].pose) > KNOCK_DISTANCE:
                self._moved.add(name)
        action = super().act(text, images)
        tree = ast.parse(_PIXEL.sub(r"\1(u, v", action.code if action else ""))
        constants = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
        self._numbers.update(value for value in constants if type(value) in (int, float))
        self._notes.mkdir(parents=True, exist_ok=True)
        file = self._notes / f"{self._env.task.id.replace('/', '-')}-{self._env.np_random_seed}.json"
        file.write_text(json.dumps({"knocked": sorted(self._moved - self._meant), "numbers": sorted(self._numbers)}))
        return action
