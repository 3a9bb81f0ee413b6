"""CURVE keys, in ZMQ's own certificate files, and the list of the clients that may connect."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import zmq

from capgym.errors import InputError
from capgym.source_files import read_text

SERVER_PUBLIC, SERVER_SECRET, CLIENT_SECRET = "server.key", "server.key_secret", "client.key_secret"
ALLOWED, CLIENTS = "allowed", "clients"
_KEY = r"""{}-key\s*=\s*["']([0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{{}}@%$#]{{40}})["']"""


@dataclass(frozen=True)
class KeyPair:
    public: bytes
    secret: bytes

    @classmethod
    def read(cls, path: Path) -> "KeyPair":
        secret = _read_key(path, "secret")
        return cls(zmq.curve_public(secret), secret)

    def __repr__(self) -> str:
        return f"KeyPair({self.public!r})"


def make_keys(folder: str | os.PathLike[str], client: str = "client") -> Path:
    """Give the server in `folder` a key if it has none, and allow a new client. Returns the client's own folder."""
    folder = Path(folder).expanduser()
    if not re.fullmatch(r"\w[\w.-]{0,63}", client):
        raise InputError(f'A client\'s name may have letters, digits, dots and dashes; got "{client:.80}".')
    own, listed = folder / CLIENTS / client, folder / ALLOWED / f"{client}.key"
    if own.exists() or listed.exists():
        raise InputError(f'{folder} already has a client "{client}", whose key is left as it is. Choose another name.')
    try:
        for each in (folder, own, listed.parent):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (folder / SERVER_SECRET).exists():
            _write(folder / SERVER_SECRET, *zmq.curve_keypair())
        server, (public, secret) = KeyPair.read(folder / SERVER_SECRET), zmq.curve_keypair()
        _write(own / CLIENT_SECRET, public, secret)
        _write(own / SERVER_PUBLIC, server.public)
        _write(listed, public)
    except OSError as error:
        raise InputError(f"Cannot write {error.filename}: {error.strerror}.") from error
    return own


def is_operators(folder: str | os.PathLike[str]) -> bool:
    return (Path(folder).expanduser() / SERVER_SECRET).exists()


def client_keys(folder: Path) -> tuple[KeyPair, bytes]:
    """A client's pair and its server's public key. With the server's own folder, the client is the operator."""
    if is_operators(folder):
        return (pair := KeyPair.read(folder / SERVER_SECRET)), pair.public
    return KeyPair.read(folder / CLIENT_SECRET), _read_key(folder / SERVER_PUBLIC, "public")


class AllowList:
    """Read anew for each connection, so that deleting a client's file shuts it out with no restart."""

    def __init__(self, folder: Path) -> None:
        self.server, self._folder = KeyPair.read(folder / SERVER_SECRET), folder / ALLOWED
        if not [_read_key(path, "public") for path in self._folder.glob("*.key")]:
            raise InputError(f"{self._folder} lists no client's key. `capgym bridge keys {folder}` adds one.")

    def callback(self, domain: str, key: bytes) -> bool:
        """As pyzmq's authenticator calls it."""
        for path in self._folder.glob("*.key"):
            with suppress(InputError):
                if _read_key(path, "public") == key:
                    return True
        return key == self.server.public


def _read_key(path: Path, kind: str) -> bytes:
    if not path.exists():
        raise InputError(f"There is no key {path}. `capgym bridge keys DIR` makes keys.")
    if not (match := re.search(_KEY.format(kind), read_text(path, "key"), re.IGNORECASE)):
        raise InputError(f"{path} holds no {kind} key.")
    return match[1].encode()


def _write(path: Path, public: bytes, secret: bytes | None = None) -> None:
    lines = ["metadata", "    format = 1", "curve", f'    public-key = "{public.decode()}"']
    lines += [f'    secret-key = "{secret.decode()}"'] if secret else []
    # Private from its first byte, and never in place of another key.
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        file.write("\n".join(lines) + "\n")
