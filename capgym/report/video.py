"""This module draws an episode's video afterwards, from its recorded motion. No physics and no policy code run.

A `World` is the simulation of one task and seed, and its rig is the layout of its arms, cameras and table. Its spill is
the set of marks that a wiping task wants cleaned off the table, and is empty in other tasks.
"""

import copy
from bisect import bisect_left
from collections.abc import Iterator
from io import BytesIO

import cv2
import mujoco
import numpy as np

from capgym.errors import InputError
from capgym.records.episode import Episode
from capgym.records.motion import FRAME_RATE, RecordedMotion
from capgym.robots.camera import Intrinsics
from capgym.robots.panda import PANDA
from capgym.robots.pose import Array, Pose
from capgym.robots.rig import Rig
from capgym.robots.sim.renderers import RAYCAST, render
from capgym.robots.sim.view import View
from capgym.tasks.scene_model import HIDDEN_GROUP
from capgym.tasks.world import World

WIDTH = 640
HEIGHT = 480
FIELD_OF_VIEW = 0.68
"""This is the vertical field of view of the video's camera, in radians."""
STILL_TOLERANCE = 1e-5
"""If no position has changed by more than this, in metres or radians, the last picture is used again."""
HELD_FRAMES = FRAME_RATE // 2
"""The last picture stays for this many frames, so that the outcome can be seen."""
WHITE = (255, 255, 255)


def draw_video(episode: Episode, motion: RecordedMotion, world: World, *, smooth: bool = True) -> bytes:
    """Return the episode's video as an MP4 file.

    Args:
        episode: The record, which gives the captions and the renderer.
        motion: The recorded positions.
        world: A simulation of the same task and seed, at any time of its episode. It is left unchanged.
        smooth: Whether to smooth the edges, which takes three times as long. Ray casting never does.
    """
    import av

    if motion.qpos.shape[1] != world.physics.model.nq or len(motion.wiped_at) != len(world.spill.geoms):
        raise InputError(f"The scene of {episode.task}, seed {episode.seed}, is no longer the recorded one.")
    file = BytesIO()
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("libx264", rate=FRAME_RATE, options={"crf": "20", "preset": "veryfast"})
        stream.width = WIDTH
        stream.height = HEIGHT
        stream.pix_fmt = "yuv420p"
        for frame in _frames(episode, motion, _VideoCamera(world, episode.renderer, smooth)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        # With no frame, this flushes what the encoder still holds.
        container.mux(stream.encode())
    return file.getvalue()


class _VideoCamera:
    """This draws a copy of a scene at given positions, from a viewpoint that shows the whole robot."""

    def __init__(self, world: World, renderer: str, smooth: bool) -> None:
        self._world = world
        self._renderer = renderer
        self._model = copy.copy(world.physics.model)
        self._data = mujoco.MjData(self._model)
        # Drawing at twice the size smooths the edges. Ray casting is slow, so it draws at half the size.
        self._scale = 1.0
        if renderer == RAYCAST:
            self._scale = 0.5
        elif smooth:
            self._scale = 2.0
        width = int(WIDTH * self._scale)
        height = int(HEIGHT * self._scale)
        intrinsics = Intrinsics.from_field_of_view(width, height, FIELD_OF_VIEW)
        self._view = View(_viewpoint(world), intrinsics, with_depth=False, start_poses=world.physics.start_poses)

    def draw(self, qpos: Array, is_wiped: Array) -> Array:
        """Return an RGB picture of the scene at `qpos`, without those marks of a spill that have been wiped away."""
        model = self._model
        data = self._data
        data.qpos[:] = qpos
        model.geom_group[self._world.spill.geoms] = np.where(is_wiped, HIDDEN_GROUP, 0)
        # This sets what is drawn but not simulated, such as a stove's glow.
        self._world.compiled.update_visuals(model, qpos)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        mujoco.mj_camlight(model, data)
        rgb, _ = render(self._renderer, model, data, self._world.physics.scenery, self._view)
        interpolation = cv2.INTER_AREA if self._scale > 1 else cv2.INTER_CUBIC
        return cv2.resize(rgb, (WIDTH, HEIGHT), interpolation=interpolation)


def _frames(episode: Episode, motion: RecordedMotion, camera: _VideoCamera) -> Iterator[Array]:
    """Yield each frame of the video, captioned with the kind of agent, the turn and the time."""
    turn_end_times = [turn.time for turn in episode.turns]
    last_row = len(motion.qpos) - 1
    drawn_qpos = motion.qpos[0]
    picture = camera.draw(drawn_qpos, motion.wiped_at <= 0)
    for frame_number in range(len(motion.qpos) + HELD_FRAMES):
        row = min(frame_number, last_row)
        seconds = row / FRAME_RATE
        qpos = motion.qpos[row]
        if abs(qpos - drawn_qpos).max() > STILL_TOLERANCE:
            drawn_qpos = qpos
            picture = camera.draw(qpos, motion.wiped_at <= seconds)
        turn = min(bisect_left(turn_end_times, seconds) + 1, len(turn_end_times))
        caption = f"{episode.agent.kind}   turn {turn}   {seconds:.1f} s"
        frame = picture.copy()
        cv2.putText(frame, caption, (12, 26), cv2.FONT_HERSHEY_SIMPLEX, 0.55, WHITE, 1, cv2.LINE_AA)
        yield frame


def _viewpoint(world: World) -> Pose:
    """Return the pose of the video's camera, in the first arm's base frame."""
    rig = world.robot.rig
    if not world.compiled.is_furnished:
        return _overview(rig)
    # A furnished room is laid out to be seen from its own camera, so the view is from just above and behind that.
    camera = rig.cameras[0].pose
    # A camera's own frame has y down and z forward, so this is 8 cm up and 25 cm back.
    return camera.shifted(camera.rotation @ (0, -0.08, -0.25))


def _overview(rig: Rig) -> Pose:
    """Return a viewpoint in front of the table and to one side, far enough back to show every arm whole."""
    bases = np.array([mount.position for mount in rig.arms])
    # The distances below are in metres, and frame a Panda. They are scaled to the outer reach of another arm, though
    # never to less than 0.45 of their size.
    scale = max(rig.arms[0].model.reach[1] / PANDA.reach[1], 0.45)
    ahead = 0.3 if len(bases) == 1 else 0.0
    target = bases.mean(axis=0) + np.array([ahead, 0.0, 0.29]) * scale
    # `table_rise` is how far the table was moved up from z = 0. Aiming halfway keeps it and the arm in the picture.
    target[2] += rig.table_rise / 2
    spread_of_bases = np.ptp(bases, axis=0).max()
    distance = scale + 0.4 * spread_of_bases + max(-rig.table_rise, 0.0)
    return Pose.looking_at(target + np.array([0.8, -1.1, 0.42]) * distance, target)
