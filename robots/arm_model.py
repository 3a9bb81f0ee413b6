"""This module defines the plain data that describes an arm: its link frames, joint limits, shapes and hand.

The tool frame is fixed to the hand. Its origin, the tool point, lies between the fingertips, and its z axis points out
of the hand. Lengths are in metres, angles in radians and masses in kilograms.
"""

from dataclasses import dataclass, field

from capgym.robots.camera import Imager, aimed_pose
from capgym.robots.pose import Pose, Quad, Triple
from capgym.robots.shapes import Shape


@dataclass(frozen=True)
class Link:
    """This is one link of an arm, together with the revolute joint that turns it.

    Attributes:
        position: The origin of the link's frame, where its joint is, in the parent link's frame. The first link's
            parent is the arm's base.
        quaternion: The orientation of the link's frame in the parent's, when the joint is at 0.
        limits: The joint's lowest and highest angle.
        max_velocity: The joint's velocity limit, in rad/s.
        max_acceleration: The joint's acceleration limit, in rad/s².
        max_torque: The joint's torque limit, in N·m.
        shapes: The link's geometry, in its frame.
        axis: The axis that the joint turns about, in the link's frame.
    """

    position: Triple
    quaternion: Quad
    limits: tuple[float, float]
    max_velocity: float
    max_acceleration: float
    max_torque: float
    mass: float
    shapes: tuple[Shape, ...]
    axis: Triple = (0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Gripper:
    """This is a parallel gripper, whose two fingers close along the y axis of the tool frame.

    Attributes:
        max_width: The gap between the fingers when they are fully open.
        max_force: The largest force with which the fingers squeeze, in newtons.
        speed: How fast the gap changes, in m/s.
        finger_mass: The mass of one finger.
        finger: The shapes of the finger on the +y side, in the tool frame, when the gripper is closed.
        finger_width: A finger's extent along x.
        finger_thickness: A finger's extent along y.
        tip_reach: How far the fingertips reach beyond the tool point.
        depth: How far the palm lies behind the tool point.
        palm_size: The palm's extent along x and along y.
        least_force: The smallest force with which the fingers can squeeze, in newtons.
    """

    max_width: float
    max_force: float
    speed: float
    finger_mass: float
    finger: tuple[Shape, ...]
    finger_width: float
    finger_thickness: float
    tip_reach: float
    depth: float
    palm_size: tuple[float, float]
    least_force: float = 0.0


@dataclass(frozen=True)
class WristCamera(Imager):
    """This is a camera that is fixed to the hand.

    Attributes:
        position: Where the camera is, in the tool frame.
        target: The point that it looks at, in the tool frame.
        up: The direction, in the tool frame, that is upwards in its picture.
        field_of_view: The vertical field of view, in radians.
    """

    position: Triple
    target: Triple
    up: Triple
    field_of_view: float

    @property
    def pose(self) -> Pose:
        """Return the camera's pose in the tool frame."""
        return aimed_pose(tuple(self.position), tuple(self.target), tuple(self.up))


@dataclass(frozen=True)
class Hand:
    """This is the end effector that the arm's last link carries.

    Attributes:
        position: The tool point, in the last link's frame.
        quaternion: The orientation of the tool frame, in the last link's frame.
        mass: The hand's mass without its fingers.
        shapes: The hand's geometry without its fingers, in the tool frame.
        description: What the prompt of the language model in control says about a hand that has no gripper.
    """

    position: Triple
    quaternion: Quad
    mass: float
    shapes: tuple[Shape, ...]
    gripper: Gripper | None = None
    camera: WristCamera | None = None
    description: str = "no gripper"


@dataclass(frozen=True)
class ArmModel:
    """This describes a serial arm with any number of revolute joints.

    Attributes:
        base: The shapes of the fixed base, in the arm's base frame.
        links: The moving links, in order from the base to the hand.
        home: The joint angles at which the arm starts an episode.
        reach: The least and the greatest horizontal distance from the base's origin at which the tool point can work
            near the table, with the hand pointing down.
        is_rigid: Whether the simulated wrist has no flex, in which case its force readings have to be smoothed.
    """

    name: str
    base: tuple[Shape, ...] = field(repr=False)
    links: tuple[Link, ...] = field(repr=False)
    hand: Hand = field(repr=False)
    home: tuple[float, ...] = field(repr=False)
    reach: tuple[float, float] = field(repr=False)
    is_rigid: bool = field(default=False, repr=False)
