import itertools

import pytest

from capgym.checks.task_check import CHECKS, check_task
from capgym.tasks import Box, Cube, Lifted, Near, Predicate, Sphere
from capgym.tasks.catalogue import BUILT_IN, HELD_OUT
from tests.support import task_of


@pytest.mark.slow
@pytest.mark.parametrize("task", BUILT_IN)
def test_every_built_in_task_passes_every_check(make, task):
    report = check_task(make(task, images=True), [300, 301])
    assert (report.problems, report.skipped) == ({}, {})


def test_the_split_is_fixed():
    assert len(HELD_OUT) == 6 and set(BUILT_IN) > HELD_OUT
    assert sum(name.startswith("tabletop/") for name in BUILT_IN) == 16


class Later(Predicate):
    def holds(self, state):
        return state.time > 1


def cube(name="cube", size=0.04):
    return Cube(name, size, "red")


def hidden(scene, rng, **flags):
    item = scene.add(cube(), at=(0.5, 0.3 + rng.uniform(0, 0.001)), yaw=0, **flags)
    for place, size in (((0.54, 0.3), (0.02, 0.2, 0.2)), ((0.47, 0.24), (0.1, 0.02, 0.2))):
        scene.add(Box(f"wall {place}", size, "gray", fixed=True), at=place, yaw=0)
    return Lifted(item)


def toppling(scene, rng):
    base = scene.add(Sphere("ball", 0.03, "blue"))
    scene.add(Box("plank", (0.2, 0.02, 0.01), "red"), on=base)
    scene.add(cube(), at=(1.05, 0), out_of_reach=True, hidden=True)


ticks = itertools.count()
FAULTY = {
    "starts unsolved": lambda scene, rng: Near(scene.add(cube()), scene.add(cube("other")), within=1),
    "needs doing": lambda scene, rng: scene.add(cube()) and Later(),
    "at rest": toppling,
    "in reach": lambda scene, rng: Lifted(scene.add(cube(), at=(0.9, 0.1), hidden=True)),
    "in view": hidden,
    "seeds differ": lambda scene, rng: Lifted(scene.add(cube(), at=(0.5, 0), yaw=0)),
    "repeats": lambda scene, rng: Lifted(scene.add(cube(), at=(0.5, next(ticks) % 50 * 0.001))),
    "expert solves": lambda scene, rng: Lifted(scene.add(cube(size=0.12))),
}


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
def test_each_check_fails_a_task_that_has_its_fault(make, check):
    report = check_task(make(task_of(FAULTY[check]), images=True, image_size=256), [0, 1])
    assert set(report.problems) - {"expert solves"} == {check} - {"expert solves"} and check in report.problems


def test_one_seed_cannot_show_that_seeds_differ(make):
    report = check_task(make(task_of(FAULTY["seeds differ"]), images=True, image_size=256), [0])
    assert "seeds differ" in report.skipped


def test_what_is_hidden_or_out_of_reach_on_purpose_passes(make):
    def build(scene, rng):
        scene.add(cube("far"), at=(0.9, 0.1), out_of_reach=True, hidden=True)
        return hidden(scene, rng, hidden=True)

    assert set(check_task(make(task_of(build), images=True), [0, 1]).problems) <= {"expert solves"}
