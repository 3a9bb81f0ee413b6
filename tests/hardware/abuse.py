"""Generated messages that a bridge must refuse."""

import msgspec
import numpy as np
import zmq

from capgym.hardware import protocol
from capgym.hardware.addresses import Address
from capgym.robots.robot import CONTROL_PERIOD, Trajectory
from tests.hardware.support import RawClient, shift

FENCED = """
[limits]
low = [0.3, -0.15, -0.3]
high = [0.6, 0.4, 0.5]
[[keep_out]]
name = "beside the elbow"
low = [-0.15, 0.16, 0.5]
high = [0.3, 0.4, 0.8]
"""
JUNK = [None, True, -1, 2**64 - 1, 1e308, float("nan"), float("inf"), "", "x" * 300, b"\xff", [], [[]], {}, {"a": 1}]
NEVER_RIGHT = {
    "version": JUNK[:1] + JUNK[2:],
    "type": JUNK,
    "lease": JUNK,
    "sequence": JUNK,
    "seen": [*JUNK[:2], -5.0, *JUNK[3:]],
    "arms": [*JUNK, [1], [0, 0], [-1]],
    "joints": JUNK,
    "guard": [
        *JUNK[:12],
        {"max_force": -1},
        {"max_force": float("nan")},
        {"touch": [0, 0, 0]},
        {"max_lag": 0},
        {"max_froce": 2},
    ],
    "compliance": [*JUNK[1:12], JUNK[-1], {"linear": [9, 0, 0]}, {"angular": [0, -1, 0]}, {"press": [0, 0, 500]}],
    "width": JUNK,
    "arm": [*JUNK, 1],
    "force": [*JUNK[:3], float("nan"), 0.0, *JUNK[7:]],
    "unheard_of": JUNK,
}


def abuse(server, watcher, count, seed):
    """Send that many, each with a valid lease where it has one and then a beat for it. Gives the refusals' codes."""
    rng, codes = np.random.default_rng(seed), []
    good = shift(watcher, [0, -0.02, 0.01])
    outside = [shift(watcher, each) for each in ([0.2, 0, 0], [0, -0.2, 0], [0, 0, 0.2], [0, 0.3, 0], [0, 0, -0.35])]
    outside.append(shift(watcher, [0, -0.14, 0.1], speed=0.33))

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def bad_trajectory():
        rows, row, joint = good.joints.copy(), rng.integers(1, len(good.joints)), rng.integers(7)
        kind, size = rng.integers(6), rng.choice([-1, 1]) * rng.uniform(0.011, 0.5)
        if kind == 0:
            rows[:, joint] += size
        elif kind == 1:
            rows[row:, joint] += size
        elif kind == 2:
            rows[row, joint] = pick([np.nan, np.inf, -1e308])
        elif kind == 3:
            rows = rows[:: rng.integers(4, 9)]
        elif kind == 4:
            rows = np.tile(rows[0], (2000, 1))
            rows[:, joint] += np.sign(size) * 3.2 * (1 - np.cos(np.arange(2000) * CONTROL_PERIOD * np.pi / 20))
        else:
            rows = pick(outside).joints
        return Trajectory((0,), rows)

    def encode(request):
        return protocol.encode(msgspec.structs.replace(request, token=client.commands.token))

    def bad_field():
        grip = protocol.MoveGripper(**client.leased(), arm=0, width=0.02, force=10)
        request = client.execute(good) if rng.random() < 0.7 else grip
        fields = msgspec.msgpack.decode(encode(request))
        name = pick([name for name in NEVER_RIGHT if name in fields or name == "unheard_of"])
        return [msgspec.msgpack.encode(fields | {name: pick(NEVER_RIGHT[name])})]

    def bad_frames():
        whole = encode(client.execute(good))
        return pick(
            [
                [rng.bytes(rng.integers(200))],
                [whole[: rng.integers(len(whole))]],
                [whole + b"\0"],
                [whole, b""],
                [b""] * rng.integers(2, 500),
                [b"\x82\xa4type\xa5sense\xa1x" + b"\x91" * rng.integers(1, 100_000)],
                [b"\xdd\xff\xff\xff\xff"],
                [b"\x80\x04\x95cos\nsystem\n"],
                [bytes(protocol.MAX_COMMAND_BYTES + 1) if rng.random() < 0.1 else b"\xc1"],
            ]
        )

    with RawClient(server.address) as client, zmq.Context() as context:
        commands, signals = sockets = [context.socket(zmq.DEALER) for _ in range(2)]
        for socket, address in zip(sockets, (server.address, Address.of(server.address).stop_address), strict=True):
            socket.linger, socket.rcvtimeo = 0, 30_000
            socket.connect(str(address))
        for _ in range(count):
            frames = pick([lambda: [encode(client.execute(bad_trajectory()))], bad_field, bad_frames])()
            is_small = max(map(len, frames)) <= 2 * protocol.MAX_SIGNAL_BYTES
            (socket := signals if is_small and rng.random() < 0.3 else commands).send_multipart(frames)
            codes.append(msgspec.msgpack.decode(socket.recv()).get("code"))
            client.beat(client.sequence)
        client.signals.ask(protocol.Release(client.lease), protocol.State)
        for socket in sockets:
            socket.close()
    return codes
