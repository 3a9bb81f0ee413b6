"""A model in this process, as the chat server of many episodes at once. It samples in batches, and can keep the ids."""

import base64
import io
import itertools
import json
import queue
import secrets
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from capgym.errors import InputError
from capgym.train.inference.chat_model import ChatModel, Context
from capgym.train.inference.chat_template import Message

MAX_REQUEST_BYTES = 64 << 20
MAX_BATCH_TOKENS = 32_768
LINGER = 0.2
"""Seconds for which a batch waits for one more episode to join it."""


@dataclass(frozen=True)
class Sample:
    context: Context
    ids: list[int]


class PolicyServer:
    """It answers only at a secret path. `host` is the address at which its clients reach this machine."""

    def __init__(
        self,
        model: ChatModel,
        sample: Callable[[Sequence[Context]], list[list[int]]],
        max_tokens: int,
        batch: int,
        host: str = "127.0.0.1",
    ) -> None:
        self._model, self._sample, self._max_tokens, self._batch = model, sample, max_tokens, batch
        self.batch_tokens: float = MAX_BATCH_TOKENS
        self.samples: dict[str, Sample] | None = None
        """Set it to a dict, and each answer is kept there under its id."""
        self.failure: str | None = None
        """Why the model last failed to answer a request, even alone."""
        self._waiting: queue.SimpleQueue[tuple[Any, Future[tuple[int, Any]]] | None] = queue.SimpleQueue()
        self._numbers, path, waiting = itertools.count(), f"/{secrets.token_urlsafe(24)}", self._waiting

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                status, body = 404, None
                length = self.headers.get("Content-Length", "")
                is_ours = secrets.compare_digest(self.path.encode(), f"{path}/chat/completions".encode())
                if is_ours and length.isdecimal() and int(length) <= MAX_REQUEST_BYTES:
                    answer: Future[tuple[int, Any]] = Future()
                    waiting.put((self.rfile.read(int(length)), answer))
                    status, body = answer.result()
                elif is_ours and length.isdecimal():
                    # The client reads no answer until all of its request has been taken.
                    for start in range(0, int(length), MAX_REQUEST_BYTES):
                        self.rfile.read(min(MAX_REQUEST_BYTES, int(length) - start))
                    status, body = 413, {"error": {"message": f"A request may have {MAX_REQUEST_BYTES >> 20} MiB."}}
                with suppress(OSError):
                    self.send_response(status)
                    self.send_header("Content-Type", "application/json")
                    self.end_headers()
                    self.wfile.write(json.dumps(body).encode())

            def log_message(self, *details: Any) -> None:
                pass

        class Listener(ThreadingHTTPServer):
            request_queue_size = 1024

        try:
            self._listener = Listener((host, 0), Handler)
        except OSError as error:
            raise InputError(f"Cannot listen on {host}: {error.strerror}.") from error
        self.url = f"http://{host}:{self._listener.server_port}{path}"
        threading.Thread(target=self._listener.serve_forever, args=(0.05,), daemon=True).start()
        self._worker = threading.Thread(target=self._work, daemon=True)
        self._worker.start()

    def close(self) -> None:
        self._listener.shutdown()
        self._listener.server_close()
        self._waiting.put(None)
        self._worker.join()

    def _work(self) -> None:
        """One thread does all of it, since a tokenizer cannot be shared."""
        batch: list[tuple[Context, Future[tuple[int, Any]]]] = []
        while True:
            try:
                if (request := self._waiting.get(timeout=LINGER if batch else None)) is None:
                    return
            except queue.Empty:
                request = None
            if request and (context := self._read(*request)):
                batch.append((context, request[1]))
            tokens = len(batch) * max((len(context.ids) for context, _ in batch), default=0)
            if batch and (not request or len(batch) >= self._batch or tokens >= self.batch_tokens):
                self._answer(batch)
                batch = []

    def _read(self, data: bytes, answer: Future[tuple[int, Any]]) -> Context | None:
        try:
            messages = json.loads(data)["messages"]
            context = self._model.context(messages, _pictures(messages))
            read, limit = len(context.ids), self._model.max_context
            if read + self._max_tokens > limit:
                # In vLLM's words, from which a client learns how much to leave out.
                raise InputError(
                    f"This model's maximum context length is {limit} tokens. However, you requested "
                    f"{read + self._max_tokens} tokens ({read} in the messages, {self._max_tokens} in the completion)."
                )
        except Exception as error:
            answer.set_result((400, {"error": {"message": str(error)}}))
            return None
        return context

    def _answer(self, batch: list[tuple[Context, Future[tuple[int, Any]]]]) -> None:
        try:
            contexts = [context for context, _ in batch]
            replies = [(200, self._reply(*pair)) for pair in zip(contexts, self._sample(contexts), strict=True)]
        except InputError as error:
            replies = [(400, {"error": {"message": str(error)}})] * len(batch)
        except Exception as error:
            replies = [(500, {"error": {"message": f"{type(error).__name__}: {error}"}})] * len(batch)
        if replies[0][0] != 200 and len(batch) > 1:
            # Memory may have run out, and the long episodes must not be the ones to be lost.
            self._answer(batch[::2])
            self._answer(batch[1::2])
            return
        if replies[0][0] != 200:
            self.failure = replies[0][1]["error"]["message"]
        for (_, answer), reply in zip(batch, replies, strict=True):
            answer.set_result(reply)

    def _reply(self, context: Context, ids: list[int]) -> dict[str, Any]:
        name, is_whole = str(next(self._numbers)), ids[-1] in self._model.stops
        if self.samples is not None:
            self.samples[name] = Sample(context, ids)
        message = {"role": "assistant", "content": self._model.reply_text(ids)}
        choice = {"message": message, "finish_reason": "stop" if is_whole else "length"}
        return {
            "id": name,
            "choices": [choice],
            "usage": {"prompt_tokens": len(context.ids), "completion_tokens": len(ids)},
        }


def _pictures(messages: list[Message]) -> list[Any]:
    from PIL import Image

    parts = [part for each in messages if isinstance(each["content"], list) for part in each["content"]]
    encoded = (part["image_url"]["url"].partition(",")[2] for part in parts if part["type"] == "image_url")
    return [Image.open(io.BytesIO(base64.b64decode(each)), formats=["PNG"]).convert("RGB") for each in encoded]
