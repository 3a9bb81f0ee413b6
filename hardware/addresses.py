"""A bridge's address: one port for commands, and the next for stops."""

import ipaddress
import re
from dataclasses import dataclass

from capgym.errors import InputError

DEFAULT_ADDRESS = "tcp://127.0.0.1:5570"
_FORM = re.compile(r"(?:tcp://)?([a-z0-9.*_-]{1,253}|\[[0-9a-f:]{2,45}\]):([0-9]{1,5})/?")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    @classmethod
    def of(cls, text: str) -> "Address":
        if not (match := _FORM.fullmatch(str(text).strip().lower())) or int(match[2]) > 65534:
            raise InputError(
                f'A bridge\'s address is like {DEFAULT_ADDRESS}, with a port under 65535; got "{text:.80}".'
            )
        # ZMQ binds to no names, and a name could be made to mean another machine.
        return cls("127.0.0.1" if match[1] == "localhost" else match[1], int(match[2]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return False

    @property
    def for_stops(self) -> "Address":
        return Address(self.host, self.port + 1)

    def __str__(self) -> str:
        return f"tcp://{self.host}:{self.port}"
