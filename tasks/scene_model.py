"""A scene as a MuJoCo model."""

import copy
from functools import lru_cache

import mujoco

from capgym.errors import TaskError
from capgym.robots import mjcf
from capgym.robots.pose import Array, about_z, to_matrix
from capgym.robots.rig import Rig
from capgym.robots.shapes import cylinder
from capgym.robots.sim.actuation import physics_spec
from capgym.robots.sim.physics import Physics
from capgym.tasks.compiled_scene import Binding
from capgym.tasks.room import add_room
from capgym.tasks.scene import Placement, Scene
from capgym.tasks.thing import Joint, Thing

MARKS = "marks"
MARK_RADIUS, MARK_HEIGHT, MARK_COLOR = 0.009, 0.0006, (0.33, 0.17, 0.07)
HIDDEN_GROUP = 5
START_PENETRATION = 0.001
MOVING_MASS = 0.2
ROLLING_TYPES = (mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_CYLINDER, mujoco.mjtGeom.mjGEOM_CAPSULE)
ROLLING_FRICTION = 0.01


def body_name(thing: Thing) -> str:
    return f"thing/{thing.name}"


class CompiledTableScene:
    """For a scene of our own things."""

    drops_objects = False
    has_stiff_contacts = False
    is_furnished = False

    def __init__(self, scene: Scene) -> None:
        self._scene, self.model, self.joints = scene, compile_scene(scene), scene.rig.home
        self.bindings = {
            name: Binding(body_name(each.thing), moving=f"moving/{body_name(each.thing)}" if each.thing.joint else None)
            for name, each in scene.placements.items()
        }

    def place(self, data: mujoco.MjData) -> None:
        for name, placement in self._scene.placements.items():
            thing, pose, binding = placement.thing, placement.pose, self.bindings[name]
            joint = self.model.body(binding.moving or binding.body).jntadr[0]
            if thing.joint:
                data.joint(joint).qpos = placement.opening * thing.joint.travel
            elif not thing.fixed:
                data.joint(joint).qpos = (*pose.position, *pose.quaternion)

    def initialize_episode(self, physics: Physics) -> None:
        """An overlap is a mistake."""
        model, contacts = self.model, physics.data.contact
        if len(contacts) and contacts.dist.min() < -START_PENETRATION:
            bodies = model.body_rootid[model.geom_bodyid[contacts.geom[contacts.dist.argmin()]]]
            one, other = (model.body(body).name.removeprefix("thing/").removesuffix("/base") for body in bodies)
            raise TaskError(f'"{one}" and "{other}" overlap by {-contacts.dist.min() * 1000:.0f} mm at the start.')

    def update_visuals(self, model: mujoco.MjModel, positions: Array) -> None:
        pass


def compile_scene(scene: Scene) -> mujoco.MjModel:
    """A model of the caller's own. Free objects' poses are state, so seeds that differ only there compile once."""
    things = tuple((each.thing, each if each.thing.fixed else None) for each in scene.placements.values())
    model = copy.copy(_compile(Rig(scene.rig.arms, table_rise=scene.rig.table_rise), things, scene.marks))
    model.opt.timestep = scene.timestep
    for name, variation in scene.variations.items():
        bodies = model.body_rootid == model.body(body_name(scene.placements[name].thing)).id
        geoms = bodies[model.geom_bodyid]
        model.geom_rgba[geoms, :3] = (model.geom_rgba[geoms, :3] * variation.color).clip(0, 1)
        model.geom_friction[geoms, 0] *= variation.friction
        model.body_mass[bodies] *= variation.mass
        model.body_inertia[bodies] *= variation.mass
    model.light_diffuse *= scene.brightness
    model.light_ambient *= scene.brightness
    model.light_dir[:] = model.light_dir @ to_matrix(about_z(scene.light_turn)).T
    if scene.variations:
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


@lru_cache(maxsize=16)
def _compile(
    rig: Rig, things: tuple[tuple[Thing, Placement | None], ...], marks: tuple[tuple[float, float], ...]
) -> mujoco.MjModel:
    spec = physics_spec(rig)
    spec.memory = (4 + len(things)) << 20
    add_room(spec, rig)
    stains = [cylinder((x, y, 0), (x, y, MARK_HEIGHT), MARK_RADIUS, MARK_COLOR, solid=False) for x, y in marks]
    mjcf.add_shapes(spec, spec.worldbody.add_body(name=MARKS, pos=(0, 0, rig.table_rise)), stains)
    for thing, bolted in things:
        body = spec.worldbody.add_body(name=body_name(thing))
        if bolted:
            body.pos, body.quat = bolted.pose.position, bolted.pose.quaternion
        else:
            body.add_freejoint()
        geoms = mjcf.add_shapes(spec, body, thing.shapes, thing.mass)
        if thing.joint:
            geoms += _add_moving_part(spec, body, thing.joint)
        for geom, shape in zip(geoms, (*thing.shapes, *(thing.joint.shapes if thing.joint else ())), strict=True):
            geom.friction[0], geom.solref[0] = (
                thing.friction if shape.friction is None else shape.friction,
                thing.softness,
            )
            # Without rolling friction a ball or a can would never come to rest.
            if geom.type in ROLLING_TYPES and not thing.fixed:
                geom.condim, geom.friction[2] = 6, ROLLING_FRICTION
        _add_file_properties(body, geoms, thing)
    return spec.compile()


def _add_file_properties(body: mujoco.MjsBody, geoms: list[mujoco.MjsGeom], thing: Thing) -> None:
    """What only a file states of a thing: how its mass is spread, and its friction against spinning and rolling."""
    if thing.inertia:
        body.explicitinertial = True
        body.mass, body.ipos, body.iquat = thing.mass, thing.inertia.centre, thing.inertia.axes
        body.inertia = [thing.mass * moment for moment in thing.inertia.moments]
    for geom, friction in zip(geoms, thing.turning_friction, strict=False):
        # A contact feels each of these only if it has enough dimensions.
        if friction.torsional is not None:
            geom.condim, geom.friction[1] = max(geom.condim, 4), friction.torsional
        if friction.rolling is not None:
            geom.condim, geom.friction[2] = 6, friction.rolling


def _add_moving_part(spec: mujoco.MjSpec, housing: mujoco.MjsBody, joint: Joint) -> list[mujoco.MjsGeom]:
    body = housing.add_body(name=f"moving/{housing.name}", gravcomp=1.0)
    added = body.add_joint(
        type=mujoco.mjtJoint.mjJNT_SLIDE if joint.kind == "slide" else mujoco.mjtJoint.mjJNT_HINGE,
        axis=joint.axis,
        pos=joint.anchor,
        range=(0, joint.travel),
        frictionloss=joint.friction,
        solref_limit=(0.005, 1.0),
    )
    added.damping[0], added.stiffness[0] = joint.damping, joint.spring
    spec.add_exclude(bodyname1=housing.name, bodyname2=body.name)
    return mjcf.add_shapes(spec, body, joint.shapes, MOVING_MASS)
