"""Whether the option `changes` names the right object and move, and is silent when nothing moves.

The arm makes each change in a seeded scene, whose objects may share a colour. True state is the judge.
"""

import argparse
import math
import re
from collections import Counter

import numpy as np
from numpy.random import Generator

import capgym
from capgym.env import CodeEnv
from capgym.tasks import Box, Cube, Cylinder, Goal, Lifted, Scene, Sphere, Task

COLORS = ["red", "green", "blue", "yellow", "purple", "orange"]
KINDS = ("carry", "stack", "push", "lift")
MOVED, STILL, TOLERANCE = 0.02, 0.004, 0.02
"""Metres. What moved by between the first two may be named or not."""
LINE = re.compile(r"\[changed\] the (\w+) object from \[(.*?)\](?:.* moved (\d+) cm to \[(.*?)\])?(.*)")
PICK = """
grasp = grasps(min(find_objects(), key=lambda o: math.dist(o.position, {})).points)[0]
move_to(grasp.position + [0, 0, 0.12], grasp.quaternion); move_to(grasp.position); close_gripper()
move_by([0, 0, 0.13])
"""
PLACE = "move_to([{}, {}, 0.18]); move_until_contact([0, 0, -1]); open_gripper(); move_by([0, 0, 0.12])\n"


class Jumble(Task):
    instruction = "Anything."

    def build(self, scene: Scene, rng: Generator) -> Goal:
        things = []
        for number in range(rng.integers(3, 6)):
            name, color, side = str(number), str(rng.choice(COLORS)), rng.uniform(0.032, 0.048)
            shapes = [
                Cube(name, side, color),
                Cylinder(name, side / 2, 0.05, color),
                Box(name, (0.09, 0.03, 0.03), color),
            ]
            shapes += [Sphere(name, side / 2, color)] * (number > 1)
            things.append(scene.add(shapes[rng.integers(len(shapes))], gap=0.045))
        return Lifted(things[0], 5.0)


def positions(env: CodeEnv) -> dict[str, np.ndarray]:
    return {name: np.array(env.privileged_state()[name].position) for name in env.world.scene.placements}


def wander(rng: Generator) -> str:
    """Low enough to hide things from the camera."""
    return f"move_to([{rng.uniform(0.4, 0.62)}, {rng.uniform(-0.2, 0.2)}, {rng.uniform(0.13, 0.3)}])\n"


def action(kind: str, at: dict[str, np.ndarray], rng: Generator) -> str:
    pick, (x, y, z) = PICK.format(at["0"].tolist()), at["0"]
    if kind == "push":
        angle, far = rng.uniform(0, 2 * math.pi), rng.uniform(0.03, 0.07)
        u, v = math.cos(angle), math.sin(angle)
        start = f"{x - 0.065 * u}, {y - 0.065 * v}"
        end = f"{x + (far - 0.03) * u}, {y + (far - 0.03) * v}"
        stroke = f"move_to([{start}, 0.15]); move_to([{start}, {z}]); move_to([{end}, {z}], speed=0.08)"
        return f"close_gripper(); {stroke}; move_by([0, 0, 0.14])\n"
    spots = rng.uniform((0.4, -0.22), (0.62, 0.22), (40, 2))
    free = max(spots, key=lambda spot: min(0.1, *(math.dist(spot, each[:2]) for each in at.values())))
    return pick if kind == "lift" else pick + PLACE.format(*(at["1"][:2] if kind == "stack" else free))


def mistake(env: CodeEnv, before: dict[str, np.ndarray], text: str) -> str | None:
    after, state = positions(env), env.privileged_state()
    moves = {name: math.dist(before[name], after[name]) for name in before}
    unnamed = {name for name, far in moves.items() if far > MOVED}
    for line in re.findall(r"\[changed\].*", text):
        if not (found := LINE.match(line)):
            return "an object is called new"
        color, origin, centimetres, _, rest = found.groups()
        name = min(before, key=lambda name: math.dist(before[name], point(origin)))
        if moves[name] < STILL or env.world.scene.placements[name].thing.color != color:
            return "the wrong object is named"
        unnamed.discard(name)
        if bool(state[name].held_by) != ("in the hand" in rest):
            return "it is wrong about the hand"
        if not state[name].held_by:
            if centimetres is None:
                return "it is said to be out of sight"
            if (
                abs(int(centimetres) / 100 - moves[name]) > TOLERANCE
                or math.dist(point(found[4]), after[name]) > TOLERANCE
            ):
                return "the move is wrong"
            below = [
                n
                for n in after
                if math.dist(after[n][:2], after[name][:2]) < 0.02 and after[n][2] < after[name][2] - 0.02
            ]
            if rest != "".join(
                f", and now rests on the {env.world.scene.placements[n].thing.color} one" for n in below[:1]
            ):
                return "the support is wrong"
    return "a move is missed" if unnamed else None


def point(numbers: str) -> list[float]:
    return [float(each) for each in numbers.split(",")]


def measure(first_seed: int, count: int, **options: object) -> tuple[Counter[str], Counter[str]]:
    """Of `count` changes, and of a turn before each in which only the arm moves: how many had each outcome."""
    changes, quiet, seed = Counter[str](), Counter[str](), first_seed
    with capgym.make(Jumble(), changes=True, images=False, **options) as env:
        while changes.total() < count:
            env.reset(seed=(seed := seed + 1))
            rng, before = np.random.default_rng(seed), positions(env)
            texts = [env.step(code)[0]["text"] for code in (wander(rng), "home()")]
            quiet["speaks" if any("[changed]" in text for text in texts) else "right"] += 1
            kind = KINDS[changes.total() % len(KINDS)]
            text = env.step(action(kind, before, rng) + ("home()" if rng.random() < 0.5 else ""))[0]["text"]
            if max(math.dist(before[name], now) for name, now in positions(env).items()) > MOVED:
                changes[(problem := mistake(env, before, text)) or "right"] += 1
                if problem:
                    print(f"    seed {seed}, {kind}: {problem}", flush=True)
    return changes, quiet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=200)
    given = parser.parse_args()
    for noise in (0.0, 1.0):
        changes, quiet = measure(given.first_seed, given.count, depth_noise=noise)
        print(
            f"Depth noise {noise:g}: {changes['right']} of {changes.total()} changes are told rightly,",
            f"and it is silent in {quiet['right']} of {quiet.total()} scenes where only the arm moves.",
        )


if __name__ == "__main__":
    main()
