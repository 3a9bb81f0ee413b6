"""This script judges `check_move` and `move_planned` by the simulator's contacts, on generated scenes with obstacles.

Each scene has three to seven fixed obstacles, and in one of three the hand holds a bar. The arm first goes to a random
pose. From there each of a few random straight moves is checked, then made, and then undone. Last comes one planned
move to a pose at which the robot truly has room, for choice one that a straight move did not reach untouched. Every
such pose counts as solvable, though there may be no way to it, so the rate of arrivals is a lower bound.
"""

import argparse
import copy
import math
import multiprocessing
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import mujoco
import numpy as np
from scoring import parse

import capgym
from capgym.primitives import manipulation, motion, perception
from capgym.robots import box
from capgym.robots.pose import Pose
from capgym.robots.postures import postures_for
from capgym.tasks import Bin, Box, Cylinder, Lifted, Region, Task, Thing

STRAIGHT_MOVES = 4
MAX_DRAWS = 60
MAX_DETOUR_DRAWS = 8
TRUE_ROOM = 0.01
"""A pose has room if the robot, and what it holds, is this many metres from everything there."""
ARRIVAL_DISTANCE = 0.003
SEEN_DISTANCE = 0.01
"""A camera could see a contact if it saw a surface within this many metres of it, at home or before the move."""
BAR_SPOT = (0.42, 0.0)
FIELD = Region((0.3, 0.75), (-0.45, 0.45))
GRAY = (0.5, 0.5, 0.5)


def gate(name: str, rng: np.random.Generator) -> Thing:
    """Return two posts with a beam across them, under which there is free space."""
    span, height = rng.uniform((0.12, 0.12), (0.24, 0.26)).tolist()
    posts = [box((0, side * (span - 0.02) / 2, 0), (0.02, 0.02, height), GRAY) for side in (-1, 1)]
    beam = box((0, 0, height / 2 - 0.01), (0.02, span, 0.02), GRAY)
    return Thing(name, (0.02, span, height), "gray", [*posts, beam], fixed=True)


def obstacle(name: str, rng: np.random.Generator) -> Thing:
    """Return a block, a thin wall, a pole, a bin or a gate."""
    kind = rng.integers(5)
    if kind == 0:
        return Box(name, rng.uniform(0.03, (0.12, 0.12, 0.25)).tolist(), "blue", fixed=True)
    if kind == 1:
        return Box(name, rng.uniform((0.008, 0.1, 0.1), (0.02, 0.22, 0.26)).tolist(), "green", fixed=True)
    if kind == 2:
        return Cylinder(name, rng.uniform(0.006, 0.03), rng.uniform(0.1, 0.26), "yellow", fixed=True)
    return Bin(name, fixed=True) if kind == 3 else gate(name, rng)


class Obstacles(Task):
    instruction = "Move among the obstacles."

    def build(self, scene, rng):
        bar = scene.add(Box("bar", (0.025, 0.025, rng.uniform(0.05, 0.12)), "red"), at=BAR_SPOT, yaw=0)
        for index in range(rng.integers(3, 8)):
            scene.add(obstacle(f"obstacle {index}", rng), within=FIELD)
        return Lifted(bar, 5.0)


@dataclass
class Tally:
    """This is what one scene has shown. `costs` are those of planned moves, in calls of `find_objects`."""

    counts: Counter[str] = field(default_factory=Counter)
    costs: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Trial:
    """This plays one scene, with the primitives called directly and the simulator as the judge."""

    def __init__(self, env, seed: int) -> None:
        env.reset(seed=seed)
        self.tally = Tally()
        self._seed = seed
        self._rng = np.random.default_rng(seed)
        self._world = env.world
        self._session = env._episode.session
        self._arm = self._session.arm(0)
        self._model = self._world.physics.model
        self._frames = []
        self._contacts = []
        self._is_holding = False
        self._world.physics.step_watchers.append(self._note_contacts)
        for camera in self._session.cameras:
            camera.is_learning = True

    def play(self) -> Tally:
        """Make all the scene's moves."""
        self._session.look_around()
        self._keep_true_frames()
        if self._seed % 3 == 0:
            self._take_bar()
        start = self._pose_with_room()
        if start:
            manipulation.move_planned(self._session, self._arm, start.position, start.quaternion)
        self._keep_true_frames()
        targets = [self._random_pose() for _ in range(STRAIGHT_MOVES)]
        blocked = [target for target in targets if self._try_straight(target)]
        target = next(filter(self._has_room, blocked), None) or self._pose_behind_obstacle()
        self.tally.counts["detours"] += target is not None
        target = target or self._pose_with_room()
        if target:
            self._try_planned(target)
        return self.tally

    def _take_bar(self) -> None:
        bar = perception.object_at(self._session, self._session.camera(), *self._pixel_of_bar())
        if bar.color != "red":
            # An obstacle hides the bar.
            return
        points = bar.points.astype(float)
        options = manipulation.grasps(self._session, self._arm, self._session.camera(), points, np.array([0, 0, -1.0]))
        if not options:
            return
        motion.open_gripper(self._arm, options[0].opening)
        if manipulation.move_planned(self._session, self._arm, options[0].position, options[0].quaternion):
            motion.close_gripper(self._arm)
            motion.move_by(self._arm, np.array([0, 0, 0.03]))
        self._is_holding = bool(self._world.state()["bar"].held_by)
        self.tally.counts["held"] += self._is_holding

    def _try_straight(self, target: Pose) -> bool:
        """Check a straight move, make it, undo it, and return whether it touched something."""
        check = manipulation.check_move(self._session, self._arm, target.position, target.quaternion)
        if check.status not in ("reached", "contact"):
            return False
        contacts = self._contacts_on_line(target)
        kind = "free"
        if contacts:
            kind = "seen collisions" if self._could_see(contacts[0]) else "unseen collisions"
        self.tally.counts[kind] += 1
        if check.ok == bool(contacts):
            self.tally.counts[f"{kind} misjudged"] += 1
            self.tally.notes.append(f"seed {self._seed}: {kind}, but {check} {contacts[:1]}")
        return bool(contacts)

    def _contacts_on_line(self, target: Pose) -> list:
        """Make a straight move, undo it, and return its contacts."""
        before = self._world.snapshot()
        self._contacts = []
        motion.move_to(self._arm, target.position, target.quaternion)
        contacts = self._contacts
        self._world.restore(before)
        return contacts

    def _pose_behind_obstacle(self) -> Pose | None:
        poses = (self._pose_with_room() for _ in range(MAX_DETOUR_DRAWS))
        return next((pose for pose in poses if pose and self._contacts_on_line(pose)), None)

    def _try_planned(self, target: Pose) -> None:
        """Make a planned move, and time it up to the moment at which the arm starts, its looks included."""
        motion.wait(self._session, 0.05)
        planned = []
        self._arm.on_plan = lambda _: planned.append(time.process_time())
        self._contacts = []
        began = time.process_time()
        result = manipulation.move_planned(self._session, self._arm, target.position, target.quaternion)
        seconds = min([*planned, time.process_time()]) - began
        has_arrived = self._arm.state().pose.distance(target) < ARRIVAL_DISTANCE and not self._contacts
        self.tally.counts["planned"] += 1
        self.tally.counts["arrived"] += has_arrived
        self.tally.counts["touched"] += bool(self._contacts)
        if not has_arrived:
            self.tally.notes.append(f"seed {self._seed}: planned, {result.message} {self._contacts[:1]}")
        motion.wait(self._session, 0.05)
        began = time.process_time()
        perception.find_objects(self._session)
        self.tally.costs.append(seconds / (time.process_time() - began))

    def _random_pose(self) -> Pose:
        position = self._rng.uniform((0.3, -0.38, 0.03), (0.68, 0.38, 0.3))
        tilt = 0.0 if self._is_holding else 0.5
        return Pose.of(position, (0, 0, 1, 0)).turned(self._rng.uniform((-tilt, -tilt, -1.2), (tilt, tilt, 1.2)))

    def _pose_with_room(self) -> Pose | None:
        return next(filter(self._has_room, (self._random_pose() for _ in range(MAX_DRAWS))), None)

    def _has_room(self, target: Pose) -> bool:
        """Return whether the arm reaches a pose in a posture that is truly clear of everything."""
        present = self._arm.joint_angles()
        posture = next(postures_for(self._arm.kinematics, 0, target, present, tries_others=False), None)
        if posture is None:
            return False
        model = self._model
        data = copy.copy(self._world.physics.data)
        first = next(index for index in range(model.njnt) if model.joint(index).name.startswith("arm0/"))
        data.qpos[model.jnt_qposadr[first] :][: len(posture)] = posture
        if self._is_holding:
            bar = target @ self._arm.state().pose.inverse() @ self._world.state()["bar"].pose
            data.qpos[model.jnt_qposadr[model.body("thing/bar").jntadr[0]] :][:7] = (*bar.position, *bar.quaternion)
        mujoco.mj_kinematics(model, data)
        solid = [geom for geom in range(model.ngeom) if model.geom_contype[geom] or model.geom_conaffinity[geom]]
        moving = [geom for geom in solid if self._moves(geom)]
        others = [geom for geom in solid if self._stays(geom)]
        return all(
            mujoco.mj_geomDistance(model, data, one, other, TRUE_ROOM, None) >= TRUE_ROOM
            for one in moving
            for other in others
        )

    def _name(self, geom: int) -> str:
        return self._model.body(self._model.geom_bodyid[geom]).name

    def _moves(self, geom: int) -> bool:
        name = self._name(geom)
        return (name.startswith("arm0/") and name != "arm0/base") or (name == "thing/bar" and self._is_holding)

    def _stays(self, geom: int) -> bool:
        return not self._moves(geom) and not self._name(geom).startswith("arm0/")

    def _note_contacts(self, _time: float) -> None:
        for contact in self._world.physics.data.contact:
            first, second = contact.geom.tolist()
            if (self._moves(first) and self._stays(second)) or (self._moves(second) and self._stays(first)):
                self._contacts.append((contact.pos.round(3), self._name(first), self._name(second)))

    def _keep_true_frames(self) -> None:
        self._frames += [self._world.robot.cameras.true_frame(name) for name in self._world.robot.rig.camera_names]

    def _could_see(self, contact) -> bool:
        clouds = [frame.points(np.isfinite(frame.depth)) for frame in self._frames]
        return any(np.linalg.norm(cloud - contact[0], axis=1).min() < SEEN_DISTANCE for cloud in clouds)

    def _pixel_of_bar(self) -> list[float]:
        bar = self._world.state()["bar"]
        return self._frames[0].project(bar.position + bar.extent * (0, 0, 0.5))[:2].tolist()


def play_scenes(options: dict, seeds: range) -> list[Tally]:
    """Play some scenes in one env."""
    with capgym.make(Obstacles(), images=False, **options) as env:
        return [Trial(env, seed).play() for seed in seeds]


def share(counts: Counter[str], part: str, whole: str) -> str:
    """Return one count as a share of another."""
    return f"{counts[part]} of {counts[whole]} ({counts[part] / max(counts[whole], 1):.1%})"


def main() -> None:
    """Play the scenes on all cores, and print the figures."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rough", action="store_true", help="with depth_noise=1 and calibration_error=1")
    parser.add_argument("--notes", action="store_true", help="print each move that went wrong")
    arguments, seeds = parse(parser, seeds=500)
    options = {"depth_noise": 1, "calibration_error": 1} if arguments.rough else {}
    batches = [seeds[first : first + 10] for first in range(0, len(seeds), 10)]
    with multiprocessing.get_context("spawn").Pool() as pool:
        tallies = [tally for batch in pool.map(partial(play_scenes, options), batches, 1) for tally in batch]
    if arguments.notes:
        print("\n".join(note for tally in tallies for note in tally.notes))
    counts = sum((tally.counts for tally in tallies), Counter())
    costs = [cost for tally in tallies for cost in tally.costs] or [math.nan]
    print(f"In {len(seeds)} scenes from seed {seeds.start}, of which {counts['held']} had a bar in the hand:")
    for kind in ("seen collisions", "unseen collisions"):
        print(f"check_move missed {share(counts, f'{kind} misjudged', kind)} {kind}")
    print(f"check_move refused {share(counts, 'free misjudged', 'free')} free moves")
    print(
        f"move_planned arrived untouched in {share(counts, 'arrived', 'planned')}, and touched in {counts['touched']}"
    )
    print(f"A straight move had collided in {counts['detours']} of those")
    print(f"It cost a median of {np.median(costs):.1f} find_objects, and 9 in 10 under {np.quantile(costs, 0.9):.1f}")


if __name__ == "__main__":
    main()
