"""`capgym run --robot`, as its operator uses it."""

import json
import signal

import pytest

import capgym
from capgym.agents import ProgramAgent
from capgym.hardware import RemoteRobot, clear_stop
from capgym.runs import load_results, play
from tests.hardware.support import SLOW_MOTION, process, read_until, robot_file, server_process
from tests.support import ROOT, cli, until

STACK = ROOT / "examples/programs/stack.py"


@pytest.fixture
def trial(tmp_path):
    def arguments(server, code, *more):
        (tmp_path / "program.py").write_text(code)
        own = ("--program", tmp_path / "program.py") if code else ()
        return "run", "--instruction", "Lift <it>.", "--robot", server.address, "--out", tmp_path / "out", *own, *more

    return arguments


def tally(folder):
    summary = json.loads((folder / "out/summary.json").read_text())["tasks"]["Lift <it>."]
    return [summary[name] for name in ("episodes", "successes", "failures", "unjudged", "errors")]


@pytest.mark.slow
def test_from_the_command_line_alone(tmp_path, trial):
    scene = ("--driver", "sim", "--task", "capbench/stack", "--seed", "4")
    with server_process(robot_file(tmp_path).path, *scene) as server:
        result = cli(*trial(server, STACK.read_text(), "--yes"))
        assert result.returncode == 0 and "?" not in result.stdout and tally(tmp_path) == [1, 0, 0, 1, 0]
        assert read_until(server, "Judged capbench/stack, seed 4: (.*)")[1] == "success."
        for command, status, words in (
            (["stop"], 0, "Stopped"),
            (["check", "--out", tmp_path], 1, "FAIL  latch"),
            (["stop", "--clear"], 0, "Cleared"),
            (["check", "--out", tmp_path], 0, "ok    camera wrist"),
        ):
            result = cli("bridge", *command, "--robot", server.address)
            assert result.returncode == status and words in result.stdout
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0
    page = (tmp_path / "out/report.html").read_text()
    assert "simulated Panda" in page and "unjudged" in page and "<it>" not in page and "turn-03-1-wrist.png" in page
    assert cli("report", tmp_path / "out").returncode == 0
    assert "across a bridge" in cli("replay", tmp_path / "out").stderr


@pytest.mark.slow
def test_nothing_runs_that_the_operator_has_not_approved(tmp_path, bridge, trial, server):
    arm, model = bridge(), server
    model.replies = [f"```python\n{code}\n```" for code in ("move_by([0, 0.2, 0])", "close_gripper()", "home()")]
    result = cli(*trial(arm, "", "--model", "m", "--base-url", model.url), typed="Too far.\n\nY\nq\nmaybe\nn\n")
    assert result.stdout.index("move_by") < result.stdout.index("Run this?") and arm.driver.kinds() == ["grip"]
    assert "Too far." in json.dumps(model.requests[1]) and tally(tmp_path) == [1, 0, 1, 0, 0]
    declined, approved = load_results(tmp_path / "out").episode("Lift <it>.", 0).turns
    assert not declined.code and "move_by" in declined.reply and approved.calls[0].name == "close_gripper"

    assert cli(*trial(arm, "open_gripper()"), typed="").returncode == 0
    assert arm.driver.kinds() == ["grip"] and tally(tmp_path) == [1, 0, 0, 1, 0]


@pytest.mark.slow
def test_trials_pause_for_the_scene_and_begin_alike(tmp_path, bridge, trial):
    code = "print([*robot_state().position.tolist(), robot_state().width])\nmove_by([0, 0.1, 0]); close_gripper()"
    result = cli(
        *trial(bridge(), code, "--trials", "4", "--no-images"), typed="y y y y y n y y y u n ".replace(" ", "\n")
    )
    assert result.stdout.count("Reset the scene") == 2 and tally(tmp_path) == [3, 1, 1, 1, 0]
    results = load_results(tmp_path / "out")
    # A live arm never rests at exactly the same place, so numbers are compared, and not their text.
    outputs = [results.episode("Lift <it>.", trial_number).turns[0].output for trial_number in range(3)]
    first, second, third = [json.loads(output.splitlines()[0]) for output in outputs]
    assert second == pytest.approx(first, abs=0.005)
    assert third == pytest.approx(first, abs=0.005)
    gripper_reports = {output.partition("\n")[2] for output in outputs}
    assert len(gripper_reports) == 1
    assert results.overall.success_rate == 0.5


@pytest.mark.slow
def test_ctrl_c_stops_the_arm_and_keeps_the_record(tmp_path, bridge, trial):
    arm = bridge(pace=1)
    with process("-m", "capgym", *trial(arm, SLOW_MOTION, "--yes")) as client:
        arm.driver.until_moving()
        client.send_signal(signal.SIGINT)
        said = client.communicate(timeout=60)[0]
    assert (
        "--clear" in said
        and "KeyboardInterrupt" not in said
        and tally(tmp_path) == [1, 0, 0, 1, 0]
        and client.returncode == 130
    )
    episode = load_results(tmp_path / "out").episode("Lift <it>.", 0)
    assert episode.ending == "stopped" and "stopped" in episode.turns[0].calls[0].result
    result = cli(*trial(arm, "home()", "--yes"))
    assert result.returncode == 1 and "has been stopped" in result.stderr and clear_stop(arm.address)


@pytest.mark.slow
def test_a_fault_is_an_error_and_ends_the_trials(tmp_path, bridge, trial):
    arm = bridge(pace=1)
    with process(
        "-m", "capgym", *trial(arm, f"print('Setting off.')\n{SLOW_MOTION}", "--yes", "--trials", "3")
    ) as client:
        arm.driver.until_moving()
        arm.driver.failure = OSError("the cable is out")
        assert "the cable is out" in client.communicate(timeout=60)[0] and client.returncode == 1
    assert tally(tmp_path) == [1, 0, 0, 0, 1]
    assert load_results(tmp_path / "out").episode("Lift <it>.", 0).turns[0].output == "Setting off.\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "either a TASK"),
        (["run", "capbench/lift", "--instruction", "x"], "go with --robot"),
        (["run", "--robot", "tcp://127.0.0.1:1", "--instruction", "x"], "no expert"),
        (["run", "--robot", "http://nowhere", "--instruction", "x", "--program", STACK], "address is like"),
        (["run", "--robot", "127.0.0.1:1", "--instruction", "x", "--program", STACK, "--tier", "S1"], "privileged"),
        (["bridge", "serve", "--driver", "sim", "--bind", "127.0.0.1:0"], "--task"),
        (["bridge", "stop", "--keys", "nowhere"], "no key"),
    ],
)
def test_mistakes_are_named(arguments, words):
    result = cli(*arguments)
    assert result.returncode == 2 and words in result.stderr and "Traceback" not in result.stderr


@pytest.mark.slow
def test_a_simulated_server_judges_each_trial_before_the_arm_goes_back(bridge, trial):
    """Going back opens the fingers, so a verdict from after that would be a failure."""
    server = bridge(task="capbench/lift", pace=20)
    code = "grasp = grasps(find_objects()[0].points)[0]\nmove_to(grasp.position + [0, 0, 0.1], grasp.quaternion)\n"
    code += "move_to(grasp.position)\nclose_gripper()\nmove_by([0, 0, 0.15])\ndone()"
    cli(*trial(server, code, "--trials", "3", "--no-images"), typed="y y y y y y y n ".replace(" ", "\n"))
    until(lambda: "control has ended" in server.log[-1])
    with RemoteRobot(server.address, control=False) as robot:
        robot.wait(0.3)
    assert [line for line in server.log if "Judged" in line] == ["Judged capbench/lift, seed 0: success."] * 2


def test_each_reset_is_a_trial_and_a_goal_that_already_held_is_said_to(bridge):
    server = bridge(task="capbench/stack", pace=20, seed=1)
    with capgym.connect(server.address, "Stack.", images=False) as env:
        env.reset()
        play(env, ProgramAgent(STACK), 0)
        env.reset()
    until(lambda: sum("Judged" in line for line in list(server.log)) == 3)
    assert [line.partition(": ")[2] for line in server.log if "Judged" in line] == [
        "failure, with progress 0.00.",
        "success.",
        "success, but the goal already held when the trial began.",
    ]
