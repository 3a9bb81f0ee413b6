"""This module stops the arm behind a bridge, and clears that stop, for `capgym bridge stop`.

The bridge is the server that runs beside a real arm. A stop or a fault *latches*: the server refuses all motion until
the operator, who watches over the arm, clears it. These functions use the bridge's stop port, so they never wait behind
a picture or a trajectory. `keys` is the client's key folder, if the server uses keys.
"""

import os
import time

from capgym.errors import BridgeError
from capgym.hardware import protocol
from capgym.hardware.addresses import DEFAULT_ADDRESS, Address
from capgym.hardware.connection import Connection
from capgym.hardware.protocol import Latch, RefusedError, State

RECOVERY_TIMEOUT = 30.0
"""A driver has this many seconds to recover from a fault."""
RECOVERY_POLL_INTERVAL = 0.02
"""Meanwhile the server is queried at intervals of this many seconds."""


def stop(address: str = DEFAULT_ADDRESS, *, keys: str | os.PathLike[str] | None = None) -> None:
    """Stop the arm, and keep it stopped until `clear_stop`. This returns once the server has latched the stop."""
    with Connection(Address.of(address).stop_address, keys) as connection:
        send_stop(connection)


def send_stop(connection: Connection) -> None:
    """Send a stop over an open connection, and raise a BridgeError unless the server confirms it."""
    try:
        connection.ask(protocol.Stop(), State)
    except (BridgeError, RefusedError) as error:
        raise BridgeError(
            f"The stop is NOT confirmed: use the arm's emergency stop. {error} Stops use the port after the bridge's."
        ) from error


def clear_stop(address: str = DEFAULT_ADDRESS, *, keys: str | os.PathLike[str] | None = None) -> str | None:
    """Clear a stop or a fault, and return its reason, or None if there was none.

    The client that was stopped has to connect anew. On a server with keys, `keys` must be the server's own folder.
    """
    with Connection(Address.of(address).stop_address, keys) as connection:
        try:
            latch = _query_latch(connection)
            if latch is None:
                return None
            connection.ask(protocol.Clear(latch.id), State)
            remaining_latch = _wait_for_change(connection, latch)
        except RefusedError as refusal:
            raise BridgeError(str(refusal)) from None
    if remaining_latch:
        raise BridgeError(f"It is not cleared. {remaining_latch.reason}")
    return latch.reason


def _wait_for_change(connection: Connection, old_latch: Latch) -> Latch | None:
    """Poll until the old latch is gone or replaced, or the time is up, and return the one that is then in force."""
    deadline = time.monotonic() + RECOVERY_TIMEOUT
    latch = _query_latch(connection)
    while latch == old_latch and time.monotonic() < deadline:
        time.sleep(RECOVERY_POLL_INTERVAL)
        latch = _query_latch(connection)
    return latch


def _query_latch(connection: Connection) -> Latch | None:
    return connection.ask(protocol.Query(), State).latch
