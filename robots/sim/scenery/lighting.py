"""This module gives OpenGL's fixed lighting the lights and the finishes of a MuJoCo scene, so that it looks the same.

Import it only once a context exists, since PyOpenGL binds to one platform when it is imported.
"""

import mujoco
from OpenGL import GL

from capgym.robots.pose import Array
from capgym.robots.sim.scenery.surfaces import Finish

MAX_LIGHTS = 8
"""Every OpenGL has this many lights."""
MAX_SHININESS = 128
"""MuJoCo's shininess of 1 is this exponent in OpenGL."""
NO_CUTOFF = 180
"""A light with this cutoff angle, in degrees, is no spotlight."""


class Lights:
    """These are the lights of the current context. The first is the camera's headlight, and the model's follow."""

    def __init__(self) -> None:
        GL.glEnable(GL.GL_LIGHTING)
        GL.glEnable(GL.GL_COLOR_MATERIAL)
        GL.glLightModelfv(GL.GL_LIGHT_MODEL_AMBIENT, (0, 0, 0, 1))
        GL.glLightModeli(GL.GL_LIGHT_MODEL_LOCAL_VIEWER, 1)
        self._last_model: mujoco.MjModel | None = None

    def place(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        """Light a scene. The model-view matrix must be that of the world frame."""
        if model is not self._last_model:
            _configure_lights(model)
            self._last_model = model
        # The headlight keeps OpenGL's default, which is to shine along the camera's view.
        for index in range(min(model.nlight, MAX_LIGHTS - 1)):
            light = GL.GL_LIGHT1 + index
            direction = data.light_xdir[index]
            if model.light_type[index] == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL:
                GL.glLightfv(light, GL.GL_POSITION, (*(-direction).tolist(), 0))
            else:
                GL.glLightfv(light, GL.GL_POSITION, (*data.light_xpos[index].tolist(), 1))
                GL.glLightfv(light, GL.GL_SPOT_DIRECTION, direction.tolist())


def set_finish(finish: Finish) -> None:
    """Give what is drawn next this finish."""
    red, green, blue, alpha = finish.rgba
    rgb = (red, green, blue)
    # MuJoCo draws a transparent surface twice.
    GL.glColor4f(*rgb, 1 - (1 - alpha) ** 2)
    GL.glMaterialfv(GL.GL_FRONT, GL.GL_SPECULAR, (finish.specular, finish.specular, finish.specular, 1))
    GL.glMaterialfv(GL.GL_FRONT, GL.GL_EMISSION, (*(finish.emission * channel for channel in rgb), 1))
    GL.glMaterialf(GL.GL_FRONT, GL.GL_SHININESS, finish.shininess * MAX_SHININESS)


def _set_colors(light: int, ambient: Array, diffuse: Array, specular: Array) -> None:
    GL.glEnable(light)
    for kind, rgb in ((GL.GL_AMBIENT, ambient), (GL.GL_DIFFUSE, diffuse), (GL.GL_SPECULAR, specular)):
        GL.glLightfv(light, kind, (*rgb.tolist(), 1))


def _configure_lights(model: mujoco.MjModel) -> None:
    """Give the lights their colours and their beams, and switch off those that the model does not have."""
    headlight = model.vis.headlight
    _set_colors(GL.GL_LIGHT0, headlight.ambient, headlight.diffuse, headlight.specular)
    for index in range(MAX_LIGHTS - 1):
        light = GL.GL_LIGHT1 + index
        if index >= model.nlight:
            GL.glDisable(light)
            continue
        _set_colors(light, model.light_ambient[index], model.light_diffuse[index], model.light_specular[index])
        is_directional = model.light_type[index] == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
        GL.glLightf(light, GL.GL_SPOT_CUTOFF, NO_CUTOFF if is_directional else float(model.light_cutoff[index]))
        GL.glLightf(light, GL.GL_SPOT_EXPONENT, float(model.light_exponent[index]))
