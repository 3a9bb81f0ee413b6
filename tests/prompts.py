"""Checking a prompt's statements against the simulation that it describes."""

import inspect
import json
import re

import mujoco
import numpy as np
import pytest

from capgym.robots import Pose
from capgym.robots.kinematics import Kinematics

NUMBER = r"(-?\d+(?:\.\d+)?)"
AXES = {"+x": [1, 0, 0], "-x": [-1, 0, 0], "+y": [0, 1, 0], "-y": [0, -1, 0]}
DIRECTION = r"([+-][xy]|\[.*?\])"
DOWN = (0, 0, 1, 0)


def figures(prompt, sentence):
    """The numbers that stand for each # of a sentence, which the prompt must have."""
    found = re.search(re.escape(sentence).replace(r"\#", NUMBER), prompt)
    assert found, f"the prompt does not say: {sentence}"
    return [float(number) for number in found.groups()]


def direction(prompt, words):
    found = re.search(f"{words} {DIRECTION}", prompt)
    assert found, f"the prompt does not say: {words}"
    return np.array(AXES.get(found[1]) or json.loads(found[1]))


def check_prompt(env):
    for check in (check_table, check_cameras, check_hand, check_reach, check_names):
        check(env)


def check_table(env):
    """Both where the depth camera sees it, and where things rest on it."""
    world, (height,) = env.world, figures(env.prompt, "The table's top is z = #.")
    model, data, frame = world.physics.model, world.physics.data, world.robot.capture("front")
    rays = frame.intrinsics.rays(*np.mgrid[4 : frame.intrinsics.height : 8, 4 : frame.intrinsics.width : 8][::-1])
    points = frame.pose.apply((rays * frame.depth[4::8, 4::8, None]).reshape(-1, 3))
    levels, counts = np.unique(points[abs(points[:, 2] - height) < 0.03, 2].round(3), return_counts=True)
    assert levels[counts.argmax()] == pytest.approx(height, abs=0.0011)
    on_table = (model.body_rootid[model.geom_bodyid[data.contact.geom]] == model.body("table").id).any(axis=1)
    assert data.contact.pos[on_table, 2] == pytest.approx(height, abs=0.001)


def check_cameras(env):
    frame = env.world.robot.capture("front")
    assert figures(env.prompt, '"front" (fixed at [#, #, #]') == pytest.approx(frame.pose.position, abs=0.001)
    assert figures(env.prompt, "in images of # x #") == list(frame.depth.shape)
    middle = frame.pose.apply(np.array([0, 0, 0.7]))
    for words, axis, sign in (("left is", 0, -1), ("right is", 0, 1), ("low in that picture, towards", 1, 1)):
        here, there = frame.project(np.array([middle, middle + 0.01 * direction(env.prompt, words)]))
        shift = (there - here)[:2]
        assert sign * shift[axis] > 0.95 * np.linalg.norm(shift)


def solid_points(world, body):
    """The corners of a part of the first hand, in the tool's frame."""
    model, data, points = world.physics.model, world.physics.data, []
    tool, first = data.site("arm0/tool"), model.body(f"arm0/{body}").id
    is_solid = (model.geom_contype | model.geom_conaffinity) > 0
    is_part = (model.body_weldid[model.geom_bodyid] == model.body_weldid[first]) & (model.geom_bodyid >= first)
    for geom in np.flatnonzero(is_solid & is_part):
        own = (np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1) * model.geom_aabb[geom, 3:]
        if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
            mesh = model.geom_dataid[geom]
            own = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        points.append(own @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom])
    return (np.vstack(points) - tool.xpos) @ tool.xmat.reshape(3, 3)


def check_hand(env):
    world, palm = env.world, solid_points(env.world, "hand")
    if "It has a wiper" in env.prompt:
        pad = palm[palm[:, 2] > -0.001]
        assert figures(env.prompt, "# along x by # along y") == pytest.approx(np.ptp(pad[:, :2], axis=0), abs=0.001)
        assert "between its fingertips" not in env.prompt.partition("# The robot")[0]
        return
    gap, force = figures(env.prompt, "fingers start open, # apart, and squeeze with up to # N")
    assert [hand.width for hand in world.start.hands] == pytest.approx([gap] * len(world.start.hands), abs=0.0005)
    assert world.physics.model.actuator("arm0/gripper").forcerange[1] == force
    tips, wide, _, behind = figures(
        env.prompt, "tips reach # past the hand's position, and the palm, # wide and # thick, is # behind"
    )
    assert solid_points(world, "left_finger")[:, 2].max() == pytest.approx(tips, abs=0.0005)
    assert (2 * abs(palm[:, 1]).max(), -palm[:, 2].max()) == pytest.approx((wide, behind), abs=0.0015)
    if "housing" in env.prompt:
        # At gripper_down() the tool's x axis points along -x.
        assert figures(env.prompt, "housing sticks out #") == pytest.approx([-palm[:, 0].min()], abs=0.005)


def check_reach(env):
    rig = env.world.scene.rig
    near, far = figures(env.prompt, "it reaches from about # to # from its base")
    kinematics, joints = Kinematics(rig), rig.home
    # To one side, where a second arm is not in the way.
    for radius in np.linspace(far, near + 0.01, 8):
        target = Pose.of((radius * np.cos(0.4), radius * np.sin(0.4), rig.workspace.table + 0.02), DOWN)
        joints = kinematics.solve(0, target, joints, 200)
        assert (
            joints is not None
            and not kinematics.self_collision(joints)
            and not rig.workspace.distance_outside(target.position)
        )
        assert kinematics.pose(0, joints).angle(target) < 0.05


def check_names(env):
    """Each function that the conventions and the robot's description speak of is there to call."""
    described = (
        env.prompt.partition("# Conventions")[2].partition("\n\n# Perception")[0].partition("\n\n# Functions")[0]
    )
    assert set(re.findall(r"(\w+)\(", described)) <= set(env.primitive_names)


def shown_signatures(prompt):
    """Each function of the manual, with its signature as the manual shows it."""
    for name, parameters in re.findall(r"^(\w+)\((.*)\)\n    \w", prompt, re.MULTILINE):
        yield name, inspect.signature(eval(f"lambda {parameters}: None"))
