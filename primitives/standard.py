"""This module lists the standard, low-level set of primitives, in the order in which the policy's prompt shows them.

Primitives are the functions that the policy, usually a language model, calls from its code to see and to move. A rig is
the robot's arms, cameras and workspace.
"""

from typing import Any

from capgym.primitives import geometry, manipulation, motion, perception
from capgym.primitives.definition import Primitive
from capgym.robots.rig import Rig

_SECTION_MODULES = {"Perception": perception, "Geometry": geometry, "Motion": motion, "Manipulation": manipulation}
"""Each section of the prompt has all the primitives of one module, in the order in which they are defined there."""


def standard_primitives(
    rig: Rig, *, has_segmenter: bool = False, has_grounder: bool = False
) -> dict[str, list[Primitive[..., Any]]]:
    """Return the primitives by the title of their section, leaving out those that the rig has no use for.

    The flags say which vision models the env has been given. They only mark the primitives that ask those as external:
    their answers may not repeat, so a replay of a saved episode uses the recorded ones.
    """
    external: list[object] = []
    if has_segmenter:
        external += [perception.segment, perception.find_objects, perception.object_at]
    if has_segmenter or has_grounder:
        external.append(perception.locate)
    omitted: list[object] = []
    if len(rig.arms) <= 1:
        omitted.append(motion.move_arms)
    if not any(mount.model.hand.gripper for mount in rig.arms):
        omitted += [motion.open_gripper, motion.close_gripper, manipulation.grasps, manipulation.twist]
        omitted += [manipulation.held_object, manipulation.placements]

    sections: dict[str, list[Primitive[..., Any]]] = {}
    for title, module in _SECTION_MODULES.items():
        sections[title] = []
        for member in vars(module).values():
            if not isinstance(member, Primitive) or member in omitted:
                continue
            if member in external:
                sections[title].append(Primitive(member.function, external=True))
            else:
                sections[title].append(member)
    return sections
