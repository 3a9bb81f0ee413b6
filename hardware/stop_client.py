"""The operator's side of the stop socket."""

import os
import time

from capgym.errors import BridgeError
from capgym.hardware import protocol
from capgym.hardware.addresses import DEFAULT_ADDRESS, Address
from capgym.hardware.link import Link
from capgym.hardware.protocol import RefusedError, State

RECOVERY_SECONDS = 30.0


def stop(address: str = DEFAULT_ADDRESS, *, keys: str | os.PathLike[str] | None = None) -> None:
    """Stop the arm, and keep it stopped until `clear_stop`. It returns once the server has latched."""
    with Link(Address.of(address).for_stops, keys) as link:
        send_stop(link)


def send_stop(link: Link) -> None:
    try:
        link.ask(protocol.Stop(), State)
    except (BridgeError, RefusedError) as error:
        raise BridgeError(
            f"The stop is NOT confirmed: use the arm's emergency stop. {error} Stops use the port after the bridge's."
        ) from error


def clear_stop(address: str = DEFAULT_ADDRESS, *, keys: str | os.PathLike[str] | None = None) -> str | None:
    """Clear a stop or a fault, and return what it was. The client that was stopped has to connect anew."""
    with Link(Address.of(address).for_stops, keys) as link:
        try:
            if (latch := link.ask(protocol.Query(), State).latch) is None:
                return None
            link.ask(protocol.Clear(latch.id), State)
            deadline = time.monotonic() + RECOVERY_SECONDS
            while (now := link.ask(protocol.Query(), State).latch) == latch and time.monotonic() < deadline:
                time.sleep(0.02)
        except RefusedError as refusal:
            raise BridgeError(str(refusal)) from None
    if now:
        raise BridgeError(f"It is not cleared. {now.reason}")
    return latch.reason
