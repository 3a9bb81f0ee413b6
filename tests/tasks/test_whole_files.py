"""All of a file reaches the simulator: every piece of a mesh, and the mass, inertia and friction."""

import itertools
import math
import struct

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from capgym.errors import TaskError
from capgym.robots.arms import arm_named
from capgym.robots.shapes import hull
from capgym.tasks import Bowl, FromFile, Thing
from tests.support import task_of
from tests.tasks.test_files import arm_file, finger

SIDE = 0.02
CUBE = np.array(list(itertools.product((0, SIDE), repeat=3)))
QUADS = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
TRIANGLES = QUADS[:, [(0, 1, 2), (0, 2, 3)]].reshape(-1, 3)
CROSS = [CUBE + np.array([x, y, 0]) * SIDE for x, y in ((1, 1), (0, 1), (2, 1), (1, 0), (1, 2))]
"""Five cubes that share faces, edges and vertices."""
WOOD = 700 * SIDE**3


def lines(keyword, rows, after=""):
    return "".join(f"{keyword} {' '.join(f'{value}{after}' for value in row)}\n" for row in rows)


def obj(heading, faces=TRIANGLES, after="", relative=False):
    return "".join(
        heading.format(n) + lines("v", cube) + lines("f", faces + (-8 if relative else 8 * n + 1), after)
        for n, cube in enumerate(CROSS)
    ).encode()


def obj_with_shared_vertices():
    vertices, indices = np.unique(np.concatenate(CROSS), axis=0, return_inverse=True)
    groups = (f"g part\n{lines('f', own[TRIANGLES] + 1)}" for own in indices.reshape(-1, 8))
    return (lines("v", vertices) + "".join(groups)).encode()


def text_stl():
    facet = "facet normal 0 0 0\nouter loop\n{}endloop\nendfacet\n"
    solids = ("".join(facet.format(lines("vertex", each)) for each in cube[TRIANGLES]) for cube in CROSS)
    return "".join(f"solid a solid\n{each}endsolid a solid\n" for each in solids).encode()


def binary_stl():
    facets = [struct.pack("<12fH", 0, 0, 0, *each.ravel(), 0) for cube in CROSS for each in cube[TRIANGLES]]
    return b"solid".ljust(80) + struct.pack("<I", len(facets)) + b"".join(facets)


MESHES = {
    "objects.obj": obj("o piece{}\n"),
    "unnamed.obj": obj(""),
    "materials.obj": b"mtllib lost.mtl\nvt 0 0\nvn 0 0 1\n" + obj("o a\nusemtl paint{}\n", after="/1/1"),
    "quads.obj": obj("g piece{}\n", QUADS),
    "relative.obj": obj("o piece{}\n", relative=True),
    "typed.obj": obj("o caf\xe9 {}\n").replace(b"\n", b" # \xe9\r\n  ").replace(b"v ", b"v\t"),
    "shared.obj": obj_with_shared_vertices(),
    "solids.stl": text_stl(),
    "binary.stl": binary_stl(),
}
MESH_GEOM = '<body name="b"><geom type="mesh" mesh="m" {}/></body>'
NAMING = {
    "a.urdf": '<robot name="r"><link name="a"><collision><geometry><mesh filename="parts/m.obj"/></geometry>'
    "</collision></link></robot>",
    "a.xml": '<mujoco><compiler meshdir="parts"/><asset><mesh file="m.obj"/></asset>'
    f"<worldbody>{MESH_GEOM.format('')}</worldbody></mujoco>",
    "including.xml": '<mujoco><include file="parts/inner.xml"/></mujoco>',
    "attaching.xml": '<mujoco><asset><model name="p" file="parts/inner.xml"/></asset>'
    '<worldbody><body><attach model="p" body="b" prefix="p/"/></body></worldbody></mujoco>',
}


def assert_is_the_cross(thing):
    assert thing.size == pytest.approx((3 * SIDE, 3 * SIDE, SIDE), abs=1e-6)
    assert [shape.volume for shape in thing.shapes] == pytest.approx([SIDE**3] * 5, rel=1e-4)
    assert thing.mass == pytest.approx(5 * WOOD, rel=1e-4)


@pytest.mark.parametrize("name", MESHES)
def test_every_piece_of_a_mesh_is_read_and_pieces_that_touch_stay_apart(tmp_path, name):
    (tmp_path / name).write_bytes(MESHES[name])
    assert_is_the_cross(FromFile("cross", tmp_path / name, "red"))


@pytest.mark.parametrize("name", NAMING)
def test_so_is_a_mesh_that_a_urdf_or_mjcf_names(tmp_path, name):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts/m.obj").write_bytes(MESHES["objects.obj"])
    (tmp_path / "parts/inner.xml").write_text(NAMING["a.xml"].replace('<compiler meshdir="parts"/>', ""))
    (tmp_path / name).write_text(NAMING[name])
    assert_is_the_cross(FromFile("cross", tmp_path / name, "red"))


def test_one_solid_whose_faces_are_in_several_objects_is_one_piece(tmp_path):
    sides = (
        f"o side\nusemtl m{n}\n{lines('v', CUBE[quad])}{lines('f', [4 * n + np.arange(1, 5)])}"
        for n, quad in enumerate(QUADS)
    )
    (tmp_path / "die.obj").write_text("".join(sides))
    thing = FromFile("die", tmp_path / "die.obj", "red")
    assert len(thing.shapes) == 1 and thing.mass == pytest.approx(WOOD, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("cut.stl", text_stl()[:-60], "cut short"),
        ("cut-binary.stl", binary_stl()[:-60], "no valid mesh"),
        ("beyond.obj", obj("") + b"f 1 2 99\n", "no valid mesh"),
        ("nan.obj", obj("").replace(b"0.06", b"nan"), "finite"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_mesh_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TaskError, match=message):
        FromFile("thing", tmp_path / name, "red")


def tensor(model, body):
    axes = Rotation.from_quat(model.body_iquat[body], scalar_first=True).as_matrix()
    return axes @ np.diag(model.body_inertia[body]) @ axes.T


@pytest.fixture
def simulated(make, tmp_path):
    """The mass, centre of mass, inertia tensor and geoms' frictions of the body that a file's text becomes."""

    def simulated(text, **material):
        file = tmp_path / ("thing.urdf" if "<robot" in text else "thing.xml")
        file.write_text(text)
        thing = FromFile("thing", file, "red", **material)
        model = make(task_of(lambda scene, rng: scene.add(thing))).world.physics.model
        body = model.body("thing/thing")
        return body.mass[0], body.ipos, tensor(model, body.id), model.geom_friction[model.geom_bodyid == body.id]

    return simulated


TWO_BODIES = """<mujoco><worldbody><body name="a"><freejoint/>
  <inertial pos=".02 .005 0" mass="1.5" euler="10 20 30" diaginertia=".001 .0015 .002"/>
  <geom type="box" size=".05 .03 .02" friction=".2 .02 .003"/>
  <body pos="-.02 0 .005" euler="0 40 0"><geom type="capsule" size=".005 .01" density="8000" friction="1.4"/></body>
</body></worldbody></mujoco>"""


@pytest.mark.parametrize("given", [{}, {"mass": 0.3, "friction": 0.7}], ids=["the file's", "the arguments'"])
def test_an_mjcf_keeps_its_mass_inertia_and_frictions_unless_arguments_replace_them(simulated, given):
    fused = mujoco.MjModel.from_xml_string(
        TWO_BODIES.replace("<worldbody>", '<compiler fusestatic="true"/><worldbody>')
    )
    mass, centre, inertia, frictions = simulated(TWO_BODIES, **given)
    assert mass == pytest.approx(given.get("mass", fused.body_mass[1]))
    assert centre == pytest.approx(fused.body_ipos[1], abs=1e-9)
    assert inertia / mass == pytest.approx(tensor(fused, 1) / fused.body_mass[1], abs=1e-8)
    assert frictions[:, 0].tolist() == ([0.7, 0.7] if given else [0.2, 1.4])
    assert frictions[0, 1:].tolist() == ([0.005, 0.0001] if given else [0.02, 0.003])


def link(name, inside=""):
    return f'<link name="{name}">{inside}<collision><geometry><box size=".1 .04 .04"/></geometry></collision></link>'


def inertial(xx, yy, zz, xy):
    moments = f'ixx="{xx}" iyy="{yy}" izz="{zz}" ixy="{xy}" ixz="0" iyz="0"'
    return f'<inertial><origin xyz=".03 0 0"/><mass value=".5"/><inertia {moments}/></inertial>'


def test_a_urdf_keeps_its_inertia_and_friction_and_a_link_without_mass_adds_none(simulated):
    contact = '<contact><lateral_friction value=".3"/></contact><other:undeclared/>'
    joint = '<joint name="j" type="fixed"><parent link="a"/><child link="b"/></joint>'
    links = link("a", inertial(2e-4, 3e-4, 4e-4, 5e-5) + contact) + link("b")
    gazebo = '<gazebo reference="b"><mu1>0.6</mu1></gazebo>'
    mass, centre, inertia, frictions = simulated(f'<robot name="r">{links}{joint}{gazebo}</robot>')
    assert mass == pytest.approx(0.5) and centre == pytest.approx((0.03, 0, 0), abs=1e-9)
    assert inertia == pytest.approx(np.array([[2e-4, 5e-5, 0], [5e-5, 3e-4, 0], [0, 0, 4e-4]]), abs=1e-9)
    assert frictions[:, 0].tolist() == [0.3, 0.6]


def test_a_mass_with_no_inertia_turns_as_its_box_would(simulated):
    mass, _, inertia, _ = simulated(f'<robot name="r">{link("a", inertial(0, 0, 0, 0))}</robot>')
    assert mass == pytest.approx(0.5) and inertia[0, 0] == pytest.approx(0.5 * 2 * 0.04**2 / 12)


@pytest.mark.parametrize(
    ("head", "body", "mass"),
    [
        ("", "<body>{}/></body>", WOOD),
        ("", '<body>{}/><geom size=".1" contype="0" conaffinity="0" mass="0"/></body>', WOOD),
        ("", '<body>{} mass=".25"/></body>', 0.25),
        ("", '<frame pos="1 0 0">{} euler="0 0 90" mass=".25"/></frame>', 0.25),
        ('<default><geom density="1000"/></default>', "<body>{}/></body>", 1000 * SIDE**3),
        ('<asset><mesh file="m.obj"/></asset>', MESH_GEOM.format('density="2000"'), 5 * 2000 * SIDE**3),
    ],
    ids=["none", "a massless visual", "a geom's", "the world's geom", "a default density", "a mesh's density"],
)
def test_each_way_to_state_a_mass(tmp_path, head, body, mass):
    (tmp_path / "m.obj").write_bytes(MESHES["objects.obj"])
    body = body.format('<geom type="box" size=".01 .01 .01"')
    (tmp_path / "thing.xml").write_text(f"<mujoco>{head}<worldbody>{body}</worldbody></mujoco>")
    thing = FromFile("thing", tmp_path / "thing.xml", "red")
    assert thing.mass == pytest.approx(mass, rel=1e-4)
    assert thing.inertia is None or thing.inertia.centre == pytest.approx((0, 0, 0), abs=1e-6)


def test_a_hull_weighs_what_its_own_volume_does(make):
    assert Bowl("bowl").mass == pytest.approx(0.10, abs=0.01)
    wedge = hull(np.vstack([np.zeros(3), np.eye(3) * 2 * SIDE]), (1, 0, 0))
    thing = Thing("pair", (0.08, 0.08, 0.08), "red", [wedge, hull(CUBE - SIDE, (1, 0, 0))])
    body = make(task_of(lambda scene, rng: scene.add(thing))).world.physics.model.body("thing/pair")
    assert body.mass == pytest.approx(WOOD * (8 / 6 + 1), rel=1e-4)
    assert body.ipos == pytest.approx([SIDE / 2 * (8 / 6 - 1) / (8 / 6 + 1)] * 3, rel=1e-3)


def test_an_arms_link_has_the_whole_mesh_and_the_mass_of_what_is_fixed_to_it(tmp_path):
    (tmp_path / "m.obj").write_bytes(MESHES["objects.obj"])
    rest = '<asset><mesh file="m.obj"/></asset><equality><joint joint1="b" joint2="a" polycoef="0 -1"/></equality>'
    rest += '<actuator><position joint="a" kp="200" ctrlrange="0 .033"/></actuator>'
    name = arm_file(file := tmp_path / "arm.xml", finger("a", 1) + finger("b", -1), rest)
    bare = arm_named(name).links[1]
    cover = '<body pos=".2 0 0"><geom type="mesh" mesh="m" mass=".4"/></body>'
    (covered := tmp_path / "covered.xml").write_text(file.read_text().replace('0.4 0 0"/>', f'0.4 0 0"/>{cover}', 1))
    whole = arm_named(f"{covered}:hand").links[1]
    assert whole.mass == pytest.approx(bare.mass + 0.4)
    assert math.isclose(2 * whole.shapes[-1].half_size[0], 3 * SIDE, rel_tol=1e-4)


def test_a_triangle_that_is_written_twice_does_no_harm(tmp_path):
    for place in range(len(TRIANGLES)):
        (tmp_path / "m.obj").write_text(lines("v", CUBE) + lines("f", np.insert(TRIANGLES, place, TRIANGLES[3], 0) + 1))
        assert FromFile("thing", tmp_path / "m.obj", "red").mass == pytest.approx(WOOD, rel=1e-4)


def test_each_collision_of_a_urdf_keeps_its_own_friction(simulated):
    stated = [
        '<contact_coefficients mu="0.2"/>',
        "<surface><friction><ode><mu>100000</mu></ode></friction></surface>",
        '<drake:proximity_properties><drake:mu_dynamic value="0.4"/></drake:proximity_properties>',
    ]
    collisions = "".join(
        f'<collision><origin xyz="{0.03 * n} 0 0"/><geometry><box size=".02 .02 .02"/></geometry>{each}</collision>'
        for n, each in enumerate(stated)
    )
    placeholder = inertial(0, 0, 0, 0).replace('".5"', '"1e-8"')
    mass, *_, frictions = simulated(f'<robot name="R & D"><link name="a">{placeholder}{collisions}</link></robot>')
    assert frictions[:, 0].tolist() == [0.2, 10, 0.4] and mass == pytest.approx(3 * WOOD)


def test_a_density_in_an_included_file_counts(tmp_path):
    (tmp_path / "part.xml").write_text('<mujoco><geom type="box" size=".01 .01 .01" density="1000"/></mujoco>')
    (tmp_path / "m.xml").write_text('<mujoco><worldbody><body><include file="part.xml"/></body></worldbody></mujoco>')
    assert FromFile("thing", tmp_path / "m.xml", "red").mass == pytest.approx(1000 * SIDE**3)
