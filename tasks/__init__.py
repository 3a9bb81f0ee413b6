"""Tasks: a scene, and a goal made of predicates."""

from capgym.tasks.goals import All, Goal, Lifted, On, Predicate
from capgym.tasks.objects import Box, Cube, Thing
from capgym.tasks.scene import NEAR, Region, Scene
from capgym.tasks.state import PrivilegedState
from capgym.tasks.task import Task

__all__ = [
    "NEAR",
    "All",
    "Box",
    "Cube",
    "Goal",
    "Lifted",
    "On",
    "Predicate",
    "PrivilegedState",
    "Region",
    "Scene",
    "Task",
    "Thing",
]
