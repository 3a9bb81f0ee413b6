"""This module describes a rig: which arms stand where, which cameras watch them, and where their hands may go.

A rig is plain, hashable data that serves a simulated robot and a real one alike. Positions are in metres in the base
frame, which is that of the rig's first arm, with x ahead and z up. An arm's tool point lies between its fingertips. Its
reach is the least and the greatest horizontal distance from its base at which it can work on the table.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from capgym.errors import InputError
from capgym.robots.arm_model import ArmModel, Link, WristCamera
from capgym.robots.camera import Imager, Intrinsics, aimed_pose
from capgym.robots.panda import PANDA
from capgym.robots.pose import Array, Pose, Triple


def _freeze_vectors(instance: object, *field_names: str) -> None:
    """Check that these fields hold three finite numbers each, and make them tuples, since a rig is a cache key."""
    for name in field_names:
        numbers = tuple(float(number) for number in getattr(instance, name))
        if len(numbers) != 3 or not all(map(math.isfinite, numbers)):
            raise InputError(f"{type(instance).__name__}: {name} must be 3 finite numbers, got {numbers}.")
        object.__setattr__(instance, name, numbers)


@dataclass(frozen=True)
class Mount:
    """This is an arm, together with where its base stands.

    Attributes:
        position: The origin of the arm's base, in the first arm's base frame.
        yaw: The radians by which the arm's base is turned about z.
        senses_force: Whether the arm measures the wrench on its hand. If it does not, it notices contact only by being
            held back, and it cannot be compliant.
    """

    model: ArmModel = PANDA
    position: Triple = (0.0, 0.0, 0.0)
    yaw: float = 0.0
    senses_force: bool = True

    def __post_init__(self) -> None:
        _freeze_vectors(self, "position")


@dataclass(frozen=True)
class FixedCamera(Imager):
    """This is a camera that stands at `position` and looks at the point `target`.

    Attributes:
        field_of_view: The vertical field of view, in radians.
        up: The direction that is upwards in its picture. By default the camera is upright.
    """

    name: str
    position: Triple
    target: Triple
    field_of_view: float = 0.85
    up: Triple = (0.0, 0.0, 1.0)

    def __post_init__(self) -> None:
        _freeze_vectors(self, "position", "target", "up")

    @property
    def pose(self) -> Pose:
        """Return the camera's pose in the base frame."""
        return aimed_pose(tuple(self.position), tuple(self.target), tuple(self.up))


@dataclass(frozen=True)
class KeepOut:
    """This is an axis-aligned box, between the corners `low` and `high`, that no part of the robot may enter."""

    name: str
    low: Triple
    high: Triple

    def __post_init__(self) -> None:
        _freeze_vectors(self, "low", "high")


@dataclass(frozen=True)
class Workspace:
    """This says where the robot may move.

    Attributes:
        low: The lower corner of the box that every arm's tool point stays inside.
        high: The upper corner of that box.
        table: The height of the table's top, if it is known.
        table_depth: If this is set, the links stay above the table, and the hand is sent no more than this many metres
            into it, to feel for it.
        keep_out: The boxes that no part of the robot may enter.
    """

    low: Triple = (-0.4, -0.8, -0.05)
    high: Triple = (1.1, 0.8, 1.1)
    table: float | None = 0.0
    table_depth: float | None = None
    keep_out: tuple[KeepOut, ...] = ()

    def __post_init__(self) -> None:
        _freeze_vectors(self, "low", "high")
        object.__setattr__(self, "keep_out", tuple(self.keep_out))

    @property
    def has_obstacles(self) -> bool:
        """Return whether there is a keep-out box or a table that motions have to be checked against."""
        return bool(self.keep_out) or self.table_depth is not None

    def distance_outside(self, position: Array) -> float:
        """Return the most metres by which a position lies outside the box along any axis, or 0 if it is inside."""
        axes = zip(self.low, position.tolist(), self.high, strict=True)
        return float(max(max(low - value, value - high, 0.0) for low, value, high in axes))

    def __str__(self) -> str:
        axes = zip("xyz", self.low, self.high, strict=True)
        return ", ".join(f"{axis} {low:g} to {high:g}" for axis, low, high in axes)


@dataclass(frozen=True)
class Rig:
    """This is a whole robot setup, of one or more arms with their cameras and their limits.

    Attributes:
        arms: The arms. The first one's base is the origin of all coordinates.
        cameras: The fixed cameras, of which the first is the main one. Wrist cameras belong to the arms' hands.
        drawn_for: If another arm has been swapped in, the reach of the arm that the task's layout was designed for.
        max_speed: The speed limit of each hand in m/s, whatever a motion asks for.
        max_force: The force limit of each hand in newtons, whatever a motion asks for.
        table_rise: The z of the simulated table's top. It is 0, unless a task's table has been moved, with all that is
            on it, to the height that a user states for their own robot. Planning uses `workspace.table` instead.
    """

    arms: tuple[Mount, ...] = (Mount(),)
    cameras: tuple[FixedCamera, ...] = (FixedCamera("front", (1.1, 0.0, 0.68), (0.46, 0.0, 0.08)),)
    workspace: Workspace = Workspace()
    drawn_for: tuple[float, float] | None = None
    max_speed: float = math.inf
    max_force: float = math.inf
    table_rise: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "arms", tuple(self.arms))
        object.__setattr__(self, "cameras", tuple(self.cameras))
        if not self.arms or any(self.arms[0].position) or self.arms[0].yaw:
            raise InputError("Rig: the first arm must stand at the origin, unturned.")
        names = self.camera_names
        if len(set(names)) < len(names):
            raise InputError(f"Rig: each camera needs a name of its own; got {names}.")

    def with_arm(self, model: ArmModel) -> "Rig":
        """Return this rig with its one arm swapped for another, and its cameras moved to match that arm's reach."""
        old_mount = self.arms[0]
        if len(self.arms) > 1 or old_mount.model.hand.gripper is None:
            raise InputError("The option arm is only for tasks with one arm and a gripper.")
        new_mount = Mount(model, senses_force=old_mount.senses_force)
        rig = replace(self, arms=(new_mount,), drawn_for=old_mount.model.reach)
        # The cameras' heights and distances change by the factor that `scale_to_reach` uses sideways.
        scale = math.sqrt(model.reach[1] / old_mount.model.reach[1])
        cameras = []
        for camera in self.cameras:
            x, y, z = camera.target
            target = (*rig.scale_to_reach(x, y), z * scale)
            offset_from_target = np.subtract(camera.position, camera.target) * scale
            position = np.add(target, offset_from_target)
            cameras.append(replace(camera, position=tuple(position.tolist()), target=target))
        return replace(rig, cameras=tuple(cameras))

    def scale_to_reach(self, x: float, y: float) -> tuple[float, float]:
        """Move a task's position on the table to where this rig's arm reaches it as the original arm would."""
        if self.drawn_for is None:
            return x, y
        old_near, old_far = self.drawn_for
        new_near, new_far = self.arms[0].model.reach
        new_x = new_near + (x - old_near) * (new_far - new_near) / (old_far - old_near)
        # The layout shrinks less sideways, since the objects keep their size and a small arm can still swing.
        new_y = y * math.sqrt(new_far / old_far)
        return new_x, new_y

    def camera(self, name: str) -> FixedCamera | WristCamera:
        """Return the fixed or wrist camera that has this name, which must be one of `camera_names`."""
        if name in self.wrist_cameras:
            hand = self.arms[self.wrist_cameras[name]].model.hand
            if hand.camera:
                return hand.camera
        return next(camera for camera in self.cameras if camera.name == name)

    def intrinsics(self, camera: str, size: int) -> Intrinsics:
        """Return a camera's calibrated intrinsics, or else those of a square picture of `size` pixels a side."""
        imager = self.camera(camera)
        return imager.intrinsics or Intrinsics.from_field_of_view(size, size, imager.field_of_view)

    @cached_property
    def wrist_cameras(self) -> dict[str, int]:
        """Map the name of each wrist camera ("wrist", "wrist1" and so on) to the index of the arm that carries it."""
        arms_by_camera = {}
        for arm, mount in enumerate(self.arms):
            if mount.model.hand.camera:
                name = f"wrist{arm}" if arm else "wrist"
                arms_by_camera[name] = arm
        return arms_by_camera

    @cached_property
    def camera_names(self) -> tuple[str, ...]:
        """Return the names of the fixed cameras, and then those of the wrist cameras."""
        fixed_names = [camera.name for camera in self.cameras]
        return (*fixed_names, *self.wrist_cameras)

    @cached_property
    def joint_slices(self) -> tuple[slice, ...]:
        """Return where each arm's joints lie in the vector of all the rig's joints."""
        joint_counts = [len(mount.model.links) for mount in self.arms]
        boundaries = itertools.accumulate(joint_counts, initial=0)
        return tuple(slice(start, stop) for start, stop in itertools.pairwise(boundaries))

    @cached_property
    def home(self) -> Array:
        """Return the home angles of all the rig's joints, in radians."""
        return np.concatenate([mount.model.home for mount in self.arms])

    @cached_property
    def joint_limits(self) -> Array:
        """Return the lower limits of all the joints in one row, and the upper limits in a second, in radians."""
        return np.array([link.limits for link in self._all_links()]).T.copy()

    @cached_property
    def max_velocities(self) -> Array:
        """Return the velocity limits of all the joints, in rad/s."""
        return np.array([link.max_velocity for link in self._all_links()])

    @cached_property
    def max_accelerations(self) -> Array:
        """Return the acceleration limits of all the joints, in rad/s²."""
        return np.array([link.max_acceleration for link in self._all_links()])

    def _all_links(self) -> list[Link]:
        return [link for mount in self.arms for link in mount.model.links]


def describe_rig_limits(rig: Rig) -> str:
    """Describe a rig's speed limit, force limit, workspace and keep-out boxes in one line for a person to read."""
    force_limit = ", with no limit of force"
    if all(mount.senses_force for mount in rig.arms):
        force_limit = f" and {rig.max_force:g} N"
    boxes = [f'"{box.name}" from {list(box.low)} to {list(box.high)}' for box in rig.workspace.keep_out]
    box_list = "; ".join(boxes) or "none"
    return f"At most {rig.max_speed:g} m/s{force_limit}, within {rig.workspace}. Keep-out boxes: {box_list}"
