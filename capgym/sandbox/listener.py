"""This module answers the system calls that a seccomp filter has held up, as seccomp_unotify(2) describes.

A listener is the descriptor through which the kernel reports those calls. A process and all its copies share one.
"""

import errno
import fcntl
import os
import select
import struct
import weakref
from contextlib import suppress
from typing import NamedTuple

# These are `struct seccomp_notif`, `seccomp_notif_resp` and `seccomp_notif_addfd`, with their requests to ioctl(2).
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")
_RESPONSE = struct.Struct("=QqiI")
_NEW_DESCRIPTOR = struct.Struct("=QIIII")
_RECEIVE = 0xC0502100
_SEND = 0xC0182101
_ADD_DESCRIPTOR = 0x40182103
_FLAG_CONTINUE = 1
_FLAG_AT_THIS_NUMBER = 1


class HeldCall(NamedTuple):
    """This is a system call that waits for an answer. The kernel vouches for its caller and its first argument."""

    id: int
    pid: int
    first_argument: int


class Listener:
    """This owns a listener's descriptor, and closes it when it is dropped."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        os.set_inheritable(descriptor, False)
        weakref.finalize(self, os.close, descriptor)

    def next_call(self, seconds: float) -> HeldCall | None:
        """Return a call that waits, or None if none comes in this time, or its caller has just been interrupted."""
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        if not any(events & select.POLLIN for _, events in poll.poll(seconds * 1000)):
            return None
        buffer = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self._descriptor, _RECEIVE, buffer)
        except FileNotFoundError:
            return None
        call_id, pid, _, _, _, _, first_argument, *_ = _NOTIFICATION.unpack(buffer)
        return HeldCall(call_id, pid, first_argument)

    def allow(self, call: HeldCall) -> None:
        """Let the kernel carry a call out."""
        fcntl.ioctl(self._descriptor, _SEND, _RESPONSE.pack(call.id, 0, 0, _FLAG_CONTINUE))

    def refuse(self, call: HeldCall) -> None:
        """Make a call fail as a forbidden one does, if it still waits."""
        with suppress(FileNotFoundError):
            fcntl.ioctl(self._descriptor, _SEND, _RESPONSE.pack(call.id, 0, -errno.EPERM, 0))

    def give_descriptor(self, call: HeldCall, descriptor: int, number: int) -> None:
        """Put one of this process's descriptors into the caller, in place of the one that has this number there."""
        request = _NEW_DESCRIPTOR.pack(call.id, _FLAG_AT_THIS_NUMBER, descriptor, number, 0)
        fcntl.ioctl(self._descriptor, _ADD_DESCRIPTOR, request)
