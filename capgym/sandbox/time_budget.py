"""This module keeps track of how much longer a sandbox process may compute, and how much longer it may sleep.

The process runs a policy's code. That code calls primitives (the robot's functions, such as `move_to`), which are
carried out in the host, the process that runs the simulator. Time spent waiting for a core or for the host counts as
neither computing nor sleep, so a busy machine costs a policy nothing.
"""

from capgym.sandbox.process import SandboxProcess

CPU_SECONDS_PER_CALL = 1e-4
"""The process has to encode each call of a primitive and decode its reply, so it is given back this much CPU time."""
CPU_SECONDS_PER_BYTE = 2e-9
"""It is also given back this much for each byte of the call and the reply."""
MIN_WAIT_SECONDS = 0.005
"""The host waits at least this long while any CPU time is left, so that it does not spin near the limit."""


class TimeBudget:
    """This allows a process some more seconds of CPU time and of sleep, counted from now."""

    def __init__(self, process: SandboxProcess, cpu_seconds: float, sleep_seconds: float) -> None:
        self._process = process
        self._cpu_deadline = process.cpu_seconds() + cpu_seconds
        self._sleep_deadline = process.slept_seconds + sleep_seconds

    def refund_call(self, byte_count: int) -> None:
        """Give back the CPU time of carrying one call, whose request and reply had `byte_count` bytes together."""
        self._cpu_deadline += CPU_SECONDS_PER_CALL + CPU_SECONDS_PER_BYTE * byte_count

    def is_cpu_spent(self) -> bool:
        """Return whether the process has used all its CPU time."""
        return self._process.cpu_seconds() >= self._cpu_deadline

    def seconds_left(self) -> float:
        """Return how long the host may wait before it must look again. It is zero or less once a limit is reached."""
        cpu_left = self._cpu_deadline - self._process.cpu_seconds()
        sleep_left = self._sleep_deadline - self._process.slept_seconds
        if cpu_left <= 0:
            return 0.0
        return min(max(cpu_left, MIN_WAIT_SECONDS), sleep_left)
