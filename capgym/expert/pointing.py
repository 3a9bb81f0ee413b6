"""Pointing at things in the pictures, as a perfect vision-language model would."""

import itertools
from collections.abc import Collection

import numpy as np

from capgym.env.code_env import CodeEnv
from capgym.expert.geometric.rough import plus
from capgym.primitives import Session
from capgym.primitives.geometry import Grasp, reachable_grasps
from capgym.robots.camera import Frame
from capgym.robots.pose import Array, floats, norm
from capgym.robots.shapes import CORNERS
from capgym.tasks.objects import INSIDE
from capgym.tasks.state import ThingState
from capgym.tasks.world import World

GRID = 13
SAME_POINT = 0.004
"""Metres between a point and what its pixel shows, beyond which something is in front of it."""
ANCHOR_GRID, STRIDES = 14, (2, 7, 18)
"""Pixels to each side of a point that are tried as its anchor, and their spacings."""
OFFSET_STEP, MAX_OFFSET = 0.005, 0.3
SAME_DEPTH = 0.015
GOOD_ANCHOR = 0.09


class HiddenError(Exception):
    """No camera sees what a step has to point at."""


class Pointer:
    """Writes the expressions by which code finds a thing or a point. Only a pixel goes into them."""

    def __init__(self, env: CodeEnv) -> None:
        self._env = env

    def thing(self, target: ThingState) -> str:
        for camera in self._env.world.robot.rig.camera_names:
            frame = self._env.world.robot.cameras.true_frame(camera)
            if pixel := pixel_on(self._env.world, frame, target):
                return self._call("object_at", pixel, camera, frame)
        raise HiddenError

    def grasps(self, target: ThingState) -> tuple[str, list[Grasp]]:
        """The expression for a thing in the main camera, and what `grasps` will then give for it."""
        session = Session(self._env.world.robot)
        survey = session.camera().segmentation()
        frame = self._env.world.robot.cameras.true_frame(session.camera().name)
        if not (pixel := pixel_on(self._env.world, frame, target)) or not (found := survey.object_at(*pixel)):
            return "", []
        points = found.region.points.astype(np.float32).astype(np.float64)
        offered, _ = reachable_grasps(session.arm(0), points, survey.obstacles(), survey.support, floats((0, 0, -1)))
        return self._call("object_at", pixel, session.camera().name, survey.frame), offered

    def point(self, point: Array) -> str:
        slack = SAME_POINT * (1 + 2 * self._env.options.depth_noise)
        for camera in self._env.world.robot.rig.camera_names:
            frame = self._env.world.robot.cameras.true_frame(camera)
            u, v, depth = frame.project(point).tolist()
            if (
                depth > 0
                and 0 <= (u := round(u)) < frame.intrinsics.width
                and 0 <= (v := round(v)) < frame.intrinsics.height
            ):
                seen = float(np.nan_to_num(frame.depth[v, u], nan=depth))
                if norm(frame.deproject(u, v, seen) - point) < slack:
                    return self._call("deproject", (u, v), camera, frame)
        raise HiddenError

    def near(self, target: Array, owners: Collection[str]) -> str:
        """For a point that no camera need see: a pixel close by, best on one of `owners`, and a rough offset."""
        world, options = self._env.world, []
        for stride, camera in itertools.product(STRIDES, world.robot.rig.camera_names):
            frame = world.robot.cameras.true_frame(camera)
            if anchor := _anchor(world, frame, target, owners, stride):
                cost, pixel, offset = anchor
                options.append((cost, self._call("deproject", pixel, camera, frame) + plus(offset)))
                if cost < GOOD_ANCHOR:
                    break
        if not options:
            raise HiddenError
        return min(options)[1]

    def _call(self, name: str, pixel: tuple[float, float], camera: str, frame: Frame) -> str:
        first, second = self._env.pixels.from_pixels_rounded(*pixel, frame.intrinsics)
        choice = "" if camera == self._env.world.robot.rig.camera_names[0] else f', "{camera}"'
        return f"{name}({first}, {second}{choice})"


def _anchor(
    world: World, frame: Frame, target: Array, owners: Collection[str], stride: int
) -> tuple[float, tuple[float, float], Array] | None:
    """With its cost. It is chosen on true geometry, so that the offset makes up for no error of perception."""
    last, span = frame.intrinsics.width - 1, np.arange(-ANCHOR_GRID, ANCHOR_GRID + 1) * stride
    span = span * max(frame.intrinsics.width // 512, 1)
    reach = min(span[-1], last / 2)
    u, v = np.meshgrid(*(np.rint(each.clip(reach, last - reach)) + span for each in frame.project(target)[:2]))
    rays = frame.intrinsics.rays(u, v) @ frame.pose.rotation.T
    seen, depths = world.truth.hits(frame.pose.position, rays.reshape(-1, 3))
    points = frame.pose.position + rays * depths.reshape(*u.shape, 1)
    bends = (points[2:, 1:-1] + points[:-2, 1:-1], points[1:-1, 2:] + points[1:-1, :-2])
    bend = np.pad(sum(np.linalg.norm(each - 2 * points[1:-1, 1:-1], axis=2) for each in bends), 1, constant_values=1)
    offsets = np.rint((target - points) / OFFSET_STEP) * OFFSET_STEP
    held = {name for name, true in world.state().things.items() if true.held_by}
    strangers = np.reshape([np.inf if name is None or name in held else name not in owners for name in seen], u.shape)
    costs = abs(offsets) @ (1, 1, 0.3) + 12 * np.linalg.norm(target - points - offsets, axis=2) + 0.05 * strangers
    costs += np.where((bend < 0.003 * stride) & (np.minimum(u, v) >= 0) & (np.maximum(u, v) <= last), 3 * bend, np.inf)
    # A camera sees through glass, and through the back of a wall, where a ray does not.
    drawn = frame.depth[v.clip(0, last).astype(int), u.clip(0, last).astype(int)]
    costs[~(abs(drawn - depths.reshape(u.shape)) < SAME_DEPTH) | (abs(offsets).max(axis=2) > MAX_OFFSET)] = np.inf
    best = np.unravel_index(costs.argmin(), costs.shape)
    return (float(costs[best]), (float(u[best]), float(v[best])), offsets[best]) if costs[best] < np.inf else None


def pixel_on(world: World, frame: Frame, target: ThingState) -> tuple[float, float] | None:
    """A pixel well inside what shows of the thing, or None if it is hidden or out of view."""
    corners = frame.project(target.pose.apply(CORNERS * target.thing.size / 2))
    last = np.array([frame.intrinsics.width - 1, frame.intrinsics.height - 1])
    low, high = corners[:, :2].min(axis=0).clip(0, last), corners[:, :2].max(axis=0).clip(0, last)
    u, v = (grid.ravel() for grid in np.meshgrid(*np.linspace(low, high, GRID).T))
    seen, depths = world.truth.hits(frame.pose.position, rays := frame.intrinsics.rays(u, v) @ frame.pose.rotation.T)
    hits = np.array([name == target.thing.name for name in seen])
    if target.thing.part(INSIDE):
        # A container's thin floor may be taken for the table.
        walls = hits & (frame.pose.position[2] + rays[:, 2] * depths > target.position[2] - target.extent[2] / 4)
        hits = walls if walls.any() else hits
    if not hits.any():
        return None
    pixels = np.column_stack([u, v])
    # The hit furthest from any miss, and from the edges of the searched box.
    room = np.minimum(pixels[hits] - low, high - pixels[hits]).min(axis=1)
    if not hits.all():
        room = np.minimum(room, np.linalg.norm(pixels[hits, None] - pixels[~hits], axis=2).min(axis=1))
    best = pixels[hits][room.argmax()]
    return float(best[0]), float(best[1])
