"""An arm's base frame and its flange."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capgym.errors import InputError
from capgym.expert import Expert
from capgym.robots.arms import UR5E
from capgym.runs import play
from tests.robots.arm_files import FLANGE, GRIPPER_LENGTH, joint, link, load, mjcf, pendant, tool_pose, ur_mjcf, urdf

SITE = '<site name="{}" pos="{}" zaxis="{}"/>'
TIP = '<body name="tool" pos=".04 0 0" zaxis="1 0 0"/>'
ANGLES = (0.3, -1, 0.7, 2, -0.4, 1)


def assert_mounted(arm, flange=FLANGE, outwards=(1, 0, 0)):
    pose = tool_pose(arm)
    assert pose.rotation[:, 2] == pytest.approx(outwards, abs=1e-6)
    assert pose.position == pytest.approx(flange + GRIPPER_LENGTH * np.array(outwards), abs=1e-6)


@given(st.lists(st.floats(-2 * np.pi, 2 * np.pi), min_size=6, max_size=6))
def test_the_ur5es_flange_is_where_the_pendant_says(joints):
    pose, flange = tool_pose(UR5E, joints), pendant(joints)
    assert pose.position == pytest.approx((flange @ [0, 0, GRIPPER_LENGTH, 1])[:3], abs=1e-6)
    assert pose.rotation == pytest.approx(flange[:3, :3] * (-1, -1, 1), abs=1e-6)


def test_the_ur5e_faces_the_table_at_home():
    assert pendant(UR5E.home)[0, 3] > 0.4 and abs(pendant(UR5E.home)[1, 3]) < 0.05


@pytest.mark.parametrize("base", ["", 'quat="0 0 0 -1"', 'pos="1 2 .7" euler="0 0 50"'])
@pytest.mark.parametrize("frame", ["mount", "wrist_3"])
def test_a_ur_arm_from_a_file_agrees_with_the_pendant_too(tmp_path, base, frame):
    arm = load(tmp_path, ur_mjcf(base), frame)
    pose, flange = tool_pose(arm, ANGLES), pendant(ANGLES)
    assert pose.position == pytest.approx((flange @ [0, 0, GRIPPER_LENGTH, 1])[:3], abs=1e-6)
    assert pose.rotation[:, 2] == pytest.approx(flange[:3, 2], abs=1e-6) and arm.reach[1] > 0.75


def test_an_arm_that_is_placed_in_a_scene_and_ends_in_a_site_stacks(make, tmp_path):
    (tmp_path / "cell.xml").write_text(ur_mjcf('pos="-.5 .5 .8" euler="0 0 90"'))
    env = make(arm=f"{tmp_path}/cell.xml:mount", images=True)
    assert play(env, Expert(env), 0).success


def test_a_site_is_a_flange_even_on_a_bent_bracket(tmp_path):
    arm = load(tmp_path, mjcf(SITE.format("bent", ".06 0 0", "4 0 3")), "bent")
    assert_mounted(arm, FLANGE + np.array((0.02, 0, 0)), (0.8, 0, 0.6))


def test_a_body_gets_its_gripper_on_its_own_flange_site(tmp_path):
    sites = SITE.format("camera", ".1 0 0", "1 0 0") + SITE.format("attachment_site", ".05 0 0", "1 0 0")
    assert_mounted(load(tmp_path, mjcf(sites), "l6"), FLANGE + np.array((0.01, 0, 0)))


def test_a_body_whose_z_is_sideways_gets_its_gripper_along_the_last_joint(tmp_path):
    assert_mounted(load(tmp_path, mjcf(), "l6"))
    ros = link("flange") + joint("to_flange", "fixed", "l6", "flange", ".04 0 0")
    assert_mounted(load(tmp_path, urdf(more=ros), "flange"))
    assert_mounted(load(tmp_path, mjcf(TIP.replace("1 0 0", "-1 0 0"))))


def test_a_gripper_is_not_buried_in_a_long_last_link(tmp_path):
    text = mjcf('<geom type="box" size=".02 .02 .05" pos="0 0 .05"/>')
    text = text.replace('pos=".06 0 0"><joint name="j6" axis="1 0 0"', 'pos=".06 0 0" zaxis="1 0 0"><joint name="j6"')
    assert_mounted(
        load(tmp_path, text.replace('size="0.02 .02 .02" pos="0.02 0 0"', 'size=".02 .02 .02"'), "l6"), (0.96, 0, 0.3)
    )


@pytest.mark.parametrize(
    ("tip", "frame", "message"),
    [
        (TIP + SITE.format("side", ".04 0 0", "0 0 1"), "side", 'the site "side" does not point out.*would do: "tool"'),
        (SITE.format("back", ".04 0 0", "-1 0 0"), "back", "does not point out.*Add a site"),
        (TIP + '<geom size=".02" pos=".02 .05 0"/>', "l6", 'the z axis of "l6" does not point out.*would do: "tool"'),
        (
            SITE.format("flange_a", ".04 0 0", "1 0 0") + SITE.format("flange_b", ".09 0 0", "1 0 0"),
            "l6",
            'more than one flange.*"flange_a", "flange_b"',
        ),
        (SITE.format("attachment_site", ".04 0 0", "1 0 0"), "attachment", 'Did you mean "attachment_site"'),
    ],
)
def test_a_flange_that_is_in_doubt_is_refused_with_those_that_would_do(tmp_path, tip, frame, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, mjcf(tip), frame)


PEDESTAL = '<body name="stand" pos=".2 0 0" euler="0 0 1"><geom type="box" size=".4 .4 .35" pos="0 0 .35"/>{}</body>'
ON_WORLD = link("world") + joint("bolt", "fixed", "world", "foot", "1 -2 .8", "0 0 2")
HOUSED = link("my_base_link") + joint("inner", "fixed", "my_base_link", "foot", "0 0 .1")
HOUSED += link("world") + joint("bolt", "fixed", "world", "my_base_link", "1 -2 .8", "0 0 2")


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        mjcf(TIP, base='pos="-.469 .5 0"'),
        mjcf(TIP, base='euler="0 0 3.1416"'),
        mjcf(TIP, base='pos="0 0 2" euler="3.1416 0 0"'),
        mjcf(TIP, base='pos="0 .1 .7"', around=PEDESTAL),
        mjcf(TIP, around='<frame pos="1 1 1" euler="0 0 1">{}</frame>'),
        urdf(more=ON_WORLD),
    ],
    ids=["shifted", "turned", "hanging", "on a pedestal", "in a frame", "on a world link"],
)
def test_an_arm_is_the_same_wherever_its_file_places_it(tmp_path, text):
    arm, plain = load(tmp_path, text), load(tmp_path, mjcf(TIP))
    assert_mounted(arm)
    assert tool_pose(arm, ANGLES).distance(tool_pose(plain, ANGLES)) < 1e-6
    (base,) = arm.base
    assert base.position == pytest.approx((0, 0, 0.05), abs=1e-6)


def test_a_link_that_is_named_as_the_base_is_the_base(tmp_path):
    assert_mounted(load(tmp_path, urdf(more=HOUSED)), FLANGE + np.array((0, 0, 0.1)))


def test_a_base_that_was_drawn_on_its_side_stands_as_its_file_stands_it(tmp_path):
    text = urdf(more=link("world") + joint("bolt", "fixed", "world", "foot", "1 2 3", f"{np.pi / 2} 0 0"))
    assert_mounted(load(tmp_path, text.replace('xyz="0 0 .3" rpy="0 0 0"', f'xyz="0 .3 0" rpy="{-np.pi / 2} 0 0"')))
