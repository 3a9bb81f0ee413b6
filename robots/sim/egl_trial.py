"""A script that exits with 0 if EGL has a device that works. It imports nothing heavy, since every start may run it."""

import ctypes
import sys

PLATFORM_DEVICE, MAX_DEVICES = 0x313F, 32


def has_device() -> bool:
    egl, pointer = ctypes.CDLL("libEGL.so.1"), ctypes.c_void_p
    egl.eglGetProcAddress.restype = pointer
    addresses = [egl.eglGetProcAddress(name) for name in (b"eglQueryDevicesEXT", b"eglGetPlatformDisplayEXT")]
    if not all(addresses):
        return False
    query = ctypes.CFUNCTYPE(ctypes.c_uint, ctypes.c_int, pointer, pointer)(addresses[0])
    display_of = ctypes.CFUNCTYPE(pointer, ctypes.c_uint, pointer, pointer)(addresses[1])
    devices, count = (pointer * MAX_DEVICES)(), ctypes.c_int()
    query(MAX_DEVICES, devices, ctypes.byref(count))
    displays = (display_of(PLATFORM_DEVICE, device, None) for device in devices[: count.value])
    return any(egl.eglInitialize(pointer(display), None, None) for display in displays)


if __name__ == "__main__":
    sys.exit(not has_device())
