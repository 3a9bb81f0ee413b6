"""This package has all that is needed to write a task: objects, a scene to place them in, and goals.

A task subclasses `Task`. Its `build` method adds objects to a `Scene`, and returns a `Goal` that is made of predicates
such as `On(cube, plate)`. An episode's success and its progress follow from that goal. So does the plan of the scripted
expert, the built-in agent that plays a task from the simulator's true state.
"""

from capgym.tasks.file_object import FromFile
from capgym.tasks.fixtures import Button, Door, Drawer, Knob
from capgym.tasks.goals import All, Goal, Never, Predicate
from capgym.tasks.joint_predicates import Closed, Open, Pressed, TurnedOn
from capgym.tasks.objects import Bin, Bowl, Box, Cube, Cylinder, Nut, Peg, Plate, Sphere
from capgym.tasks.predicates import Around, Held, In, Lifted, Near, On, Upright, Wiped
from capgym.tasks.region import NEAR, Region
from capgym.tasks.scene import Scene
from capgym.tasks.stages import InOrder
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
