"""This module is a client's ZMQ connection to one port of a bridge, the server that runs beside a real arm.

It sends one request at a time, and waits for the reply. `capgym.hardware.protocol` defines the messages.
"""

import itertools
import os
import threading
import time
from pathlib import Path
from typing import Self, TypeVar

import msgspec
import zmq

from capgym.errors import BridgeError, InputError
from capgym.hardware import protocol
from capgym.hardware.addresses import Address
from capgym.hardware.keys import KeyPair, read_client_keys
from capgym.hardware.protocol import BridgeRequest, RefusedError, Reply
from capgym.hardware.tokens import read_token

ReplyT = TypeVar("ReplyT", bound=Reply)

REPLY_TIMEOUT = 3.0
"""By default a server has this many seconds to reply."""
MAX_QUEUED_REQUESTS = 2
MAX_QUEUED_REPLIES = 4
UNREAD_REQUEST_ID = 0
"""A reply has this id if the server could not read the id of the request."""

_HEADER_DECODER = msgspec.msgpack.Decoder(protocol.Header)
_REPLY_DECODER = msgspec.msgpack.Decoder(protocol.AnyReply)


class Connection:
    """This is a connection to one of a bridge's two ports. Threads may share it, and then wait their turn.

    A request runs at most once, and is never queued for a server that is not there.

    Attributes:
        address: The port that it is connected to.
        boot_id: The random id that the server drew when it started, or "" before the first reply. A reply with another
            id is an error, since the server has been restarted.
        server_clock: The server's clock in the latest reply, in seconds.
        token: The secret by which a server without keys knows the user who started it. It is "" until asked for.
    """

    def __init__(self, address: Address, keys: str | os.PathLike[str] | None) -> None:
        """Begin to connect. `keys` is this client's key folder, which any address but loopback needs."""
        if keys is None and not address.is_loopback:
            raise InputError(f"{address} is on another machine, so it needs --keys: the folder made for this client.")
        self.address = address
        self.boot_id = ""
        self.server_clock = 0.0
        self.token = ""
        self._lock = threading.RLock()
        self._request_ids = itertools.count(1)
        self._socket = _connect(address, keys)

    def ask(self, request: BridgeRequest, reply_type: type[ReplyT], timeout: float = REPLY_TIMEOUT) -> ReplyT:
        """Send a request, and return its reply. If the server asks for its token, read that and send the request again.

        Raises:
            RefusedError: The server refused the request.
            BridgeError: No reply came within `timeout` seconds, or it was no `reply_type`.
        """
        with self._lock:
            reply = self.exchange(request, timeout)
            if isinstance(reply, protocol.Refused) and reply.token_file and self.address.is_loopback:
                self.token = read_token(Path(reply.token_file), self.address)
                reply = self.exchange(request, timeout)
        if isinstance(reply, protocol.Refused):
            raise RefusedError(reply.code, reply.message)
        if not isinstance(reply, reply_type):
            raise BridgeError(f"The bridge at {self.address} answered with a {type(reply).__name__}.")
        return reply

    def exchange(self, request: BridgeRequest, timeout: float = REPLY_TIMEOUT) -> Reply:
        """Send a request once, and return whatever the server replies, even if that is a refusal."""
        with self._lock:
            request_id = next(self._request_ids)
            deadline = time.monotonic() + timeout
            message = protocol.encode(msgspec.structs.replace(request, id=request_id, token=self.token))
            self._wait_for(zmq.POLLOUT, deadline, timeout)
            try:
                self._socket.send(message, zmq.NOBLOCK)
            except zmq.Again:
                raise BridgeError(f"The link to the bridge at {self.address} is down.") from None
            reply = self._receive(deadline, timeout)
            # Late replies to earlier requests, which timed out, are skipped.
            while reply.id not in (request_id, UNREAD_REQUEST_ID):
                reply = self._receive(deadline, timeout)
            if self.boot_id and reply.boot != self.boot_id:
                raise BridgeError(f"The bridge at {self.address} has been restarted. Nothing from before was run.")
            self.boot_id = reply.boot
            self.server_clock = reply.clock
        return reply

    def close(self) -> None:
        """Close the socket, once the request that is under way has ended."""
        with self._lock:
            self._socket.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _receive(self, deadline: float, timeout: float) -> Reply:
        """Wait for the next reply, and decode it."""
        self._wait_for(zmq.POLLIN, deadline, timeout)
        data = self._socket.recv_multipart()[0]
        try:
            version = _HEADER_DECODER.decode(data).version
            if version != protocol.VERSION:
                raise BridgeError(f"The bridge at {self.address} speaks version {version}, and not {protocol.VERSION}.")
            reply: Reply = _REPLY_DECODER.decode(data)
        except protocol.UNREADABLE as error:
            raise BridgeError(f"The reply of the bridge at {self.address} cannot be read: {error!s:.200}.") from None
        return reply

    def _wait_for(self, event: int, deadline: float, timeout: float) -> None:
        """Wait until the socket can send or receive, or raise at the `deadline`. `timeout` is only for the message."""
        if self._socket.closed:
            raise BridgeError(f"The link to the bridge at {self.address} is closed.")
        milliseconds_left = max(round((deadline - time.monotonic()) * 1000), 0)
        if self._socket.poll(milliseconds_left, event):
            return
        problem = f"The bridge at {self.address} has not answered in {timeout:g} s."
        has_ever_answered = bool(self.boot_id)
        if not has_ever_answered:
            problem += " Is `capgym bridge serve` running there, and do the keys match?"
        raise BridgeError(problem)


def _connect(address: Address, key_folder: str | os.PathLike[str] | None) -> zmq.Socket[bytes]:
    """Open a DEALER socket to the address, with CURVE encryption if there is a key folder."""
    client_keys: KeyPair | None = None
    server_public_key = b""
    if key_folder is not None:
        client_keys, server_public_key = read_client_keys(Path(key_folder).expanduser())
    socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
    # These two keep ZMQ from storing a command and delivering it later, when it may no longer be wanted.
    socket.linger = 0
    socket.immediate = True
    socket.sndhwm = MAX_QUEUED_REQUESTS
    socket.rcvhwm = MAX_QUEUED_REPLIES
    socket.maxmsgsize = protocol.MAX_REPLY_BYTES
    socket.ipv6 = address.is_ipv6
    if client_keys:
        socket.curve_publickey = client_keys.public
        socket.curve_secretkey = client_keys.secret
        socket.curve_serverkey = server_public_key
    try:
        socket.connect(str(address))
    except zmq.ZMQError as error:
        socket.close()
        raise InputError(f"Cannot connect to {address}: {zmq.strerror(error.errno or 0)}.") from error
    return socket
