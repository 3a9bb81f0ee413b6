import ctypes.util

import numpy as np
import pytest

from capgym.errors import InputError, RendererError
from capgym.robots.sim.renderers import choose_renderer
from tests.support import cli, one_cube, play_turn, python, value

REPORT = """
import capgym
env = capgym.make("capbench/lift", image_size=96)
print(env.renderer, env.reset(seed=0)[0]["images"]["front"].std() > 10)
"""


@pytest.mark.parametrize("camera", ["front", "wrist"])
def test_deproject_undoes_project_on_visible_surfaces(make, renderer, camera):
    env = make(one_cube(), renderer=renderer)
    play_turn(env, "move_to([0.45, 0.02, 0.3], rotate(gripper_down(0.4), [1, 0, 0], 0.15))")
    points = [[0.5, 0, 0.04], [0.51, 0.012, 0.04], [0.58, 0.1, 0], [0.55, -0.12, 0]]
    found = value(env, f"[deproject(*project(p, '{camera}'), '{camera}') for p in {points}]")
    assert np.array(found) == pytest.approx(np.array(points), abs=3e-4)


@pytest.mark.parametrize("camera", ["front", "wrist"])
def test_colour_and_depth_agree_and_are_upright(make, renderer, camera):
    env = make(one_cube(at=(0.52, 0.1)), renderer=renderer, images=True, image_size=200)
    frame = env.world.robot.capture(camera)
    red = (frame.rgb[..., 0] > 100) & (frame.rgb[..., 1] < 60)
    assert red.sum() > 50
    assert abs(frame.points(red) - [0.52, 0.1, 0.02]).max() < 0.0205
    # Up in the picture is up in the world for the front camera, and away from the base for the wrist's.
    (_, low, _), (_, high, _) = frame.project(
        np.array([[0.5, 0, 0], [0.5, 0, 0.1] if camera == "front" else [0.6, 0, 0]])
    )
    assert high < low
    assert (env.reset(seed=0)[0]["images"][camera] == frame.rgb).all()


def test_the_renderers_draw_the_same_scene(make, renderer):
    one, other = (make(renderer=name, image_size=128).world.robot.capture("front") for name in (renderer, "raycast"))
    assert np.median(abs(one.depth - other.depth)) < 1e-4
    assert abs(one.rgb.astype(int) - other.rgb).mean() < 2


def test_two_envs_live_side_by_side_and_closing_one_spares_the_other(make, renderer):
    first = make("capbench/stack", renderer=renderer, images=True, image_size=96)
    before = first.reset(seed=3)[0]["images"]["front"]
    second = make("capbench/lift", renderer=renderer, images=True, image_size=64)
    assert (first.reset(seed=3)[0]["images"]["front"] == before).all()
    second.close()
    assert (first.reset(seed=3)[0]["images"]["front"] == before).all()


def test_a_picture_is_drawn_afresh_after_the_arm_moves(make):
    env = make(images=True, image_size=96)
    before = env.step("pass")[0]["images"]["wrist"]
    assert (env.step("move_by([0, 0.1, 0])")[0]["images"]["wrist"] != before).any()


def test_importing_capgym_loads_neither_the_simulator_nor_opengl():
    code = "import sys, capgym, capgym.cli.main; print([m for m in ('mujoco', 'OpenGL', 'cv2') if m in sys.modules])"
    assert python("-c", code).stdout == "[]\n"


def test_with_opengl_disabled_it_casts_rays():
    assert python("-c", REPORT, MUJOCO_GL="disable").stdout == "raycast True\n"


@pytest.mark.slow
@pytest.mark.parametrize("wish", ["", "egl", "osmesa"])
def test_with_no_gl_library_at_all_it_casts_rays(wish):
    hide = """
import ctypes
load = ctypes.CDLL.__init__
def without_gl(self, name, *args, **kwargs):
    if any(part in str(name) for part in ("libEGL", "libGL", "libOSMesa", "libOpenGL")):
        raise OSError(f"{name}: cannot open shared object file")
    load(self, name, *args, **kwargs)
ctypes.CDLL.__init__ = without_gl
import os
os.environ.pop("DISPLAY", None), os.environ.pop("WAYLAND_DISPLAY", None)
"""
    result = python("-c", hide + REPORT, MUJOCO_GL=wish)
    assert result.stdout == "raycast True\n", result.stderr


def test_a_mistyped_mujoco_gl_is_named():
    result = cli("run", "capbench/lift", MUJOCO_GL="eg1")
    assert result.returncode == 2 and "eg1" in result.stderr and "Traceback" not in result.stderr


def test_when_egl_has_no_driver_it_goes_on_to_osmesa():
    if not ctypes.util.find_library("OSMesa"):
        pytest.skip("needs OSMesa")
    result = python("-c", REPORT, MUJOCO_GL="", PYOPENGL_PLATFORM="", __EGL_VENDOR_LIBRARY_FILENAMES="/nonexistent")
    assert result.stdout == "osmesa True\n", result.stderr


def test_a_renderer_that_was_named_is_never_swapped_for_another(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    with pytest.raises(RendererError, match="no display"):
        choose_renderer("glfw")
    with pytest.raises(InputError, match='Did you mean "raycast"'):
        choose_renderer("raycats")


def test_depth_noise_has_scatter_and_holes_and_repeats(make):
    exact, noisy, again = (make(depth_noise=level).world.robot.capture("front").depth for level in (0, 1, 1))
    near = exact < 1.1
    errors = np.where(near, noisy - exact, np.nan)
    deviation = 1.48 * np.nanmedian(abs(errors))
    assert 0.001 < deviation < 0.003
    # Neighbours share most of their error, and a few pixels at edges fly far off.
    assert np.nanmean(abs(np.diff(errors, axis=1)) > 2 * deviation) < 0.05 and np.nanmax(abs(errors)) > 0.02
    assert 0.005 < np.isnan(noisy[near]).mean() < 0.1
    # What is nearer casts a shadow to its left, and not to its right.
    rows, columns = np.nonzero(np.diff(exact[:, 5:-5], axis=1) < -0.2)
    assert np.isnan(noisy[rows, columns + 3]).mean() > 0.9 > 0.3 > np.isnan(noisy[rows, columns + 9]).mean()
    assert np.array_equal(noisy, again, equal_nan=True)
