"""The server's two sockets and three threads."""

import os
import secrets
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import msgspec
import zmq
from zmq.auth.thread import ThreadAuthenticator

from capgym.errors import BridgeError, CapgymError, DriverError, InputError
from capgym.hardware import protocol
from capgym.hardware.addresses import DEFAULT_ADDRESS, Address
from capgym.hardware.driver import Driver
from capgym.hardware.keys import AllowList
from capgym.hardware.plugins import ARM_DRIVERS, load_class
from capgym.hardware.protocol import Refused, RefusedError, Reply
from capgym.hardware.robot_file import RobotFile
from capgym.hardware.server.control_loop import in_words
from capgym.hardware.server.request_handler import BridgeRequestHandler
from capgym.hardware.tokens import Token

POLL_MS = 50
QUEUED = 4
"""Messages that one connection may have waiting, each way."""
PORT_TRIES = 20
DOMAIN = "capgym"
NO_TOKEN = (
    "This bridge serves only the user who started it. Send the text in token_file as the token of each request, "
    "as capgym after 0.1.0 does by itself."
)


class Server:
    """It serves from the moment that it is made, on threads of its own. Port 0 takes any free pair of ports.

    Without `keys` it serves only the user who started it, though anyone on this machine may stop the arm.
    `driver` makes the driver, in place of the one that the robot file names.
    """

    def __init__(
        self,
        file: RobotFile,
        bind: str = DEFAULT_ADDRESS,
        *,
        keys: str | os.PathLike[str] | None = None,
        driver: Callable[[RobotFile], Driver] | None = None,
    ) -> None:
        address = Address.of(bind)
        if keys is None and not address.is_loopback:
            raise InputError(f"Anyone could reach {address}, so it needs --keys. `capgym bridge keys DIR` makes them.")
        self._allowed = None if keys is None else AllowList(Path(keys).expanduser())
        self._boot, self._closing = secrets.token_hex(8), threading.Event()
        self.log: deque[str] = deque(maxlen=1000)
        """Events in words, for the caller to take. No thread of the server waits for a terminal."""
        with ExitStack() as cleanup:
            context = cleanup.enter_context(zmq.Context())
            self._token = None if self._allowed else Token()
            if self._token:
                cleanup.callback(self._token.close)
            if self._allowed:
                (authenticator := ThreadAuthenticator(context)).start()
                cleanup.callback(authenticator.stop)
                authenticator.configure_curve_callback(DOMAIN, self._allowed)
            # Before the driver, so that a second server leaves the first one's arm alone.
            commands, signals = self._bind(context, address, cleanup)
            try:
                self.driver = (driver or load_class(file.driver, "name", ARM_DRIVERS, Driver))(file)
                cleanup.callback(self.driver.close)
                self._station = station = BridgeRequestHandler(file, self.driver, self.log.append, cleanup)
            except CapgymError:
                raise
            except Exception as error:
                raise DriverError(f"The robot cannot be started. {in_words(error)}") from error
            self.description = station.description
            for name, *work in (
                ("control", station.loop.run, self._closing),
                ("stops", self._listen, signals, protocol.Signal, protocol.MAX_SIGNAL_BYTES),
                ("commands", self._listen, commands, protocol.Command, protocol.MAX_COMMAND_BYTES),
            ):
                thread = threading.Thread(target=work[0], args=work[1:], name=f"bridge {name}", daemon=True)  # type: ignore[arg-type]
                thread.start()
                cleanup.callback(thread.join, 10)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """Stop the arm, and leave it holding."""
        self._station.interlock.stop("The bridge is shutting down.", fault=True, quietly=True)
        self._closing.set()
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _bind(self, context: zmq.Context[Any], address: Address, cleanup: ExitStack) -> list[zmq.Socket[bytes]]:
        for remaining in reversed(range(1 if address.port else PORT_TRIES)):
            sizes = (protocol.MAX_COMMAND_BYTES, protocol.MAX_SIGNAL_BYTES)
            commands, signals = sockets = [cleanup.enter_context(self._socket(context, address, n)) for n in sizes]
            try:
                commands.bind(str(address))
                bound = Address(address.host, int(commands.get_string(zmq.LAST_ENDPOINT).rpartition(":")[2]))
                signals.bind(str(bound.for_stops))
                break
            except zmq.ZMQError as error:
                commands.close()
                if not remaining:
                    problem = f"Cannot listen on {address} and the next port: {zmq.strerror(error.errno or 0)}."
                    raise (BridgeError if error.errno == zmq.EADDRINUSE else InputError)(problem) from error
        self.address = str(bound)
        return sockets

    def _socket(self, context: zmq.Context[Any], address: Address, max_bytes: int) -> zmq.Socket[bytes]:
        socket: zmq.Socket[bytes] = context.socket(zmq.ROUTER)
        socket.linger, socket.rcvhwm, socket.sndhwm, socket.ipv6 = 0, QUEUED, QUEUED * 4, "[" in address.host
        # Past this ZMQ drops the connection unread. Up to it, the sender is told what was wrong.
        socket.maxmsgsize = 2 * max_bytes
        if self._allowed:
            socket.curve_secretkey, socket.curve_server = self._allowed.server.secret, True
            socket.zap_domain, socket.zap_enforce_domain = DOMAIN.encode(), True
        return socket

    def _listen(self, socket: zmq.Socket[bytes], kind: Any, max_bytes: int) -> None:
        decoder = msgspec.msgpack.Decoder(kind)
        while not self._closing.is_set():
            if not socket.poll(POLL_MS):
                continue
            peer, frame, parts = socket.recv(), socket.recv(copy=False), 1
            while socket.rcvmore:
                socket.recv(copy=False)
                parts += 1
            number = 0
            try:
                if parts > 1 or len(frame) > max_bytes:
                    raise RefusedError("malformed", f"A message on this port is one frame of up to {max_bytes} bytes.")
                header = _decoded(msgspec.msgpack.Decoder(protocol.Header), frame)
                number = header.id
                reply = self._sealed(self._answer(header, decoder, frame), number)
            except RefusedError as refusal:
                reply = self._sealed(Refused(refusal.code, str(refusal)), number)
            except Exception as error:
                self.log.append(in_words(error))
                reply = self._sealed(Refused("fault", in_words(error)), number)
            with suppress(zmq.ZMQError):
                socket.send_multipart([peer, reply], zmq.NOBLOCK)

    def _sealed(self, reply: Reply, number: int) -> bytes:
        return protocol.encode(
            msgspec.structs.replace(reply, id=number, boot=self._boot, clock=self._station.interlock.clock)
        )

    def _answer(self, header: protocol.Header, decoder: msgspec.msgpack.Decoder[Any], frame: zmq.Frame) -> Reply:
        # On either port and in any version: nobody who sends this should be argued with.
        if header.type == "stop":
            return self._station.signal(protocol.Stop(), from_operator=False)
        if header.version != protocol.VERSION:
            raise RefusedError("version", f"This bridge speaks version {protocol.VERSION}, and not {header.version}.")
        request = _decoded(decoder, frame)
        if self._token and not isinstance(request, protocol.Query) and not self._token.admits(request.token):
            return Refused("forbidden", NO_TOKEN, str(self._token.file()))
        if isinstance(request, protocol.Command):
            return self._station.command(request)
        is_operator = not self._allowed or frame.get("User-Id") == self._allowed.server.public.decode()
        return self._station.signal(request, is_operator)


def _decoded(decoder: msgspec.msgpack.Decoder[Any], frame: zmq.Frame) -> Any:
    try:
        return decoder.decode(frame.buffer)
    except protocol.UNREADABLE as error:
        raise RefusedError("malformed", f"This is no message for this port: {error!s:.200}.") from None
