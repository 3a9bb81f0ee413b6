"""The primitives that every policy gets, in the order of the manual."""

from typing import Any

from capgym.primitives import geometry, motion, perception
from capgym.primitives.definition import Primitive
from capgym.robots.rig import Rig


def standard_primitives(rig: Rig) -> dict[str, list[Primitive[..., Any]]]:
    """By section of the manual. What the rig cannot do is left out."""
    omitted: list[object] = [] if len(rig.arms) > 1 else [motion.move_arms]
    if not any(mount.model.hand.gripper for mount in rig.arms):
        omitted += [motion.open_gripper, motion.close_gripper, geometry.grasps]
    sections = {"Perception": perception, "Geometry": geometry, "Motion": motion}
    return {
        title: [value for value in vars(module).values() if isinstance(value, Primitive) and value not in omitted]
        for title, module in sections.items()
    }
