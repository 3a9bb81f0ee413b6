"""This module defines the msgpack messages between a client and the bridge, the server that runs beside a real arm.

Each request gets one reply. Commands go to the command port. Signals, which must never wait, go to the stop port.

- A *lease* is the right to move the arm, which one client at a time has.
- A *beat* is a heartbeat. It keeps the lease alive, and a motion runs only while beats name it.
- A *latch* is a stop or a fault, which stays in force until the operator clears it.
- The *operator* is a client with the server's own key, or on a server without keys any client with the token.

The names of the fields are the keys on the wire, and a message's `type` is its class's name in lower case unless the
class gives a `tag`. Units are metres, radians, seconds and newtons. docs/protocol.md has the whole protocol.
"""

from typing import Annotated, Literal, TypeAlias

import msgspec
from msgspec import Meta, Struct

from capgym.robots.camera import Intrinsics
from capgym.robots.guards import Guard
from capgym.robots.pose import Quad, Triple
from capgym.robots.rig import Rig
from capgym.robots.robot import GripperState, Outcome

VERSION = 1
MAX_COMMAND_BYTES = 4 << 20
MAX_SIGNAL_BYTES = 1 << 10
MAX_REPLY_BYTES = 64 << 20
COMMAND_LIFE = 1.0
"""A command must arrive within this many seconds of the clock that it quotes as `seen`.

Once it has been accepted, it has as long again to get its first beat.
"""
LEASE_LIFE = 3.0
"""While the arm is at rest, a lease outlasts its last beat by this many seconds."""
UNREADABLE = (msgspec.MsgspecError, RecursionError, UnicodeError, ValueError, OverflowError)
"""Decoding arbitrary bytes may raise any of these."""

Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**63 - 1)]
ShortText: TypeAlias = Annotated[str, Meta(max_length=200)]
RefusalCode: TypeAlias = Literal[
    "malformed", "version", "invalid", "bounds", "busy", "lease", "stale", "stopped", "forbidden", "fault"
]
"""Of these, "malformed" is for an unreadable request, "invalid" for a wrong value, "bounds" for a motion that would
leave the workspace or collide, "lease" for a request with no valid lease, and "stale" for a late or repeated one."""


class BridgeRequest(Struct, tag_field="type", tag=str.lower, kw_only=True, forbid_unknown_fields=True):
    """This is the base of all requests. An unknown field is refused, since it might be a limit that the sender needs.

    Attributes:
        id: A number of the client's choice, which the reply repeats.
        token: The secret that a server without keys asks of every request but `Stop` and `Query`. Only the user who
            started the server can read it.
    """

    version: int = VERSION
    id: Count = 0
    token: ShortText = ""


class DescribeRobot(BridgeRequest, tag="describe"):
    """This command asks for the robot's `Description`."""


class Sense(BridgeRequest):
    """This command asks for the present state of the arms, as `Sensed`."""


class Capture(BridgeRequest):
    """This command asks for a `Picture`, with or without depth. For calibration, `raw` leaves the distortion in."""

    camera: ShortText
    depth: bool = True
    raw: bool = False


class Acquire(BridgeRequest):
    """This command asks for the `Lease`."""


class LeasedRequest(BridgeRequest, kw_only=True):
    """This is the base of the requests that move the arm or keep it moving.

    Attributes:
        sequence: The number of the command, which must rise within a lease. A beat gives that of its command, or 0.
        seen: The server's clock in the latest reply. It dates the message, though the two sides share no clock.
    """

    lease: ShortText
    sequence: Count
    seen: float


class GuardSettings(Struct, forbid_unknown_fields=True):
    """This is a `Guard` on the wire: the conditions that end a motion early.

    Attributes:
        max_force: The greatest force on the hand, in any direction.
        touch: The push, in the base frame, at which a hand that feels for a surface has found it.
        max_lag: The greatest tracking error, as the norm over all joints. A server scales its arm's own limit down by
            the ratio of this to the default, and never up.
    """

    max_force: float = Guard.max_force
    touch: Triple | None = None
    max_lag: float = Guard.max_lag


class ComplianceSettings(Struct, forbid_unknown_fields=True):
    """This is a `Compliance` on the wire: how the hand yields to the wrench on it, along and about the base's axes.

    `linear` is in m/N, and `angular` in rad/(N·m). `press` is a force that the hand keeps on a surface.
    """

    linear: Triple = (0.0, 0.0, 0.0)
    angular: Triple = (0.0, 0.0, 0.0)
    press: Triple | None = None


class Execute(LeasedRequest, kw_only=True):
    """This command submits a trajectory for `arms`. `joints` has a row of little-endian float64 per control period.

    A period is 10 ms. A row has the joints of all the robot's arms, and those of an arm not in `arms` are ignored.
    """

    arms: Annotated[tuple[Count, ...], Meta(min_length=1, max_length=16)]
    joints: bytes
    guard: GuardSettings
    compliance: ComplianceSettings | None = None


class MoveGripper(LeasedRequest, tag="grip", kw_only=True):
    """This command submits a motion of one arm's fingers to `width`. At 0 they keep squeezing with `force`."""

    arm: Count
    width: float
    force: float


class AnnounceTrial(BridgeRequest, tag="trial"):
    """This signal says that a trial, which is one attempt at a simulated server's task, begins or has ended.

    The server judges a trial that has ended before it runs the next motion.
    """

    lease: ShortText
    running: bool


class Beat(LeasedRequest):
    """This signal keeps the lease alive. It also starts the command that it names, and keeps that running."""


class Release(BridgeRequest):
    """This signal gives up the lease."""

    lease: ShortText


class Stop(BridgeRequest):
    """This signal stops the arm, and latches."""


class Query(BridgeRequest):
    """This signal asks for the server's `State`."""


class Clear(BridgeRequest):
    """This signal, which only the operator may send, clears the latch that has this id."""

    latch: ShortText


Command: TypeAlias = DescribeRobot | Sense | Capture | Acquire | Execute | MoveGripper
"""The command port takes these."""
Signal: TypeAlias = Beat | Release | AnnounceTrial | Stop | Query | Clear
"""The stop port takes these. None of them has to wait for the arm or a camera."""


class Reply(Struct, tag_field="type", tag=str.lower, kw_only=True):
    """This is the base of all replies.

    Attributes:
        boot: A random id that differs each time that a server starts, by which a client notices a restart.
        clock: The seconds since the server started.
    """

    version: int = VERSION
    id: int = 0
    boot: str = ""
    clock: float = 0.0


class Refused(Reply):
    """This reply says why a request was refused. If it lacked the token, `token_file` says where that is."""

    code: RefusalCode
    message: str
    token_file: str | None = None


class Description(Reply):
    """This reply describes the robot. It does not change while the server runs.

    Attributes:
        versions: The versions of capgym and of the drivers' libraries.
        rig: The arms, the cameras and the workspace.
        uncalibrated: The cameras that need to be calibrated.
        unknown_lenses: The cameras whose intrinsics only calibration can tell.
        heartbeat: The seconds for which a motion goes on without a beat.
        arrived: The error of each joint within which a motion has arrived.
        devices: For each camera that can tell, a digest of which physical device it is.
        judges_trials: Whether the server wants to be sent `AnnounceTrial`.
    """

    driver: str
    simulated: bool
    versions: dict[str, str]
    rig: Rig
    uncalibrated: list[str]
    unknown_lenses: list[str]
    heartbeat: float
    arrived: float
    devices: dict[str, str] = {}
    judges_trials: bool = False


class SensedArm(Struct):
    """This is one arm's state, with the force and the torque that the world exerts on its hand, in the base frame.

    The torque is about the tool point. `bias` is the force and the torque that the arm reads while it touches nothing.
    It has already been subtracted.
    """

    joints: list[float]
    force: Triple
    torque: Triple
    gripper: GripperState | None
    bias: tuple[float, float, float, float, float, float] = (0.0,) * 6


class Sensed(Reply):
    """This reply gives the state of every arm."""

    arms: list[SensedArm]


class Picture(Reply):
    """This reply is one picture, with the camera's pose in the base frame.

    The quaternion has w first. The camera looks along its z axis, and y is down the picture.

    Attributes:
        rgb: The pixels row by row, with three bytes each.
        depth: A little-endian float32 for each pixel, along the camera's axis and NaN where unknown, or None.
        latency: The most seconds by which this camera's pictures are late, once the arm's motions have shown that.
    """

    intrinsics: Intrinsics
    position: Triple
    quaternion: Quad
    rgb: bytes
    depth: bytes | None
    latency: float | None = None


class Lease(Reply):
    """This reply grants the lease, as text that cannot be guessed."""

    lease: str


class Latch(Struct, frozen=True):
    """This is a stop, or with `fault` a failure of the robot, that is in force. Each new stop has a new `id`."""

    id: str
    reason: str
    fault: bool


class State(Reply):
    """This reply says whether a latch is in force, whether a client has the lease, and whether a command runs.

    Attributes:
        outcome: In the reply to a beat, how the command that the beat names ended. It is None until then.
    """

    latch: Latch | None
    controlled: bool
    moving: bool
    outcome: Outcome | None = None


AnyReply: TypeAlias = Refused | Description | Sensed | Picture | Lease | State


class Header(Struct):
    """These are the keys that every message has in every version, which are decoded before the rest."""

    type: str
    version: int | None = None
    id: int = 0


class RefusedError(Exception):
    """This is a `Refused` as an exception: the server raises it to refuse, and the client when it is refused."""

    def __init__(self, code: RefusalCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def encode(message: BridgeRequest | Reply) -> bytes:
    """Encode a message as msgpack, with numpy's numbers as plain ones."""
    fields = msgspec.structs.asdict(message)
    # An empty token is left out, since a server of capgym 0.1.0 would refuse the unknown field.
    if fields.get("token") == "":
        del fields["token"]
    tagged_fields = {"type": message.__struct_config__.tag, **fields}
    return msgspec.msgpack.encode(tagged_fields, enc_hook=lambda value: value.tolist())
