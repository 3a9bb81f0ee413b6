"""This module is a sandbox process's end of the channel, the socket over which it exchanges messages with the host.

A sandbox process runs untrusted code, and the host is the process that runs the simulator. A frame is one encoded
message, which begins with a header that gives its size. Here every read and write blocks, and the host is trusted.
"""

import os
import socket

from . import messages
from .messages import FromHost
from .values import Unpacker

# A new sandbox process puts its socket on this descriptor, before it reads anything.
CHANNEL_DESCRIPTOR = 3
OUTPUT_DESCRIPTORS = (1, 2)
"""Standard output and standard error both lead to one pipe, which the host reads."""
DISCARD_READ_BYTES = 4096
"""A frame that does not fit in memory is read and thrown away in pieces of this size."""


def send(frame: bytes) -> None:
    """Write a whole frame to the host."""
    unsent = memoryview(frame)
    while unsent:
        sent_bytes = os.write(CHANNEL_DESCRIPTOR, unsent)
        unsent = unsent[sent_bytes:]


def send_descriptor(descriptor: int) -> None:
    """Send the host a descriptor, in a `Listening` message. Confinement makes this impossible."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, CHANNEL_DESCRIPTOR)
    socket.send_fds(connection, [messages.encode(messages.Listening())], [descriptor])
    connection.detach()


def receive() -> tuple[FromHost, Unpacker]:
    """Wait for the host's next message, and return it with the unpacker for its values."""
    header = bytearray(messages.HEADER.size)
    _read_into(header, start=0)
    # The limit on a frame's size applies only to what the sandbox sends.
    size = messages.frame_size(header, limited=False)
    try:
        frame = bytearray(size)
    except MemoryError:
        # The rest must still be read, or it would be taken for the next message.
        _discard(size - len(header))
        raise
    frame[: len(header)] = header
    _read_into(frame, start=len(header))
    return messages.decode_from_host(frame)


def _read_into(buffer: bytearray, start: int) -> None:
    """Fill `buffer` from the index `start` on. If the host has closed the channel, this process exits."""
    position = start
    while position < len(buffer):
        read_bytes = os.readv(CHANNEL_DESCRIPTOR, [memoryview(buffer)[position:]])
        if not read_bytes:
            os._exit(0)
        position += read_bytes


def _discard(byte_count: int) -> None:
    """Read and drop that many bytes, or all that come before the channel is closed."""
    while byte_count:
        data = os.read(CHANNEL_DESCRIPTOR, min(byte_count, DISCARD_READ_BYTES))
        if not data:
            return
        byte_count -= len(data)
