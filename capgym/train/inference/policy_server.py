"""This module serves a model that is loaded in this process to many episodes at once, as a chat server.

The model is the policy, which writes the robot's code. The episodes run in worker processes, which may be on other
machines, and ask for each reply over HTTP. The server gathers their requests into batches. For reinforcement learning
it can also keep the token ids behind each reply, since the loss must be computed on the very tokens that were sampled,
and tokenizing the text again may give others.
"""

import base64
import io
import itertools
import json
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from capgym.errors import InputError
from capgym.train.inference.chat_endpoint import ChatEndpoint, HttpResponse, PendingRequest
from capgym.train.inference.chat_model import ChatModel, Context
from capgym.train.inference.chat_template import ChatMessage

MAX_BATCH_TOKENS = 32_768
"""A batch takes no more requests once it has this many tokens with its padding, which bounds its memory."""
BATCH_WAIT_SECONDS = 0.2
"""A batch that is not full waits this long for one more request to join it."""


@dataclass(frozen=True)
class SampledReply:
    """This is the token ids of one reply, with the context that they were sampled from."""

    context: Context
    ids: list[int]


@dataclass(frozen=True)
class _BatchItem:
    """This is a valid request that waits in a batch."""

    context: Context
    response: Future[HttpResponse]


class PolicyServer:
    """This answers chat requests with a model's replies, from when it is made until it is closed.

    Only a request's messages are read. Its sampling settings are ignored, and the reply is never streamed.

    One thread of the server's uses the model, calls `sample`, and writes `sampled_replies` and `last_failure`. There is
    no lock, so the owner should touch those only while no request is pending.

    Attributes:
        url: The base URL for clients. Its path is a secret, and the server answers at no other.
        max_batch_tokens: The number of tokens, including padding, at which a batch is full.
        sampled_replies: If this is set to a dict, each reply is kept in it under the id of its response.
        last_failure: Why the model last failed to answer a request, even in a batch of one.
    """

    def __init__(
        self,
        model: ChatModel,
        sample: Callable[[Sequence[Context]], list[list[int]]],
        max_tokens: int,
        max_batch_size: int,
        host: str = "127.0.0.1",
    ) -> None:
        """Start serving.

        Args:
            model: The model whose tokenizer and chat template encode the requests and decode the replies.
            sample: The function that returns a reply's token ids, at least one, for each context of a batch.
            max_tokens: The most tokens that `sample` gives in a reply. A request must leave room for that many.
            max_batch_size: The most requests in a batch.
            host: The address at which the clients reach this machine.
        """
        self._model = model
        self._sample = sample
        self._max_tokens = max_tokens
        self._max_batch_size = max_batch_size
        self.max_batch_tokens: float = MAX_BATCH_TOKENS
        self.sampled_replies: dict[str, SampledReply] | None = None
        self.last_failure: str | None = None
        self._reply_numbers = itertools.count()
        # None in this queue tells the model's thread to stop.
        self._requests: queue.SimpleQueue[PendingRequest | None] = queue.SimpleQueue()
        self._endpoint = ChatEndpoint(host, self._requests)
        self.url = self._endpoint.url
        self._model_thread = threading.Thread(target=self._serve_batches, daemon=True)
        self._model_thread.start()

    def close(self) -> None:
        """Stop listening, and wait for the model's thread to end.

        Let the clients finish first. A request in a batch that is still being gathered is never answered.
        """
        self._endpoint.close()
        self._requests.put(None)
        self._model_thread.join()

    def _serve_batches(self) -> None:
        """Gather and answer batches until the server is closed. One thread does both, so no two share the tokenizer."""
        while True:
            batch = self._gather_batch()
            if batch is None:
                return
            self._answer_batch(batch)

    def _gather_batch(self) -> list[_BatchItem] | None:
        """Take requests until the batch is full or no more come, or return None if the server has been closed."""
        batch: list[_BatchItem] = []
        timeout = None
        while not self._is_full(batch):
            try:
                request = self._requests.get(timeout=timeout)
            except queue.Empty:
                break
            if request is None:
                return None
            try:
                context = self._parse_request(request.body)
            except Exception as error:
                request.response.set_result(HttpResponse.error(HTTPStatus.BAD_REQUEST, str(error)))
                continue
            batch.append(_BatchItem(context, request.response))
            timeout = BATCH_WAIT_SECONDS
        return batch

    def _is_full(self, batch: list[_BatchItem]) -> bool:
        if not batch:
            return False
        padded_length = max(len(item.context.ids) for item in batch)
        return len(batch) >= self._max_batch_size or len(batch) * padded_length >= self.max_batch_tokens

    def _parse_request(self, body: bytes) -> Context:
        """Return the context that a request asks a reply to, or raise if it is malformed or too long."""
        messages = json.loads(body)["messages"]
        context = self._model.build_context(messages, _decode_pictures(messages))
        prompt_tokens = len(context.ids)
        total_tokens = prompt_tokens + self._max_tokens
        if total_tokens > self._model.max_context:
            # These are vLLM's words, by which a client knows that it has to shorten the conversation.
            raise InputError(
                f"This model's maximum context length is {self._model.max_context} tokens. However, you requested "
                f"{total_tokens} tokens ({prompt_tokens} in the messages, {self._max_tokens} in the completion)."
            )
        return context

    def _answer_batch(self, batch: list[_BatchItem]) -> None:
        """Sample a reply for each request. A batch that fails is halved, so that only a lone request gets an error."""
        try:
            contexts = [item.context for item in batch]
            replies = self._sample(contexts)
            responses = [self._completion(context, ids) for context, ids in zip(contexts, replies, strict=True)]
        except InputError as error:
            status = HTTPStatus.BAD_REQUEST
            message = str(error)
        except Exception as error:
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            message = f"{type(error).__name__}: {error}"
        else:
            for item, response in zip(batch, responses, strict=True):
                item.response.set_result(response)
            return

        # This is outside the handlers, where the exception would keep the failed batch's tensors in memory.
        if len(batch) > 1:
            # Memory may have run out, and the long episodes must not be the ones to be lost.
            self._answer_batch(batch[::2])
            self._answer_batch(batch[1::2])
        else:
            self.last_failure = message
            batch[0].response.set_result(HttpResponse.error(status, message))

    def _completion(self, context: Context, reply_ids: list[int]) -> HttpResponse:
        """Return the response that carries a reply, and keep the reply's tokens if that is wanted."""
        response_id = str(next(self._reply_numbers))
        finish_reason = "stop" if reply_ids[-1] in self._model.stop_token_ids else "length"
        if self.sampled_replies is not None:
            self.sampled_replies[response_id] = SampledReply(context, reply_ids)
        message = {"role": "assistant", "content": self._model.decode_reply(reply_ids)}
        body = {
            "id": response_id,
            "choices": [{"message": message, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": len(context.ids), "completion_tokens": len(reply_ids)},
        }
        return HttpResponse(HTTPStatus.OK, body)


def _decode_pictures(messages: list[ChatMessage]) -> list[Any]:
    """Return the messages' pictures as PIL images. Each must be a PNG in a data URL, and nothing is ever fetched."""
    from PIL import Image

    pictures = []
    for message in messages:
        if not isinstance(message["content"], list):
            continue
        for part in message["content"]:
            if part["type"] == "image_url":
                base64_text = part["image_url"]["url"].partition(",")[2]
                png_file = io.BytesIO(base64.b64decode(base64_text))
                pictures.append(Image.open(png_file, formats=["PNG"]).convert("RGB"))
    return pictures
