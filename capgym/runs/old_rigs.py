"""This module rebuilds the rig of a record whose `rig_version` is 1, so that its video can still be drawn.

A rig is the layout of a scene's arms, cameras and table, and a robot file is the TOML file that describes a real one.
In that version some arms had other base and joint frames, and a robot file could not move the table. The record's
motion and its code fit only that rig.
"""

import copy
from dataclasses import replace

import msgspec

from capgym.robots.old_frames import old_arm
from capgym.robots.rig import Rig
from capgym.tasks.loader import TaskLike, load_task
from capgym.tasks.task import Task


def with_old_rig(task: TaskLike, arm: str) -> Task:
    """Return a copy of the task, whose rig is what the env's option `arm` made of it in version 1."""
    old_task = copy.copy(load_task(task).task)
    if arm.lower().endswith(".toml"):
        old_task.rig = _with_robot_file(old_task.rig, arm)
    else:
        old_task.rig = old_task.rig.with_arm(old_arm(arm).model)
    return old_task


def _with_robot_file(rig: Rig, path: str) -> Rig:
    """Apply a robot file to a task's rig, with the arm in its old frames and the table left where the task has it."""
    from capgym.hardware.rigs import resolve_arm_name, simulated_rig
    from capgym.hardware.robot_file import RobotFile

    robot_file = RobotFile.read(path)
    if robot_file.arm.model is not None:
        rig = rig.with_arm(old_arm(resolve_arm_name(robot_file, robot_file.arm.model)).model)
    # A file that names no model keeps the rig's arm, which is now the old one.
    arm_table = msgspec.structs.replace(robot_file.arm, model=None)
    limits = msgspec.structs.replace(robot_file.limits, table=0.0)
    return simulated_rig(replace(robot_file, arm=arm_table, limits=limits), rig)
