"""This module defines the driver `pybullet`, which simulates a task's scene in a second physics engine.

A driver is the part of the robot's server that moves one kind of arm, by one setpoint in each control period of 10 ms.
This one shows whether a policy works only because of MuJoCo's physics. PyBullet moves everything. After each control
period its state is copied into MuJoCo, which only draws the pictures and judges the goal.
"""

from dataclasses import dataclass

import numpy as np

from capgym.errors import InputError
from capgym.hardware import GripperState, Reading, RobotFile
from capgym.hardware.drivers.fingers import EMPTY_WIDTH
from capgym.hardware.plugins import vendor_library
from capgym.robots import mjcf
from capgym.robots.pose import Array
from capgym.robots.robot import CONTROL_PERIOD
from capgym.sim_drivers.bullet_scene import BulletLink, BulletScene
from capgym.sim_drivers.simulated_driver import SimulatedDriver
from capgym.tasks.loader import TaskLike

SUBSTEPS = 5
"""PyBullet takes this many steps in each control period."""
CONTACT_STIFFNESS = 30000.0
"""Contacts of the hand and the fingers have this stiffness in N/m, which stands for the flex of the whole arm."""
CONTACT_DAMPING = 300.0
"""They have this damping, in N·s/m."""
HAND_SPINNING_FRICTION = 0.005
"""This friction of the hand and the fingers resists an object's turning about the axis of the grip."""
HAND_MOUNT_FORCE = 1e4
"""The joint between the arm's last link and the hand is held at 0 with up to this many newtons."""
TOUCHING_GAP = 0.0003
"""A body that rests on another in PyBullet may float this many metres above it. MuJoCo must count that as contact."""
SQUEEZE_POSITION = -0.01
"""To squeeze, each finger is sent to this many metres, which is beyond closed."""
FINGERS_STILL_SPEED = 0.002
"""The fingers have stopped once their gap has changed by less than this many m/s for `FINGERS_STILL_PERIODS`."""
FINGERS_STILL_PERIODS = 5
"""These control periods must come in a row. The fingers then count as stopped until they are next sent somewhere."""


@dataclass
class _Fingers:
    """This is the state of one gripper's motion.

    Attributes:
        links: The two fingers.
        speed: How fast the gap between them changes, in m/s.
        goal_width: The gap that they were last sent to, in metres. At 0 they squeeze.
        still_periods: The number of control periods for which they have stood still.
    """

    links: list[BulletLink]
    speed: float
    goal_width: float
    still_periods: int = FINGERS_STILL_PERIODS

    @property
    def have_stopped(self) -> bool:
        """Return whether the fingers have come to rest since they were last sent somewhere."""
        return self.still_periods >= FINGERS_STILL_PERIODS


class BulletDriver(SimulatedDriver):
    """This driver moves the arm with PyBullet's joint motors, and senses force from PyBullet's contacts."""

    # The versions of these are recorded with a run.
    packages = ("pybullet", "mujoco")

    def __init__(self, file: RobotFile, task: TaskLike | None = None) -> None:
        """Build the task's scene in MuJoCo, copy it into PyBullet, and let PyBullet take over the stepping."""
        pybullet = vendor_library("pybullet", "pybullet")
        super().__init__(file, task)
        # This is set for a scene that brings a ready-made MuJoCo model, and is not built from capgym's shapes.
        if self.world.scene.compiled:
            raise InputError(
                "The pybullet driver cannot build a scene with its own model, such as LIBERO's. Use the driver sim."
            )
        model = self.world.physics.model
        self._data = self.world.physics.data
        self._bullet = BulletScene(pybullet, model, self._data, timestep=CONTROL_PERIOD / SUBSTEPS)

        arms = range(len(self.rig.arms))
        joints = [model.joint(name) for arm in arms for name in mjcf.joint_names(self.rig, arm)]
        self._joint_links = [self._bullet.links[int(joint.bodyid[0])] for joint in joints]
        self._qpos_indices = [joint.qposadr[0] for joint in joints]
        self._qvel_indices = [joint.dofadr[0] for joint in joints]
        self._max_torques = [link.max_torque for mount in self.rig.arms for link in mount.model.links]
        self._hand_bodies = [model.body(mjcf.part_name(arm, "hand")).id for arm in arms]
        self._fingers: dict[int, _Fingers] = {}
        for arm in arms:
            self._set_up_hand(arm)

        self._setpoints = self._data.qpos[self._qpos_indices].copy()
        self._next_setpoints = self._setpoints
        self._wrenches = np.zeros((len(arms), 6))
        # Each of two geoms in contact brings half of the margin.
        model.geom_margin[:] = TOUCHING_GAP / 2
        self.world.physics.engine = self._simulate_period

    def command(self, joints: Array) -> None:
        """Set the joint positions, in radians, to move to during the next control period."""
        self._next_setpoints = joints

    def hold(self, joints: Array) -> None:
        """Make the motors stand at `joints`, with no velocity."""
        self._setpoints = joints
        self._next_setpoints = joints

    def grip(self, arm: int, width: float, force: float) -> None:
        """Begin to move an arm's fingers to `width` metres, with at most `force` newtons. At 0 they squeeze."""
        fingers = self._fingers[arm]
        fingers.goal_width = width
        fingers.still_periods = 0
        finger_position = width / 2 if width else SQUEEZE_POSITION
        for link in fingers.links:
            self._bullet.drive(link, finger_position, force, maxVelocity=fingers.speed / 2)

    def close(self) -> None:
        """End the PyBullet simulation."""
        self._bullet.call("disconnect")

    def _set_up_hand(self, arm: int) -> None:
        """Soften the contacts of an arm's hand. If it has fingers, gear them together and open them."""
        bullet = self._bullet
        model = self.world.physics.model
        hand_link = bullet.links[self._hand_bodies[arm]]
        finger_links = [bullet.links[model.body(name).id] for name in mjcf.finger_joint_names(self.rig, arm)]
        # In MuJoCo the hand is on a sprung sliding joint. Here that is locked, and soft contacts give the flex.
        bullet.drive(hand_link, 0.0, HAND_MOUNT_FORCE)
        for link in (hand_link, *finger_links):
            bullet.call(
                "changeDynamics",
                *link,
                spinningFriction=HAND_SPINNING_FRICTION,
                frictionAnchor=True,
                contactStiffness=CONTACT_STIFFNESS,
                contactDamping=CONTACT_DAMPING,
            )
        gripper = self.rig.arms[arm].model.hand.gripper
        if gripper is None:
            return
        # The gear keeps the two fingers equally far from the middle of the hand.
        first, second = finger_links
        axis = [0, 1, 0]
        origin = [0, 0, 0]
        gear = bullet.call("createConstraint", *first, *second, bullet.pybullet.JOINT_GEAR, axis, origin, origin)
        bullet.call("changeConstraint", gear, gearRatio=-1, erp=0.2, maxForce=1000)
        for link in finger_links:
            bullet.drive(link, gripper.max_width / 2, gripper.max_force)
        self._fingers[arm] = _Fingers(finger_links, gripper.speed, gripper.max_width)

    def _step(self) -> Reading:
        """Simulate one control period, and return what the robot senses after it."""
        # This calls `_simulate_period` in place of MuJoCo's step.
        self.world.physics.tick()
        grippers: list[GripperState | None] = [None] * len(self._hand_bodies)
        for arm, fingers in self._fingers.items():
            grippers[arm] = self._update_fingers(fingers)
        return Reading(
            joints=self._data.qpos[self._qpos_indices],
            velocities=self._data.qvel[self._qvel_indices],
            grippers=grippers,
            fingers_moving=not all(fingers.have_stopped for fingers in self._fingers.values()),
            wrenches=list(self._wrenches.copy()),
        )

    def _simulate_period(self) -> None:
        """Step PyBullet through one control period, while the motors' targets ramp to the next setpoints."""
        velocities = (self._next_setpoints - self._setpoints) / CONTROL_PERIOD
        # The sensed wrenches are the mean over the period's steps. Each is a force, and a torque about the point
        # between the fingertips, in the world frame, which is the first arm's base frame.
        self._wrenches[:] = 0.0
        for step in range(SUBSTEPS):
            targets = self._setpoints + velocities * (CONTROL_PERIOD * step / SUBSTEPS)
            motors = zip(self._joint_links, targets, velocities, self._max_torques, strict=True)
            for link, target, velocity, max_torque in motors:
                self._bullet.drive(link, target, max_torque, targetVelocity=velocity)
            self._bullet.apply_mujoco_forces()
            self._bullet.call("stepSimulation")
            self._wrenches += [self._bullet.contact_wrench(hand) / SUBSTEPS for hand in self._hand_bodies]
        self._setpoints = self._next_setpoints
        self._bullet.copy_state_to_mujoco()

    def _update_fingers(self, fingers: _Fingers) -> GripperState:
        """Measure one gripper after a control period, count how long it has stood still, and return its state."""
        width = 0.0
        speed = 0.0
        for link in fingers.links:
            position, velocity, *_ = self._bullet.call("getJointState", *link)
            width += position
            speed += velocity
        if fingers.have_stopped or abs(speed) < FINGERS_STILL_SPEED:
            fingers.still_periods += 1
        else:
            fingers.still_periods = 0
        # The motors' force cannot tell whether they squeeze: PyBullet's solver leaves it under half of what is asked.
        is_squeezing = fingers.have_stopped and fingers.goal_width == 0
        # The second field says whether the fingers hold something.
        return GripperState(max(width, 0.0), is_squeezing and width > EMPTY_WIDTH)
