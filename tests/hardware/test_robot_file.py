import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from capgym.agents import ProgramAgent
from capgym.bench import bench
from capgym.errors import InputError
from capgym.hardware import RobotFile, Server
from capgym.hardware.rigs import real_rig
from capgym.robots.kinematics import Kinematics
from tests.hardware.support import ANYWHERE
from tests.support import ROOT, play_turn, value

EXAMPLES = ROOT / "examples/robots"
FRANKA = (EXAMPLES / "franka.toml").read_text()
OWN = f'[driver]\nname = "{ROOT}/examples/own_driver.py:MyArm"\naddress = ""\n'
PANDA = '[arm]\nmodel = "panda"\n'


def rig_of(folder, text):
    (path := folder / "my röbot.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return real_rig(RobotFile.read(path), senses_force=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[limits]\nsped = 1", 'limits.sped: No key "sped". Did you mean "speed"'),
        ("[limit]", 'limit: No table "limit". Did you mean "limits"'),
        ("[limits]\nspeed = 250", "limits.speed: expected a number <= 2"),
        ("[limits]\nforce = nan", "limits.force: expected a number"),
        ("[limits]\nforce = true", "limits.force: expected a number, got true or false"),
        ("[limits]\nlow = [0, 0]", "limits.low: expected a list of length 3"),
        ("[limits]\nlow = [0, 0, 0]\nhigh = [1, -1, 1]", "limits.high: each of x, y and z"),
        ("[limits]\nspeed = 0.1\nSpeed = 1", "limits.speed: it is given twice"),
        ("[limits]\nspeed = 0,1", "is not TOML.*line 2"),
        ("limits = 3", "limits: expected a table"),
        ("", "describes no robot"),
        ("# To do.\nformat = 1\n[arm]\n", "describes no robot"),
        ("[cameras.front]\ndepth = false", 'cameras.front.depth: No key "depth"'),
        (
            '[driver]\nname = "sim"\ntask = "capbench/lift"\n[cameras.wrist]\ndriver = "opencv"\ndepth = false',
            'cameras.wrist.depth: No key "depth"',
        ),
        ("format = 2", "format: it is 2"),
        ("[[keep_out]]\nlow = [0, 0, 0]", r"keep_out\[0\].high: this key is needed"),
        ("[cameras.front]\nposition = [1, 0, 1]", "cameras.front.position: give it with either"),
        ("[cameras.front]\nsize = [640, 48000]", r"cameras.front.size\[1\]"),
        ('[driver]\nname = "franca"', 'driver.name: No driver "franca". Did you mean "franka"'),
        (OWN, "arm.model: this key is needed"),
        (OWN + '[arm]\nmodel = "pando"', 'arm.model: No arm "pando"'),
        (OWN + "adress = 1\n" + PANDA, 'driver.adress: No key "adress". Did you mean "address"'),
        (OWN + PANDA + "home = [0, 0, 0, 0, 0, 0, 0]", r"arm.home\[3\]: 0.000 is outside"),
        (OWN + PANDA + "senses_force = true", "arm.senses_force: this driver reads no force"),
        (OWN + PANDA + "[limits]\njoints = [[-1, 1]]", "limits.joints: the Panda needs 7 pairs"),
        (OWN + PANDA + "[cameras.front]", "cameras.front.driver: this key is needed. Choose from: opencv, realsense"),
        ("x = " + "[" * 100_000, "is not TOML"),
        ("#" * (5 << 20), "larger than 4 MiB"),
    ],
    ids=lambda each: each[-40:],
)
def test_a_mistake_is_named_by_its_key(tmp_path, text, words):
    (path := tmp_path / "robot.toml").write_text(text)
    with pytest.raises(InputError, match=f"robot.toml.*{words}"):
        Server(RobotFile.read(path), ANYWHERE)


def test_a_file_reads_the_same_however_it_was_saved_or_typed(tmp_path):
    shouted = FRANKA.replace("[limits]", "\n\n[Limits]").replace("speed =", "SPEED=\xa0").replace('"fr3"', '" FR3"')
    dashed = FRANKA.replace("[[keep_out]]", "[keep-out]").replace("force = 30", 'force = "30"')
    for text in (FRANKA.replace("\n", "\r\n").encode("utf-8-sig"), FRANKA.encode("utf-16"), shouted, dashed):
        assert rig_of(tmp_path, text) == rig_of(tmp_path, FRANKA)


@given(st.integers(0, len(FRANKA)), st.integers(0, 12), st.text('[]=.,"-0159e\nxé', max_size=6))
def test_any_edit_gives_a_rig_or_a_clear_error(tmp_path_factory, at, cut, typed):
    try:
        rig = rig_of(tmp_path_factory.getbasetemp(), FRANKA[:at] + typed + FRANKA[at + cut :])
    except InputError as error:
        assert "röbot.toml" in str(error)
    else:
        assert 0 < rig.max_speed <= 2 and np.isfinite(Kinematics(rig).pose(0, rig.home).position).all()


def test_a_file_only_narrows_the_makers_limits_and_an_offset_moves_only_the_tool(tmp_path):
    plain = rig_of(tmp_path, PANDA)
    limits = f"[limits]\njoint_speed = 6\njoints = {[[-0.5, 0.5]] + [[-7, 7]] * 6}"
    rig = rig_of(tmp_path, f"{PANDA}[tool]\noffset = [0, 0, 0.05]\n{limits}")
    assert rig.max_velocities[0] == 2.175 and plain.max_velocities[0] == 1
    assert (
        rig.joint_limits[:, 0].tolist() == [-0.5, 0.5] and (rig.joint_limits[:, 1:] == plain.joint_limits[:, 1:]).all()
    )
    before, after = Kinematics(plain), Kinematics(rig)
    assert after.pose(0, rig.home).position - before.pose(0, rig.home).position == pytest.approx([0, 0, -0.05])
    palm = len(before.solids(rig.home)) - 5
    assert after.solids(rig.home)[palm][1] == pytest.approx(before.solids(rig.home)[palm][1])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["franka", "trossen"])
def test_the_same_file_sets_up_a_simulation(tmp_path, name):
    program, arm = ProgramAgent(ROOT / "examples/programs/stack.py"), str(EXAMPLES / f"{name}.toml")
    results = bench("capbench/stack", range(2), tmp_path, agent=program, arm=arm, workers=1, video=False, images=False)
    assert results.overall.successes == 2 and f"{name}.toml" in results.setup.files


def test_a_simulation_has_the_files_cameras_and_fence(make, bridge):
    env = make(arm=str(EXAMPLES / "franka.toml"))
    assert value(env, "look('wrist').rgb.shape") == [480, 640, 3] and "FR3" in env.prompt
    assert "monitor" in play_turn(env, "move_to([0.45, 0.49, 0.3])")
    env = make(arm=str(EXAMPLES / "so101.toml"))
    assert "senses no force" in env.prompt and value(env, "deproject(320, 240)") == pytest.approx(
        [0.2, 0, 0], abs=0.002
    )
    with Server(RobotFile.read(EXAMPLES / "so101.toml").with_driver("sim", task="capbench/lift"), ANYWHERE) as server:
        assert server.description.rig.arms == env.robot.rig.arms
