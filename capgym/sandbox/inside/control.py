"""This module defines the requests that the host sends to the warm parent, which forks the sandbox processes.

The host is the process that runs the simulator. A request is its kind and a pid, and its reply is one number. A stray
is a child of the warm parent that it did not fork and has not adopted, which is a copy that a sandbox made of itself.
"""

import struct

REQUEST = struct.Struct("<qq")
REPLY = struct.Struct("<q")

FORK = 0
"""This comes with two descriptors, and asks for a new sandbox process. The reply is its pid."""
KILL = 1
"""This asks that a sandbox process be killed. The reply is its exit code."""
ADOPT = 2
"""This asks that a stray be kept like any other sandbox process. The reply is 1, or 0 if the pid is not a stray's."""
KILL_STRAYS = 3
"""This asks that all strays be killed."""
