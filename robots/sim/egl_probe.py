"""This module finds out whether EGL, which provides OpenGL without a display, has a device that works.

It does so by running itself as a script in a separate process, because a process that has loaded EGL's library can no
longer fall back to OSMesa. It imports nothing heavy, since every start of capgym may run it.
"""

import ctypes
import ctypes.util
import subprocess
import sys
from functools import cache

EGL_PLATFORM_DEVICE_EXT = 0x313F
"""This is EGL's constant for a display that is opened directly on a device."""
MAX_DEVICES = 32
"""No more than this many devices are tried."""


@cache
def start() -> subprocess.Popen[bytes] | None:
    """Start the script, if its answer matters, and return its process without waiting for it."""
    if "mujoco.egl" in sys.modules or not ctypes.util.find_library("OSMesa"):
        return None
    nowhere = subprocess.DEVNULL
    return subprocess.Popen([sys.executable, "-I", "-S", __file__], stdin=nowhere, stdout=nowhere, stderr=nowhere)


def has_osmesa_but_no_egl() -> bool:
    """Return whether OSMesa is installed and EGL does not work, without loading EGL into this process."""
    process = start()
    return process is not None and process.wait() != 0


def has_device() -> bool:
    """Return whether EGL can initialize a display on any of its devices."""
    pointer = ctypes.c_void_p
    egl = ctypes.CDLL("libEGL.so.1")
    # The two functions belong to extensions, so their addresses have to be asked for.
    egl.eglGetProcAddress.restype = pointer
    query_devices_address = egl.eglGetProcAddress(b"eglQueryDevicesEXT")
    get_display_address = egl.eglGetProcAddress(b"eglGetPlatformDisplayEXT")
    if not query_devices_address or not get_display_address:
        return False
    query_devices = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_int, pointer, pointer)(query_devices_address)
    get_display = ctypes.CFUNCTYPE(pointer, ctypes.c_uint, pointer, pointer)(get_display_address)

    devices = (pointer * MAX_DEVICES)()
    device_count = ctypes.c_int()
    query_devices(MAX_DEVICES, devices, ctypes.byref(device_count))
    for device in devices[: device_count.value]:
        display = get_display(EGL_PLATFORM_DEVICE_EXT, device, None)
        if egl.eglInitialize(pointer(display), None, None):
            return True
    return False


if __name__ == "__main__":
    sys.exit(0 if has_device() else 1)
