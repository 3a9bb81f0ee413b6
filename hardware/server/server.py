"""This module is the bridge's server, which runs beside a real arm and lets clients drive it over ZMQ.

It has two sockets and three threads. One thread listens on the command port. Another listens on the stop port, so that
a stop or a heartbeat never waits behind a picture. The third runs the control loop. This module deals with the sockets,
with decoding, and with who may ask. `BridgeRequestHandler` carries out the requests.

A server with keys answers only the clients whose keys it lists. One without keys asks, with all but stops and queries,
for a *token*: a secret that only the user who started it can read. The *operator* is the client that may clear a stop
or a fault, and has no other privilege. Requests to the command port are called *commands*, and those to the stop port
*signals*.
"""

import os
import secrets
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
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
from capgym.hardware.server.error_text import describe_error
from capgym.hardware.server.request_handler import BridgeRequestHandler
from capgym.hardware.tokens import ServerToken

POLL_MILLISECONDS = 50
"""An idle listener looks this often at whether the server is closing."""
JOIN_TIMEOUT = 10
"""A closing server waits this many seconds for each thread, since a driver may hang."""
MAX_QUEUED_REQUESTS = 4
"""One connection may have this many requests waiting."""
MAX_QUEUED_REPLIES = 16
"""One connection may have this many replies waiting."""
FREE_PORT_TRIES = 20
"""With port 0, this many free ports are tried, to find one whose next port is free too."""
LOG_LINES_KEPT = 1000
ZAP_DOMAIN = "capgym"
"""This name ties the sockets to their list of clients in ZMQ's authentication protocol, ZAP."""
NO_TOKEN_MESSAGE = (
    "This bridge serves only the user who started it. Send the text in token_file as the token of each request, "
    "as capgym after 0.1.0 does by itself."
)


class Server:
    """This serves one robot, on threads of its own, from when it is made until it is closed.

    Attributes:
        address: The address of the command port. The stop port is the next one.
        driver: The arm's driver.
        description: What clients are told about the robot.
        log: The latest events in words, for the caller to take and print. So no thread here waits for a terminal.
    """

    def __init__(
        self,
        file: RobotFile,
        bind: str = DEFAULT_ADDRESS,
        *,
        keys: str | os.PathLike[str] | None = None,
        driver: Callable[[RobotFile], Driver] | None = None,
    ) -> None:
        """Connect to the robot, hold it where it is, and begin to serve.

        Args:
            file: The robot file, a TOML file that describes the robot's driver, arm, limits and cameras.
            bind: The address to listen on. Port 0 takes any free pair of ports.
            keys: The server's key folder, which any address but loopback needs. Without it the server serves only the
                user who started it, though anyone on this machine may stop the arm.
            driver: A function that makes the driver, in place of the one that the robot file names.
        """
        address = Address.of(bind)
        if keys is None and not address.is_loopback:
            raise InputError(f"Anyone could reach {address}, so it needs --keys. `capgym bridge keys DIR` makes them.")
        self._allow_list: AllowList | None = None
        if keys is not None:
            self._allow_list = AllowList(Path(keys).expanduser())
        self._token: ServerToken | None = None
        # Every reply carries this id, by which a client notices that the server has been restarted.
        self._boot_id = secrets.token_hex(8)
        self._closing = threading.Event()
        self.log: deque[str] = deque(maxlen=LOG_LINES_KEPT)
        with ExitStack() as cleanup:
            context = cleanup.enter_context(zmq.Context())
            self._start_authentication(context, cleanup)
            # The ports are bound before the driver is made, so that a second server leaves the first one's arm alone.
            command_socket, stop_socket, bound_address = self._bind(context, address, cleanup)
            self.address = str(bound_address)
            try:
                # The key `name` of the robot file's table [driver] says which class to load.
                make_driver = driver or load_class(file.driver, "name", ARM_DRIVERS, Driver)
                self.driver = make_driver(file)
                cleanup.callback(self.driver.close)
                self._handler = BridgeRequestHandler(file, self.driver, self.log.append, cleanup)
            except CapgymError:
                # These already say what is wrong. Only other errors, such as a vendor library's, are reworded.
                raise
            except Exception as error:
                raise DriverError(f"The robot cannot be started. {describe_error(error)}") from error
            self.description = self._handler.description
            self._start_threads(command_socket, stop_socket, cleanup)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        """Stop the arm, leave it holding its position, and stop serving."""
        # A fault reaches the client as an error with this reason, where a plain stop would only end its motion.
        # `quietly` keeps it out of the log, which would explain how to clear it.
        self._handler.interlock.stop("The bridge is shutting down.", fault=True, quietly=True)
        self._closing.set()
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def _start_authentication(self, context: zmq.Context[Any], cleanup: ExitStack) -> None:
        """Have ZMQ check each client's key against the allow list, or with no keys, write the token."""
        if self._allow_list:
            authenticator = ThreadAuthenticator(context)
            authenticator.start()
            cleanup.callback(authenticator.stop)
            authenticator.configure_curve_callback(ZAP_DOMAIN, self._allow_list)
        else:
            self._token = ServerToken()
            cleanup.callback(self._token.close)

    def _bind(
        self, context: zmq.Context[Any], address: Address, cleanup: ExitStack
    ) -> tuple[zmq.Socket[bytes], zmq.Socket[bytes], Address]:
        """Bind two neighbouring ports, and return the command socket, the stop socket and the first one's address."""
        tries_left = 1 if address.port else FREE_PORT_TRIES
        while True:
            command_socket = cleanup.enter_context(self._open_socket(context, address, protocol.MAX_COMMAND_BYTES))
            stop_socket = cleanup.enter_context(self._open_socket(context, address, protocol.MAX_SIGNAL_BYTES))
            try:
                command_socket.bind(str(address))
                _, _, port = command_socket.get_string(zmq.LAST_ENDPOINT).rpartition(":")
                bound_address = Address(address.host, int(port))
                stop_socket.bind(str(bound_address.stop_address))
                return command_socket, stop_socket, bound_address
            except zmq.ZMQError as error:
                command_socket.close()
                tries_left -= 1
                if tries_left == 0:
                    problem = f"Cannot listen on {address} and the next port: {zmq.strerror(error.errno or 0)}."
                    if error.errno == zmq.EADDRINUSE:
                        raise BridgeError(problem) from error
                    raise InputError(problem) from error

    def _open_socket(self, context: zmq.Context[Any], address: Address, max_bytes: int) -> zmq.Socket[bytes]:
        """Open a ROUTER socket for messages of up to `max_bytes`, with CURVE encryption if there are keys."""
        socket: zmq.Socket[bytes] = context.socket(zmq.ROUTER)
        socket.linger = 0
        socket.rcvhwm = MAX_QUEUED_REQUESTS
        socket.sndhwm = MAX_QUEUED_REPLIES
        socket.ipv6 = address.is_ipv6
        # Past this ZMQ drops the connection unread. Up to it, the sender is told what was wrong.
        socket.maxmsgsize = 2 * max_bytes
        if self._allow_list:
            socket.curve_secretkey = self._allow_list.server_keys.secret
            socket.curve_server = True
            socket.zap_domain = ZAP_DOMAIN.encode()
            socket.zap_enforce_domain = True
        return socket

    def _start_threads(
        self, command_socket: zmq.Socket[bytes], stop_socket: zmq.Socket[bytes], cleanup: ExitStack
    ) -> None:
        """Start the three threads, with the commands last, so that no command is taken before it can be stopped."""
        targets = {
            "bridge control": partial(self._handler.control_loop.run, self._closing),
            "bridge stops": partial(self._listen, stop_socket, protocol.Signal, protocol.MAX_SIGNAL_BYTES),
            "bridge commands": partial(self._listen, command_socket, protocol.Command, protocol.MAX_COMMAND_BYTES),
        }
        for name, target in targets.items():
            thread = threading.Thread(target=target, name=name, daemon=True)
            thread.start()
            cleanup.callback(thread.join, JOIN_TIMEOUT)

    def _listen(self, socket: zmq.Socket[bytes], request_type: Any, max_bytes: int) -> None:
        """Answer each message on a socket until the server closes. No error in a request ends this loop."""
        decoder = msgspec.msgpack.Decoder(request_type)
        while not self._closing.is_set():
            if not socket.poll(POLL_MILLISECONDS):
                continue
            client_id, frame, frame_count = _receive(socket)
            request_id = 0
            try:
                if frame_count > 1 or len(frame) > max_bytes:
                    raise RefusedError("malformed", f"A message on this port is one frame of up to {max_bytes} bytes.")
                header = _decode(msgspec.msgpack.Decoder(protocol.Header), frame)
                request_id = header.id
                reply = self._encode_reply(self._answer(header, decoder, frame), request_id)
            except RefusedError as refusal:
                reply = self._encode_reply(Refused(refusal.code, str(refusal)), request_id)
            except Exception as error:
                self.log.append(describe_error(error))
                reply = self._encode_reply(Refused("fault", describe_error(error)), request_id)
            with suppress(zmq.ZMQError):
                socket.send_multipart([client_id, reply], zmq.NOBLOCK)

    def _encode_reply(self, reply: Reply, request_id: int) -> bytes:
        """Stamp a reply with its request's id, this server's boot id and the clock, and encode it.

        The clock is the seconds since the server started. A client quotes it in its motions and heartbeats, which shows
        how old they are.
        """
        stamped = msgspec.structs.replace(reply, id=request_id, boot=self._boot_id, clock=self._handler.interlock.clock)
        return protocol.encode(stamped)

    def _answer(self, header: protocol.Header, decoder: msgspec.msgpack.Decoder[Any], frame: zmq.Frame) -> Reply:
        """Decode a request, check that its sender may make it, and hand it to the handler."""
        # A stop is obeyed on either port and in any version: nobody who sends one should be argued with.
        if header.type == "stop":
            return self._handler.handle_signal(protocol.Stop(), from_operator=False)
        if header.version != protocol.VERSION:
            raise RefusedError("version", f"This bridge speaks version {protocol.VERSION}, and not {header.version}.")
        request = _decode(decoder, frame)
        # A query needs no token. It only tells whether the arm is stopped, controlled or moving, which anyone who may
        # stop the arm has reason to ask.
        if self._token and not isinstance(request, protocol.Query) and not self._token.matches(request.token):
            return Refused("forbidden", NO_TOKEN_MESSAGE, str(self._token.file()))
        if isinstance(request, protocol.Command):
            return self._handler.handle_command(request)
        return self._handler.handle_signal(request, self._is_from_operator(frame))

    def _is_from_operator(self, frame: zmq.Frame) -> bool:
        """Return whether the sender has the server's own key. With no keys, anyone with the token is the operator."""
        if not self._allow_list:
            return True
        # ZMQ's authenticator labels each frame with its sender's public key.
        return frame.get("User-Id") == self._allow_list.server_keys.public.decode()


def _receive(socket: zmq.Socket[bytes]) -> tuple[bytes, zmq.Frame, int]:
    """Receive a whole message, and return its sender's routing id, its first frame, and how many frames it had."""
    client_id = socket.recv()
    first_frame = socket.recv(copy=False)
    frame_count = 1
    while socket.rcvmore:
        socket.recv(copy=False)
        frame_count += 1
    return client_id, first_frame, frame_count


def _decode(decoder: msgspec.msgpack.Decoder[Any], frame: zmq.Frame) -> Any:
    """Decode a frame, or refuse it as malformed."""
    try:
        return decoder.decode(frame.buffer)
    except protocol.UNREADABLE as error:
        raise RefusedError("malformed", f"This is no message for this port: {error!s:.200}.") from None
