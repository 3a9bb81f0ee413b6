"""This module compiles a `Scene` into a MuJoCo model, with the robot, the table and a body for each object ("thing").

A free thing's body has a free joint. A fixed thing's body is welded to the world, and if it is a fixture such as a
drawer, it has a child body with the joint. Compiling is slow, so models are cached, and each episode gets a copy. The
model's world frame is the first arm's base frame. Lengths are in metres.
"""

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
from capgym.tasks.scene import Placement, Scene, Variation
from capgym.tasks.thing import Joint, Thing

MARKS_BODY = "marks"
"""The body of this name has one thin disc for each mark of a spill, which is to be wiped off the table."""
MARK_RADIUS = 0.009
MARK_HEIGHT = 0.0006
MARK_RGB = (0.33, 0.17, 0.07)
HIDDEN_GROUP = 5
"""No camera draws the geoms of this MuJoCo group. A mark is moved to it once it has been wiped."""
MAX_START_PENETRATION = 0.001
"""Two bodies that overlap by more than this many metres at the start are a mistake in the task."""
MOVING_BODY_MASS = 0.2
"""The moving body of every fixture weighs this many kilograms."""
ROLLING_GEOM_TYPES = (mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_CYLINDER, mujoco.mjtGeom.mjGEOM_CAPSULE)
ROLLING_FRICTION = 0.01
"""Round geoms get this rolling friction, in metres. Without it, a ball or a can would never come to rest."""
MEBIBYTE = 1 << 20

# A MuJoCo contact has torsional or rolling friction only if its `condim` is at least this.
TORSIONAL_CONDIM = 4
ROLLING_CONDIM = 6


class CompiledTableScene:
    """This is the model of an ordinary task, whose things stand on capgym's table. It is a `CompiledScene`.

    Attributes:
        model: The MuJoCo model, which belongs to this episode alone.
        joints: The angles, in radians, at which the joints of the arms start.
        bindings: The names of each thing's bodies, by the thing's name.
        drops_objects: False, since things do not start in the air to fall into place.
        has_stiff_contacts: False, since no thing vibrates on the spot for ever. Rest need not be judged by mean speed.
        is_furnished: False, since the scene is not a whole room that is laid out to be seen from its main camera.
        scenery: None, since the model has all that is drawn.
    """

    drops_objects = False
    has_stiff_contacts = False
    is_furnished = False
    scenery = None

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.model = _episode_model(scene)
        self.joints = scene.rig.home
        self.bindings = {name: _binding(placement.thing) for name, placement in scene.placements.items()}

    def place(self, data: mujoco.MjData) -> None:
        """Set the starting pose of each free thing, and the starting position of each fixture's joint."""
        for name, placement in self._scene.placements.items():
            thing = placement.thing
            binding = self.bindings[name]
            joint_id = self.model.body(binding.moving or binding.body).jntadr[0]
            if thing.joint:
                data.joint(joint_id).qpos = placement.opening * thing.joint.travel
            elif not thing.fixed:
                pose = placement.pose
                data.joint(joint_id).qpos = (*pose.position, *pose.quaternion)

    def initialize_episode(self, physics: Physics) -> None:
        """Raise a TaskError that names the two bodies, if any overlap at the start."""
        contacts = physics.data.contact
        if len(contacts) == 0:
            return
        penetration = -contacts.dist.min()
        if penetration > MAX_START_PENETRATION:
            first, second = (self._owner_name(geom) for geom in contacts.geom[contacts.dist.argmin()])
            raise TaskError(f'"{first}" and "{second}" overlap by {penetration * 1000:.0f} mm at the start.')

    def detailed_model(self) -> mujoco.MjModel:
        """Return a copy of the model."""
        return copy.copy(self.model)

    def update_visuals(self, model: mujoco.MjModel, positions: Array) -> None:
        """Do nothing, since nothing in such a scene changes its look as it moves."""

    def _owner_name(self, geom: int) -> str:
        """Return the name by which a user knows the thing, the arm or the table that a geom belongs to."""
        root = self.model.body_rootid[self.model.geom_bodyid[geom]]
        root_name: str = self.model.body(root).name
        return root_name.removeprefix("thing/").removesuffix("/base")


def body_name(thing: Thing) -> str:
    """Return the name of a thing's root body in the model."""
    return f"thing/{thing.name}"


def _moving_body_name(fixture: Thing) -> str:
    return f"moving/{body_name(fixture)}"


def _binding(thing: Thing) -> Binding:
    """Return the names of the thing's bodies."""
    if thing.joint:
        return Binding(body_name(thing), moving=_moving_body_name(thing))
    return Binding(body_name(thing))


def _episode_model(scene: Scene) -> mujoco.MjModel:
    """Return a copy of the scene's cached model, with the scene's timestep and randomisation applied to it."""
    # The poses of free things are state, and the rig's cameras are no part of the model. Both are left out of the
    # cache's key, so that seeds which differ only there are compiled once.
    cached_rig = Rig(scene.rig.arms, table_rise=scene.rig.table_rise)
    things: list[tuple[Thing, Placement | None]] = []
    for placement in scene.placements.values():
        fixed_placement = placement if placement.thing.fixed else None
        things.append((placement.thing, fixed_placement))
    model = copy.copy(_compile(cached_rig, tuple(things), scene.marks))

    model.opt.timestep = scene.timestep
    for name, variation in scene.variations.items():
        _apply_variation(model, scene.placements[name].thing, variation)
    model.light_diffuse *= scene.brightness
    model.light_ambient *= scene.brightness
    model.light_dir[:] = model.light_dir @ to_matrix(about_z(scene.light_yaw)).T
    if scene.variations:
        # MuJoCo derives constants from the masses, which have changed.
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def _apply_variation(model: mujoco.MjModel, thing: Thing, variation: Variation) -> None:
    """Multiply the colour, the sliding friction and the mass of all of a thing's bodies by the variation's factors."""
    body_mask = model.body_rootid == model.body(body_name(thing)).id
    geom_mask = body_mask[model.geom_bodyid]
    model.geom_rgba[geom_mask, :3] = (model.geom_rgba[geom_mask, :3] * variation.color).clip(0, 1)
    model.geom_friction[geom_mask, 0] *= variation.friction
    model.body_mass[body_mask] *= variation.mass
    model.body_inertia[body_mask] *= variation.mass


@lru_cache(maxsize=16)
def _compile(
    rig: Rig, things: tuple[tuple[Thing, Placement | None], ...], marks: tuple[tuple[float, float], ...]
) -> mujoco.MjModel:
    """Compile a model that callers must not change. Each thing comes with its placement if it is fixed."""
    spec = physics_spec(rig)
    # This is MuJoCo's working memory for contacts and constraints.
    spec.memory = (4 + len(things)) * MEBIBYTE
    add_room(spec, rig)
    # A shape with `solid=False` is drawn, and collides with nothing.
    discs = [cylinder((x, y, 0), (x, y, MARK_HEIGHT), MARK_RADIUS, MARK_RGB, solid=False) for x, y in marks]
    marks_body = spec.worldbody.add_body(name=MARKS_BODY, pos=(0, 0, rig.table_rise))
    mjcf.add_shapes(spec, marks_body, discs)
    for thing, fixed_placement in things:
        _add_thing(spec, thing, fixed_placement)
    return spec.compile()


def _add_thing(spec: mujoco.MjSpec, thing: Thing, fixed_placement: Placement | None) -> None:
    """Add a thing's bodies and geoms. With a placement it is welded there, and without one it is free."""
    body = spec.worldbody.add_body(name=body_name(thing))
    if fixed_placement:
        body.pos = fixed_placement.pose.position
        body.quat = fixed_placement.pose.quaternion
    else:
        body.add_freejoint()

    shapes = list(thing.shapes)
    geoms = mjcf.add_shapes(spec, body, thing.shapes, thing.mass)
    if thing.joint:
        shapes += thing.joint.shapes
        geoms += _add_moving_body(spec, body, _moving_body_name(thing), thing.joint)

    for geom, shape in zip(geoms, shapes, strict=True):
        # MuJoCo's three frictions are sliding, torsional and rolling. `softness` is a time constant, in seconds.
        geom.friction[0] = thing.friction if shape.friction is None else shape.friction
        geom.solref[0] = thing.softness
        if geom.type in ROLLING_GEOM_TYPES and not thing.fixed:
            geom.condim = ROLLING_CONDIM
            geom.friction[2] = ROLLING_FRICTION
    _apply_file_properties(body, geoms, thing)


def _add_moving_body(spec: mujoco.MjSpec, housing: mujoco.MjsBody, name: str, joint: Joint) -> list[mujoco.MjsGeom]:
    """Add a fixture's moving body, which feels no gravity and never collides with its housing. Return its geoms."""
    joint_type = mujoco.mjtJoint.mjJNT_SLIDE if joint.kind == "slide" else mujoco.mjtJoint.mjJNT_HINGE
    body = housing.add_body(name=name, gravcomp=1.0)
    joint_spec = body.add_joint(
        type=joint_type,
        axis=joint.axis,
        pos=joint.anchor,
        range=(0, joint.travel),
        frictionloss=joint.friction,
        # This makes the joint's end stops harder than MuJoCo's default, whose time constant is 0.02 s.
        solref_limit=(0.005, 1.0),
    )
    joint_spec.damping[0] = joint.damping
    joint_spec.stiffness[0] = joint.spring
    spec.add_exclude(bodyname1=housing.name, bodyname2=body.name)
    return mjcf.add_shapes(spec, body, joint.shapes, MOVING_BODY_MASS)


def _apply_file_properties(body: mujoco.MjsBody, geoms: list[mujoco.MjsGeom], thing: Thing) -> None:
    """Apply what only a thing from a file has: its inertia, and its friction against spinning and rolling."""
    if thing.inertia:
        body.explicitinertial = True
        body.mass = thing.mass
        body.ipos = thing.inertia.centre
        body.iquat = thing.inertia.axes
        body.inertia = [thing.mass * moment for moment in thing.inertia.moments]
    # `turning_friction` is empty unless the thing's friction came from its file.
    for geom, friction in zip(geoms, thing.turning_friction, strict=False):
        if friction.torsional is not None:
            geom.condim = max(geom.condim, TORSIONAL_CONDIM)
            geom.friction[1] = friction.torsional
        if friction.rolling is not None:
            geom.condim = ROLLING_CONDIM
            geom.friction[2] = friction.rolling
