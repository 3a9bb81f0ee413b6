"""A turn's calls on disk: each request's frame and its reply's, one after another, gzipped."""

import gzip
import zlib
from collections.abc import Sequence
from io import BufferedIOBase
from pathlib import Path

from isal import igzip

from capgym.env.toolbox import Exchange
from capgym.env.trace import in_words
from capgym.errors import InputError
from capgym.runs.episode import Call
from capgym.sandbox.inside import messages
from capgym.sandbox.sandbox import MAX_TRAFFIC

SUMMARY_LENGTH = 600


def describe(exchange: Exchange) -> Call:
    arguments, result = in_words(exchange)
    return Call(exchange.name, arguments[:SUMMARY_LENGTH], result[:SUMMARY_LENGTH], exchange.time)


def pack_calls(exchanges: Sequence[Exchange]) -> bytes:
    return igzip.compress(b"".join(each.request + each.reply for each in exchanges), compresslevel=1, mtime=0)


def read_calls(path: Path, calls: Sequence[Call]) -> list[Exchange]:
    try:
        with gzip.open(path) as file:
            return [Exchange(call.name, _read_frame(file), _read_frame(file), call.time) for call in calls]
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is missing or damaged: {error}.") from error


def _read_frame(file: BufferedIOBase) -> bytes:
    if len(header := file.read(messages.HEADER.size)) < messages.HEADER.size:
        raise EOFError("it ends early")
    size = messages.frame_size(header, limited=False)
    if file.tell() + size > 2 * MAX_TRAFFIC or len(frame := header + file.read(size - len(header))) < size:
        raise EOFError("a call's length is wrong")
    return frame
