"""This module defines the tables of a robot file, the TOML file that describes one robot.

Each field is a key. Its allowed range is there to catch slips, such as millimetres given for metres. Units are metres,
radians, seconds, newtons and kilograms, and positions are in the arm's base frame unless a table says otherwise.
"""

from typing import Annotated, TypeAlias

from msgspec import Meta

from capgym.hardware.tables import TomlTable

Coordinate: TypeAlias = Annotated[float, Meta(ge=-10, le=10)]
Point: TypeAlias = tuple[Coordinate, Coordinate, Coordinate]
ToolCoordinate: TypeAlias = Annotated[float, Meta(ge=-0.5, le=0.5)]
ToolVector: TypeAlias = tuple[ToolCoordinate, ToolCoordinate, ToolCoordinate]
JointAngle: TypeAlias = Annotated[float, Meta(ge=-7, le=7)]
ImageSide: TypeAlias = Annotated[int, Meta(ge=32, le=2048)]
QuaternionPart: TypeAlias = Annotated[float, Meta(ge=-1, le=1)]


class ArmTable(TomlTable):
    """This is the table [arm].

    Attributes:
        model: The name of a built-in arm, or "FILE:FRAME" for a URDF or MJCF file and the frame at the arm's end.
        home: The joint angles of the home position, in place of the model's.
        senses_force: False turns force sensing off, and None leaves it to the driver.
    """

    model: str | None = None
    home: tuple[JointAngle, ...] | None = None
    senses_force: bool | None = None


class GripperTable(TomlTable):
    """This is the table [gripper]. `max_width` replaces the model's, and `max_force` can only lower the model's."""

    present: bool = True
    max_width: Annotated[float, Meta(ge=0.005, le=0.3)] | None = None
    max_force: Annotated[float, Meta(ge=2, le=200)] = 40.0


class ToolTable(TomlTable):
    """This is the table [tool]. Its vectors are in the tool's frame: z out of the hand, with the fingers along y.

    Attributes:
        offset: How far the tool point, which motions are planned for, is moved from where the model has it. The
            fingertips move with it.
        radius: The radius of the rod that stands for the tool, on a hand with no gripper.
        payload: The mass that is always on the hand, besides the maker's gripper.
        payload_center: The centre of that mass, measured from the tool point as `offset` has moved it.
    """

    offset: ToolVector = (0.0, 0.0, 0.0)
    radius: Annotated[float, Meta(ge=0.001, le=0.3)] = 0.02
    payload: Annotated[float, Meta(ge=0, le=20)] = 0.0
    payload_center: ToolVector = (0.0, 0.0, 0.0)


class LimitsTable(TomlTable):
    """This is the table [limits]. It can narrow the maker's limits, and never widens them.

    Attributes:
        speed: The greatest speed of the tool point.
        force: The force on the hand at which any motion ends.
        heartbeat: The seconds for which a motion goes on after the program that sent it has fallen silent.
        joints: The lowest and the highest angle of each joint.
        low: The lowest corner of the box that the tool point stays in.
        high: The opposite corner.
        table: The height of the table's top, which no link may go below.
        table_depth: How far below that the hand may be sent, to feel for the table.
    """

    speed: Annotated[float, Meta(ge=0.005, le=2)] = 0.25
    joint_speed: Annotated[float, Meta(ge=0.01, le=6)] = 1.0
    joint_acceleration: Annotated[float, Meta(ge=0.1, le=30)] = 5.0
    force: Annotated[float, Meta(ge=2, le=200)] = 30.0
    heartbeat: Annotated[float, Meta(ge=0.05, le=5)] = 0.22
    joints: tuple[tuple[JointAngle, JointAngle], ...] | None = None
    low: Point | None = None
    high: Point | None = None
    table: Annotated[float, Meta(ge=-2, le=2)] = 0.0
    table_depth: Annotated[float, Meta(ge=0, le=0.05)] = 0.01


class TrackingTable(TomlTable):
    """This is the table [tracking], which overrides how closely the driver expects its arm to follow setpoints.

    Attributes:
        arrived: The error of each joint within which a motion has arrived.
        still: The speed under which a joint stands still.
        delay: The time by which the joints may trail their setpoints.
        max_lag: The tracking error in radians at which the arm counts as blocked. It is the norm over all joints, and
            does not count what the delay explains.
        touch_lag: A hand that feels for a surface and senses no force has made contact once it is held back by this
            many metres.
    """

    arrived: Annotated[float, Meta(ge=1e-4, le=0.1)] | None = None
    still: Annotated[float, Meta(ge=1e-3, le=0.5)] | None = None
    delay: Annotated[float, Meta(ge=0, le=0.5)] | None = None
    max_lag: Annotated[float, Meta(ge=0.005, le=0.5)] | None = None
    touch_lag: Annotated[float, Meta(ge=2e-4, le=0.03)] | None = None


class KeepOutTable(TomlTable):
    """This is one table [[keep_out]]: two corners of a box that the robot may not enter, and a name for messages."""

    low: Point
    high: Point
    name: Annotated[str, Meta(max_length=80)] = ""


class CameraTable(TomlTable):
    """These are the keys of a table [cameras.NAME] that every camera has. Its driver may add others.

    Attributes:
        driver: The name of an entry point, or "file.py:Class".
        size: The width and the height of its pictures, in pixels.
        position: Where the camera is, until it has been calibrated. The wrist camera's is in the tool's frame.
        target: A point that it looks at, in the same frame.
        quaternion: Its orientation as wxyz, in place of a target. It looks along its z, and y is down its pictures.
        field_of_view: The vertical angle, for a simulation or for a lens that is not calibrated.
        senses_depth: False takes each pixel to lie on the table, and None leaves it to the driver.
    """

    driver: str | None = None
    size: tuple[ImageSide, ImageSide] = (640, 480)
    position: Point | None = None
    target: Point | None = None
    quaternion: tuple[QuaternionPart, QuaternionPart, QuaternionPart, QuaternionPart] | None = None
    field_of_view: Annotated[float, Meta(ge=0.1, le=2.8)] | None = None
    senses_depth: bool | None = None
