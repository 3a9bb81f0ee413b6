"""This module parses the address of a bridge, the server that runs beside a real arm.

A bridge listens on two TCP ports. Its address names the command port, and the next port takes stops and heartbeats.
"""

import ipaddress
import re
from dataclasses import dataclass

from capgym.errors import InputError

DEFAULT_ADDRESS = "tcp://127.0.0.1:5570"
MAX_COMMAND_PORT = 65534
"""This is one under the highest TCP port, which leaves room for the stop port."""
_ADDRESS_PATTERN = re.compile(r"(?:tcp://)?(?P<host>[a-z0-9.*_-]{1,253}|\[[0-9a-f:]{2,45}\]):(?P<port>[0-9]{1,5})/?")


@dataclass(frozen=True)
class Address:
    """This is a TCP endpoint of a bridge. An IPv6 `host` keeps its square brackets.

    Two values make sense only for a server to listen on: the host "*" means every network interface, and port 0 means
    any free pair of ports.
    """

    host: str
    port: int

    @classmethod
    def of(cls, text: str) -> "Address":
        """Parse text such as "tcp://127.0.0.1:5570", in which "tcp://" is optional."""
        match = _ADDRESS_PATTERN.fullmatch(str(text).strip().lower())
        if not match or int(match["port"]) > MAX_COMMAND_PORT:
            raise InputError(
                f'A bridge\'s address is like {DEFAULT_ADDRESS}, with a port under 65535; got "{text!s:.80}".'
            )
        host = match["host"]
        if host == "localhost":
            # ZMQ binds to no names, and a name could be made to mean another machine.
            host = "127.0.0.1"
        return cls(host, int(match["port"]))

    @property
    def is_loopback(self) -> bool:
        """Return whether only this machine can reach the address. A host name never counts as loopback."""
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return False

    @property
    def is_ipv6(self) -> bool:
        """Return whether the host is an IPv6 address."""
        return "[" in self.host

    @property
    def stop_address(self) -> "Address":
        """Return the address of the stop port that goes with this command port."""
        return Address(self.host, self.port + 1)

    def __str__(self) -> str:
        return f"tcp://{self.host}:{self.port}"
