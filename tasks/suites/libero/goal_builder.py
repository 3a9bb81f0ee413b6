"""This module turns the goal statements of a LIBERO task's BDDL file into predicates over its compiled scene.

A BDDL file is the text in which the LIBERO benchmark describes a task. A statement in it such as (In bowl_1
cabinet_1_top_region) refers to objects and regions by name. A predicate needs them as Things, which are capgym's
descriptions of objects, and as places, which are boxes that move with a Thing. A region is a named box on the table or
on an object. Each drawer, door or knob is a Thing of its own, and a `BoundThing` is a Thing with its bodies in the
MuJoCo model.

A `Place` takes the Thing that carries it, its pose in that Thing's frame, half of each of its sides in metres, and the
names of all the Things of the same object. A place on the table has no carrier, and is in the frame of the arm's base.
"""

from dataclasses import dataclass

import mujoco

from capgym.robots.pose import Pose, floats
from capgym.tasks.suites.libero.goals import InRegion, OnObject, OnRegion, Place, Put, Worked
from capgym.tasks.suites.libero.object_kinds import MECHANISMS
from capgym.tasks.suites.libero.problem import BddlRegion, Problem, Statement
from capgym.tasks.suites.libero.rooms import REGION_HALF_HEIGHT, room_of
from capgym.tasks.suites.libero.scene_objects import SceneObject, joints_named_by, region_site_id
from capgym.tasks.suites.libero.things import BoundThing


@dataclass(frozen=True, eq=False)
class GoalBuilder:
    """This builds the predicates of one task.

    Attributes:
        problem: The content of the task's BDDL file.
        objects: Its objects and fixtures, by their names in that file.
        model: The compiled scene.
        bound_things: The Things of that scene, where each object comes before its moving parts.
    """

    problem: Problem
    objects: dict[str, SceneObject]
    model: mujoco.MjModel
    bound_things: list[BoundThing]

    def predicate(self, statement: Statement) -> Put | Worked:
        """Return the predicate for one statement: a `Put` for a placement, or a `Worked` for a drawer, door or knob."""
        if statement.is_placement:
            return self._placement_predicate(statement)
        fixture, joint_ids = joints_named_by(statement, self.problem, self.objects, self.model)
        parts = tuple(bound.thing for bound in self.bound_things if bound.joint_id in joint_ids)
        return Worked(parts[0], parts, MECHANISMS[fixture.kind], statement.is_opening)

    def _placement_predicate(self, statement: Statement) -> Put:
        """Return the predicate for (On OBJECT PLACE) or (In OBJECT PLACE)."""
        object_name, place_name = statement.names
        origin = self._object_origin(object_name, statement.line)
        thing = origin.carrier
        assert thing is not None
        region = self.problem.regions.get(place_name)
        if region is None:
            if statement.predicate == "in":
                self.problem.refuse(statement.line, f"In takes a region, such as {place_name}_contain_region.")
            return OnObject(thing, origin, self._object_origin(place_name, statement.line))
        if region.target in self.objects:
            place = self._region_of_object(place_name, self.objects[region.target], statement.line)
        else:
            place = self._region_of_table(region)
        if statement.predicate == "on":
            return OnRegion(thing, origin, place)
        return InRegion(thing, origin, place)

    def _object_origin(self, name: str, line: int) -> Place:
        """Return the origin of an object's root body, as a place that moves with the object."""
        if name not in self.objects:
            self.problem.refuse(line, f"{name} is no object.")
        whole_and_parts = [bound for bound in self.bound_things if bound.scene_object is self.objects[name]]
        whole = whole_and_parts[0]
        part_names = frozenset(bound.thing.name for bound in whole_and_parts)
        return Place(whole.thing, whole.frame_in_body.inverse(), floats((0, 0, 0)), part_names)

    def _region_of_object(self, region_name: str, owner: SceneObject, line: int) -> Place:
        """Return the box of the site that marks a region of an object. A drawer's region moves with the drawer."""
        model = self.model
        site_id = region_site_id(self.problem, model, region_name, line)
        owner_origin = self._object_origin(owner.name, line)
        moving_body_name = model.body(model.body_weldid[model.site_bodyid[site_id]]).name
        carrying_parts = (bound.thing for bound in self.bound_things if bound.binding.moving == moving_body_name)
        carrier = next(carrying_parts, owner_origin.carrier)

        # With every joint at zero, a moving part's frame is the same as the whole object's.
        data = mujoco.MjData(model)
        mujoco.mj_kinematics(model, data)
        root_body = data.body(owner.body_name)
        root_pose = Pose.of(root_body.xpos, root_body.xquat)
        site_pose = Pose.of(data.site_xpos[site_id], data.site_xquat[site_id])
        site_in_carrier = owner_origin.pose @ root_pose.inverse() @ site_pose
        return Place(carrier, site_in_carrier, floats(model.site_size[site_id]), owner_origin.parts)

    def _region_of_table(self, region: BddlRegion) -> Place:
        """Return a thin box over the first rectangle of a region of the table, in the frame of the arm's base."""
        if not region.rectangles:
            self.problem.refuse(region.line, "a region of the table needs (:ranges ...).")
        room = room_of(self.problem)
        min_x, min_y, max_x, max_y = region.rectangles[0]
        # The rectangle is measured from `region_origin`. That, `region_height` and `arm_base` are in the room's frame.
        centre_x = (min_x + max_x) / 2 + room.region_origin[0]
        centre_y = (min_y + max_y) / 2 + room.region_origin[1]
        centre = floats((centre_x, centre_y, room.region_height)) - room.arm_base
        half_size = floats(((max_x - min_x) / 2, (max_y - min_y) / 2, REGION_HALF_HEIGHT))
        return Place(None, Pose.of(centre), half_size)
