"""This module applies a robot file's joint limits, home position, gripper and tool to the model of one arm.

The robot file is the TOML file that describes one robot. A hand is modelled in the tool's frame, with z out of the hand
and the fingers closing along y. Its origin is the tool point, which is the point that motions are planned for. The
file's `tool.offset` moves that origin. Units are metres and radians.
"""

from dataclasses import replace

from capgym.hardware.robot_file import RobotFile
from capgym.robots.arm_model import ArmModel, Gripper, Hand, Link, WristCamera
from capgym.robots.panda import GRAY
from capgym.robots.pose import Array, Pose, floats, norm
from capgym.robots.rig import Mount
from capgym.robots.shapes import Shape, cylinder

MIN_JOINT_RANGE = 0.05
"""A file's limits must leave each joint at least this many radians."""
MIN_ROD_LENGTH = 1e-3
"""A tool point more than this many metres from the palm gets a rod, which stands for the tool in collision checks."""
STEM_RADIUS = 0.006
"""A finger that the offset has lengthened is joined to the palm by a stem with this radius in metres."""
STEM_Y = 0.008
"""The stem's axis is this many metres outside the closed finger's inner face."""
STEM_END_Z = -0.02
"""The stem ends at this z of the tool's frame, short of the fingertip."""


def apply_arm_settings(robot: RobotFile, mount: Mount) -> Mount:
    """Return a mounted arm with the file's settings. The file can turn force sensing off, but not on."""
    model = mount.model
    links = tuple(_limit_link(robot, model, index) for index in range(len(model.links)))
    hand = _fit_hand(robot, model.hand)
    home = _checked_home(robot, model, links)
    senses_force = mount.senses_force and robot.arm.senses_force is not False
    return replace(mount, model=replace(model, links=links, hand=hand, home=home), senses_force=senses_force)


def offset_wrist_camera(robot: RobotFile, camera: WristCamera) -> WristCamera:
    """Return the same camera, in the tool's frame as `tool.offset` has moved it."""
    position = floats(camera.position) - robot.tool.offset
    target = floats(camera.target) - robot.tool.offset
    return replace(camera, position=tuple(position.tolist()), target=tuple(target.tolist()))


def _limit_link(robot: RobotFile, model: ArmModel, index: int) -> Link:
    """Return a link with the file's limits on its joint. These can narrow the maker's limits, and never widen them."""
    link = model.links[index]
    limits = robot.limits
    if limits.joints is not None and len(limits.joints) != len(model.links):
        raise robot.error("limits.joints", f"the {model.name} needs {len(model.links)} pairs of low and high.")
    low, high = link.limits
    if limits.joints:
        file_low, file_high = limits.joints[index]
        low = max(file_low, low)
        high = min(file_high, high)
    if high - low < MIN_JOINT_RANGE:
        raise robot.error(f"limits.joints[{index}]", f"it leaves nothing of this joint's {_range_text(link)} rad.")
    return replace(
        link,
        limits=(low, high),
        max_velocity=min(link.max_velocity, limits.joint_speed),
        max_acceleration=min(link.max_acceleration, limits.joint_acceleration),
    )


def _checked_home(robot: RobotFile, model: ArmModel, links: tuple[Link, ...]) -> tuple[float, ...]:
    """Return the file's home position, or else the model's, after checking it against the limits of `links`."""
    home = robot.arm.home
    if home is None:
        home = model.home
    if len(home) != len(links):
        raise robot.error("arm.home", f"the {model.name} needs {len(links)} angles.")
    for index, (angle, link) in enumerate(zip(home, links, strict=True)):
        low, high = link.limits
        if not low <= angle <= high:
            problem = f"{angle:.3f} is outside the joint's limits, {_range_text(link)} rad."
            raise robot.error(f"arm.home[{index}]", problem)
    return home


def _range_text(link: Link) -> str:
    low, high = link.limits
    return f"{low:.3f} to {high:.3f}"


def _fit_hand(robot: RobotFile, hand: Hand) -> Hand:
    """Move the tool point and the fingertips by the offset, and leave the rest of the hand where it is.

    The payload is added to the hand's mass, and `tool.payload_center` is not used here.
    """
    offset = floats(robot.tool.offset)
    # The origin moves by the offset, so whatever stays put gets the opposite shift.
    shapes = [replace(shape, position=tuple((shape.position - offset).tolist())) for shape in hand.shapes]
    gripper = None
    if hand.gripper and robot.gripper.present:
        gripper = _fit_gripper(robot, hand.gripper, offset)
    else:
        rod = _tool_rod(robot, hand, offset)
        if rod is not None:
            shapes.append(rod)
    camera = None
    if hand.camera:
        camera = offset_wrist_camera(robot, hand.camera)
    tool_point = Pose.of(hand.position, hand.quaternion).apply(offset)
    return replace(
        hand,
        position=tuple(tool_point.tolist()),
        mass=hand.mass + robot.tool.payload,
        shapes=tuple(shapes),
        gripper=gripper,
        camera=camera,
    )


def _fit_gripper(robot: RobotFile, gripper: Gripper, offset: Array) -> Gripper:
    """Return the gripper with the file's width and force, and with fingers that reach the moved tool point."""
    extension = offset[2]
    # `depth` is how far the palm lies behind the tool point.
    if gripper.depth + extension <= 0:
        raise robot.error("tool.offset", "it puts the fingertips inside the palm.")
    finger_shapes = list(gripper.finger)
    if extension > 0:
        palm_z = -gripper.depth - extension
        finger_shapes.append(cylinder((0, STEM_Y, palm_z), (0, STEM_Y, STEM_END_Z), STEM_RADIUS, GRAY))
    return replace(
        gripper,
        max_width=robot.gripper.max_width or gripper.max_width,
        max_force=min(gripper.max_force, robot.gripper.max_force),
        depth=gripper.depth + float(extension),
        finger=tuple(finger_shapes),
    )


def _tool_rod(robot: RobotFile, hand: Hand, offset: Array) -> Shape | None:
    """Return a rod from the palm to the tool point, for a hand without fingers, or None if there is no gap."""
    palm_depth = hand.gripper.depth if hand.gripper else 0
    palm = -offset - (0, 0, palm_depth)
    if norm(palm) > MIN_ROD_LENGTH:
        return cylinder(tuple(palm.tolist()), (0, 0, 0), robot.tool.radius, GRAY)
    return None
