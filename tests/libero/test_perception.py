"""`find_objects` and `locate` on LIBERO's scanned objects."""

import math

import numpy as np
import pytest

from tests.support import value

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("data")]


@pytest.mark.parametrize("task", ["libero-spatial/0", "libero-spatial/4", "libero-object/3", "libero-10/4"])
def test_each_loose_object_is_listed_once(make, task):
    env = make(task, seed=20)
    frame = env.robot.capture(env.robot.rig.camera_names[0])
    u, v = np.array(value(env, "[o.pixel for o in find_objects()]")).T
    names, _ = env.world.truth.hits(frame.pose.position, frame.intrinsics.rays(u, v) @ frame.pose.rotation.T)
    things = env.privileged_state().things
    loose = [name for name, state in things.items() if not (state.thing.fixed or state.thing.joint)]
    assert sorted(name for name in names if name in loose) == sorted(loose)


def test_the_red_mug_is_red_and_plates_at_the_edge_keep_their_axes(make):
    env = make("libero-10/4", seed=20)
    things = env.privileged_state().things
    red_mug = next(state for name, state in things.items() if "red" in name)
    assert math.dist(value(env, "locate('the red mug').position")[:2], red_mug.position[:2]) < 0.025
    assert value(env, 'locate("the yellow mug\'s handle").size.max()') < 0.08
    for side in ("left", "right"):
        position, cut_off = value(env, f"[(plate := locate('{side} plate')).position, plate.cut_off]")
        error = min(math.dist(position[:2], state.position[:2]) for name, state in things.items() if "plate" in name)
        assert cut_off and error < 0.003
