"""A primitive of your own: capgym run TASK --model NAME --primitives examples/own_primitive.py"""

from capgym.primitives import Arm, Vector, primitive
from capgym.robots import Guard, line


@primitive
def height_below(arm: Arm, position: Vector) -> float | None:
    """Go to `position`, feel downwards, and come back. Gives the height of what is there, or None."""
    above = arm.state().pose.shifted(position - arm.state().pose.position)
    if not arm.move_to(above):
        return None
    probe = arm.follow(line(above, above.shifted([0, 0, -0.3])), speed=0.04, guard=Guard(touch=(0, 0, -5)))
    arm.move_to(above)
    return round(probe.position[2] - arm.gripper.tip_reach, 3) if probe.status == "contact" else None
