"""The high-level set, with the names and signatures that programs written for CaP-X call."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, TypeAlias

from capgym.errors import InputError
from capgym.primitives import geometry, motion
from capgym.primitives.arguments import Between, Quaternion, Vector
from capgym.primitives.arm import SPEED, Arm, Grip, Motion
from capgym.primitives.definition import Primitive, primitive
from capgym.primitives.locators import Locator
from capgym.primitives.reasons import CallError
from capgym.primitives.results import rounded
from capgym.primitives.session import Session
from capgym.robots.guards import Guard
from capgym.robots.pose import Array, Pose, canonical, floats
from capgym.robots.rig import Rig

Approach: TypeAlias = Annotated[float, Between(-1.0, 1.0, "metres")]
STRAIGHT_DOWN = floats((0, 0, -1))


def high_level_primitives(rig: Rig, locate: Locator, *, external: bool = False) -> dict[str, list[Primitive[..., Any]]]:
    """By section of the manual. With several arms, each arm's names end in _arm0, _arm1 and so on.

    `external` says that `locate` asks a model, whose answers may not repeat.
    """

    @primitive(external=external)
    def get_object_pose(
        session: Session, object_name: str, return_bbox_extent: bool = False
    ) -> tuple[Array, Array, Array | None]:
        """(position of the centre, quaternion, full side lengths or None) of an object, such as "red cube".

        The quaternion is the object's own, and not one for the gripper. Words for colour, shape, size and place
        (left or right as the first camera sees it, near or far from the first arm, top, bottom), "handle" and
        "spill" are understood. If it cannot tell, it raises ValueError.
        """
        found = locate(session, object_name)
        pose = found.pose
        return (
            rounded(pose.position),
            rounded(canonical(pose.quaternion)),
            rounded(found.size) if return_bbox_extent else None,
        )

    several = len(rig.arms) > 1
    per_arm = [
        Primitive(_renamed(function, f"_arm{index}" if several else ""), external and "grasp" in function.__name__)
        for index in range(len(rig.arms))
        for function in _arm_functions(index, locate, has_gripper=rig.arms[index].model.hand.gripper is not None)
    ]
    return {"Functions": [get_object_pose, *per_arm, *([goto_pose_both] if len(rig.arms) == 2 else []), motion.done]}


def _arm_functions(index: int, locate: Locator, has_gripper: bool) -> list[Callable[..., Any]]:
    def sample_grasp_pose(session: Session, object_name: str) -> tuple[Array, Array]:
        """(position, quaternion) at which the gripper can pinch an object from above."""
        found, arm = locate(session, object_name), session.arm(index)
        if len(found.points) < 3:
            raise InputError(f'"{object_name}" has nothing to take hold of.')
        options, hindrance = geometry.reachable_grasps(arm, found.points, found.obstacles, found.support, STRAIGHT_DOWN)
        if not options:
            raise CallError(f'found no grasp of "{object_name}": {hindrance}.', hindrance.reason)
        # This set opens the fingers fully, so a grasp with room for that comes first.
        best = max(options, key=lambda grasp: grasp.opening > arm.gripper.max_width - 1e-4)
        return best.position, best.quaternion

    def goto_pose(
        session: Session, position: Vector, quaternion_wxyz: Quaternion, z_approach: Approach = 0.0
    ) -> Motion:
        """Move the gripper in a straight line. With `z_approach`, it first goes to that far short of the pose,
        which is above it when it points down."""
        return _approach([session.arm(index)], [Pose(position, quaternion_wxyz)], z_approach)[0]

    def open_gripper(session: Session) -> Grip:
        """Open the fingers fully."""
        return motion.open_gripper(session.arm(index))

    def close_gripper(session: Session) -> Grip:
        """Close the fingers. `.holding` says if something is between them."""
        return motion.close_gripper(session.arm(index))

    def home_pose(session: Session) -> Motion:
        """Go to the arm's home posture, which leaves the cameras a clear view."""
        return motion.home(session.arm(index))

    return (
        [sample_grasp_pose, goto_pose, open_gripper, close_gripper, home_pose]
        if has_gripper
        else [goto_pose, home_pose]
    )


@primitive
def goto_pose_both(
    session: Session,
    position0: Vector,
    quaternion_wxyz0: Quaternion,
    position1: Vector,
    quaternion_wxyz1: Quaternion,
    z_approach: Approach = 0.0,
) -> list[Motion]:
    """Move both arms as `goto_pose` does, starting and ending together."""
    return _approach(session.arms, [Pose(position0, quaternion_wxyz0), Pose(position1, quaternion_wxyz1)], z_approach)


def _approach(arms: list[Arm], targets: list[Pose], distance: float) -> list[Motion]:
    short = [target.shifted(target.rotation[:, 2] * -distance) for target in targets]
    peaks = [0.0] * len(arms)
    for poses in [short, targets] if distance else [targets]:
        motions = Arm.move_together(arms, poses, speed=SPEED, guard=Guard(), compliance=None)
        peaks = [max(peak, each.peak_force) for peak, each in zip(peaks, motions, strict=True)]
        if not all(motions):
            break
    return [replace(each, peak_force=peak) for each, peak in zip(motions, peaks, strict=True)]


def _renamed(function: Callable[..., Any], suffix: str) -> Callable[..., Any]:
    function.__name__ += suffix
    return function
