"""This module describes three small desktop arms: the WidowX 250, the WidowX AI and the SO-101.

The link lengths, joint limits and torques are those that the makers publish. The accelerations, the shapes and the
grippers are capgym's approximations. All three grippers are parallel, although the real SO-101 has a pivoting jaw.

Units are SI. A cylinder or a capsule is given by its two ends and its radius, and a box by its centre and its sides.

A link's `position` is that of its joint, in the frame of the link before it, or of the base for the first link. Its
`axis` and its shapes are in its own frame. `parallel_link` makes a link whose frame has the same orientation as its
parent's when its joint is at 0.

A hand's `position` is the point between its fingertips, in the last link's frame. Its shapes, fingers and camera are in
the tool frame, which lies at that point with z out of the hand and the fingers closing along y. `home` has the joint
angles at which the arm starts, in radians. `reach` has the least and the greatest horizontal distance from the base's
origin at which the hand can work near the table, pointing down.

A gripper's `speed` is that of the gap between its fingers. `finger` has the shapes of the closed finger on the +y side,
whose extents along x and y are `finger_width` and `finger_thickness`. The tips lie `tip_reach` beyond the tool frame's
origin, and the palm `depth` behind it. `palm_size` is the palm's extent along x and y. A camera's `field_of_view` is
vertical and in radians, and it looks at the point `target`. `light_hand` makes a small gripper whose tool frame lies
`length` along the last link's x axis.
"""

import math

from capgym.robots.arm_model import ArmModel, Gripper, Hand, WristCamera
from capgym.robots.arm_parts import TOOL_ALONG_X, X_AXIS, Y_AXIS, Z_AXIS, light_hand, parallel_link
from capgym.robots.panda import DARK, GRAY, WHITE
from capgym.robots.shapes import box, capsule, cylinder

ORANGE = (0.93, 0.55, 0.2)

WIDOWX_250 = ArmModel(
    name="WidowX 250",
    base=(box((-0.03, 0, 0.025), (0.18, 0.15, 0.05), DARK), cylinder((0, 0, 0.05), (0, 0, 0.072), 0.05, DARK)),
    links=(
        parallel_link(
            position=(0, 0, 0.072),
            axis=Z_AXIS,
            limit_degrees=(-180, 180),
            max_torque=10,
            mass=0.48,
            shapes=[box((0, 0, 0.026), (0.045, 0.09, 0.05), GRAY)],
        ),
        parallel_link(
            position=(0, 0, 0.03865),
            axis=Y_AXIS,
            limit_degrees=(-108, 114),
            max_torque=20,
            mass=0.43,
            shapes=[capsule((0, 0, 0.01), (0, 0, 0.24), 0.016, DARK), box((0.03, 0, 0.25), (0.07, 0.08, 0.03), GRAY)],
        ),
        parallel_link(
            position=(0.04975, 0, 0.25),
            axis=Y_AXIS,
            limit_degrees=(-123, 92),
            max_torque=15,
            mass=0.23,
            shapes=[capsule((0.01, 0, 0), (0.15, 0, 0), 0.015, DARK), box((0.155, 0, 0), (0.04, 0.03, 0.045), GRAY)],
        ),
        parallel_link(
            position=(0.175, 0, 0),
            axis=X_AXIS,
            limit_degrees=(-180, 180),
            max_torque=2,
            mass=0.22,
            shapes=[box((0.045, 0, 0), (0.085, 0.036, 0.03), DARK)],
        ),
        parallel_link(
            position=(0.075, 0, 0),
            axis=Y_AXIS,
            limit_degrees=(-100, 123),
            max_torque=5,
            mass=0.085,
            shapes=[box((0.035, 0, 0), (0.06, 0.044, 0.034), GRAY)],
        ),
        parallel_link(
            position=(0.065, 0, 0),
            axis=X_AXIS,
            limit_degrees=(-180, 180),
            max_torque=1,
            mass=0.05,
            shapes=[cylinder((0, 0, 0), (0.008, 0, 0), 0.014, GRAY)],
        ),
    ),
    hand=light_hand(length=0.0936, max_width=0.074, max_force=30.0, color=GRAY),
    home=(0.0, -0.25, 0.1, 0.0, math.pi / 2 + 0.15, 0.0),
    reach=(0.18, 0.45),
)

WIDOWX_AI = ArmModel(
    name="WidowX AI",
    base=(box((0, 0, 0.028), (0.07, 0.07, 0.056), DARK),),
    links=(
        parallel_link(
            position=(0, 0, 0.05725),
            axis=Z_AXIS,
            limit_degrees=(-175, 175),
            max_torque=27,
            mass=0.153,
            shapes=[cylinder((0, 0, 0), (0, 0, 0.016), 0.03, GRAY)],
        ),
        parallel_link(
            position=(0.02, 0, 0.04625),
            axis=Y_AXIS,
            limit_degrees=(0, 180),
            max_torque=27,
            mass=1.153,
            shapes=[
                cylinder((0, -0.036, 0), (0, 0.036, 0), 0.03, DARK),
                capsule((-0.03, 0, 0), (-0.235, 0, 0), 0.016, GRAY),
                cylinder((-0.264, -0.036, 0), (-0.264, 0.036, 0), 0.03, DARK),
            ],
        ),
        parallel_link(
            position=(-0.264, 0, 0),
            axis=(0, -1, 0),
            limit_degrees=(0, 135),
            max_torque=27,
            mass=0.687,
            shapes=[
                capsule((0.015, 0, 0.02), (0.06, 0, 0.06), 0.018, GRAY),
                capsule((0.06, 0, 0.06), (0.22, 0, 0.06), 0.016, GRAY),
                cylinder((0.245, -0.034, 0.06), (0.245, 0.034, 0.06), 0.029, DARK),
            ],
        ),
        parallel_link(
            position=(0.245, 0, 0.06),
            axis=(0, -1, 0),
            limit_degrees=(-90, 90),
            max_torque=7,
            mass=0.458,
            shapes=[
                capsule((0.01, 0, 0.01), (0.05, 0, 0.055), 0.016, GRAY),
                cylinder((0.06775, 0, 0.04), (0.06775, 0, 0.095), 0.029, DARK),
            ],
        ),
        parallel_link(
            position=(0.06775, 0, 0.0455),
            axis=(0, 0, -1),
            limit_degrees=(-90, 90),
            max_torque=7,
            mass=0.367,
            shapes=[cylinder((-0.025, 0, -0.0455), (0.029, 0, -0.0455), 0.029, DARK)],
        ),
        parallel_link(
            position=(0.02895, 0, -0.0455),
            axis=X_AXIS,
            limit_degrees=(-180, 180),
            max_torque=7,
            mass=0.3,
            shapes=[cylinder((0, 0, 0), (0.056, 0, 0), 0.029, DARK)],
        ),
    ),
    hand=Hand(
        position=(0.15, 0.0, 0.0),
        quaternion=TOOL_ALONG_X,
        mass=0.37,
        shapes=(
            box((0, 0, -0.0815), (0.062, 0.188, 0.025), DARK),
            box((-0.055, 0, -0.105), (0.048, 0.044, 0.03), GRAY),
        ),
        gripper=Gripper(
            max_width=0.08,
            max_force=40.0,
            speed=0.1,
            finger_mass=0.05,
            finger=(
                box((0, 0.004, 0), (0.014, 0.008, 0.012), DARK),
                box((0, 0.009, -0.04), (0.024, 0.018, 0.07), GRAY),
            ),
            finger_width=0.024,
            finger_thickness=0.018,
            tip_reach=0.006,
            depth=0.069,
            palm_size=(0.062, 0.188),
        ),
        camera=WristCamera(
            position=(-0.0543, 0.0, -0.0894), target=(0.0, 0.0, 0.06), up=(-1.0, 0.0, 0.0), field_of_view=1.0
        ),
    ),
    home=(0.0, 1.05, 1.15, -1.35, 0.0, 0.0),
    reach=(0.17, 0.45),
)

SO_101 = ArmModel(
    name="SO-101",
    base=(box((0.015, 0, 0.03), (0.085, 0.07, 0.06), ORANGE),),
    links=(
        parallel_link(
            position=(0.0388, 0, 0.0624),
            axis=Z_AXIS,
            limit_degrees=(-110, 110),
            max_torque=2.9,
            mass=0.1,
            shapes=[box((0.012, 0, 0.032), (0.06, 0.046, 0.062), WHITE)],
        ),
        parallel_link(
            position=(0.0304, 0, 0.0542),
            axis=Y_AXIS,
            limit_degrees=(-100, 100),
            max_torque=2.9,
            mass=0.103,
            shapes=[
                capsule((0, 0, 0), (0, 0, 0.105), 0.016, ORANGE),
                box((0.016, 0, 0.1126), (0.05, 0.04, 0.026), DARK),
            ],
        ),
        parallel_link(
            position=(0.028, 0, 0.1126),
            axis=Y_AXIS,
            limit_degrees=(-96.8, 96.8),
            max_torque=2.9,
            mass=0.104,
            shapes=[
                capsule((0.01, 0, 0), (0.11, 0, 0.005), 0.015, ORANGE),
                box((0.124, 0, 0.0052), (0.045, 0.04, 0.026), DARK),
            ],
        ),
        parallel_link(
            position=(0.1349, 0, 0.0052),
            axis=Y_AXIS,
            limit_degrees=(-95, 95),
            max_torque=2.9,
            mass=0.079,
            shapes=[box((0.036, 0, 0), (0.05, 0.036, 0.03), ORANGE)],
        ),
        # The maker states -157° to 163°, about the opposite axis and from a zero at which this angle is 92.8°.
        parallel_link(
            position=(0.0611, 0, 0),
            axis=X_AXIS,
            limit_degrees=(-70, 250),
            max_torque=2.9,
            mass=0.02,
            shapes=[cylinder((0, 0, 0), (0.008, 0, 0), 0.014, WHITE)],
        ),
    ),
    hand=light_hand(length=0.098, max_width=0.07, max_force=30.0, color=ORANGE),
    home=(1.0, -0.35, -0.1, 1.6, 1.0),
    reach=(0.155, 0.29),
)
