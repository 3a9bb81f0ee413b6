"""This module moves a simulated task's table to the height that a robot file gives in `limits.table`.

The arm's base stays at z = 0. The table, the fixed cameras and the workspace move up or down together, and the arm's
reach is worked out anew for that height. The "rig" is the description of all these. The robot file is the TOML file
that describes one robot. The reach is the least and the greatest distance from the base at which the hand can work on
the table.
"""

from dataclasses import replace

from capgym.hardware.robot_file import RobotFile
from capgym.robots.arm_model import ArmModel
from capgym.robots.panda import DARK
from capgym.robots.pose import Triple
from capgym.robots.reach import reach_at_table
from capgym.robots.rig import Mount, Rig
from capgym.robots.shapes import cylinder

RISER_RADIUS = 0.05
"""A robot file does not say what the base stands on, so a slim column with this radius in metres stands for it."""


def with_table_height(robot: RobotFile, rig: Rig) -> Rig:
    """Return a task's rig with its table, its cameras and its workspace moved up or down to `limits.table`."""
    table_height = robot.limits.table
    old_workspace = rig.workspace
    rise = table_height - (old_workspace.table or 0.0)
    # A file that leaves the key out has 0, and the task keeps its own table.
    if table_height == 0 or rise == 0:
        return rig
    mounts = tuple(replace(mount, model=_arm_at_table(robot, mount)) for mount in rig.arms)
    if len(mounts) == 1 and mounts[0].model.hand.gripper:
        # `drawn_for` is the reach that the task was laid out for, from which its objects are moved into the new one.
        task_reach = rig.drawn_for or rig.arms[0].model.reach
        rig = replace(rig.with_arm(mounts[0].model), drawn_for=task_reach)
    cameras = []
    for camera in rig.cameras:
        cameras.append(replace(camera, position=_raised(camera.position, rise), target=_raised(camera.target, rise)))
    low = _raised(old_workspace.low, rise)
    high = _raised(old_workspace.high, rise)
    workspace = replace(old_workspace, low=low, high=high, table=table_height)
    # The task's objects are not in the rig. `table_rise` says by how many metres they are to be raised.
    return replace(rig, arms=mounts, cameras=tuple(cameras), workspace=workspace, table_rise=rise)


def _raised(point: Triple, rise: float) -> Triple:
    """Return a point moved up by `rise` metres, without floating-point noise in its last digits."""
    x, y, z = point
    return x, y, round(z + rise, 9)


def _arm_at_table(robot: RobotFile, mount: Mount) -> ArmModel:
    """Return the arm with the reach that it has at the table, and with a riser if the table is below its base."""
    model = mount.model
    height_above_base = robot.limits.table - mount.position[2]
    reach = reach_at_table(model, height_above_base)
    if reach is None:
        raise robot.error("limits.table", f"the {model.name} cannot work on a table at z = {robot.limits.table:g}.")
    if height_above_base >= 0:
        return replace(model, reach=reach)
    # As a part of the base, the riser is left out of what the cameras detect, and motions keep clear of it.
    riser = cylinder((0, 0, height_above_base), (0, 0, 0), RISER_RADIUS, DARK)
    return replace(model, reach=reach, base=(*model.base, riser))
