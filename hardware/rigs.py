"""This module builds a rig, capgym's description of arms, cameras and workspace, from a robot's TOML file.

`real_rig` builds the rig of a physical robot. `simulated_rig` applies the same file to a task's rig, so that a program
can be rehearsed in simulation. Poses are in the arm's base frame, except that a wrist camera's is in the tool's frame.
A camera's `entry.table` is its table of keys in the file. Any other `table` is the one that the arm works on.
"""

from dataclasses import replace

from capgym.errors import InputError
from capgym.hardware.arm_settings import apply_arm_settings, offset_wrist_camera
from capgym.hardware.calibration.migration import in_present_frames
from capgym.hardware.calibration.stored import Calibration
from capgym.hardware.robot_file import WRIST, CameraEntry, RobotFile
from capgym.hardware.table_height import with_table_height
from capgym.robots.arm_model import ArmModel, WristCamera
from capgym.robots.arms import arm_named
from capgym.robots.camera import Intrinsics
from capgym.robots.pose import Pose, floats, norm
from capgym.robots.reach import reach_at_table
from capgym.robots.rig import FixedCamera, KeepOut, Mount, Rig, Workspace

WORKSPACE_BELOW_TABLE = 0.05
"""The default workspace goes this many metres below the table, so that perception keeps a table that it sees low."""
MIN_TARGET_DISTANCE = 0.1
"""The point that a camera looks at is at least this many metres ahead of it."""
FIXED_CAMERA_UP = (0, 0, 1)
"""This direction of the base frame is up in the pictures of a fixed camera that is aimed at a target."""
WRIST_CAMERA_UP = (-1, 0, 0)
"""This direction of the tool's frame is up in the pictures of a wrist camera that is aimed at a target."""


def real_rig(robot: RobotFile, senses_force: bool, least_grip_force: float = 0.0) -> Rig:
    """Build the rig of a physical robot, which has one arm and only the cameras that its file lists.

    Args:
        robot: The robot file, which has to name the arm's model.
        senses_force: Whether the driver can read the force on the hand.
        least_grip_force: The gentlest squeeze that the driver can give, in newtons.
    """
    if robot.arm.model is None:
        raise robot.error("arm.model", "this key is needed.")
    if robot.arm.senses_force and not senses_force:
        raise robot.error("arm.senses_force", "this driver reads no force.")
    model = _load_arm_model(robot, robot.arm.model)
    table_height = robot.limits.table
    # The reach is the least and the greatest distance from the base at which the hand can work on the table. If the
    # table's height leaves too little of it, the model's own is kept.
    reach = reach_at_table(model, table_height) or model.reach
    if robot.gripper.present and robot.gripper.max_force < least_grip_force:
        raise robot.error("gripper.max_force", f"this gripper cannot squeeze with under {least_grip_force:g} N.")
    gripper = model.hand.gripper
    if gripper:
        gripper = replace(gripper, least_force=least_grip_force)
    # A real hand has a camera only if the file lists one. The model's camera then serves as a guess at its pose.
    hand = replace(model.hand, gripper=gripper, camera=None)
    mount = Mount(replace(model, hand=hand, reach=reach), senses_force=senses_force)
    bare_rig = Rig((mount,), (), _default_workspace(table_height))
    return _apply_robot_file(robot, bare_rig, model.hand.camera)


def simulated_rig(robot: RobotFile, rig: Rig) -> Rig:
    """Apply a robot file to a task's `rig`.

    The task keeps its arm, its table, its cameras and the corners of its workspace, unless the file gives others. The
    limits on speed and force always come from the file, which has defaults for them.
    """
    if robot.arm.model is not None:
        rig = rig.with_arm(_load_arm_model(robot, robot.arm.model))
    for entry in robot.cameras:
        if entry.name != WRIST and not _has_pose(entry):
            raise entry.section.error("position", "a simulation needs it, or the camera's calibration.")
    return _apply_robot_file(robot, with_table_height(robot, rig), rig.arms[0].model.hand.camera)


def resolve_arm_name(robot: RobotFile, model: str) -> str:
    """Return the name under which to load `arm.model`. In "FILE:FRAME", the file is relative to the robot file.

    That form names an arm by its URDF or MJCF file, and by the frame in it that is the arm's end.
    """
    file, colon, frame = model.rpartition(":")
    if not colon:
        return model
    return f"{robot.driver.resolve_path(file)}:{frame}"


def _load_arm_model(robot: RobotFile, name: str) -> ArmModel:
    """Load an arm's model, and blame any error on the robot file's key."""
    try:
        return arm_named(resolve_arm_name(robot, name))
    except InputError as error:
        raise robot.error("arm.model", str(error)) from None


def _default_workspace(table_height: float) -> Workspace:
    """Return the default workspace, moved up or down with the table."""
    default = Workspace()
    low = (*default.low[:2], table_height - WORKSPACE_BELOW_TABLE)
    high = (*default.high[:2], table_height + default.high[2])
    return Workspace(low, high, table_height)


def _apply_robot_file(robot: RobotFile, rig: Rig, default_wrist_camera: WristCamera | None) -> Rig:
    """Give a rig the file's limits, tool and workspace. If the file lists any cameras, they replace the rig's."""
    mounts = [apply_arm_settings(robot, mount) for mount in rig.arms]
    fixed_cameras = rig.cameras
    if robot.cameras:
        fixed_cameras = tuple(_fixed_camera(robot, entry) for entry in robot.cameras if entry.name != WRIST)
        model = mounts[0].model
        hand = replace(model.hand, camera=_wrist_camera(robot, default_wrist_camera))
        mounts[0] = replace(mounts[0], model=replace(model, hand=hand))
    return Rig(
        arms=tuple(mounts),
        cameras=fixed_cameras,
        workspace=_limit_workspace(robot, rig.workspace),
        # This and `table_rise` say how a task's objects are moved to suit another arm or table, and are kept.
        drawn_for=rig.drawn_for,
        max_speed=robot.limits.speed,
        max_force=robot.limits.force,
        table_rise=rig.table_rise,
    )


def _limit_workspace(robot: RobotFile, default: Workspace) -> Workspace:
    """Return the workspace with the file's corners, where it gives them, and with its keep-out boxes."""
    limits = robot.limits
    boxes = []
    for index, box in enumerate(robot.keep_out):
        boxes.append(KeepOut(box.name or f"keep_out[{index}]", box.low, box.high))
    workspace = Workspace(
        low=limits.low or default.low,
        high=limits.high or default.high,
        table=default.table,
        # The hand may be sent this many metres below the table's top, to feel for it.
        table_depth=limits.table_depth,
        keep_out=tuple(boxes),
    )
    if any(low >= high for low, high in zip(workspace.low, workspace.high, strict=True)):
        key = "limits.high" if limits.high else "limits.low"
        raise robot.error(key, f"it leaves no workspace ({workspace}).")
    return workspace


def _has_pose(entry: CameraEntry) -> bool:
    """Return whether a calibration or the robot file says where the camera is."""
    return entry.calibration is not None or entry.table.position is not None


def _camera_pose(robot: RobotFile, entry: CameraEntry) -> Pose | None:
    """Return the camera's pose from its calibration, or else from the robot file, or None if neither has it."""
    is_on_hand = entry.name == WRIST
    calibration = entry.calibration
    if calibration:
        return _calibrated_pose(robot, calibration, is_on_hand)
    settings = entry.table
    if settings.position and settings.quaternion:
        return Pose.of(settings.position, settings.quaternion)
    if settings.position and settings.target:
        up = WRIST_CAMERA_UP if is_on_hand else FIXED_CAMERA_UP
        return Pose.looking_at(settings.position, settings.target, up)
    return None


def _calibrated_pose(robot: RobotFile, calibration: Calibration, is_on_hand: bool) -> Pose:
    """Return a calibrated pose in the present frames. The tool's offset may have changed since the calibration."""
    pose = Pose.of(calibration.position, calibration.quaternion)
    if is_on_hand:
        # The old offset is taken out of the tool's frame here, and the present one is put in at the end.
        pose = pose.shifted(calibration.tool_offset)
    if calibration.format == 1 and robot.arm.model is not None:
        # Some arms had other base and tool frames in capgym 0.1, which wrote that format.
        pose = in_present_frames(pose, resolve_arm_name(robot, robot.arm.model), on_hand=is_on_hand)
    if is_on_hand:
        pose = pose.shifted(-floats(robot.tool.offset))
    return pose


def _fixed_camera(robot: RobotFile, entry: CameraEntry) -> FixedCamera:
    """Build a camera from its entry. One with no known pose stands where the default rig's main camera does."""
    pose = _camera_pose(robot, entry) or Rig().cameras[0].pose
    # This is the vertical angle, in radians.
    field_of_view = entry.table.field_of_view or FixedCamera.field_of_view
    # The target is as far away as the arm's base, since scenes that shift a camera turn it about its target.
    target_distance = max(norm(pose.position), MIN_TARGET_DISTANCE)
    target = pose.apply(floats((0, 0, target_distance)))
    # A camera's y axis points down its pictures.
    up = -pose.rotation[:, 1]
    calibration = entry.calibration
    intrinsics = calibration.intrinsics if calibration else Intrinsics.from_field_of_view(*entry.size, field_of_view)
    return FixedCamera(
        name=entry.name,
        position=tuple(pose.position.tolist()),
        target=tuple(target.tolist()),
        field_of_view=field_of_view,
        up=tuple(up.tolist()),
        intrinsics=intrinsics,
        senses_depth=_senses_depth(entry),
    )


def _senses_depth(entry: CameraEntry) -> bool:
    """Return whether a camera senses depth. Unless the file says, all do but those that OpenCV reads."""
    if entry.table.senses_depth is not None:
        return entry.table.senses_depth
    driver_name = entry.table.driver or ""
    return driver_name.strip().lower() != "opencv"


def _wrist_camera(robot: RobotFile, default: WristCamera | None) -> WristCamera | None:
    """Build the file's wrist camera, if it lists one. With no known pose, it is where the `default` one is."""
    entry = next((entry for entry in robot.cameras if entry.name == WRIST), None)
    if entry is None:
        return None
    # The lens and the pose are worked out as for a fixed camera, though this pose is in the tool's frame.
    camera = _fixed_camera(robot, entry)
    placement: FixedCamera | WristCamera = camera
    if default and not _has_pose(entry):
        placement = offset_wrist_camera(robot, default)
    return WristCamera(
        placement.position,
        placement.target,
        placement.up,
        camera.field_of_view,
        intrinsics=camera.intrinsics,
        senses_depth=camera.senses_depth,
    )
