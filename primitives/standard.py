"""The primitives that every policy gets, in the order of the manual."""

from typing import Any

from capgym.primitives import geometry, motion, perception
from capgym.primitives.definition import Primitive
from capgym.robots.rig import Rig


def standard_primitives(rig: Rig, *, learned_segmenter: bool = False) -> dict[str, list[Primitive[..., Any]]]:
    """By section of the manual. What the rig cannot do is left out."""
    omitted: list[object] = [] if len(rig.arms) > 1 else [motion.move_arms]
    if not any(mount.model.hand.gripper for mount in rig.arms):
        omitted += [motion.open_gripper, motion.close_gripper, geometry.grasps]
    sections = {"Perception": perception, "Geometry": geometry, "Motion": motion}
    instead: dict[object, Primitive[..., Any]] = {}
    if learned_segmenter:
        instead[perception.segment] = Primitive(perception.segment.function, external=True)
    return {
        title: [
            instead.get(each, each)
            for each in vars(module).values()
            if isinstance(each, Primitive) and each not in omitted
        ]
        for title, module in sections.items()
    }
