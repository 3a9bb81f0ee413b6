"""No GPU is at hand for these, so they cover the choice among devices, and EGL's list on whatever this machine has."""

import uuid

import pytest

from capgym.robots.sim.gpus import EglDevice, GpuClaim, usable_gpus
from capgym.robots.sim.renderers import choose_renderer
from tests.support import python

SOFTWARE = EglDevice(0, None, is_software=True)
NVIDIA = [EglDevice(1, 1, is_software=False), EglDevice(2, 0, is_software=False), EglDevice(3, 2, is_software=False)]


@pytest.mark.parametrize(
    ("devices", "visible", "numbers_by_egl_index"),
    [
        ([SOFTWARE], None, []),
        ([SOFTWARE, EglDevice(1, None, is_software=False)], None, [(1, 1)]),
        ([SOFTWARE, *NVIDIA], None, [(2, 0), (1, 1), (3, 2)]),
        ([SOFTWARE, *NVIDIA], "2, 0", [(3, 0), (2, 1)]),
        ([SOFTWARE, *NVIDIA[:2]], "6,7", [(2, 0), (1, 1)]),
        ([SOFTWARE, *NVIDIA], "GPU-8f2c", []),
    ],
)
def test_gpus_come_before_software_and_keep_to_those_that_cuda_may_use(devices, visible, numbers_by_egl_index):
    assert [(gpu.index_in_egl, number) for gpu, number in usable_gpus(devices, visible).items()] == numbers_by_egl_index


def test_claims_spread_evenly_and_a_freed_gpu_is_taken_next():
    prefix = uuid.uuid4().hex
    claims = [GpuClaim(NVIDIA, prefix) for _ in range(7)]
    assert [claim.device for claim in claims] == [*NVIDIA, *NVIDIA, NVIDIA[0]]
    claims[2].release()
    claims.append(GpuClaim(NVIDIA, prefix))
    assert claims[-1].device == NVIDIA[2]
    for claim in claims:
        claim.release()


def test_mujoco_opens_the_device_that_was_chosen():
    if choose_renderer("auto") != "egl":
        pytest.skip("needs EGL")
    # Every device that EGL lists here is passed off as a GPU, and MuJoCo is asked which it was told to take.
    code = """
import os, capgym, mujoco.egl
from capgym.robots.sim import gpus, opengl
devices = [device._replace(is_software=False) for device in gpus.egl_devices()]
gpus.egl_devices = lambda: devices
select = mujoco.egl._select_egl_device
mujoco.egl._select_egl_device = lambda *given: print("chosen") or select(*given)
print(opengl.problem("egl"), gpus.DEVICE_VARIABLE in os.environ)
"""
    assert python("-c", code).stdout == "chosen\nNone False\n"
