"""The conformance suite itself, and the simulated drivers on it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import capgym
from capgym.agents import ProgramAgent
from capgym.hardware import RemoteRobot, RobotFile, Server, check_bridge
from capgym.hardware.conformance.motion import check_halts
from capgym.hardware.conformance.suite import check_motion
from capgym.hardware.robot_tables import LimitsTable
from capgym.robots import Rig
from capgym.runs import play
from capgym.sim_drivers.bullet_driver import BulletDriver
from capgym.sim_drivers.mujoco_driver import MujocoDriver
from tests.hardware.support import ANYWHERE, failures, verdict
from tests.support import PICK_RED, ROOT, TWO_ARMS, one_cube, play_turn, value

BRISK = 1.0


@pytest.fixture
def kind(request):
    pytest.importorskip("pybullet") if request.param is BulletDriver else None
    return request.param


def test_the_checks_do_not_move_a_hand_that_holds_something(bridge):
    address = bridge(task=one_cube(), heartbeat=BRISK).address
    with capgym.connect(address, "Pick it up.") as env:
        env.reset()
        play_turn(env, f"{PICK_RED}move_by([0, 0, 0.1])")
        before = env.robot.state(0)
    assert "would drop" in failures(address, move=True)[-1].text
    with RemoteRobot(address, control=False) as robot:
        assert robot.state(0).gripper.holding and np.allclose(robot.state(0).joints, before.joints, atol=0.005)


@pytest.mark.parametrize("kind", [MujocoDriver, BulletDriver], ids=["sim", "pybullet"], indirect=True)
class TestEachEngine:
    @pytest.mark.slow
    @pytest.mark.parametrize("rig", [None, TWO_ARMS], ids=["one arm", "two arms"])
    def test_it_conforms(self, bridge, kind, rig):
        server = bridge(task=one_cube(rig, at=(0.55, 0)), kind=kind, heartbeat=BRISK, pace=1)
        assert not failures(server.address, move=True)
        assert not [line for line in server.log if "Judged" in line]

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("task", "program"), [("capbench/stack", "stack.py"), ("tabletop/insert-peg", "insert_peg.py")]
    )
    def test_an_unchanged_program_succeeds(self, bridge, kind, task, program):
        server = bridge(task=task, kind=kind, pace=20, seed=1)
        with capgym.connect(server.address, "Do it.", images=False) as env:
            episode = play(env, ProgramAgent(ROOT / "examples/programs" / program), 0)
        assert episode.ending == "done" and episode.success is None and "holding=False" not in episode.turns[0].output
        assert verdict(server) == f"Judged {task}, seed 1: success."

    @pytest.mark.slow
    def test_it_holds_a_heavy_thing_without_sinking_when_it_is_halted(self, bridge, opened, kind):
        server = bridge(task=one_cube(mass=1.5), kind=kind, pace=20)
        env = opened(capgym.connect(server.address, "Lift it.", images=False))
        env.reset()
        play_turn(env, f"{PICK_RED}assert move_by([0, 0, 0.1]); wait(0.3)")
        before = env.robot.state(0).pose.position[2]
        check_halts(env.remote, 0, server.description.arrived)
        assert env.robot.state(0).gripper.holding
        assert env.robot.state(0).pose.position[2] == pytest.approx(before, abs=0.002)

    def test_doing_nothing_fails(self, bridge, connect, kind):
        connect(server := bridge(task="capbench/stack", kind=kind)).close()
        assert "failure" in verdict(server)


@pytest.mark.slow
def test_the_example_driver_conforms():
    robot = RobotFile.read(ROOT / "examples/robots/own.toml")
    with Server(replace(robot, limits=LimitsTable(heartbeat=BRISK)), ANYWHERE) as server:
        assert not failures(server.address, move=True) and robot.limits.heartbeat < 0.25


@pytest.mark.slow
def test_the_suite_finds_a_driver_that_is_wrong(bridge):
    class Deaf(MujocoDriver):
        def command(self, joints):
            super().command(np.append(joints[:-1], self.rig.home[-1]))

    class Heavy(MujocoDriver):
        def read(self):
            (reading := super().read()).wrenches[0][2] -= 9
            return reading

    for text in ("low = [0.3, 0.3, 0]", "[[keep_out]]\nlow = [-0.3, -0.3, 0]\nhigh = [0.3, 0.3, 0.3]"):
        assert [each.subject for each in check_bridge(bridge(text).address) if each.passed is False] == ["limits"]
    wrong, skipped = failures(bridge(kind=Deaf).address, move=True)
    assert wrong.subject == "arrival" and "heartbeat and stop" in skipped.subject and skipped.passed is None
    assert [each.subject for each in failures(bridge(kind=Heavy).address, move=True)] == ["resting wrench", "motion"]


def test_the_suite_finds_a_robot_that_accepts_a_bad_trajectory():
    rig = Rig()
    careless = SimpleNamespace(
        rig=rig,
        state=lambda arm: SimpleNamespace(joints=rig.home),
        execute=lambda trajectory, guard: SimpleNamespace(status="reached"),
    )
    finding = next(check_motion(careless, arrived=0.001))
    assert finding.passed is False and "was not refused" in finding.text


def test_a_check_that_is_not_asked_to_move_takes_no_control(bridge, tmp_path):
    server = bridge()
    findings = {each.subject: each.text for each in check_bridge(server.address, out=tmp_path)}
    assert {"latency", "resting wrench", "front and wrist"} < set(findings) and "mujoco 4" in findings["versions"]
    assert (tmp_path / "wrist.png").exists() and not server.driver.told and not server.log


def test_an_arm_that_senses_no_force_says_so_and_feels_the_table_by_its_lag(bridge, opened):
    env = opened(capgym.connect(bridge("[arm]\nsenses_force = false").address, "Feel.", images=False))
    env.reset()
    assert "senses no force" in env.prompt and "`compliance` lets" not in env.prompt
    touch = value(env, "[(m := move_until_contact([0, 0, -1], 0.5)).status, m.position[2], m.peak_force]")
    assert touch == ["contact", pytest.approx(0.009, abs=0.003), 0] and value(env, "robot_state().force") == [0, 0, 0]
    assert "senses no force" in env.step("move_by([0, 0, 0.05], compliance=0.002)")[0]["text"]
