"""This module defines the high-level set of primitives, with the names and signatures of the CaP-X framework.

Primitives are the functions that the policy, usually a language model, calls from its code. Programs written for CaP-X
name an object in words, and get its pose or a grasp of it. A `Locator` finds the object that the words describe. The
docstrings of the primitives, and of the functions that become primitives here, are the policy's prompt.

Positions are in metres in the first arm's base frame, and quaternions are (w, x, y, z). The argument `session` is the
episode's shared state, which the policy does not pass.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, TypeAlias

from capgym.errors import InputError
from capgym.primitives import motion
from capgym.primitives.arguments import Between, Quaternion, Vector
from capgym.primitives.arm import DEFAULT_SPEED, Arm
from capgym.primitives.definition import Primitive, primitive
from capgym.primitives.handling.choices import choose_grasps
from capgym.primitives.locators import Locator
from capgym.primitives.motion_results import Grip, Motion
from capgym.primitives.reasons import CallError
from capgym.primitives.results import rounded
from capgym.primitives.scene.surfaces import Surfaces
from capgym.primitives.session import Session
from capgym.robots.guards import Guard
from capgym.robots.pose import Array, Pose, canonical, floats
from capgym.robots.rig import Rig

ApproachDistance: TypeAlias = Annotated[float, Between(-1.0, 1.0, "metres")]
STRAIGHT_DOWN = floats((0, 0, -1))


def high_level_primitives(rig: Rig, locate: Locator, *, external: bool = False) -> dict[str, list[Primitive[..., Any]]]:
    """Return the high-level set under the title of its section in the prompt.

    Args:
        rig: The robot's description. With several arms, each arm's primitives end in _arm0, _arm1 and so on.
        locate: The function that finds an object from its description.
        external: Whether `locate` asks a model, whose answers may not repeat, so that a replay uses the recorded ones.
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
        located = locate(session, object_name)
        # These are the sides of the object's bounding box in metres, along the x, y and z axes of the returned pose.
        size = rounded(located.size) if return_bbox_extent else None
        return rounded(located.pose.position), rounded(canonical(located.pose.quaternion)), size

    primitives: list[Primitive[..., Any]] = [get_object_pose]
    for arm_index in range(len(rig.arms)):
        primitives += _arm_primitives(rig, arm_index, locate, external)
    if len(rig.arms) == 2:
        primitives.append(goto_pose_both)
    primitives.append(motion.done)
    return {"Functions": primitives}


def _arm_primitives(rig: Rig, arm_index: int, locate: Locator, external: bool) -> list[Primitive[..., Any]]:
    """Return the primitives that belong to one arm. An arm with no gripper has only those that move it."""

    def sample_grasp_pose(session: Session, object_name: str) -> tuple[Array, Array]:
        """(position, quaternion) at which the gripper can pinch an object from above."""
        located = locate(session, object_name)
        arm = session.arm(arm_index)
        if len(located.points) < 3:
            raise InputError(f'"{object_name}" has nothing to take hold of.')
        # The privileged locator knows the obstacles without a camera, so they are taken from the locator.
        surfaces = Surfaces(located.support).with_points(located.obstacles)
        try:
            grasps = choose_grasps(arm, located.points, surfaces, STRAIGHT_DOWN)
        except CallError as failure:
            raise CallError(f'found no grasp of "{object_name}": {failure}.', failure.reason) from None
        # This set opens the fingers fully, so the best grasp that has room for that comes before any other.
        full_opening = arm.gripper.max_width - motion.WIDTH_TOLERANCE
        best = next((grasp for grasp in grasps if grasp.opening > full_opening), grasps[0])
        return best.position, best.quaternion

    def goto_pose(
        session: Session, position: Vector, quaternion_wxyz: Quaternion, z_approach: ApproachDistance = 0.0
    ) -> Motion:
        """Move the gripper in a straight line. With `z_approach`, it first goes to that far short of the pose,
        which is above it when it points down."""
        return _approach_and_move([session.arm(arm_index)], [Pose(position, quaternion_wxyz)], z_approach)[0]

    def open_gripper(session: Session) -> Grip:
        """Open the fingers fully."""
        return motion.open_gripper(session.arm(arm_index))

    def close_gripper(session: Session) -> Grip:
        """Close the fingers. `.holding` says if something is between them."""
        return motion.close_gripper(session.arm(arm_index))

    def home_pose(session: Session) -> Motion:
        """Go to the arm's home posture, which leaves the cameras a clear view."""
        return motion.home(session, session.arm(arm_index))

    functions: list[Callable[..., Any]] = [sample_grasp_pose, goto_pose, open_gripper, close_gripper, home_pose]
    if rig.arms[arm_index].model.hand.gripper is None:
        functions = [goto_pose, home_pose]
    if len(rig.arms) > 1:
        for function in functions:
            function.__name__ += f"_arm{arm_index}"
    # Only `sample_grasp_pose` calls the locator.
    return [Primitive(function, external and function is sample_grasp_pose) for function in functions]


@primitive
def goto_pose_both(
    session: Session,
    position0: Vector,
    quaternion_wxyz0: Quaternion,
    position1: Vector,
    quaternion_wxyz1: Quaternion,
    z_approach: ApproachDistance = 0.0,
) -> list[Motion]:
    """Move both arms as `goto_pose` does, starting and ending together."""
    targets = [Pose(position0, quaternion_wxyz0), Pose(position1, quaternion_wxyz1)]
    return _approach_and_move(session.arms, targets, z_approach)


def _approach_and_move(arms: list[Arm], targets: list[Pose], approach_distance: float) -> list[Motion]:
    """Move the arms to `approach_distance` metres short of their targets, along each hand's axis, and then on to them.

    The arms are stiff, and stop at the default force limit. If the first stage does not go as asked, the second is left
    out. Each result has the peak force of both stages.
    """
    stages = [targets]
    if approach_distance:
        approach_poses = [target.shifted(target.rotation[:, 2] * -approach_distance) for target in targets]
        stages.insert(0, approach_poses)
    peak_forces = [0.0] * len(arms)
    for poses in stages:
        results = Arm.move_together(arms, poses, speed=DEFAULT_SPEED, guard=Guard(), compliance=None)
        peak_forces = [max(peak, result.peak_force) for peak, result in zip(peak_forces, results, strict=True)]
        # A motion's result is true if it went as asked.
        if not all(results):
            break
    return [replace(result, peak_force=peak) for result, peak in zip(results, peak_forces, strict=True)]
