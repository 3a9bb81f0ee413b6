"""This module defines the token that restricts a bridge without keys to the user who started it.

The bridge is the server that runs beside a real arm, and any local user can connect to its loopback port. So the server
writes a secret into a file that only its own user can read, and tells whoever asks where that file is. A client sends
the secret with each request, and needs neither a flag nor an environment variable to find it. A stop needs no token.
A bridge that has keys authenticates its clients by those, and has no token.
"""

import ipaddress
import os
import secrets
import sys
import tempfile
from pathlib import Path

from capgym.errors import BridgeError
from capgym.hardware.addresses import Address

FILE_PREFIX = "capgym-bridge-"
FILE_SUFFIX = ".token"
TOKEN_LENGTH = 64
"""A token has this many hexadecimal digits."""
TCP_ESTABLISHED = "01"
"""This is the state of an open connection in /proc/net/tcp."""
ROOT_USER_ID = 0
"""This user can read any file anyway. Linux also lists a socket under it while the socket is opened or closed."""


class ServerToken:
    """This is a server's secret and the file that holds it. It lasts as long as the server."""

    def __init__(self) -> None:
        self._secret = secrets.token_hex(TOKEN_LENGTH // 2)
        self._file = self._write_file()

    def matches(self, offered: str) -> bool:
        """Return whether a request's token is the secret. The comparison takes constant time."""
        return secrets.compare_digest(offered.encode(), self._secret.encode())

    def file(self) -> Path:
        """Return the file's path. It is written anew if it is gone, since systems clean out old temporary files."""
        if not _is_own_token_file(self._file):
            self._file = self._write_file()
        return self._file

    def close(self) -> None:
        """Delete the file."""
        if _is_own_token_file(self._file):
            self._file.unlink()

    def _write_file(self) -> Path:
        # `tempfile` makes a file that only its owner can read.
        with tempfile.NamedTemporaryFile("w", prefix=FILE_PREFIX, suffix=FILE_SUFFIX, delete=False) as file:
            file.write(self._secret)
        return Path(file.name)


def read_token(file: Path, address: Address) -> str:
    """Read, for a client, the token in the file that the server at `address` has named.

    Both the file and the server have to be this user's. Another user's program could otherwise listen at the address,
    name the token file of this user's own server, and so be sent that token.
    """
    if not _is_own_token_file(file) or _is_served_by_another_user(address):
        raise BridgeError(
            f"The bridge at {address} was started by another user, or behind a tunnel, so you can only stop its arm. "
            "To share it, that user serves it with --keys and gives you a key."
        )
    return file.read_text("ascii", "replace")[:TOKEN_LENGTH]


def _is_own_token_file(file: Path) -> bool:
    """Return whether this is a token file of this user's. A server must not get a client to send it any other file."""
    is_named_right = file.name.startswith(FILE_PREFIX) and file.name.endswith(FILE_SUFFIX)
    if not is_named_right or not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises in another's folder)
        return False
    return not file.is_symlink() and file.stat().st_uid == os.geteuid()


def _is_served_by_another_user(address: Address) -> bool:
    """Return whether another user's program has accepted a connection at `address`, as far as Linux tells."""
    host = ipaddress.ip_address(address.host.strip("[]"))
    user_ids = set()
    for table in Path("/proc/net").glob("tcp*"):
        for row in table.read_text().splitlines()[1:]:
            _, local_address, _, state, _, _, _, user_id, *_ = row.split()
            local_host, local_port = local_address.split(":")
            if state == TCP_ESTABLISHED and int(local_port, 16) == address.port and _parse_host(local_host) == host:
                user_ids.add(int(user_id))
    return bool(user_ids - {os.geteuid(), ROOT_USER_ID})


def _parse_host(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Parse an IP address of /proc/net/tcp, where Linux prints 32-bit words in hexadecimal, in the machine's order."""
    words = [int(text[start : start + 8], 16) for start in range(0, len(text), 8)]
    host = ipaddress.ip_address(b"".join(word.to_bytes(4, sys.byteorder) for word in words))
    return getattr(host, "ipv4_mapped", None) or host
