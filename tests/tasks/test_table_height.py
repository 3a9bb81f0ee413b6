"""A simulation has its table where a robot file's `limits.table` says."""

import numpy as np
import pytest

from capgym.agents import ProgramAgent
from capgym.errors import InputError, TaskError
from capgym.expert import Expert
from capgym.runs import play
from tests.support import PICK_RED, ROOT, play_turn, value

HEIGHTS = (-0.15, 0.2)


def robot(folder, table, model="ur5e"):
    arm = f'[arm]\nmodel = "{model}"\n' if model else ""
    (path := folder / "riser.toml").write_text(f"{arm}[limits]\ntable = {table}\n")
    return str(path)


@pytest.mark.parametrize("table", HEIGHTS)
def test_the_table_is_seen_felt_and_stated_at_that_height(make, tmp_path, table):
    env = make(arm=robot(tmp_path, table))
    assert f"The table's top is z = {table}." in env.prompt
    assert env.privileged_state()["red cube"].bottom == pytest.approx(table, abs=1e-3)
    assert env.world.scene.rig.workspace.low[2] == pytest.approx(table - 0.05)
    seen = value(env, "{each.color: each.position[2] for each in find_objects()}")
    assert seen == pytest.approx({"red": table + 0.02, "green": table + 0.025}, abs=0.002)
    play_turn(env, f"move_to([0.45, 0.25, {table + 0.05}]); touch = move_until_contact([0, 0, -1], distance=0.045)")
    assert value(env, "[touch.status, touch.position[2]]") == ["contact", pytest.approx(table + 0.009, abs=0.003)]


@pytest.mark.parametrize("table", HEIGHTS)
def test_a_lift_counts_from_the_table(make, tmp_path, table):
    env = make("capbench/lift", arm=robot(tmp_path, table))
    assert not env.step(PICK_RED)[4]["success"]
    assert env.step("move_by([0, 0, 0.03])")[4]["success"]
    assert env.privileged_state()["red cube"].bottom == pytest.approx(table + 0.03, abs=0.003)


@pytest.mark.parametrize("table", HEIGHTS)
def test_the_example_program_stacks_there(make, tmp_path, table):
    env = make(arm=robot(tmp_path, table))
    assert play(env, ProgramAgent(ROOT / "examples/programs/stack.py"), 0).success
    assert env.privileged_state()["red cube"].bottom == pytest.approx(table + 0.05, abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("table", HEIGHTS)
@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("capbench/lift", {}),
        ("capbench/stack", {}),
        ("capbench/restack", {"images": False}),
        ("capbench/restack", {"tier": "S1", "images": False}),
        ("capbench/nut-assembly", {}),
        ("capbench/wipe", {}),
        ("capbench/handover", {}),
        ("capbench/two-arm-lift", {}),
        ("tabletop/pick-named", {}),
        ("tabletop/stand-up", {}),
    ],
)
def test_the_expert_succeeds_there(make, tmp_path, table, task, options):
    env = make(task, arm=robot(tmp_path, table, model=None), **{"images": True} | options)
    assert all(thing.bottom > table - 0.001 for thing in env.privileged_state().things.values())
    assert env.world.physics.data.body("table").xpos[2] == table
    assert play(env, Expert(env), 0).success


def test_a_shoulder_turns_freely_in_a_raised_table(make, tmp_path):
    env = make(arm=robot(tmp_path, 0.2))
    assert value(env, "[move_by([0, y, 0]).status for y in (0.3, -0.6)]") == ["reached"] * 2
    assert env.world.physics.data.body("table").xpos[2] == 0.2


def test_things_are_put_where_the_arm_still_reaches(make, tmp_path):
    env = make(arm=robot(tmp_path, -0.5), images=True)
    far = env.world.scene.rig.arms[0].model.reach[1]
    assert far < 0.7 and f"to {far:g} from its base" in env.prompt
    for seed in range(10):
        env.reset(seed=seed)
        assert all(np.hypot(*thing.position[:2]) < far for thing in env.privileged_state().things.values())


def test_a_table_that_the_arm_cannot_work_on_is_refused(make, tmp_path):
    with pytest.raises(InputError, match=r"limits.table: the UR5e cannot work on a table at z = -1.5"):
        make(arm=robot(tmp_path, -1.5))
    with pytest.raises(TaskError, match=r"At home, arm0/\w+ is in the table.*arm.home"):
        make(arm=robot(tmp_path, 0.4))
