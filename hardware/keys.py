"""This module makes and reads the CURVE keys with which a bridge's server and its clients authenticate each other.

The bridge is the server that runs beside a real arm, and CURVE is ZMQ's public-key encryption. The keys are kept in
ZMQ's own certificate format, in a folder like this:

    server.key_secret                 The server's key pair. Whoever has it is the operator, and may clear a stop.
    allowed/NAME.key                  The public key of a client that may connect.
    clients/NAME/client.key_secret    That client's key pair. This folder is moved to the client's machine.
    clients/NAME/server.key           The server's public key, for that client.
"""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import zmq

from capgym.errors import InputError
from capgym.source_files import read_text

SERVER_PUBLIC_FILE = "server.key"
SERVER_SECRET_FILE = "server.key_secret"
CLIENT_SECRET_FILE = "client.key_secret"
ALLOWED_FOLDER = "allowed"
CLIENTS_FOLDER = "clients"
_KEY_LINE_PATTERN = r"""{kind}-key\s*=\s*["']([0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{{}}@%$#]{{40}})["']"""
"""This matches a line such as `public-key = "..."`, where the key is 40 characters of the Z85 encoding."""


@dataclass(frozen=True)
class KeyPair:
    """This is a CURVE key pair in the Z85 encoding. Its `repr` leaves out the secret key."""

    public: bytes
    secret: bytes

    @classmethod
    def read(cls, path: Path) -> "KeyPair":
        """Read the secret key in a certificate file, and derive the public key from it."""
        secret = _read_key(path, "secret")
        return cls(zmq.curve_public(secret), secret)

    def __repr__(self) -> str:
        return f"KeyPair({self.public!r})"


def make_keys(folder: str | os.PathLike[str], client: str = "client") -> Path:
    """Make keys for a new client, allow it to connect, and return the folder that it needs.

    Args:
        folder: The server's key folder. The server is given a key pair there if it has none.
        client: A name for the client, which no other client of this server has.
    """
    folder = Path(folder).expanduser()
    if not re.fullmatch(r"\w[\w.-]{0,63}", client):
        raise InputError(f'A client\'s name may have letters, digits, dots and dashes; got "{client:.80}".')
    client_folder = folder / CLIENTS_FOLDER / client
    allowed_file = folder / ALLOWED_FOLDER / f"{client}.key"
    if client_folder.exists() or allowed_file.exists():
        raise InputError(f'{folder} already has a client "{client}", whose key is left as it is. Choose another name.')
    try:
        for private_folder in (folder, client_folder, allowed_file.parent):
            private_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        server_file = folder / SERVER_SECRET_FILE
        if not server_file.exists():
            _write_certificate(server_file, *zmq.curve_keypair())
        server_keys = KeyPair.read(server_file)
        client_public, client_secret = zmq.curve_keypair()
        _write_certificate(client_folder / CLIENT_SECRET_FILE, client_public, client_secret)
        _write_certificate(client_folder / SERVER_PUBLIC_FILE, server_keys.public)
        _write_certificate(allowed_file, client_public)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from error
    return client_folder


def is_server_key_folder(folder: str | os.PathLike[str]) -> bool:
    """Return whether a key folder is the server's own, which makes the client that uses it the operator."""
    return (Path(folder).expanduser() / SERVER_SECRET_FILE).exists()


def read_client_keys(folder: Path) -> tuple[KeyPair, bytes]:
    """Return a client's key pair and its server's public key. The operator connects with the server's own pair."""
    if is_server_key_folder(folder):
        server_keys = KeyPair.read(folder / SERVER_SECRET_FILE)
        return server_keys, server_keys.public
    return KeyPair.read(folder / CLIENT_SECRET_FILE), _read_key(folder / SERVER_PUBLIC_FILE, "public")


class AllowList:
    """This decides which clients may connect to a server.

    It reads the files anew for each connection, so deleting a client's file refuses its next connection with no
    restart. A connection that is already open stays so. The server's own key is always allowed.

    Attributes:
        server_keys: The server's own key pair.
    """

    def __init__(self, folder: Path) -> None:
        """Read the server's key folder, and refuse one that lists no client or has a damaged key."""
        self.server_keys = KeyPair.read(folder / SERVER_SECRET_FILE)
        self._allowed_folder = folder / ALLOWED_FOLDER
        allowed_keys = [_read_key(path, "public") for path in self._allowed_folder.glob("*.key")]
        if not allowed_keys:
            raise InputError(f"{self._allowed_folder} lists no client's key. `capgym bridge keys {folder}` adds one.")

    def callback(self, domain: str, key: bytes) -> bool:
        """Return whether a public key may connect. pyzmq's authenticator calls this method by its name."""
        for path in self._allowed_folder.glob("*.key"):
            with suppress(InputError):
                if _read_key(path, "public") == key:
                    return True
        return key == self.server_keys.public


def _read_key(path: Path, kind: Literal["public", "secret"]) -> bytes:
    """Return the public or the secret key in a certificate file."""
    if not path.exists():
        raise InputError(f"There is no key {path}. `capgym bridge keys DIR` makes keys.")
    match = re.search(_KEY_LINE_PATTERN.format(kind=kind), read_text(path, "key"), re.IGNORECASE)
    if not match:
        raise InputError(f"{path} holds no {kind} key.")
    return match[1].encode()


def _write_certificate(path: Path, public: bytes, secret: bytes | None = None) -> None:
    """Write a new certificate file that only its owner can read."""
    lines = ["metadata", "    format = 1", "curve", f'    public-key = "{public.decode()}"']
    if secret:
        lines.append(f'    secret-key = "{secret.decode()}"')
    # The file is private from its first byte, and O_EXCL keeps it from replacing another key.
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    with os.fdopen(descriptor, "w") as file:
        file.write("\n".join(lines) + "\n")
