"""This module is the HTTP side of the policy server, an endpoint in the style of OpenAI's chat completions.

The policy server (`PolicyServer`) runs the model that writes the robot's code. This side knows nothing of models. It
puts each request's body in a queue, and sends the response that another thread gives it. Its URL has a random path,
which serves as the password: a request to any other path gets a 404, and so does one with no Content-Length.
"""

import json
import queue
import secrets
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from capgym.errors import InputError

MAX_REQUEST_BYTES = 64 << 20
"""A larger request is refused, so that no client can fill the memory."""
SECRET_BYTES = 24
"""The secret path is made from this many random bytes, which are too many to guess."""
SHUTDOWN_POLL_SECONDS = 0.05
"""The listening thread looks this often for a request to stop, so that closing is quick."""


@dataclass(frozen=True)
class HttpResponse:
    """This is a status code, and a body that will be sent as JSON."""

    status: HTTPStatus
    body: Any

    @classmethod
    def error(cls, status: HTTPStatus, message: str) -> "HttpResponse":
        """Return an error in the form that OpenAI's API gives it."""
        return cls(status, {"error": {"message": message}})


@dataclass(frozen=True)
class PendingRequest:
    """This is a request's body. Whoever takes it from the queue must set `response`, which is awaited with no limit."""

    body: bytes
    response: Future[HttpResponse]


class ChatEndpoint(ThreadingHTTPServer):
    """This listens on a free port, in threads of its own, from when it is made until it is closed.

    Attributes:
        url: The base URL for clients, which includes the secret path.
        completions_path: The only path at which requests are accepted.
        requests: The queue in which accepted requests are put. Its owner may put None in it, to stop its own reader.
    """

    # This is the socket's listen backlog, and no limit on `requests`. All episodes of a training step may connect at
    # once.
    request_queue_size = 1024

    def __init__(self, host: str, requests: queue.SimpleQueue[PendingRequest | None]) -> None:
        """Start listening on `host`, which is the address at which the clients reach this machine."""
        try:
            super().__init__((host, 0), _RequestHandler)
        except OSError as error:
            raise InputError(f"Cannot listen on {host}: {error.strerror}.") from error
        secret_path = f"/{secrets.token_urlsafe(SECRET_BYTES)}"
        self.url = f"http://{host}:{self.server_port}{secret_path}"
        self.completions_path = f"{secret_path}/chat/completions"
        self.requests = requests
        threading.Thread(target=self.serve_forever, args=(SHUTDOWN_POLL_SECONDS,), daemon=True).start()

    def close(self) -> None:
        """Stop listening. Requests that were already accepted are left to the queue's reader, and not waited for."""
        self.shutdown()
        self.server_close()


class _RequestHandler(BaseHTTPRequestHandler):
    """This handles one connection, in a thread that waits until the response is ready."""

    server: ChatEndpoint

    def do_POST(self) -> None:
        """Answer a request, unless its client has gone away meanwhile."""
        response = self._get_response()
        with suppress(OSError):
            self.send_response(response.status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(response.body).encode())

    def log_message(self, *details: Any) -> None:
        """Log nothing. The base class would print every request, with the secret path."""

    def _get_response(self) -> HttpResponse:
        """Refuse the request, or queue it and wait for its response."""
        length_header = self.headers.get("Content-Length", "")
        knows_secret = secrets.compare_digest(self.path.encode(), self.server.completions_path.encode())
        if not (knows_secret and length_header.isdecimal()):
            return HttpResponse(HTTPStatus.NOT_FOUND, None)
        length = int(length_header)
        if length > MAX_REQUEST_BYTES:
            self._discard_body(length)
            message = f"A request may have {MAX_REQUEST_BYTES >> 20} MiB."
            return HttpResponse.error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        request = PendingRequest(self.rfile.read(length), Future())
        self.server.requests.put(request)
        return request.response.result()

    def _discard_body(self, length: int) -> None:
        """Read the body piece by piece, since the client reads no response until all of its request has been taken."""
        for start in range(0, length, MAX_REQUEST_BYTES):
            self.rfile.read(min(MAX_REQUEST_BYTES, length - start))
