"""Each driver on the conformance suite, through its vendor's own library."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from functools import wraps

import numpy as np
import pytest

import capgym
from capgym.agents import ProgramAgent
from capgym.errors import BridgeError, DriverError, InputError
from capgym.hardware import RemoteRobot, RobotFile, Server, check_bridge, clear_stop
from capgym.hardware.moving import go_to_joints
from capgym.hardware.robot_file import Limits
from capgym.robots import SO_101, Guard, Mount, Rig, line
from capgym.robots.kinematics import Kinematics
from capgym.robots.planning import plan_paths
from capgym.runs import play
from capgym.sim_drivers.bullet_driver import BulletDriver
from capgym.sim_drivers.mujoco_driver import MujocoDriver
from tests.hardware import servo_bus
from tests.hardware.support import ANYWHERE, failures, process, read_until, robot_file, server_process, verdict
from tests.support import PICK_RED, ROOT, TWO_ARMS, one_cube, play_turn, until, value

BRISK = 1.0
SQUARE = "[move_by(step).status for step in ([0.05, 0, 0], [0, 0.1, -0.03], [-0.05, -0.1, 0.03])]"


@pytest.fixture
def kind(request):
    pytest.importorskip("pybullet") if request.param is BulletDriver else None
    return request.param


def with_loopback_only(test):
    """Run it in a network namespace: these libraries and simulators listen on every address, at fixed ports."""

    @wraps(test)
    def isolated(request, **fixtures):
        if os.environ.get("CAPGYM_TEST_ISOLATED"):
            return test(request, **fixtures)
        ways = (["unshare", flags, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"] for flags in ("-n", "-rn"))
        works = (way for way in ways if not subprocess.run(["env", *way, "true"], capture_output=True).returncode)
        command = [*(next(works, None) or pytest.skip("needs unshare and ip")), sys.executable, "-m", "pytest"]
        variables = os.environ | {"CAPGYM_TEST_ISOLATED": "1"}
        result = subprocess.run(
            [*command, request.node.nodeid], cwd=ROOT, env=variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout
        return pytest.skip(result.stdout.splitlines()[-2]) if "1 passed" not in result.stdout else None

    return isolated


def vendor(opened, tmp_path, name, more):
    """The vendor's simulator, and a bridge to it."""
    sim = opened(process(ROOT / "tests/hardware/vendor_sim.py", name))
    address = read_until(sim, r"^at (\S+)")[1]
    file = robot_file(tmp_path, f'[driver]\nname = "{name}"\naddress = "{address}"\n{more}', BRISK)
    return sim, opened(server_process(file.path))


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
    @pytest.mark.parametrize("rig", [None, TWO_ARMS], ids=["one arm", "two arms"])
    def test_it_conforms(self, bridge, kind, rig):
        assert not failures(bridge(task=one_cube(rig), kind=kind, heartbeat=BRISK, pace=1).address, move=True)

    @pytest.mark.parametrize(
        ("task", "program"), [("capbench/stack", "stack.py"), ("tabletop/insert-peg", "insert_peg.py")]
    )
    def test_an_unchanged_program_succeeds(self, bridge, kind, task, program):
        server = bridge(task=task, kind=kind, pace=20, seed=1)
        with capgym.connect(server.address, "Do it.", images=False) as env:
            episode = play(env, ProgramAgent(ROOT / "examples/programs" / program), 0)
        assert episode.ending == "done" and episode.success is None and "holding=False" not in episode.turns[0].output
        assert verdict(server) == f"Judged {task}, seed 1: success."

    def test_doing_nothing_fails(self, bridge, connect, kind):
        connect(server := bridge(task="capbench/stack", kind=kind)).close()
        assert "failure" in verdict(server)


def test_the_example_driver_conforms():
    robot = RobotFile.read(ROOT / "examples/robots/own.toml")
    with Server(replace(robot, limits=Limits(heartbeat=BRISK)), ANYWHERE) as server:
        assert not failures(server.address, move=True) and robot.limits.heartbeat < 0.25


def test_the_suite_finds_a_driver_that_is_wrong(bridge):
    class Deaf(MujocoDriver):
        def command(self, joints):
            super().command(np.append(joints[:-1], self.rig.home[-1]))

    class Heavy(MujocoDriver):
        def read(self):
            (reading := super().read()).wrenches[0][2] -= 9
            return reading

    for text in ("low = [0.3, 0.3, 0]", "[[keep_out]]\nlow = [-0.3, -0.3, 0]\nhigh = [0.3, 0.3, 0.3]"):
        assert [each.subject for each in failures(bridge(text).address)] == ["limits"]
    wrong, skipped = failures(bridge(kind=Deaf).address, move=True)
    assert wrong.subject == "arrival" and "heartbeat and stop" in skipped.subject and "not tried" in skipped.text
    assert [each.subject for each in failures(bridge(kind=Heavy).address, move=True)] == ["resting wrench", "motion"]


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


@with_loopback_only
def test_franka(request, opened, tmp_path):
    pytest.importorskip("franky_sim")
    # On a busy machine the simulator falls behind the clock.
    more = 'realtime = false\n[arm]\nmodel = "fr3"\n[tracking]\ndelay = 0.5'
    sim, server = vendor(opened, tmp_path, "franka", more)
    assert not failures(server.address, move=True)
    env = opened(capgym.connect(server.address, "Move.", images=False))
    env.reset()
    assert value(env, SQUARE) == ["reached"] * 3
    sim.kill()
    with pytest.raises(BridgeError, match="fault"):
        env.step("move_by([0, 0, 0.1])")


@with_loopback_only
def test_trossen(request, opened, tmp_path, connect):
    pytest.importorskip("trossen_arm_sim")
    sim, server = vendor(opened, tmp_path, "trossen", '[arm]\nmodel = "widowxai"\n[tool]\npayload = 0.1')
    assert not failures(server.address, move=True)
    env = opened(capgym.connect(server.address, "Move.", images=False))
    env.reset()
    play_turn(env, "assert home() and move_to([0.3, 0, 0.08], gripper_down())")
    assert value(env, SQUARE) == ["reached"] * 3
    # The simulator has the maker's own model and a floor, so this checks our link lengths too.
    assert value(env, "[(m := move_until_contact([0, 0, -1])).status, m.position[2]]") == [
        "contact",
        pytest.approx(0.006, abs=0.004),
    ]
    play_turn(env, "assert move_by([0, 0, 0.05])")
    print("fault", file=sim.stdin, flush=True)
    with pytest.raises(BridgeError, match=r"(?i)overheat"):
        env.step("move_by([0, 0, 0.05], speed=0.01)")
    assert clear_stop(server.address)
    robot = connect(server)
    assert go_to_joints(robot, 0, robot.rig.home).status == "reached"


class TestSO101:
    @pytest.fixture
    def bus(self, opened):
        pytest.importorskip("scservo_sdk")
        return opened(servo_bus.ServoBus())

    @pytest.fixture
    def file(self, bus, tmp_path):
        servo_bus.write_calibration(tmp_path / "arm.json")
        text = f'[driver]\nname = "so101"\nport = "{bus.port}"\ncalibration = "arm.json"\n[arm]\nmodel = "so101"'
        return robot_file(tmp_path, text, BRISK)

    def test_it_conforms_on_a_noisy_bus_and_never_lets_go(self, bus, file):
        bus.garbled_every = 100
        with server_process(file.path) as server:
            assert bus.counts == pytest.approx(servo_bus.FOLDED, abs=20)
            assert not failures(server.address, move=True)
            server.terminate()
            server.wait()
        assert {setting for _, setting in bus.torque_writes} == {1}
        assert all(servo_bus.RANGES[servo][0] <= goal <= servo_bus.RANGES[servo][1] for servo, goal in bus.goals)

    def test_it_unfolds_feels_the_table_grips_and_recovers(self, bus, file, opened, connect):
        kinematics, middles = Kinematics(Rig((Mount(SO_101),))), np.mean(servo_bus.RANGES, axis=1)

        def place(counts):
            # LeRobot's angles. In the maker's model the first axis points down, and the last into the arm.
            pan, lift, elbow, flex, _ = np.radians((counts - middles)[:5] * 360 / 4095)
            return kinematics.pose(0, np.array([-pan, lift, elbow, flex, 0])).position

        server = opened(server_process(file.path))
        env = opened(capgym.connect(server.address, "Move.", images=False))
        env.reset()
        play_turn(env, "assert home() and move_to([0.2, 0.06, 0.06], gripper_down()) and open_gripper()")
        assert place(bus.counts) == pytest.approx([0.2, 0.06, 0.06], abs=0.005)
        bus.is_free = lambda counts: place(counts)[2] > 0.03 and counts[5] > 2300
        assert value(env, "move_until_contact([0, 0, -1]).status") == "contact"
        assert value(env, "[(g := close_gripper()).holding, g.width]") == [True, pytest.approx(0.031, abs=0.003)]
        assert value(env, "[move_by([0, 0, 0.03]).status, robot_state().holding]") == ["reached", True]

        squeeze = int.from_bytes(bus.registers[5][42:44], "little")
        bus.alarms[1] = 4
        with pytest.raises(BridgeError, match="shoulder_lift reports overheating"):
            env.step("wait(30)")
        bus.alarms[1], bus.silent = 0, {3}
        with pytest.raises(BridgeError, match="wrist_flex does not answer"):
            clear_stop(server.address)
        bus.silent = set()
        assert clear_stop(server.address)
        robot = connect(server)
        assert robot.state(0).gripper.holding
        threading.Timer(0.1, robot.stop).start()
        robot.grip(0, 0, 30)
        until(lambda: robot.check().latch and robot.state(0).gripper.holding)
        assert int.from_bytes(bus.registers[5][42:44], "little") == pytest.approx(squeeze, abs=10)

    def test_a_sagging_arm_neither_sinks_when_it_is_halted_nor_feels_the_air(self, bus, file, opened):
        env = opened(capgym.connect(opened(server_process(file.path)).address, "Move.", images=False))
        env.reset()
        play_turn(env, "assert home() and move_to([0.28, 0, 0.15])")
        assert value(env, "move_until_contact([0, 0, 1], 0.03).status") == "reached"
        before, kinematics = env.robot.state(0).pose, Kinematics(env.robot.rig)
        for _ in range(6):
            pose, joints = env.robot.state(0).pose, env.robot.state(0).joints
            plan = plan_paths(kinematics, joints, {0: line(pose, pose.shifted([0, 0.05, 0]))}, 0.02)
            assert env.robot.execute(plan.trajectory, Guard(max_lag=1e-6)).status == "blocked"
        assert env.robot.state(0).pose.position[2] == pytest.approx(before.position[2], abs=0.005)

    def test_a_joint_outside_its_calibrated_range_does_not_leap(self, bus, file):
        bus.counts[0] = 300
        with Server(file, ANYWHERE):
            assert next(goal for servo, goal in bus.goals if servo == 0) == 300

    @pytest.mark.parametrize(
        ("change", "words"),
        [({"homing_offset": 5}, "the servo's is -77"), ({"range_min": 4000}, "range_min under"), ({"id": "x"}, "id")],
    )
    def test_a_calibration_that_does_not_fit_switches_nothing_on(self, bus, file, tmp_path, change, words):
        motors = json.loads((tmp_path / "arm.json").read_text())
        (tmp_path / "arm.json").write_text(json.dumps(motors | {"elbow_flex": motors["elbow_flex"] | change}))
        with pytest.raises(InputError, match=f"elbow_flex.*{words}"):
            Server(file, ANYWHERE)
        assert not bus.torque_writes and not bus.goals

    def test_a_missing_port_is_named(self, file):
        with pytest.raises(DriverError, match="/dev/ttyNONE"):
            Server(file.with_driver(port="/dev/ttyNONE"), ANYWHERE)
