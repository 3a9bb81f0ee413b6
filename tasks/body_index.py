"""This module maps the bodies of a MuJoCo model to the objects ("things") and the arms that they belong to.

MuJoCo reports contacts and ray hits by geom and body, whereas goals speak of things and arms. A fixture is a thing that
is bolted down and has one joint, such as a drawer.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import mujoco

from capgym.robots import mjcf
from capgym.tasks.compiled_scene import Binding
from capgym.tasks.scene import TABLE, Scene
from capgym.tasks.thing import Thing

Owner: TypeAlias = str | int | None
"""A body belongs to a thing or the table (given by name), to an arm (given by number), or to neither (None)."""

WORLD_BODY = 0


@dataclass(frozen=True)
class ThingBodies:
    """This says where one thing is in the model.

    Attributes:
        binding: The names of its bodies, from which the ids below were looked up.
        root: The id of its root body.
        moving: The id of the body that has a fixture's joint, or `WORLD_BODY` if the thing has no joint.
        joint_address: The index of that joint's position in `qpos`. It is 0, and means nothing, if there is no joint.
    """

    thing: Thing
    binding: Binding
    root: int
    moving: int
    joint_address: int


class BodyIndex:
    """This is a set of tables that say which bodies make up each thing and each arm.

    Attributes:
        things: Each thing's bodies, by the thing's name.
        owners: For each body id, what that body belongs to.
        weld_roots: For each body id, the topmost body that it is rigidly attached to. For a fingertip's pad, that
            is the finger.
        fingers: For each arm, the ids of its fingers' bodies. The set is empty if the arm has no gripper.
    """

    def __init__(self, scene: Scene, bindings: Mapping[str, Binding], model: mujoco.MjModel) -> None:
        self.model = model
        self.things: dict[str, ThingBodies] = {}
        for name, placement in scene.placements.items():
            self.things[name] = _find_bodies(placement.thing, bindings[name], model)
        self.owners = _find_owners(self.things, len(scene.rig.arms), model)
        self.weld_roots: list[int] = model.body_weldid.tolist()
        self.fingers: list[set[int]] = []
        for arm in range(len(scene.rig.arms)):
            # Each finger's body has the name of its joint.
            self.fingers.append({model.body(name).id for name in mjcf.finger_joint_names(scene.rig, arm)})


def _find_bodies(thing: Thing, binding: Binding, model: mujoco.MjModel) -> ThingBodies:
    """Look up the ids of the bodies that a binding names."""
    root = model.body(binding.body).id
    if not binding.moving:
        return ThingBodies(thing, binding, root, moving=WORLD_BODY, joint_address=0)
    moving = model.body(binding.moving).id
    joint_address = int(model.jnt_qposadr[model.body_jntadr[moving]])
    return ThingBodies(thing, binding, root, moving, joint_address)


def _find_owners(things: Mapping[str, ThingBodies], arm_count: int, model: mujoco.MjModel) -> list[Owner]:
    """Return the owner of every body. A body that is not itself the root of something has its parent's owner."""
    root_owners: dict[int, Owner] = {}
    for arm in range(arm_count):
        root_owners[model.body(mjcf.part_name(arm, "base")).id] = arm
    root_owners[model.body(TABLE).id] = TABLE
    for name, bodies in things.items():
        # The things that stand for a cabinet and its drawers share one root body, which belongs to the first of them.
        root_owners.setdefault(bodies.root, name)
        if bodies.moving != WORLD_BODY:
            root_owners[bodies.moving] = name

    # MuJoCo numbers the world first, and every other body after its parent.
    owners: list[Owner] = [None]
    parents = model.body_parentid.tolist()
    for body in range(1, model.nbody):
        parent_owner = owners[parents[body]]
        owners.append(root_owners.get(body, parent_owner))
    return owners
