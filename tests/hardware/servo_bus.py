"""Six Feetech STS3215 servos on a pseudo-terminal, written from their register table. It has no physics."""

import gc
import json
import math
import os
import select
import threading
import time
import tty
from contextlib import suppress

import numpy as np

NAMES = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
RANGES = [(760, 3400), (880, 3260), (860, 3090), (900, 3200), (0, 4095), (2030, 3480)]
OFFSETS = (-1390, 1004, -77, 1650, 12, -2000)
FOLDED = (2080, 885, 3085, 2850, 2047, 2040)
"""As such an arm is left: two joints are a little past the limits of its model."""
SAG = np.array([0, 14, 10, 0, 0, 0])
"""Counts by which gravity holds a joint off its goal."""
LAG = 0.06
SYNC_READ, SYNC_WRITE = 0x82, 0x83


def write_calibration(path):
    motors = {
        name: {"id": index + 1, "drive_mode": 0, "homing_offset": offset, "range_min": low, "range_max": high}
        for index, (name, offset, (low, high)) in enumerate(zip(NAMES, OFFSETS, RANGES, strict=True))
    }
    path.write_text(json.dumps(motors, indent=4))
    return path


def word(value, sign_bit):
    return (abs(round(value)) | int(value < 0) << sign_bit).to_bytes(2, "little")


class ServoBus:
    def __init__(self):
        self.counts, self.speeds = np.array(FOLDED, float), np.zeros(6)
        self.registers = [bytearray(71) for _ in NAMES]
        for own, offset in zip(self.registers, OFFSETS, strict=True):
            # The goal is stale, as after the arm was folded by hand.
            own[31:33], own[42:44] = word(offset, 11), word(2048, 15)
        self.alarms, self.silent, self.garbled_every = [0] * 6, set(), 0
        self.is_free = lambda counts: True
        self.goals, self.torque_writes, self._replies = [], [], 0
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self.port, self._closing = os.ttyname(self._slave), False
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def _serve(self):
        pending, last = b"", time.monotonic()
        while not self._closing:
            if select.select([self._master], [], [], 0.005)[0]:
                pending += os.read(self._master, 4096)
            self._move((now := time.monotonic()) - last)
            last = now
            while len(pending) > 3 and len(pending) >= (size := pending[3] + 4):
                packet, pending = pending[:size], pending[size:]
                assert packet[:3] == b"\xff\xff\xfe" and packet[-1] == ~sum(packet[2:-1]) & 0xFF
                self._obey(packet[4], packet[5], packet[6], packet[7:-1])

    def _move(self, seconds):
        goals = np.array([int.from_bytes(own[42:44], "little") for own in self.registers]) + SAG
        step = (goals - self.counts) * [own[40] for own in self.registers] * -math.expm1(-seconds / LAG)
        for part in (slice(0, 5), slice(5, 6)):
            (trial := self.counts.copy())[part] += step[part]
            self.speeds[part] = step[part] / max(seconds, 1e-6) * (free := self.is_free(trial))
            self.counts = trial if free else self.counts

    def _obey(self, instruction, address, size, rest):
        if instruction == SYNC_WRITE:
            for at in range(0, len(rest), size + 1):
                self.registers[rest[at] - 1][address : address + size] = data = rest[at + 1 : at + 1 + size]
                log = {40: self.torque_writes, 42: self.goals}.get(address, [])
                log.append((rest[at] - 1, int.from_bytes(data, "little")))
            return
        assert instruction == SYNC_READ
        for servo in (each - 1 for each in rest if each - 1 not in self.silent):
            own = self.registers[servo]
            own[56:60] = word(self.counts[servo], 15) + word(50 * round(self.speeds[servo] / 50), 15)
            body = bytes([servo + 1, size + 2, self.alarms[servo]]) + own[address : address + size]
            self._replies += 1
            noise = bool(self.garbled_every) and self._replies % self.garbled_every == 0
            with suppress(OSError):
                os.write(self._master, b"\xff\xff" + body + bytes([~sum(body) + noise & 0xFF]))

    def __enter__(self):
        # A full collection of the test process would silence the servos for longer than the driver waits, 0.1 s.
        gc.freeze()
        return self

    def __exit__(self, *details):
        gc.unfreeze()
        self._closing = True
        self._thread.join()
        os.close(self._master)
        os.close(self._slave)
