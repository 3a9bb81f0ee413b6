"""From a robot file to a rig: of a real arm, or in place of a task's own."""

from dataclasses import replace

from capgym.errors import InputError
from capgym.hardware.calibration.migration import in_present_frames
from capgym.hardware.robot_file import WRIST, CameraEntry, RobotFile
from capgym.hardware.table_height import with_table
from capgym.robots.arm_model import ArmModel, Hand, Link, WristCamera
from capgym.robots.arms import arm_named
from capgym.robots.camera import Intrinsics
from capgym.robots.panda import GRAY
from capgym.robots.pose import Pose, floats, norm
from capgym.robots.reach import reach_at_table
from capgym.robots.rig import FixedCamera, KeepOut, Mount, Rig, Workspace
from capgym.robots.shapes import cylinder

BELOW_TABLE = 0.05
"""Metres of workspace by default, so that perception keeps a table that it sees a little low."""


def real_rig(robot: RobotFile, senses_force: bool, least_grip_force: float = 0.0) -> Rig:
    """`senses_force` is whether the driver can, and `least_grip_force` the gentlest squeeze that it can give."""
    if robot.arm.model is None:
        raise robot.error("arm.model", "this key is needed.")
    if robot.arm.senses_force and not senses_force:
        raise robot.error("arm.senses_force", "this driver reads no force.")
    model, usual, table = _model(robot, robot.arm.model), Workspace(), robot.limits.table
    reach = reach_at_table(model, table) or model.reach
    if robot.gripper.present and robot.gripper.max_force < least_grip_force:
        raise robot.error("gripper.max_force", f"this gripper cannot squeeze with under {least_grip_force:g} N.")
    gripper = model.hand.gripper and replace(model.hand.gripper, least_force=least_grip_force)
    hand = replace(model.hand, gripper=gripper, camera=None)
    mount = Mount(replace(model, hand=hand, reach=reach), senses_force=senses_force)
    workspace = Workspace((*usual.low[:2], table - BELOW_TABLE), (*usual.high[:2], table + usual.high[2]), table)
    return _fitted(robot, Rig((mount,), (), workspace), model.hand.camera)


def simulated_rig(robot: RobotFile, rig: Rig) -> Rig:
    """What the file does not name stays as the task's `rig` has it."""
    if robot.arm.model is not None:
        rig = rig.with_arm(_model(robot, robot.arm.model))
    for entry in robot.cameras:
        if entry.name != WRIST and not _is_placed(entry):
            raise entry.section.error("position", "a simulation needs it, or the camera's calibration.")
    return _fitted(robot, with_table(robot, rig), rig.arms[0].model.hand.camera)


def arm_name(robot: RobotFile, model: str) -> str:
    """A robot file's `arm.model`, with any file in it found beside the robot file."""
    file, colon, frame = model.rpartition(":")
    return f"{robot.driver.beside(file)}:{frame}" if colon else model


def _model(robot: RobotFile, name: str) -> ArmModel:
    try:
        return arm_named(arm_name(robot, name))
    except InputError as error:
        raise robot.error("arm.model", str(error)) from None


def _fitted(robot: RobotFile, rig: Rig, usual_wrist: WristCamera | None) -> Rig:
    mounts = []
    for mount in rig.arms:
        links = tuple(_limited(robot, mount.model, number) for number in range(len(mount.model.links)))
        model = replace(mount.model, links=links, hand=_hand(robot, mount.model.hand), home=_home(robot, mount, links))
        mounts.append(
            replace(mount, model=model, senses_force=mount.senses_force and robot.arm.senses_force is not False)
        )
    fixed = rig.cameras
    if robot.cameras:
        fixed = tuple(_fixed_camera(robot, entry) for entry in robot.cameras if entry.name != WRIST)
        wrist = next((_wrist_camera(robot, each, usual_wrist) for each in robot.cameras if each.name == WRIST), None)
        model = mounts[0].model
        mounts[0] = replace(mounts[0], model=replace(model, hand=replace(model.hand, camera=wrist)))
    limits, usual = robot.limits, rig.workspace
    boxes = tuple(KeepOut(box.name or f"keep_out[{n}]", box.low, box.high) for n, box in enumerate(robot.keep_out))
    workspace = Workspace(limits.low or usual.low, limits.high or usual.high, usual.table, limits.table_depth, boxes)
    if any(low >= high for low, high in zip(workspace.low, workspace.high, strict=True)):
        raise robot.error("limits.high" if limits.high else "limits.low", f"it leaves no workspace ({workspace}).")
    return Rig(tuple(mounts), fixed, workspace, rig.drawn_for, limits.speed, limits.force, rig.table_rise)


def _limited(robot: RobotFile, model: ArmModel, number: int) -> Link:
    """A file can narrow the maker's limits, and never widen them."""
    link, limits = model.links[number], robot.limits
    if limits.joints is not None and len(limits.joints) != len(model.links):
        raise robot.error("limits.joints", f"the {model.name} needs {len(model.links)} pairs of low and high.")
    asked = limits.joints[number] if limits.joints else link.limits
    low, high = max(asked[0], link.limits[0]), min(asked[1], link.limits[1])
    if high - low < 0.05:
        span = f"{link.limits[0]:.3f} to {link.limits[1]:.3f}"
        raise robot.error(f"limits.joints[{number}]", f"it leaves nothing of this joint's {span} rad.")
    speed, acceleration = min(link.max_velocity, limits.joint_speed), limits.joint_acceleration
    return replace(
        link, limits=(low, high), max_velocity=speed, max_acceleration=min(link.max_acceleration, acceleration)
    )


def _home(robot: RobotFile, mount: Mount, links: tuple[Link, ...]) -> tuple[float, ...]:
    home = mount.model.home if robot.arm.home is None else robot.arm.home
    if len(home) != len(links):
        raise robot.error("arm.home", f"the {mount.model.name} needs {len(links)} angles.")
    for number, (angle, link) in enumerate(zip(home, links, strict=True)):
        if not link.limits[0] <= angle <= link.limits[1]:
            span = f"{link.limits[0]:.3f} to {link.limits[1]:.3f}"
            raise robot.error(f"arm.home[{number}]", f"{angle:.3f} is outside the joint's limits, {span} rad.")
    return home


def _hand(robot: RobotFile, hand: Hand) -> Hand:
    """The tool point moves by the offset, and the fingertips with it. The rest of the hand stays where it is."""
    offset, gripper = floats(robot.tool.offset), hand.gripper if robot.gripper.present else None
    shapes = [replace(shape, position=tuple((shape.position - offset).tolist())) for shape in hand.shapes]
    if gripper:
        if gripper.depth + offset[2] <= 0:
            raise robot.error("tool.offset", "it puts the fingertips inside the palm.")
        stems = [cylinder((0, 0.008, -gripper.depth - offset[2]), (0, 0.008, -0.02), 0.006, GRAY)] * bool(offset[2] > 0)
        gripper = replace(
            gripper,
            max_width=robot.gripper.max_width or gripper.max_width,
            max_force=min(gripper.max_force, robot.gripper.max_force),
            depth=gripper.depth + float(offset[2]),
            finger=(*gripper.finger, *stems),
        )
    elif norm(palm := -offset - (0, 0, hand.gripper.depth if hand.gripper else 0)) > 1e-3:
        shapes.append(cylinder(tuple(palm.tolist()), (0, 0, 0), robot.tool.radius, GRAY))
    camera = hand.camera and _shifted(robot, hand.camera)
    position = tuple(Pose.of(hand.position, hand.quaternion).apply(offset).tolist())
    mass = hand.mass + robot.tool.payload
    return replace(hand, position=position, mass=mass, shapes=tuple(shapes), gripper=gripper, camera=camera)


def _shifted(robot: RobotFile, camera: WristCamera) -> WristCamera:
    position, target = (floats([camera.position, camera.target]) - robot.tool.offset).tolist()
    return replace(camera, position=tuple(position), target=tuple(target))


def _is_placed(entry: CameraEntry) -> bool:
    return entry.calibration is not None or entry.table.position is not None


def _pose(robot: RobotFile, entry: CameraEntry) -> Pose | None:
    table, on_hand = entry.table, entry.name == WRIST
    if found := entry.calibration:
        pose = Pose.of(found.position, found.quaternion)
        if on_hand:
            pose = pose.shifted(found.tool_offset)
        if found.format == 1 and robot.arm.model is not None:
            pose = in_present_frames(pose, arm_name(robot, robot.arm.model), on_hand=on_hand)
        return pose.shifted(-floats(robot.tool.offset)) if on_hand else pose
    if table.position and table.quaternion:
        return Pose.of(table.position, table.quaternion)
    if table.position and table.target:
        return Pose.looking_at(table.position, table.target, (-1, 0, 0) if on_hand else (0, 0, 1))
    return None


def _fixed_camera(robot: RobotFile, entry: CameraEntry) -> FixedCamera:
    pose = _pose(robot, entry) or Rig().cameras[0].pose
    field_of_view = entry.table.field_of_view or FixedCamera.field_of_view
    size, found = entry.table.size, entry.calibration
    # What it looks at is as far as the arm's base: scenes that shift a camera turn it about that point.
    ahead = pose.apply(floats((0, 0, max(norm(pose.position), 0.1))))
    position, target, up = map(tuple, floats([pose.position, ahead, -pose.rotation[:, 1]]).tolist())
    lens = found.intrinsics if found else Intrinsics.from_field_of_view(*size, field_of_view)
    has_depth = (
        (entry.table.driver or "").strip().lower() != "opencv"
        if entry.table.senses_depth is None
        else entry.table.senses_depth
    )
    return FixedCamera(entry.name, position, target, field_of_view, up, intrinsics=lens, senses_depth=has_depth)


def _wrist_camera(robot: RobotFile, entry: CameraEntry, usual: WristCamera | None) -> WristCamera:
    given = _fixed_camera(robot, entry)
    place = _shifted(robot, usual) if usual and not _is_placed(entry) else given
    lens, has_depth = given.intrinsics, given.senses_depth
    return WristCamera(
        place.position, place.target, place.up, given.field_of_view, intrinsics=lens, senses_depth=has_depth
    )
