"""This module notices that a device has stopped sending its state.

A vendor's library may then return the last state again and again, without any error. Joints that no longer follow their
setpoints would then be taken for an arm that has run into something.
"""

import time

from capgym.errors import DriverError

ARM_TIMEOUT = 0.2
"""An arm's state is stale once it has not changed for this many seconds."""


class StaleStateWatchdog:
    """This raises an error once the stamp on a device's state has stayed the same for too long."""

    def __init__(self, device: str = "arm", timeout: float = ARM_TIMEOUT) -> None:
        """Begin to watch. `device` is what the error calls it, and `timeout` is in seconds."""
        self._device = device
        self._timeout = timeout
        self._stamp: float | None = None
        self._changed_at = 0.0

    def check(self, stamp: float) -> None:
        """Raise a DriverError if the state is stale.

        Args:
            stamp: Any number that the device changes with each state that it sends, such as its clock or a counter.
        """
        if stamp != self._stamp:
            self._stamp = stamp
            self._changed_at = time.monotonic()
        elif time.monotonic() - self._changed_at > self._timeout:
            raise DriverError(f"The {self._device} has stopped sending its state.")
