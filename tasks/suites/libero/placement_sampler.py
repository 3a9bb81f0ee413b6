"""This module draws a random initial state for a LIBERO task, by the rules of the authors' code ("upstream").

A task is described by a BDDL file, whose `:init` section says where each object starts: in a region of the table, on
another object, or in a region of another object, such as a drawer. Positions on the table are drawn uniformly, and are
rejected while the object's bounding circle overlaps another's. Lengths are in metres, and positions are in the frame of
the arm's base. An object's `bottom` and `top` are heights above its origin, so `bottom` is usually negative.

If the task has official starts, the initial states that the authors have saved, only its fixtures are drawn here.
"""

import math

import mujoco
import numpy as np
from numpy.random import Generator

from capgym.robots.pose import Array, Pose, about_z, floats, multiply
from capgym.tasks.suites.libero.object_kinds import MECHANISMS, start_orientation
from capgym.tasks.suites.libero.problem import BddlRegion, Problem, Statement
from capgym.tasks.suites.libero.rooms import room_of
from capgym.tasks.suites.libero.scene_objects import SceneObject, joints_named_by, region_site_id

MAX_DRAWS = 1000
"""A region counts as full if this many positions in a row overlap another object."""
ARM_BASE_RADIUS = 0.15
"""An object nearer than this to the arm's axis would be inside its base."""
TABLE_HALF_SIDE = 0.6
"""An object further than this from the origin of the regions, in x or y, would be off the table."""
DROP_HEIGHT = 0.01
"""An object that starts on the table, or directly on another object, is dropped from this far above it."""


class LiberoPlacementSampler:
    """This places one episode's objects. It writes the poses of fixtures into the model, and all else into the data.

    A fixture is an object that is fixed in place, such as a cabinet. Call `place_fixtures` before `place_objects`.
    """

    def __init__(
        self,
        problem: Problem,
        objects: dict[str, SceneObject],
        model: mujoco.MjModel,
        data: mujoco.MjData,
        rng: Generator,
    ) -> None:
        self._problem = problem
        self._objects = objects
        self._model = model
        self._data = data
        self._rng = rng
        self._room = room_of(problem)
        # A BDDL file measures the table's regions from this point.
        self._region_origin = floats(self._room.region_origin) - self._room.arm_base
        self._placed_positions: dict[str, Array] = {}

    def place_fixtures(self) -> None:
        """Draw each fixture's position and yaw from its region of the table."""
        for statement in self._placements(of_fixtures=True):
            fixture = self._objects[statement.names[0]]
            region = self._table_region(statement)
            if region is None:
                self._problem.refuse(statement.line, f"the fixture {fixture.name} must be On a region of the table.")
            x, y = self._draw_point(region, inset=0.0)
            # Upstream puts a fixture's marked bottom `fixture_depth` below the origin of the regions.
            position = self._region_origin + floats((x, y, -self._room.fixture_depth - fixture.bottom))
            self._placed_positions[fixture.name] = position
            body = self._model.body(fixture.body_name)
            body.pos = position
            body.quat = about_z(self._draw_between(*region.yaw_range))

    def place_objects(self) -> None:
        """Set the fixtures' joints, and then place each loose object after the object that supports it."""
        for statement in self._problem.init:
            if not statement.is_placement:
                self._set_joints(statement)
        # Objects on the table come first.
        pending = sorted(self._placements(of_fixtures=False), key=lambda item: self._table_region(item) is None)
        while pending:
            placement = next(filter(self._is_support_placed, pending), None)
            if placement is None:
                self._problem.refuse(pending[0].line, "these objects stand on each other in a ring.")
            pending.remove(placement)
            self._place_object(placement)

    def _placements(self, *, of_fixtures: bool) -> list[Statement]:
        """Return the statement that places each fixture, or each loose object, in the order of the file."""
        statements: dict[str, Statement] = {}
        for statement in self._problem.init:
            if not statement.is_placement:
                continue
            name = statement.names[0]
            has_other_place = name in statements and statements[name].names != statement.names
            # Two places for one name are refused only by `place_objects`, which is not called for an official start.
            # So a task with official starts may give two, and for a fixture the last one counts.
            if has_other_place and not of_fixtures:
                self._problem.refuse(statement.line, f"{name} has a place already.")
            statements[name] = statement
        names = {name for name, scene_object in self._objects.items() if scene_object.is_fixture == of_fixtures}
        for name, scene_object in self._objects.items():
            if name in names and name not in statements:
                self._problem.refuse(scene_object.line, f"{name} has no place in (:init ...).")
        return [statement for name, statement in statements.items() if name in names]

    def _is_support_placed(self, statement: Statement) -> bool:
        """Return whether a statement puts its object on the table, or on an object that is already placed."""
        support_name = self._support_name(statement)
        return support_name is None or support_name in self._placed_positions

    def _table_region(self, statement: Statement) -> BddlRegion | None:
        """Return the region of the table in which a statement puts its object, or None if it puts it elsewhere."""
        region = self._problem.regions.get(statement.names[1])
        if region is None or region.target in self._objects:
            return None
        if not region.rectangles:
            self._problem.refuse(region.line, "a region of the table needs (:ranges ...).")
        return region

    def _support_name(self, statement: Statement) -> str | None:
        """Return the name of the object on or in which a statement puts its object, or None for the table."""
        place_name = statement.names[1]
        region = self._problem.regions.get(place_name)
        if region is None:
            if place_name not in self._objects:
                self._problem.refuse(statement.line, f"name a region of {place_name}, and not {place_name} itself.")
            return place_name
        if self._table_region(statement):
            return None
        return region.target

    def _place_object(self, statement: Statement) -> None:
        """Draw the pose of a statement's loose object, and write it to the object's free joint."""
        scene_object = self._objects[statement.names[0]]
        support_name = self._support_name(statement)
        if support_name is None:
            position = self._position_on_table(scene_object, statement)
        elif support_name == statement.names[1]:
            height = DROP_HEIGHT + self._objects[support_name].top - scene_object.bottom
            position = self._placed_positions[support_name] + floats((0, 0, height))
        else:
            position = self._position_at_site(scene_object, statement, self._objects[support_name])
        orientation = start_orientation(scene_object.kind, scene_object.collection)
        yaw = self._rng.uniform(*orientation.yaw_range)
        pose = Pose.of(position, multiply(about_z(yaw), floats(orientation.upright)))
        free_joint_id = self._model.body(scene_object.body_name).jntadr[0]
        self._data.joint(free_joint_id).qpos = np.concatenate([pose.position, pose.quaternion])
        self._placed_positions[scene_object.name] = position

    def _position_on_table(self, scene_object: SceneObject, statement: Statement) -> Array:
        """Draw a position in the statement's region of the table that overlaps no object placed so far."""
        region = self._problem.regions[statement.names[1]]
        inset = scene_object.radius if self._room.keeps_radius_in_region else 0.0
        for _ in range(MAX_DRAWS):
            x, y = self._draw_point(region, inset)
            position = self._region_origin + floats((x, y, DROP_HEIGHT - scene_object.bottom))
            if self._is_free(scene_object, position):
                break
        else:
            self._problem.refuse(statement.line, f"found no free place for {scene_object.name}. Widen its region.")
        is_in_arm_base = math.hypot(*position[:2]) < ARM_BASE_RADIUS
        is_off_table = abs(position - self._region_origin)[:2].max() > TABLE_HALF_SIDE
        if is_in_arm_base or is_off_table:
            cause = f"this region puts {scene_object.name} in the arm's base, or off the table."
            self._problem.refuse(region.line, cause)
        return position

    def _position_at_site(self, scene_object: SceneObject, statement: Statement, support: SceneObject) -> Array:
        """Return the position in a region of another object, which may have moved with a drawer."""
        mujoco.mj_kinematics(self._model, self._data)
        # As upstream does, "on" adds the support's `top` to the height of the region's site, though `top` is measured
        # from the support's origin. So the object may start in the air and fall. "in" puts its bottom at the site.
        rise = support.top if statement.predicate == "on" else 0.0
        site_id = region_site_id(self._problem, self._model, statement.names[1], statement.line)
        site_position: Array = self._data.site_xpos[site_id]
        return site_position + floats((0, 0, rise - scene_object.bottom))

    def _is_free(self, scene_object: SceneObject, position: Array) -> bool:
        """Return whether an object's bounding circle at `position` is clear of those of all placed objects."""
        return all(
            math.dist(position[:2], other_position[:2]) > scene_object.radius + self._objects[other_name].radius
            for other_name, other_position in self._placed_positions.items()
        )

    def _set_joints(self, statement: Statement) -> None:
        """Draw a position for the joints that a statement such as (Open NAME) is about."""
        fixture, joint_ids = joints_named_by(statement, self._problem, self._objects, self._model)
        mechanism = MECHANISMS[fixture.kind]
        low, high = mechanism.open_range if statement.is_opening else mechanism.shut_range
        self._data.qpos[self._model.jnt_qposadr[joint_ids]] = self._rng.uniform(low, high)

    def _draw_point(self, region: BddlRegion, inset: float) -> tuple[float, float]:
        """Draw x and y from one of a region's rectangles, at least `inset` inside its edges."""
        index = self._rng.integers(len(region.rectangles))
        min_x, min_y, max_x, max_y = region.rectangles[index]
        # In a region narrower than the object the bounds cross, and upstream draws between them all the same.
        x = self._draw_between(min_x + inset, max_x - inset)
        y = self._draw_between(min_y + inset, max_y - inset)
        return x, y

    def _draw_between(self, bound: float, other_bound: float) -> float:
        return self._rng.uniform(min(bound, other_bound), max(bound, other_bound))
