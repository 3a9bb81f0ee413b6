"""Objects and arms from users' files."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import ConvexHull

from capgym.errors import InputError, TaskError
from capgym.expert import Expert
from capgym.robots import box
from capgym.robots.arms import arm_named
from capgym.runs import play
from capgym.tasks import FromFile, Lifted, Part, Thing
from tests.support import play_turn, task_of, value

CORNERS = np.array(list(itertools.product((0, 1), repeat=3)), float)


def write_obj(path, *pieces, dent=0.0):
    """Convex pieces, in millimetres. A dent pushes a pyramid into the first one's first face."""
    lines, count = [], 0
    for points in pieces:
        outer = ConvexHull(points)
        faces = [
            f if np.cross(*(points[f[1:]] - points[f[0]])) @ n[:3] > 0 else f[::-1]
            for f, n in zip(outer.simplices, outer.equations, strict=True)
        ]
        if dent:
            points = np.vstack([points, points.mean(axis=0) - outer.equations[0, :3] * dent])
            (a, b, c), *faces = faces
            faces += [(a, b, len(points) - 1), (b, c, len(points) - 1), (c, a, len(points) - 1)]
        lines += [f"v {x} {y} {z}" for x, y, z in points] + [
            f"f {a + count + 1} {b + count + 1} {c + count + 1}" for a, b, c in faces
        ]
        count += len(points)
    path.write_bytes("\r\n".join(lines).encode())
    return path


def lift(thing):
    return task_of(lambda scene, rng: Lifted(scene.add(thing)))


def test_a_mesh_of_convex_pieces_is_an_object_that_the_expert_lifts(make, tmp_path):
    file = write_obj(tmp_path / "mon L.OBJ", CORNERS * (90, 30, 30), CORNERS * (30, 30, 30) + (0, 30.5, 0))
    thing = FromFile("bracket", file, "blue", scale=0.001)
    assert thing.size == pytest.approx((0.09, 0.0605, 0.03), abs=1e-4) and len(thing.shapes) == 2
    env = make(lift(thing), images=True)
    assert play(env, Expert(env), 0).success


def test_an_stl_in_text_and_a_urdf_named_in_capitals_are_read(tmp_path):
    corners = ["0 0 0", "4e-2 0 0", "0 .05 0", "0 0 .06"]
    loops = (
        "".join(f"  vertex {corners[i]}\r\n" for i in face) for face in ((0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3))
    )
    facets = "".join(f"facet normal 0 0 0\r\nouter loop\r\n{loop}endloop\r\nendfacet\r\n" for loop in loops)
    (tmp_path / "wedge.stl").write_text(f"solid wedge\r\n{facets}endsolid")
    write_obj(tmp_path / "brick.obj", CORNERS * (0.04, 0.05, 0.06))
    link = '<link name="a"><collision><geometry><mesh filename="brick.obj"/></geometry></collision></link>'
    (tmp_path / "BRICK.URDF").write_text(f'<robot name="brick">{link}</robot>')
    for name in ("wedge.stl", "BRICK.URDF"):
        assert FromFile("thing", tmp_path / name, "red").size == pytest.approx((0.04, 0.05, 0.06), abs=1e-5)


def test_a_concave_mesh_is_refused_unless_its_hull_will_do(tmp_path):
    file = write_obj(tmp_path / "cup.obj", CORNERS * 40, dent=18)
    with pytest.raises(TaskError, match="concave"):
        FromFile("cup", file, "blue", scale=0.001)
    assert FromFile("cup", file, "blue", scale=0.001, as_hull=True).size == pytest.approx((0.04,) * 3, abs=1e-4)


def test_an_mjcf_object_keeps_its_geoms(make, tmp_path):
    geoms = '<geom type="box" size=".04 .015 .01"/><body pos=".02 0 .02"><geom type="sphere" size=".01"/></body>'
    (file := tmp_path / "toy.xml").write_text(
        f'\ufeff<mujoco><worldbody><body pos="1 2 3"><freejoint/>{geoms}</body></worldbody></mujoco>'
    )
    # A camera cannot tell this from a ball that lies on a bar, so it lists two things.
    tops = value(make(lift(FromFile("toy", file, "red"))), "sorted(o.points[:, 2].max() for o in find_objects())")
    assert tops == pytest.approx([0.02, 0.04], abs=0.002)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("none.stl", None, "No such file"),
        ("bad.xml", "<mujoco><worldbody>", "bad.xml"),
        ("bad.stl", "hello", "bad.stl"),
        ("hinged.xml", '<mujoco><worldbody><body><joint/><geom size="1"/></body></worldbody></mujoco>', "has joints"),
        ("huge.xml", '<mujoco><worldbody><geom size="40"/></worldbody></mujoco>', "size must be"),
    ],
)
def test_a_file_that_cannot_be_an_object_is_named(tmp_path, name, text, message):
    if text:
        (tmp_path / name).write_text(text)
    with pytest.raises(TaskError, match=message):
        FromFile("thing", tmp_path / name, "red")


@pytest.fixture
def urdfs():
    return Path(pytest.importorskip("pybullet_data", reason="needs the extra test-extras (pybullet)").getDataPath())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arm", "hand"),
    [
        ("kuka_iiwa/model.urdf:lbr_iiwa_link_7", "0.08 apart, and squeeze with up to 70 N"),
        ("franka_panda/panda.urdf:panda_hand", "0.08 apart, and squeeze with up to 20 N"),
        ("xarm/xarm6_with_gripper.urdf:link6", "0.089 apart"),
    ],
    ids=["no hand", "sliding fingers", "a linkage"],
)
def test_an_arm_from_a_urdf_stacks_with_its_own_hand_and_does_not_see_itself(make, urdfs, arm, hand):
    env = make(arm=f"{urdfs}/{arm}", images=True)
    assert hand in env.prompt and value(env, "sorted(o.color for o in find_objects())") == ["green", "red"]
    assert all(play(env, Expert(env), seed).success for seed in range(2))


def arm_file(path, fingers, rest=""):
    """Six joints, and a hand that points along its x axis."""
    links = [((0, 0, 0.3), "0 0 1", 0.02), ((0, 0, 0), "0 1 0", 0.4), ((0.4, 0, 0), "0 1 0", 0.2)]
    links += [((0.2, 0, 0), "1 0 0", 0.2), ((0.2, 0, 0), "0 1 0", 0.06), ((0.06, 0, 0), "1 0 0", 0.02)]
    chain = "".join(
        f'<body pos="{x} {y} {z}"><joint axis="{axis}" range="-170 170"/>'
        f'<geom type="capsule" size=".025" fromto="0 0 0 {length} 0 0"/>'
        for (x, y, z), axis, length in links
    )
    hand = f'<body name="hand" pos=".05 0 0"><geom type="box" size=".01 .015 .05"/>{fingers}</body>'
    path.write_text(f"<mujoco><worldbody>{chain}{hand}{'</body>' * 6}</worldbody>{rest}</mujoco>")
    return f"{path}:hand"


def finger(name, side):
    joint = f'<joint name="{name}" type="slide" axis="0 0 1" damping="5" actuatorfrcrange="-45 45"/>'
    return f'<body pos=".04 0 {side * 0.004}">{joint}<geom type="box" size=".03 .008 .004"/></body>'


def test_an_mjcf_hand_opens_as_far_as_its_actuator_drives_it(make, tmp_path):
    rest = '<equality><joint joint1="b" joint2="a" polycoef="0 -1"/></equality>'
    rest += '<actuator><position joint="a" kp="200" ctrlrange="0 .033"/></actuator>'
    env = make(arm=arm_file(tmp_path / "arm.xml", finger("a", 1) + finger("b", -1), rest), images=True)
    assert "0.066 apart, and squeeze with up to 45 N" in env.prompt
    assert play(env, Expert(env), 0).success


def test_a_motor_does_not_drive_a_finger_past_its_limit_and_gives_it_its_force(tmp_path):
    fingers = (finger("a", 1) + finger("b", -1)).replace('name="a"', 'name="a" range="0 .035"')
    rest = '<equality><joint joint1="b" joint2="a" polycoef="0 -1"/></equality>'
    rest += '<actuator><motor joint="a" ctrlrange="-20 20" forcerange="-15 15"/></actuator>'
    gripper = arm_named(
        arm_file(tmp_path / "arm.xml", fingers.replace('"b"', '"b" range="-.035 0"'), rest)
    ).hand.gripper
    assert (gripper.max_width, gripper.max_force) == (0.07, 15)


def test_a_hand_that_is_no_parallel_gripper_is_refused(tmp_path):
    rest = '<actuator><position joint="a" kp="200" ctrlrange="0 .033"/></actuator>'
    with pytest.raises(InputError, match="fewer than two moving fingers"):
        arm_named(arm_file(tmp_path / "arm.xml", finger("a", 1), rest))
    with pytest.raises(InputError, match="do not move alike"):
        arm_named(arm_file(tmp_path / "arm.xml", finger("a", 1) + finger("b", -1), rest))
    with pytest.raises(InputError, match="has no limits"):
        arm_named(arm_file(tmp_path / "arm.xml", finger("a", 1) + finger("b", -1)))


def test_a_wrong_hand_or_arm_is_named(urdfs):
    with pytest.raises(InputError, match='Did you mean "lbr_iiwa_link_7"'):
        arm_named(f"{urdfs}/kuka_iiwa/model.urdf:lbr_iiwa_link7")
    with pytest.raises(InputError, match="there are 2 joints"):
        arm_named(f"{urdfs}/kuka_iiwa/model.urdf:lbr_iiwa_link_2")
    with pytest.raises(InputError, match="the fingers are beside it"):
        arm_named(f"{urdfs}/franka_panda/panda.urdf:panda_grasptarget")
    with pytest.raises(InputError, match="fewer than two moving fingers"):
        arm_named(f"{urdfs}/xarm/xarm6_with_gripper.urdf:link5")
    with pytest.raises(InputError, match="Choose from: panda"):
        arm_named("ur10")


def test_five_joints_reach_the_position_and_say_what_became_of_the_orientation(make):
    env = make(arm="so101")
    assert "5 joints the hand is" in play_turn(env, "result = move_to([0.22, 0.1, 0.16], gripper_down())")
    assert value(env, "[result.status, *result.position]") == [
        "reached",
        *(pytest.approx(x, abs=0.001) for x in (0.22, 0.1, 0.16)),
    ]


def test_a_thing_may_be_given_in_lists_and_a_shape_keeps_its_own_friction(make):
    shapes = [replace(box([0, 0, 0], [0.04] * 3, [1, 0, 0]), friction=0.2)]
    env = make(lift(Thing("toy", [0.04] * 3, "red", shapes, [Part("handle", [0, 0, 0], [0.01] * 3)])))
    model = env.world.physics.model
    assert model.geom_friction[model.body("thing/toy").geomadr[0], 0] == 0.2
    with pytest.raises(InputError, match="COLORS"):
        box((0, 0, 0), (1, 1, 1), "red")
