"""A still copy of the scene's solids, in which poses of the hand, the arm and one thing are tried."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

import mujoco
import numpy as np

from capgym.robots import mjcf
from capgym.robots.pose import Array, Pose
from capgym.robots.rig import Rig
from capgym.tasks.scene import TABLE
from capgym.tasks.state import PrivilegedState, ThingState
from capgym.tasks.thing import Thing

FAR = 0.01
"""Metres. A wider gap is given as this."""
FALL_STEPS, FALL_STEP = 110, 0.004
_SCENE, _ARM, _HAND, _SUBJECT = 0, 1, 2, 3


class Trial:
    """The `subject` is the thing that is to be moved, or the fixture whose moving part is. Gaps are in metres, and
    negative for an overlap."""

    def __init__(self, rig: Rig, state: PrivilegedState, subject: ThingState) -> None:
        model, self._roles = _compile(rig, tuple(true.thing for true in state.things.values()), subject.thing)
        self._model = model = copy.copy(model)
        self._data, self._pair, self._state = mujoco.MjData(model), (-1, -1), state
        self._arm_joints = len(rig.home)
        for true in state.things.values():
            self._put(true)

    def hand_to_scene(self, hand: Pose, width: float) -> float:
        self._set_hand(hand, width)
        return self._gap(_HAND, _SCENE)

    def hand_to_subject(self, hand: Pose, width: float, subject: Pose) -> float:
        self._set_hand(hand, width)
        self._set_subject(subject)
        return self._gap(_HAND, _SUBJECT)

    def subject_to_scene(self, subject: Pose) -> float:
        self._set_subject(subject)
        return self._gap(_SUBJECT, _SCENE)

    def arm_to_scene(self, joints: Array, width: float) -> float:
        self._set_arm(joints, width)
        return self._gap(_ARM, _SCENE)

    def arm_to_subject(self, joints: Array, width: float, subject: Pose) -> float:
        self._set_arm(joints, width)
        self._set_subject(subject)
        return self._gap(_ARM, _SUBJECT)

    def let_fall(self, subject: Pose) -> tuple[Pose, frozenset[str]]:
        """Where it ends, and what it then touches."""
        model, data = self._model, self._data
        self._set_subject(subject)
        self._select(_SUBJECT, _SCENE)
        model.geom_margin[:], data.qvel[:] = 0.0, 0.0
        mujoco.mj_step(model, data, FALL_STEPS)
        model.geom_margin[:] = FAR / 2
        bodies = np.unique(model.geom_bodyid[data.contact.geom]).tolist()
        return Pose.of(data.qpos[-7:-4], data.qpos[-4:]), frozenset(
            model.body(b).name.partition(":")[2] for b in bodies
        )

    @contextmanager
    def imagining(self, changed: ThingState) -> Iterator[None]:
        self._put(changed)
        try:
            yield
        finally:
            self._put(self._state[changed.thing])

    def _put(self, true: ThingState) -> None:
        for kind, pose in (("whole", true.pose), ("moving", true.moving_pose)):
            if (body := mujoco.mj_name2id(self._model, mujoco.mjtObj.mjOBJ_BODY, f"{kind}:{true.thing.name}")) >= 0:
                mocap = self._model.body_mocapid[body]
                self._data.mocap_pos[mocap], self._data.mocap_quat[mocap] = pose.position, pose.quaternion

    # The positions are the arm's joints and fingers, the lone hand's pose and fingers, and the subject's pose.
    def _set_arm(self, joints: Array, width: float) -> None:
        count, qpos = self._arm_joints, self._data.qpos
        qpos[:count], qpos[count : count + 2] = joints, width / 2

    def _set_hand(self, hand: Pose, width: float) -> None:
        qpos = self._data.qpos
        qpos[-16:-13], qpos[-13:-9], qpos[-9:-7] = hand.position, hand.quaternion, width / 2

    def _set_subject(self, subject: Pose) -> None:
        self._data.qpos[-7:-4], self._data.qpos[-4:] = subject.position, subject.quaternion

    def _select(self, one: int, other: int) -> None:
        if self._pair != (one, other):
            self._pair, model, roles = (one, other), self._model, self._roles
            model.body_contype[:], model.body_conaffinity[:] = roles == one, roles == other
            model.geom_contype[:] = model.body_contype[model.geom_bodyid]
            model.geom_conaffinity[:] = model.body_conaffinity[model.geom_bodyid]

    def _gap(self, one: int, other: int) -> float:
        self._select(one, other)
        mujoco.mj_kinematics(self._model, self._data)
        mujoco.mj_collision(self._model, self._data)
        return min(float(self._data.contact.dist.min()), FAR) if self._data.ncon else FAR


@lru_cache(maxsize=4)
def _compile(rig: Rig, things: tuple[Thing, ...], subject: Thing) -> tuple[mujoco.MjModel, Array]:
    """With each body's role."""
    spec, hand = mjcf.new_spec(), rig.arms[0].model.hand
    assert hand.gripper is not None
    spec.memory, spec.option.timestep = 16 << 20, FALL_STEP
    spec.default.geom.margin, spec.default.geom.solref = FAR / 2, (2 * FALL_STEP, 1.0)
    mjcf.add_arm(spec, 0, rig.arms[0])
    (lone := spec.worldbody.add_body(name="hand", gravcomp=1.0)).add_freejoint()
    mjcf.add_shapes(spec, lone, hand.shapes, hand.mass)
    for finger in mjcf.add_fingers(lone, 1, hand.gripper):
        mjcf.add_shapes(spec, finger, hand.gripper.finger, hand.gripper.finger_mass)
    (free := spec.worldbody.add_body(name="subject")).add_freejoint()
    mjcf.add_shapes(spec, free, [s for s in (subject.joint or subject).shapes if s.solid], 0.1)

    table = spec.worldbody.add_body(name=f"fixed:{TABLE}", pos=(0, 0, rig.workspace.table or 0.0))
    table.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    for thing in things:
        # A fixture with several joints is a thing for each, and one more that stands for the housing alone.
        has_housing = any(not other.joint and other.shapes == thing.shapes for other in things)
        whole = () if (thing.joint and has_housing) or (thing == subject and not thing.joint) else thing.shapes
        for kind, shapes in (
            ("whole", whole),
            ("moving", thing.joint.shapes if thing.joint and thing != subject else ()),
        ):
            body = spec.worldbody.add_body(name=f"{kind}:{thing.name}", mocap=True)
            mjcf.add_shapes(spec, body, [shape for shape in shapes if shape.solid])
    model = spec.compile()
    roots = {mjcf.part_name(0, "base"): _ARM, "hand": _HAND, "subject": _SUBJECT}
    return model, np.array([roots.get(model.body(root).name, _SCENE) for root in model.body_rootid])
