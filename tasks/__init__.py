"""Tasks: a scene, and a goal made of predicates."""

from capgym.tasks.fixtures import Button, Door, Drawer, Knob
from capgym.tasks.goals import All, Goal, InOrder, Never, Predicate
from capgym.tasks.imported import FromFile
from capgym.tasks.objects import Bin, Bowl, Box, Cube, Cylinder, Nut, Peg, Plate, Sphere
from capgym.tasks.predicates import Around, Closed, Held, In, Lifted, Near, On, Open, Pressed, TurnedOn, Upright, Wiped
from capgym.tasks.scene import NEAR, Region, Scene
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.task import Task
from capgym.tasks.thing import COLORS, Joint, Part, Thing

__all__ = [
    "COLORS",
    "NEAR",
    "All",
    "Around",
    "Bin",
    "Bowl",
    "Box",
    "Button",
    "Closed",
    "Cube",
    "Cylinder",
    "Door",
    "Drawer",
    "FromFile",
    "Goal",
    "Held",
    "In",
    "InOrder",
    "Joint",
    "Knob",
    "Lifted",
    "Near",
    "Never",
    "Nut",
    "On",
    "Open",
    "Part",
    "Peg",
    "Plate",
    "Predicate",
    "Pressed",
    "PrivilegedState",
    "Region",
    "Scene",
    "Sphere",
    "Task",
    "Thing",
    "ThingState",
    "TurnedOn",
    "Upright",
    "Wiped",
]
