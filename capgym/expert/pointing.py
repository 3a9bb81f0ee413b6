"""Pointing at things in the pictures, as a perfect vision-language model would."""

import numpy as np

from capgym.env.code_env import CodeEnv
from capgym.robots.camera import Frame
from capgym.robots.pose import Array, norm
from capgym.robots.shapes import CORNERS
from capgym.tasks.state import ThingState
from capgym.tasks.world import World

GRID = 13
SAME_POINT = 0.004
"""Metres between a point and what its pixel shows, beyond which something is in front of it."""


class HiddenError(Exception):
    """No camera sees what a step has to point at."""


class Pointer:
    """Writes the expressions by which code finds a thing or a point. Only a pixel goes into them."""

    def __init__(self, env: CodeEnv) -> None:
        self._env = env

    def thing(self, target: ThingState) -> str:
        for camera in self._env.world.robot.rig.camera_names:
            frame = self._env.world.robot.capture(camera)
            if pixel := pixel_on(self._env.world, frame, target):
                return self._call("object_at", pixel, camera, frame)
        raise HiddenError

    def point(self, point: Array) -> str:
        slack = SAME_POINT * (1 + 2 * self._env.options.depth_noise)
        for camera in self._env.world.robot.rig.camera_names:
            frame = self._env.world.robot.capture(camera)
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

    def _call(self, name: str, pixel: tuple[float, float], camera: str, frame: Frame) -> str:
        first, second = self._env.pixels.whole(*pixel, frame.intrinsics)
        choice = "" if camera == self._env.world.robot.rig.camera_names[0] else f', "{camera}"'
        return f"{name}({first}, {second}{choice})"


def pixel_on(world: World, frame: Frame, target: ThingState) -> tuple[float, float] | None:
    """A pixel well inside what shows of the thing, or None if it is hidden or out of view."""
    corners = frame.project(target.pose.apply(CORNERS * target.thing.size / 2))
    last = np.array([frame.intrinsics.width - 1, frame.intrinsics.height - 1])
    low, high = corners[:, :2].min(axis=0).clip(0, last), corners[:, :2].max(axis=0).clip(0, last)
    u, v = (grid.ravel() for grid in np.meshgrid(*np.linspace(low, high, GRID).T))
    seen = world.truth.seen_at(frame.pose.position, frame.intrinsics.rays(u, v) @ frame.pose.rotation.T)
    hits = np.array([name == target.thing.name for name in seen])
    if not hits.any():
        return None
    pixels = np.column_stack([u, v])
    # The hit furthest from any miss, and from the edges of the searched box.
    room = np.minimum(pixels[hits] - low, high - pixels[hits]).min(axis=1)
    if not hits.all():
        room = np.minimum(room, np.linalg.norm(pixels[hits, None] - pixels[~hits], axis=2).min(axis=1))
    best = pixels[hits][room.argmax()]
    return float(best[0]), float(best[1])
