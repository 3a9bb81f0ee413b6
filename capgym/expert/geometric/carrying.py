"""Picking a thing up in a way that lets it be put where the goal wants it, and putting it there."""

import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from capgym.expert.geometric.rests import UP, Rest, Rests
from capgym.expert.geometric.rough import Turn, at, rough_turn, vector, whole_centimetres
from capgym.expert.geometric.routes import COMPASS, IN_TRANSIT, Load, Route
from capgym.expert.geometric.search import ALIKE_ROUTES, Grip, Search
from capgym.expert.naming import in_comment
from capgym.robots.paths import line
from capgym.robots.pose import Array, Pose
from capgym.tasks.scene import TABLE
from capgym.tasks.suites.libero.goals import InRegion, Put

MAX_ROUTES, SPOTS_A_TURN = 14, 21
PAIRS_A_FIT = 40
DROPS = (0.0, 0.025, 0.05, 0.08)
"""Heights from which a thing may be let go into a container that the hand does not fit."""
MOUTH_COST = 3.0
STAND_UP = 0.008
"""Metres above its rest from which a thing is felt down."""


@dataclass(frozen=True)
class _Standard:
    room: float
    """Beside the thing."""
    must_stay: bool
    fits: int
    """How many pairs of a grip and an orientation are tried."""


STANDARDS = (
    _Standard(0.007, True, 60),
    _Standard(0.002, True, 400),
    _Standard(0.004, False, 150),
    _Standard(0.0, False, 300),
)
"""Each is given up for the next."""


@dataclass(frozen=True, eq=False)
class _Release:
    hand: Pose
    turn: Turn
    entry: Array
    drop: float
    opening: float


class Carry:
    def __init__(self, search: Search, goal: Put, rests: Rests, *, only_to_stay: bool) -> None:
        self._standards = [each for each in STANDARDS if each.must_stay or not only_to_stay]
        self._search, self._goal, self._rests, self._router = search, goal, rests, search.router
        self._name = in_comment(goal.thing.name)
        self._stays = cache(lambda rest, drop: rest.meets_goal and rests.stays(rest.pose.shifted(UP * (drop + 0.001))))

    def pick(self) -> str | None:
        """With one of the primitives' own grasps, if any will do."""
        lying = self._search.subject.pose
        for grip, finding in self._search.perceived_grips():
            held = grip.pose.inverse() @ lying
            costs = self._costs(held.rotation.T[None])[0]
            releases = (
                self._release(held, grip.width, each, STANDARDS[0]) for (each,) in self._search.cheapest(costs, 4)
            )
            release = next(filter(None, releases), None)
            if release and (taking := self._take(grip)) and self._deliver(taking[2], held, grip.width, release):
                return self._pick_code(finding, "grasp.position", "grasp.opening", grip.turn, *taking[:2])
        return self._pick_by_pointing()

    def _pick_by_pointing(self) -> str | None:
        search, lying = self._search, self._search.subject.pose
        positions, rotations, widths, costs = search.pinches()
        grip_at = cache(lambda index: search.grip(positions[index], rotations[index], float(widths[index])))
        taken = cache(self._take)
        has_room = cache(lambda orientation, standard: any(self._roomy(orientation, standard)))
        costs = costs[:, None] + self._costs(lying.rotation.T @ rotations)
        routed = Counter[tuple[str, str]]()
        for standard in self._standards:
            fits, routes = itertools.count(), itertools.count()
            for index, orientation in search.cheapest(costs, standard.fits * PAIRS_A_FIT):
                if not has_room(orientation, standard):
                    continue
                if not (grip := grip_at(index)) or grip.gap < standard.room / 3:
                    continue
                if next(fits) > standard.fits:
                    break
                held = grip.pose.inverse() @ lying
                if not (release := self._release(held, grip.width, orientation, standard)):
                    continue
                if routed[turns := (grip.turn.code, release.turn.code)] == ALIKE_ROUTES:
                    continue
                if not (taking := taken(grip)):
                    continue
                if next(routes) > MAX_ROUTES:
                    break
                routed[turns] += 1
                if self._deliver(taking[2], held, grip.width, release):
                    finding = f"grip = {search.point(grip.pose.position)}"
                    return self._pick_code(finding, "grip", f"{grip.opening:.3g}", grip.turn, *taking[:2])
        return None

    def place(self) -> str | None:
        """From the thing's true pose in the hand."""
        search, hand = self._search, self._search.state.hands[0]
        held = hand.pose.inverse() @ search.subject.pose
        costs = self._costs(held.rotation.T[None])[0]
        for standard in STANDARDS:
            releases = (self._release(held, hand.width, each, standard) for (each,) in search.cheapest(costs, 200))
            for release in itertools.islice(filter(None, releases), MAX_ROUTES):
                if delivery := self._deliver(search.joints, held, hand.width, release):
                    return self._place_code(release, *delivery)
        return None

    def _roomy(self, orientation: int, standard: _Standard) -> Iterator[Rest]:
        return (
            rest
            for rest in self._rests.of(orientation)
            if rest.room >= standard.room and rest.meets_goal >= standard.must_stay
        )

    def _costs(self, in_thing: Array) -> Array:
        """For each rotation of the hand in the thing's frame, and each orientation of the thing at rest."""
        rests, now = self._rests, self._search.subject.pose.rotation
        turns = np.arccos((((rests.rotations * now).sum(axis=(1, 2)) - 1) / 2).clip(-1, 1))
        hands = rests.rotations[None] @ in_thing[:, None]
        costs: Array = self._router.awkwardness(rests.site.position, hands) + rests.costs + 0.08 * turns
        if rests.mouth is not None:
            costs += MOUTH_COST * (1 + hands[..., 2] @ rests.mouth)
        return costs

    def _take(self, grip: Grip) -> tuple[Route, list[Array], Array] | None:
        """The way to the grip, the moves that get the thing clear, and the joints then."""
        search, router, lying = self._search, self._router, self._search.subject.pose
        if not (route := router.route(search.joints, grip.pose, grip.entry, Load(grip.opening, left=lying))):
            return None
        load, back = Load(grip.width, grip.pose.inverse() @ lying), -grip.pose.rotation[:, 2]
        ways = sorted(COMPASS, key=lambda way: -way @ back)
        sideways = (
            [UP * rise, whole_centimetres(way * far), UP * 0.12]
            for rise in (0.01, 0.04)
            for far in (0.05, 0.1, 0.16)
            for way in ways
        )
        for steps in ([UP * 0.1], [UP * 0.15], *sideways):
            poses = [grip.pose.shifted(offset) for offset in itertools.accumulate([UP * 0, *steps])]
            legs = itertools.pairwise([*poses, poses[-1].shifted(UP * 0.1)])
            if not router.is_free(poses[-1], load, IN_TRANSIT) or not all(
                router.is_open(line(*leg), load) for leg in legs
            ):
                continue
            if (joints := router.through(route.joints, poses[1:], load)) is not None:
                return route, steps, joints
        return None

    def _release(self, held: Pose, width: float, orientation: int, standard: _Standard) -> _Release | None:
        """A pose of the hand that puts the thing at one of its rests, and a straight way in to that."""
        turn = rough_turn(self._rests.rotations[orientation] @ held.rotation.T)
        for drop in DROPS if isinstance(self._goal, InRegion) or standard is not STANDARDS[0] else DROPS[:1]:
            for rest in itertools.islice(self._roomy(orientation, standard), SPOTS_A_TURN // (3 if drop else 1)):
                hand = at(rest.pose.position - at(UP * 0, turn).apply(held.position), turn).shifted(UP * drop)
                if self._search.trial.hand_to_scene(hand, width + 0.005) < max(standard.room / 2, 0.001):
                    continue
                if standard.must_stay and not self._stays(rest, drop):
                    continue
                if release := self._entered(hand, turn, Load(width, held), drop):
                    return release
        return None

    def _entered(self, hand: Pose, turn: Turn, load: Load, drop: float) -> _Release | None:
        search, router, above = self._search, self._router, hand.shifted(UP * (0 if drop else STAND_UP))
        back, height = -hand.rotation[:, 2], float(search.subject.thing.size[2])
        entries = [UP * rise for rise in (0.06, 0.12, height + 0.06)]
        entries += [way * 0.12 + UP * 0.01 for way in sorted(COMPASS, key=lambda way: -way @ back)[:5]]
        if self._rests.mouth is not None:
            entries = [self._rests.mouth * far for far in (0.08, 0.13, 0.2, 0.28)]
        if not router.is_free(above, load) or (entry := router.way_in(above, entries, load)) is None:
            return None
        openings = (
            min(round((load.width + spare) / 0.005) * 0.005, search.gripper.max_width) for spare in (0.025, 0.012)
        )
        opening = next((each for each in openings if search.trial.hand_to_scene(hand, each) > 0), load.width + 0.006)
        if not all(router.can_reach(pose, load.width) for pose in (above.shifted(entry), hand)):
            return None
        return _Release(above, turn, entry, drop, min(round(opening, 3), search.gripper.max_width))

    def _deliver(self, joints: Array, held: Pose, width: float, release: _Release) -> tuple[Route, list[str]] | None:
        router, back = self._router, -release.hand.rotation[:, 2]
        if not (route := router.route(joints, release.hand, release.entry, Load(width, held))):
            return None
        exits = [back * 0.08, release.entry, UP * 0.08, back * 0.04]
        left = None if release.drop else release.hand @ held
        leaving = router.way_home(route.joints, exits, Load(release.opening, left=left))
        return (route, leaving) if leaving else None

    def _pick_code(self, finding: str, target: str, opening: str, turn: Turn, route: Route, steps: list[Array]) -> str:
        lifting = "".join(f"\n    move_by({vector(step)})" for step in steps)
        return f"""\
# Pick up the {self._name}.
{finding}
open_gripper({opening})
if {route.code(target, turn)}:
    print(close_gripper()){lifting}"""

    def _place_code(self, release: _Release, route: Route, leaving: list[str]) -> str:
        place = self._goal.place
        word, name = "in" if isinstance(self._goal, InRegion) else "on", place.carrier.name if place.carrier else TABLE
        lowering = [] if release.drop else ["print(move_until_contact([0, 0, -1], distance=0.025, force=2).status)"]
        lines = "".join(f"\n    {each}" for each in [*lowering, f"open_gripper({release.opening:.3g})", *leaving])
        return f"""\
# Put it {word} the {in_comment(name)}.
spot = {self._search.point(release.hand.position, *place.parts or [TABLE])}
if {route.code("spot", release.turn)}:{lines}"""
