"""This module copies a MuJoCo scene into PyBullet, and copies PyBullet's state back after it has been simulated.

PyBullet names a rigid part by two numbers: a body, which is a whole tree of links, and the link's index in that body.
So one MuJoCo body is one PyBullet link. PyBullet's quaternions have w last, and MuJoCo's have it first.

A MuJoCo body may have at most one joint: a free joint at the root of a tree, and a hinge or a slide anywhere else.
"""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import mujoco
import numpy as np

from capgym.robots.pose import Array, Pose
from capgym.sim_drivers.urdf import write_urdf

SOLVER_ITERATIONS = 60
POSITION_GAIN = 0.3
"""A position motor corrects this fraction of its error in each step."""
ROLLING_FRICTION = 0.001
"""A body that has rolling and spinning friction in MuJoCo gets this coefficient for both."""
BASE_LINK = -1
"""This is the index of the link at the root of a body."""
FIXTURE_PREFIX = "moving/"
"""The MuJoCo name of a fixture's moving part, such as a drawer or a door, begins with this."""

# PyBullet returns plain tuples. This is a field of the result of getJointInfo.
_LINK_NAME = 12
# These are fields of a contact from getContactPoints. Each is for the body that was asked about.
_LINK_INDEX = 3
_POSITION = 5
_NORMAL = 7
_NORMAL_FORCE = 9
_FRICTION_FORCE_1 = 10
_FRICTION_DIRECTION_1 = 11
_FRICTION_FORCE_2 = 12
_FRICTION_DIRECTION_2 = 13


class BulletLink(NamedTuple):
    """These two numbers name a link in PyBullet, and also the joint that attaches it to its parent."""

    body_id: int
    link_index: int


class BulletScene:
    """This is a PyBullet simulation of every tree of bodies in a MuJoCo model that can collide.

    Attributes:
        pybullet: The `pybullet` module.
        links: The PyBullet link for each MuJoCo body's id.
    """

    def __init__(self, pybullet: Any, model: mujoco.MjModel, data: mujoco.MjData, timestep: float) -> None:
        """Start a PyBullet simulation with steps of `timestep` seconds, and load the scene as `data` has it."""
        self.pybullet = pybullet
        self._model = model
        self._data = data
        self._client = pybullet.connect(pybullet.DIRECT)
        self.call("setGravity", *model.opt.gravity)
        self.call("setPhysicsEngineParameter", timestep, numSolverIterations=SOLVER_ITERATIONS)
        self.links: dict[int, BulletLink] = {}
        colliding_bodies = model.geom_bodyid[model.geom_contype > 0]
        with tempfile.TemporaryDirectory() as folder:
            for root in np.unique(model.body_rootid[colliding_bodies]).tolist():
                self._load_tree(root, write_urdf(model, root, Path(folder)))

    def call(self, function_name: str, *arguments: Any, **options: Any) -> Any:
        """Call one of PyBullet's functions on this simulation."""
        return getattr(self.pybullet, function_name)(*arguments, **options, physicsClientId=self._client)

    def drive(self, link: BulletLink, position: float, max_force: float, **options: float) -> None:
        """Set the motor of a link's joint to go to `position`. The `options` are those of setJointMotorControl2."""
        mode = self.pybullet.POSITION_CONTROL
        self.call(
            "setJointMotorControl2", *link, mode, position, force=max_force, positionGain=POSITION_GAIN, **options
        )

    def apply_mujoco_forces(self) -> None:
        """Apply, for one step, the forces that PyBullet does not model.

        They are the task's pushes on objects, which are in `xfrc_applied` (whose torques are ignored), and the
        counterweight, spring and damper of each fixture, which is a piece of furniture with a moving part.
        """
        model = self._model
        data = self._data
        for body, link in self.links.items():
            is_fixture = link.link_index != BASE_LINK and model.body(body).name.startswith(FIXTURE_PREFIX)
            force = data.xfrc_applied[body, :3]
            if is_fixture:
                # The counterweight cancels gravity on the moving part.
                force = force - model.body_mass[body] * model.opt.gravity
            if force.any():
                self.call("applyExternalForce", *link, force, data.xipos[body], self.pybullet.WORLD_FRAME)
            if is_fixture:
                passive_force = data.joint(model.body_jntadr[body]).qfrc_passive[0]
                if passive_force:
                    self.call("setJointMotorControl2", *link, self.pybullet.TORQUE_CONTROL, force=passive_force)

    def contact_wrench(self, hand_body: int) -> Array:
        """Return what a wrist sensor would read: the total force and torque of all contacts on a hand and its fingers.

        It is in the world frame, and about the origin of the MuJoCo body `hand_body`.
        """
        hand = self.links[hand_body]
        origin = self._data.xpos[hand_body]
        wrench = np.zeros(6)
        for contact in self.call("getContactPoints", hand.body_id):
            # The links after the hand are its fingers.
            if contact[_LINK_INDEX] < hand.link_index or not contact[_NORMAL_FORCE]:
                continue
            magnitudes = np.array((contact[_NORMAL_FORCE], contact[_FRICTION_FORCE_1], contact[_FRICTION_FORCE_2]))
            directions = (contact[_NORMAL], contact[_FRICTION_DIRECTION_1], contact[_FRICTION_DIRECTION_2])
            fx, fy, fz = (magnitudes @ directions).tolist()
            x, y, z = (contact[_POSITION] - origin).tolist()
            # The cross product is written out, since np.cross is slow and this runs for every contact in every step.
            wrench += (fx, fy, fz, y * fz - z * fy, z * fx - x * fz, x * fy - y * fx)
        return wrench

    def copy_state_to_mujoco(self) -> None:
        """Write every joint's position and velocity into MuJoCo's data, and update all that follows from them."""
        for body, link in self.links.items():
            joint_id = self._model.body_jntadr[body]
            if joint_id < 0:
                continue
            joint = self._data.joint(joint_id)
            if link.link_index == BASE_LINK:
                joint.qpos, joint.qvel = self._free_joint_state(body, link.body_id)
            else:
                joint.qpos, joint.qvel = self.call("getJointState", *link)[:2]
        mujoco.mj_forward(self._model, self._data)

    def _free_joint_state(self, body: int, body_id: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Return MuJoCo's `qpos` and `qvel` for the loose object that is `body` there, and `body_id` in PyBullet."""
        # PyBullet gives the pose of a body's inertial frame, and MuJoCo needs that of the body's origin.
        position, quaternion = self.call("getBasePositionAndOrientation", body_id)
        inertial_in_body = Pose.of(self._model.body_ipos[body], self._model.body_iquat[body])
        pose = Pose.of(position, np.roll(quaternion, 1)) @ inertial_in_body.inverse()
        velocity, angular_velocity = self.call("getBaseVelocity", body_id)
        # MuJoCo has the angular velocity in the body's frame. The linear one stays that of the centre of mass.
        angular_velocity_in_body = angular_velocity @ pose.rotation
        return (*pose.position, *pose.quaternion), (*velocity, *angular_velocity_in_body)

    def _load_tree(self, root: int, urdf_file: Path) -> None:
        """Load the tree of MuJoCo bodies under `root` from its URDF file, as one PyBullet body."""
        position = self._data.xpos[root]
        quaternion = np.roll(self._data.xquat[root], -1)
        is_fixed = not self._model.body_jntnum[root]
        flags = self.pybullet.URDF_USE_INERTIA_FROM_FILE | self.pybullet.URDF_USE_IMPLICIT_CYLINDER
        body_id = self.call("loadURDF", str(urdf_file), position, quaternion, useFixedBase=is_fixed, flags=flags)
        bodies = [root]
        for link_index in range(self.call("getNumJoints", body_id)):
            # The URDF file names each link by its MuJoCo body's id.
            bodies.append(int(self.call("getJointInfo", body_id, link_index)[_LINK_NAME]))
        for link_index, body in enumerate(bodies, BASE_LINK):
            # The count starts at -1, so the root gets the index of the base link.
            self.links[body] = BulletLink(body_id, link_index)
            self._copy_friction(body)
            if link_index != BASE_LINK:
                self._copy_joint(body)

    def _copy_friction(self, body: int) -> None:
        """Give a body's link the friction of its roughest geom, and switch off PyBullet's default damping."""
        link = self.links[body]
        is_its_geom = self._model.geom_bodyid == body
        # PyBullet multiplies the frictions of two surfaces, and capgym's scenes take their geometric mean.
        friction = np.sqrt(self._model.geom_friction[is_its_geom, 0].max(initial=0.0))
        self.call("changeDynamics", *link, lateralFriction=friction, linearDamping=0, angularDamping=0)
        # In MuJoCo, a contact of six dimensions resists rolling and spinning too.
        if (self._model.geom_condim[is_its_geom] == 6).any():
            self.call("changeDynamics", *link, rollingFriction=ROLLING_FRICTION, spinningFriction=ROLLING_FRICTION)

    def _copy_joint(self, body: int) -> None:
        """Give a body's joint, if it has one, its position and its dry friction."""
        model = self._model
        joint_id = model.body_jntadr[body]
        if joint_id < 0:
            return
        link = self.links[body]
        self.call("resetJointState", *link, self._data.qpos[model.jnt_qposadr[joint_id]])
        # A motor that aims at zero velocity with a limited force acts as dry friction.
        friction = model.dof_frictionloss[model.jnt_dofadr[joint_id]]
        self.call("setJointMotorControl2", *link, self.pybullet.VELOCITY_CONTROL, force=friction)
