"""This module binds the few OpenGL functions that are called for every surface of every picture, with no wrappers.

PyOpenGL converts each argument and checks for an error after each call, which takes as long as drawing a small mesh. An
error in one of these still shows, at the next call through PyOpenGL. A pointer is given as an address.

Import this module only once a context exists, since PyOpenGL binds to one platform when it is imported.
"""

import ctypes
from collections.abc import Callable
from ctypes import c_int, c_uint, c_void_p

from OpenGL import platform


def _bind(name: str, *argument_types: type) -> Callable[..., None]:
    prototype = ctypes.CFUNCTYPE(None, *argument_types)
    return prototype((name, platform.PLATFORM.GL))


enable = _bind("glEnable", c_uint)
disable = _bind("glDisable", c_uint)
call_list = _bind("glCallList", c_uint)
load_matrix = _bind("glLoadMatrixd", c_void_p)
bind_buffer = _bind("glBindBuffer", c_uint, c_uint)
bind_texture = _bind("glBindTexture", c_uint, c_uint)
interleaved_arrays = _bind("glInterleavedArrays", c_uint, c_int, c_void_p)
draw_elements = _bind("glDrawElements", c_uint, c_int, c_uint, c_void_p)
