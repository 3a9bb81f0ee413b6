"""This module chooses the GPU on which a process draws through EGL, so that the processes of a machine spread over all.

Left alone, MuJoCo takes the first device that works, in every process. It takes another if `MUJOCO_EGL_DEVICE_ID` names
one. A process marks its GPU as taken by binding a socket to a name, which the kernel frees however the process ends.
Nothing connects to that socket.
"""

import ctypes
import errno
import itertools
import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

DEVICE_VARIABLE = "MUJOCO_EGL_DEVICE_ID"
EGL_EXTENSIONS = 0x3055
CUDA_EXTENSION = b"EGL_NV_device_cuda"
SOFTWARE_EXTENSION = b"EGL_MESA_device_software"


class EglDevice(NamedTuple):
    """This is one of the devices that EGL lists and can open.

    Attributes:
        index_in_egl: Its place in that list.
        cuda_id: Its number in CUDA, if it is one of NVIDIA's.
        is_software: Whether it draws on the CPU.
    """

    index_in_egl: int
    cuda_id: int | None
    is_software: bool


class GpuClaim:
    """This holds one of the least used of some GPUs, for as long as it lives.

    Attributes:
        device: The GPU. Of those that are used equally little, it is the first.
    """

    def __init__(self, gpus: Sequence[EglDevice], prefix: str = "capgym-gpu") -> None:
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
        for share in itertools.count():
            for gpu in gpus:
                if self._bind(f"{prefix}-{gpu.index_in_egl}-{share}"):
                    self.device = gpu
                    return

    def release(self) -> None:
        """Let another process count the GPU as free."""
        self._socket.close()

    def _bind(self, name: str) -> bool:
        """Take a name, and return False if another process has it. Where binding is forbidden, any name will do."""
        try:
            # A name that begins with a zero byte is no file.
            self._socket.bind(f"\0{name}")
        except OSError as error:
            return error.errno != errno.EADDRINUSE
        return True


_claims: list[GpuClaim] = []


@contextmanager
def least_used_gpu() -> Iterator[None]:
    """Have MuJoCo open EGL on the least used GPU within this block, unless the user has named one or there is none."""
    gpus: dict[EglDevice, int] = {}
    if DEVICE_VARIABLE not in os.environ:
        gpus = usable_gpus(egl_devices(), os.environ.get("CUDA_VISIBLE_DEVICES"))
    if not gpus:
        yield
        return
    claim = GpuClaim(list(gpus))
    _claims.append(claim)
    os.environ[DEVICE_VARIABLE] = str(gpus[claim.device])
    try:
        yield
    finally:
        # A process that this one starts is to choose for itself.
        del os.environ[DEVICE_VARIABLE]


def egl_devices() -> list[EglDevice]:
    """Return the devices that EGL lists, without any GPU that it cannot open, as in a container that has only some."""
    from mujoco.egl import egl_ext
    from OpenGL.error import GLError

    query_string_type = ctypes.CFUNCTYPE(ctypes.c_char_p, egl_ext.EGLDeviceEXT, ctypes.c_int)
    query_string = query_string_type(egl_ext.eglGetProcAddress("eglQueryDeviceStringEXT"))

    def describe(index: int, device: Any) -> EglDevice | None:
        extensions = (query_string(device, EGL_EXTENSIONS) or b"").split()
        if SOFTWARE_EXTENSION in extensions:
            return EglDevice(index, None, is_software=True)
        try:
            display = egl_ext.eglGetPlatformDisplayEXT(egl_ext.EGL_PLATFORM_DEVICE_EXT, device, None)
            if not egl_ext.eglInitialize(display, None, None):
                return None
        except GLError:
            return None
        cuda_id = None
        if CUDA_EXTENSION in extensions:
            cuda_id = egl_ext.eglQueryDeviceAttribEXT(device, egl_ext.EGL_CUDA_DEVICE_NV)
        return EglDevice(index, cuda_id, is_software=False)

    descriptions = [describe(index, device) for index, device in enumerate(egl_ext.eglQueryDevicesEXT())]
    return [description for description in descriptions if description]


def usable_gpus(devices: Sequence[EglDevice], cuda_visible_devices: str | None) -> dict[EglDevice, int]:
    """Return the GPUs that a process may use, the preferred one first, each with the number that MuJoCo takes for it.

    MuJoCo counts in the order of `CUDA_VISIBLE_DEVICES` if that is set, and otherwise by CUDA's numbers or by EGL's.
    """
    by_cuda_id = {device.cuda_id: device for device in devices if device.cuda_id is not None}
    if not by_cuda_id:
        return {device: device.index_in_egl for device in devices if not device.is_software}
    if cuda_visible_devices is None:
        return {by_cuda_id[cuda_id]: cuda_id for cuda_id in sorted(by_cuda_id)}
    entries = [entry.strip() for entry in cuda_visible_devices.split(",")]
    if not all(entry.isdecimal() for entry in entries):
        # It hides all GPUs, or names them in a way that EGL does not know. MuJoCo's own choice then stands.
        return {}
    cuda_ids = [int(entry) for entry in entries]
    if not set(cuda_ids) <= by_cuda_id.keys():
        # Some drivers number only the visible GPUs, from 0.
        cuda_ids = list(range(len(cuda_ids)))
    if not set(cuda_ids) <= by_cuda_id.keys():
        return {}
    return {by_cuda_id[cuda_id]: number for number, cuda_id in enumerate(cuda_ids)}
