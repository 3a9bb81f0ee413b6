from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from capgym.errors import FaultError, InputError
from capgym.primitives import Arm, Between, Motion, Result, Session, Vector, primitive
from capgym.primitives.pixels import PixelConvention
from capgym.primitives.standard import standard_primitives
from capgym.robots.sim.cameras import CameraSettings
from capgym.tasks.world import World
from tests.support import TWO_ARMS, hand, one_cube, play_turn, value


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            "move_to([0.4, float('nan'), 0.1])",
            "move_to: position must be 3 finite numbers in metres, got [0.4, nan, 0.1].",
        ),
        ("move_to([0.4, 0.1])", "position must be 3 finite"),
        ("move_to([[0.4, 0], 0.1])", "position must be 3 finite"),
        ("move_to(['0.4', 0, 0.1])", "position must be 3 finite"),
        ("move_to(['a' * 500_000] + [''] * 400_000)", "position must be 3 finite"),
        ("move_to(None)", "position must be 3 finite"),
        ("move_to([1e308, 0, 0])", "position must be 3 finite"),
        ("move_to(find_objects()[0])", "position must be 3 finite"),
        ("move_to(0.4, 0, 0.1)", "position must be 3 finite"),
        ("move_to([0.4, 0, 0.1], [0, 0, 0, 0])", "quaternion must be 4 finite numbers (w, x, y, z), not all zero"),
        ("move_to([0.4, 0, 0.1], speed='fast')", "speed must be a finite number, got 'fast'"),
        ("move_to([0.4, 0, 0.1], speed=300)", "speed must be from 0.001 to 1 m/s"),
        ("move_to([0.4, 0, 0.1], compliance=-1)", "compliance must be"),
        (
            "move_to([0.4, 0, 0.1], velocity=1)",
            "unexpected keyword argument 'velocity'. It takes move_to(position, quaternion=None",
        ),
        ("move_to()", "missing a required argument: 'position'"),
        ("move_to(position=lambda: 1)", "position cannot be passed: it is a function"),
        ("move_to([1j, 0, 0])", "argument 1 cannot be passed: it is a complex"),
        ("move_until_contact([0, 0, 0])", "direction must be"),
        ("move_joints([0, 0])", "joints must be 7 angles"),
        ("move_arc([0.5, 0, 0], [0, 0, 1], 90)", "angle must be from -12.57 to 12.57 radians"),
        ("follow([])", "path must be a list"),
        ("open_gripper(80)", "width must be above 0 and at most 0.08 metres"),
        ("close_gripper(500)", "force must be from 2 to 200 N"),
        ("wait(-1)", "seconds must be from 0"),
        ("deproject(512, 10)", "u must be on the image, from 0 to 511, got 512"),
        ("deproject(10, -3)", "v must be on the image"),
        ("object_at(10, 500)", "no object is seen at (10, 500). Objects in view: red at"),
        ("project([2, 0, 2])", "is behind the camera"),
        ("look('writs')", 'No camera "writs". Did you mean "wrist"?'),
        ("segment(5)", "either a pixel"),
        ("point_cloud(np.ones((3, 3)))", "mask must have the image's shape"),
        ("fit_box([[0, 0, 0]])", "points must be an N x 3 array"),
        ("home(1)", "too many positional arguments"),
        ("show(find_objects()[0].points)", "image must be a picture"),
        ("show('hello')", "image must be"),
        ("fit_box(np.zeros((2_000_000, 3)))", "may carry 32 MiB"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_moves(env, call, message):
    before = env.world.digest()
    observation, *_, info = env.step(call)
    assert message in observation["text"] and info["error"] == "ValueError"
    assert env.world.digest() == before


@pytest.mark.parametrize(
    "position",
    [
        "[0.5, 0, 0.25]",
        "(0.5, 0, 0.25)",
        "np.array([0.5, 0, 0.25], np.float32)",
        "np.array([[0.5, 9], [0, 9], [0.25, 9]])[:, 0]",
        "np.array([0.5, 0, 0.25], '>f8')",
        "np.array([0.5, 0, 0.25], object)",
        "[np.float16(0.5), np.int8(0), np.array(0.25)]",
    ],
)
def test_lists_tuples_arrays_and_numpy_scalars_are_all_accepted(env, position):
    play_turn(env, f"move_to({position}, speed=np.float32(0.5), arm=np.int64(0))")
    assert hand(env).position == pytest.approx([0.5, 0, 0.25], abs=0.001)


NUMBERS = st.floats() | st.floats(-1, 1) | st.integers(-2, 70) | st.sampled_from([0.0, 1e-300, 1e6, -1e6])
SHAPES = st.sampled_from([(3,), (4,), (7,), (0,), (3, 3), (5, 3), (4, 7), (2, 3), (64, 64), (2, 2, 3)])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | NUMBERS
    | st.sampled_from(["", "front"])
    | arrays.arrays(np.float64, SHAPES, elements=NUMBERS),
    lambda inner: st.lists(inner, max_size=4),
    max_leaves=4,
)
PRIMITIVES = [each for section in standard_primitives(TWO_ARMS).values() for each in section if not each.external]


@pytest.mark.slow
@pytest.mark.parametrize("chosen", PRIMITIVES, ids=lambda each: each.name)
@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_no_argument_makes_a_primitive_fail_in_the_host(chosen, data):
    world = World(one_cube(TWO_ARMS), 0, CameraSettings("raycast", 64), time_limit=0.3)
    parameters = chosen.signature(PixelConvention()).parameters.values()
    arguments = {
        p.name: data.draw(VALUES) for p in parameters if p.default is p.empty or data.draw(st.integers(0, 3)) == 3
    }
    with suppress(InputError):
        chosen.invoke(Session(world.robot), [], arguments)
    assert np.isfinite(world.physics.data.qpos).all()


def test_results_print_short_and_explain_a_wrong_field(env):
    assert play_turn(env, "move_to([0.5, 0, 0.3])").startswith(
        "Motion(status='reached', position=[0.5, 0, 0.3], peak_force="
    )
    assert play_turn(env, "gripper_down(1)") == "array([ 0.    , -0.4794,  0.8776,  0.    ])\n"
    assert len(play_turn(env, "look()")) < 120
    assert "RobotState has no .pos. It has .position, .quaternion" in env.step("robot_state().pos")[0]["text"]
    assert value(env, "object_at(*find_objects()[1].pixel) in find_objects()[1:]")
    assert value(env, "[(view := look()) == look(), bool(move_by([0, 0, -0.1])), view == look()]") == [
        True,
        True,
        False,
    ]
    assert value(env, "robot_state()['holding']") is False


@dataclass(frozen=True)
class Tap(Result):
    height: float


@primitive
def tap(
    session: Session,
    arm: Arm,
    at: Vector,
    times: Annotated[int, Between(1, 3)] = 1,
    mood: Literal["calm", "cross"] = "calm",
) -> Tap:
    """Tap the table."""
    from capgym.primitives.motion import move_to, move_until_contact

    for _ in range(times):
        move_to(arm, at + np.array([0, 0, 0.03]))
        motion: Motion = move_until_contact(session, arm, np.array([0, 0, -1.0]))
    if mood == "cross":
        raise ValueError("not in this mood")
    return Tap(motion.position[2])


def test_one_decorated_function_adds_a_primitive(make):
    env = make(primitives=[tap])
    assert "tap(at, times=1, mood='calm')\n    Tap the table." in env.prompt
    assert play_turn(env, "tap([0.4, 0.25, 0], 2)") == "Tap(height=0.009)\n"
    assert "times must be from 1 to 3, got 9" in env.step("tap([0.4, 0.25, 0], 9)")[0]["text"]
    assert "mood must be one of 'calm', 'cross'" in env.step("tap([0.4, 0.25, 0], mood='odd')")[0]["text"]
    assert "ValueError: tap: not in this mood" in env.step("tap([0.4, 0.25, 0], mood='cross')")[0]["text"]


def test_a_primitive_of_ones_own_replaces_the_standard_one_of_its_name(make):
    @primitive
    def find_objects() -> list[str]:
        """My own detector."""
        return ["a teapot"]

    env = make(primitives=[find_objects])
    assert value(env, "find_objects()") == ["a teapot"] and env.prompt.count("find_objects(") == 2


def test_a_broken_primitive_is_a_fault_and_not_the_policys_mistake(make):
    @primitive
    def broken(kind: str) -> object:
        """Fails, or returns what cannot be sent."""
        return {1} if kind == "set" else 1 / 0

    with pytest.raises(FaultError, match=r"broken failed: ZeroDivisionError.*test_arguments.py, line"):
        make(primitives=[broken]).step("broken('division')")
    with pytest.raises(FaultError, match="cannot be sent: it is a set"):
        make(primitives=[broken]).step("broken('set')")


def test_a_primitive_that_cannot_work_is_refused_when_it_is_defined():
    def undocumented(): ...

    def untransportable(file: bytes):
        """Takes bytes."""

    with pytest.raises(InputError, match="docstring"):
        primitive(undocumented)
    with pytest.raises(InputError, match="argument file"):
        primitive(untransportable)
