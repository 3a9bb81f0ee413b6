"""This module defines `SeenScene`, the one model of the surroundings that the primitives share through an episode.

It is built from the cameras and the joints alone. It is told of each look that a primitive takes, and of each time a
hand takes hold or lets go. It works those events in only when it is asked, or when they pile up, and always in their
order. So what it knows follows from the events alone, and not from when it was asked.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from capgym.primitives.handle import Handle
from capgym.primitives.scene.depth_views import DepthView, Picture
from capgym.primitives.scene.loads import GRIP_REACH, Load, object_around, with_far_side, without_object
from capgym.primitives.scene.surfaces import Surfaces, is_near
from capgym.primitives.vision.segmentation import MIN_DROP, Segmentation
from capgym.primitives.vision.support import SupportPlane
from capgym.robots.pose import Array, Pose, floats
from capgym.robots.rig import Rig

MAX_WAITING_EVENTS = 12
"""The oldest event is worked in once more than this many are waiting, since each look holds a picture."""
PICTURES_PER_CAMERA = 2
"""Each camera's first picture since a hand last let go is kept, and its latest. A grasped object is found there."""


class SeenScene(Handle):
    """This remembers which space is taken, which was seen to be free, and what each hand holds.

    Attributes:
        event_count: How many events it has been told of. A replay has to repeat every call that adds to this.
    """

    FIXED_ATTRIBUTES = ("_rig", "_segmentations")

    def __init__(self, rig: Rig) -> None:
        self.event_count = 0
        self._rig = rig
        self._waiting: list[Callable[[SeenScene], None]] = []
        table = rig.workspace.table or 0.0
        wells = [floats(mount.position[:2]) for mount in rig.arms if mount.position[2] < table - MIN_DROP]
        self._surfaces = Surfaces(SupportPlane(floats((0, 0, 1)), table, noise=0.0), wells)
        self._loads: dict[int, Load] = {}
        self._sharing: set[frozenset[int]] = set()
        self._pictures: dict[str, list[Picture]] = {}
        self._segmentations: dict[Picture, Segmentation] = {}

    def note_look(self, picture: Picture) -> None:
        """Take note of a picture that a primitive has taken."""
        if picture.camera in self._feeding_cameras():
            self._note(partial(SeenScene._look, picture=picture))

    def note_grasp(self, arm: int, hands: Sequence[Pose]) -> None:
        """Take note that an arm's fingers have closed on something. `hands` has the pose of every arm's hand."""
        self._note(partial(SeenScene._grasp, arm=arm, hands=hands))

    def note_release(self, arm: int, hand: Pose | None) -> None:
        """Take note that a hand has let go at this pose. With None it has lost its load, which may now be anywhere."""
        self._note(partial(SeenScene._release, arm=arm, hand=hand))

    def note_fixture(self, arm: int) -> None:
        """Take note that a hand holds the handle of something that stays where it is, such as a cabinet."""
        self._note(partial(SeenScene._leave_in_place, arm=arm))

    def surfaces(self) -> Surfaces:
        """Return all that has been seen and is not in a hand."""
        self._catch_up()
        return self._surfaces

    def load(self, arm: int) -> Load | None:
        """Return what an arm holds."""
        self._catch_up()
        return self._loads.get(arm)

    def share_load(self, arm: int, other: int) -> bool:
        """Return whether two arms hold the same object."""
        self._catch_up()
        return frozenset((arm, other)) in self._sharing

    def object_around(self, position: Array) -> tuple[Array, Array]:
        """Return the seen and the guessed points of the object that fingertips at this position would hold."""
        self._catch_up()
        return object_around(position, self._segmented(), self._surfaces)

    def with_far_side(self, points: Array) -> Array:
        """Return some points of an object, with the hidden side that it has if it is round."""
        self._catch_up()
        return with_far_side(points, self._segmented(), self._surfaces)

    def note_segmentation(self, picture: Picture, segmentation: Segmentation) -> None:
        """Keep the objects that a primitive has found in a picture, to save finding them again."""
        self._segmentations = {
            other: known for other, known in self._segmentations.items() if other.camera != picture.camera
        } | {picture: segmentation}

    def _feeding_cameras(self) -> Sequence[str]:
        """Return the cameras that count. Shapes guessed from outlines would only blur what another has measured."""
        names = self._rig.camera_names
        return [name for name in names if self._rig.camera(name).senses_depth] or names

    def _note(self, event: Callable[["SeenScene"], None]) -> None:
        self.event_count += 1
        self._waiting.append(event)
        if len(self._waiting) > MAX_WAITING_EVENTS:
            self._waiting.pop(0)(self)

    def _catch_up(self) -> None:
        while self._waiting:
            self._waiting.pop(0)(self)

    def _look(self, picture: Picture) -> None:
        view = DepthView.of(picture, self._rig.workspace)
        surfaces = self._surfaces.seen_again(view)
        surfaces = surfaces.without(picture.body.encloses(surfaces.points))
        is_ground = view.ground_mask()
        if picture.camera == self._feeding_cameras()[0]:
            surfaces = self._with_ground(surfaces, view, is_ground)
        is_still = view.is_surface & ~is_ground
        for arm, load in self._loads.items():
            # A surface that this view has just outdated still shows that nothing has moved there.
            self._loads[arm], is_held = load.seen_again(view, is_still, picture.hands[arm], self._surfaces)
            is_still &= ~is_held
        walls = surfaces.walls_under(view.frame.points(is_still & view.edge_mask()))
        self._surfaces = surfaces.with_points(view.frame.points(is_still), walls)
        kept = self._pictures.get(picture.camera, [])
        self._pictures[picture.camera] = [*kept[: PICTURES_PER_CAMERA - 1], picture]

    def _with_ground(self, surfaces: Surfaces, view: DepthView, is_ground: Array) -> Surfaces:
        """Return the surfaces with the table as a view shows it. It has an edge only if the arm may reach below it."""
        surfaces = replace(surfaces, ground=view.support)
        if self._rig.workspace.low[2] > view.support.offset - 2 * MIN_DROP or not is_ground.any():
            return surfaces
        on_table = view.frame.points(is_ground)[:, :2]
        if np.isfinite(surfaces.ground_bounds).all():
            on_table = np.concatenate([on_table, surfaces.ground_bounds])
        return replace(surfaces, ground_bounds=floats([on_table.min(axis=0), on_table.max(axis=0)]))

    def _grasp(self, arm: int, hands: Sequence[Pose]) -> None:
        if arm in self._loads:
            return
        hand = hands[arm]
        for other, load in self._loads.items():
            seen = hands[other].apply(load.seen)
            guessed = hands[other].apply(load.guessed)
            if is_near(hand.position[None], np.concatenate([seen, guessed]), GRIP_REACH)[0]:
                # The object stood as the other hand took it.
                level_at = load.level_at @ hands[other].inverse() @ hand
                self._loads[arm] = replace(Load.of(seen, guessed, hand), taken_at=level_at, level_at=level_at)
                self._sharing.add(frozenset((arm, other)))
                return
        seen, guessed = object_around(hand.position, self._segmented(), self._surfaces)
        self._loads[arm] = Load.of(seen, guessed, hand)
        self._surfaces = without_object(self._surfaces, np.concatenate([seen, guessed]))

    def _release(self, arm: int, hand: Pose | None) -> None:
        load = self._loads.pop(arm, None)
        sharing = {pair for pair in self._sharing if arm in pair}
        self._sharing -= sharing
        if load and hand and not sharing:
            self._surfaces = self._surfaces.with_points(hand.apply(load.seen), hand.apply(load.guessed))
        self._pictures = {}

    def _leave_in_place(self, arm: int) -> None:
        load = self._loads.get(arm)
        if load:
            is_handle = np.linalg.norm(load.seen, axis=1) < GRIP_REACH
            self._surfaces = self._surfaces.with_points(load.taken_at.apply(load.seen[~is_handle]))
            self._loads[arm] = replace(load, seen=load.seen[is_handle], guessed=load.guessed[:0])

    def _segmented(self) -> list[Segmentation]:
        """Return the objects in each of the pictures that are kept."""
        pictures = [picture for kept in self._pictures.values() for picture in kept]
        # Choosing a grasp and then making it asks about the same pictures.
        self._segmentations = {
            picture: self._segmentations.get(picture) or picture.segmentation(self._rig.workspace)
            for picture in pictures
        }
        return list(self._segmentations.values())
