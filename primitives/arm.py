"""This module defines `Arm`, through which primitives move one arm of the robot.

Primitives are the functions that the policy, usually a language model, calls from its code. Every motion is planned
whole, then executed under a guard (the conditions that stop it early), and then reported as a `Motion`. Whatever did
not go as asked is also sent as a notice, which is a line in the text that the policy gets back once its code has run.

Poses are those of the point between the fingertips, in the first arm's base frame. Speeds are in metres a second. The
rig is the whole robot: its arms, its cameras and its limits. With a `Compliance` the hand yields to forces.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from capgym.errors import InputError
from capgym.primitives.contacts import find_contact
from capgym.primitives.handle import Handle
from capgym.primitives.motion_results import Grip, Motion, message_for, reason_for
from capgym.primitives.reasons import CallError, MotionReason
from capgym.primitives.results import short_text
from capgym.primitives.scene.loads import Load
from capgym.primitives.scene.seen_scene import SeenScene
from capgym.primitives.scene.surfaces import Surfaces
from capgym.robots.arm_model import Gripper
from capgym.robots.clearance import ClearanceChecker, Part
from capgym.robots.guards import Compliance, Guard
from capgym.robots.kinematics import Kinematics, read_joints
from capgym.robots.motion_checker import Refusal
from capgym.robots.paths import Path
from capgym.robots.planner import MotionPlan, plan_joints, plan_lines, plan_paths
from capgym.robots.pose import Array, Pose, canonical
from capgym.robots.robot import ArmState, Robot, Status, Trajectory, hand_poses

DEFAULT_SPEED = 0.3
"""The hand moves at this many metres a second, unless it is given another speed."""
NOTABLE_DEFLECTION = 0.01
"""A compliant motion is reported as deflected if it ends more than this many metres from its target."""
NOTABLE_TILT = 0.05
"""The hand has missed an orientation if it is more than this many radians off."""
NOTABLE_WIDTH_CHANGE = 0.004
"""An object has shifted in the hand if the gap between the fingers changes by more than this many metres."""
JOINT_LIMIT_MARGIN = 0.02
"""A joint counts as being at its limit within this many radians of it."""
IK_ITERATIONS = 40
DEFAULT_GUARD = Guard()


@dataclass(frozen=True)
class Ending:
    """This is how a motion of one or more arms ended. Each arm has one of the `peak_forces`, in newtons."""

    status: Status
    reason: MotionReason | None
    message: str
    peak_forces: Sequence[float]


class Arm(Handle):
    """This plans, executes and reports the motions of one arm.

    A primitive that takes an `Arm` gets the one that the policy chose with `arm=`.

    Attributes:
        index: The arm's number in the rig.
        model: The description of its links and its hand.
        kinematics: The kinematics of the whole rig.
        scene: What the primitives have seen of the surroundings.
        on_plan: If set, this is called with each planned trajectory, just before the robot follows it.
    """

    FIXED_ATTRIBUTES = ("index", "model", "on_plan", "kinematics", "scene", "_robot", "_send_notice")

    def __init__(
        self,
        robot: Robot,
        kinematics: Kinematics,
        index: int,
        notify: Callable[[str], None],
        scene: SeenScene | None = None,
    ) -> None:
        self.scene = scene or SeenScene(robot.rig)
        self.index = index
        self.model = robot.rig.arms[index].model
        self.on_plan: Callable[[Trajectory], None] | None = None
        self._robot = robot
        self.kinematics = kinematics
        self._send_notice = notify
        # This is the gap between the fingers, in metres, as last noted while they held something.
        self._held_width: float | None = None

    @property
    def gripper(self) -> Gripper:
        """Return the gripper's dimensions and limits, or raise InputError if the hand has no gripper."""
        if self.model.hand.gripper is None:
            raise InputError(f"arm {self.index} has no gripper.")
        return self.model.hand.gripper

    @property
    def senses_force(self) -> bool:
        """Return whether the arm measures the force on its hand."""
        return self._robot.rig.arms[self.index].senses_force

    def load(self) -> Load | None:
        """Return the seen scene's model of what the hand holds."""
        return self.scene.load(self.index)

    def obstacles(self) -> Surfaces:
        """Return all that has been seen and does not move with this arm, which includes what another arm holds.

        While this arm holds something, the other arms count too. The planner keeps only the links themselves apart.
        """
        surfaces = self.scene.surfaces()
        for other in range(len(self._robot.rig.arms)):
            if other == self.index or self.scene.share_load(self.index, other):
                continue
            state = self._robot.state(other)
            load = self.scene.load(other)
            if load:
                surfaces = surfaces.with_points(state.pose.apply(load.points))
            if self.load():
                checker = ClearanceChecker(
                    self.kinematics, other, surfaces, state.gripper.width if state.gripper else 0
                )
                surfaces = surfaces.with_points(checker.shell(self.joint_angles()))
        return surfaces

    def state(self) -> ArmState:
        """Return what the arm senses now."""
        return self._robot.state(self.index)

    def can_reach(self, *poses: Pose) -> bool:
        """Return whether inverse kinematics, starting from the present joint angles, solves each pose in turn.

        Each must be in the workspace and free of self-collision. An arm with few joints may solve a pose with its hand
        tilted, but the first pose's orientation must be met within `NOTABLE_TILT`. Neither obstacles nor the paths
        between the poses are checked.
        """
        joints = self.joint_angles()
        for pose in poses:
            solved = self.kinematics.solve(self.index, pose, joints, IK_ITERATIONS)
            if (
                solved is None
                or self._robot.rig.workspace.distance_outside(pose.position)
                or self.kinematics.self_collision(solved)
            ):
                return False
            if pose is poses[0] and self.kinematics.pose(self.index, solved).angle(pose) > NOTABLE_TILT:
                return False
            joints = solved
        return True

    def follow(
        self,
        path: Path,
        *,
        speed: float = DEFAULT_SPEED,
        guard: Guard = DEFAULT_GUARD,
        compliance: Compliance | None = None,
        if_untouched: str = "",
    ) -> Motion:
        """Move along a path that starts at the hand.

        A guard with a `touch` makes the motion a probe, which is meant to end on contact. A probe goes as far as it can
        instead of being refused. If `if_untouched` is given, a probe that goes the whole way and touches nothing ends
        as "unreachable", with that text as the explanation.
        """
        is_probe = guard.touch is not None
        plan = plan_paths(self.kinematics, self.joint_angles(), {self.index: path}, speed, partial=is_probe)
        if if_untouched and not plan.refusal:
            # A refusal that comes with a trajectory is reported only if the robot gets to that trajectory's end.
            plan = MotionPlan(plan.trajectory, Refusal("unreachable", if_untouched))
        return self._run([self], [path.at(1.0)], plan, guard, compliance)[0]

    def run(self, plan: MotionPlan, target: Pose | None, guard: Guard) -> Motion:
        """Execute a plan that was made for this arm, and report on it."""
        return self._run([self], [target], plan, guard, None)[0]

    def check_path(self, path: Path, speed: float = DEFAULT_SPEED) -> Motion | None:
        """Plan a path without moving. Return None if all of it can be followed, or else report the refusal."""
        plan = plan_paths(self.kinematics, self.joint_angles(), {self.index: path}, speed)
        if not plan.refusal:
            return None
        return self._run([self], [None], plan, DEFAULT_GUARD, None)[0]

    def force_limit(self, guard: Guard) -> float:
        """Return the guard's force limit in newtons, or the rig's if that is lower."""
        return min(guard.max_force, self._robot.rig.max_force)

    def report_overload(self, peak_force: float, guard: Guard) -> Motion:
        """Report a motion in several stages, one of which felt more force than the guard allows."""
        message = message_for("contact", Guard(self.force_limit(guard)), peak_force)
        return self.report("contact", "force_limit", message, peak_force, *self._contact(None, peak_force))

    def move_to(
        self,
        target: Pose,
        *,
        speed: float = DEFAULT_SPEED,
        guard: Guard = DEFAULT_GUARD,
        compliance: Compliance | None = None,
    ) -> Motion:
        """Move the hand in a straight line to the target."""
        return self.move_together([self], [target], speed=speed, guard=guard, compliance=compliance)[0]

    @staticmethod
    def move_together(
        arms: Sequence["Arm"],
        targets: Sequence[Pose],
        *,
        speed: float,
        guard: Guard,
        compliance: Compliance | None,
    ) -> list[Motion]:
        """Move the arms in straight lines that start and end together. If one arm's guard trips, all stop."""
        first = arms[0]
        start = first.joint_angles()
        lines = {arm.index: (arm.state().pose, target) for arm, target in zip(arms, targets, strict=True)}
        plan = plan_lines(first.kinematics, start, lines, speed)
        return first._run(arms, targets, plan, guard, compliance)

    def move_joints(self, joints: Array, *, speed: float = DEFAULT_SPEED, guard: Guard = DEFAULT_GUARD) -> Motion:
        """Move straight through joint space to these angles, in radians."""
        if joints.shape != (len(self.model.links),):
            raise CallError(f"joints must be {len(self.model.links)} angles in radians, got {short_text(joints)}.")
        plan = plan_joints(self.kinematics, self.joint_angles(), self.index, joints, speed)
        return self._run([self], [None], plan, guard, None)[0]

    def grip(self, width: float, force: float) -> Grip:
        """Move the fingers to `width` metres apart, or at 0 close them on whatever is between them.

        They squeeze with `force` newtons, or as hard as they can if the gripper is weaker.
        """
        fingers = self._robot.grip(self.index, width, min(force, self.gripper.max_force))
        if fingers.holding:
            self.scene.note_grasp(self.index, hand_poses(self._robot))
        elif self._held_width is not None:
            self.scene.note_release(self.index, self.state().pose)
        self._held_width = fingers.width if fingers.holding else None
        if width == 0:
            as_asked = fingers.holding
            problem = "nothing is between the fingers"
        else:
            as_asked = abs(fingers.width - width) <= NOTABLE_WIDTH_CHANGE / 2
            gap = short_text(fingers.width)
            problem = f"the fingers were stopped at a width of {gap} m, and may be pressing on something"
        if not as_asked:
            self._notify(problem)
        return Grip(fingers.holding, fingers.width, bool(as_asked))

    def check_grip(self) -> bool:
        """Send a notice if the held object has left the hand or shifted in it. Return whether it has just been lost."""
        if self._held_width is None:
            return False
        fingers = self.state().gripper
        if fingers is None:
            return False
        if not fingers.holding:
            self._held_width = None
            self.scene.note_release(self.index, None)
            self._notify("the object slipped out of the hand")
        elif abs(fingers.width - self._held_width) > NOTABLE_WIDTH_CHANGE:
            change = f"from {short_text(self._held_width)} to {short_text(fingers.width)} m"
            self._held_width = fingers.width
            self._notify(f"the object shifted in the hand; the grip went {change}")
        return not fingers.holding

    def _run(
        self,
        arms: Sequence["Arm"],
        targets: Sequence[Pose | None],
        plan: MotionPlan,
        guard: Guard,
        compliance: Compliance | None,
    ) -> list[Motion]:
        """Execute the plan's trajectory, if any, and report on each arm. A motion in joint space has no target."""
        starts = [arm.state() for arm in arms]
        ending = self.execute(arms, plan, guard, compliance)
        return [
            arm._report_ending(ending, start, target, peak_force, is_compliant=compliance is not None)
            for arm, start, target, peak_force in zip(arms, starts, targets, ending.peak_forces, strict=True)
        ]

    def execute(self, arms: Sequence["Arm"], plan: MotionPlan, guard: Guard, compliance: Compliance | None) -> Ending:
        """Have the robot follow the plan's trajectory, if it has one, and return how that ended."""
        no_forces = [0.0] * len(arms)
        if plan.trajectory is None:
            assert plan.refusal is not None
            return Ending(plan.refusal.status, "refused", f"{plan.refusal.reason}. Nothing moved", no_forces)

        senses_force = all(arm.senses_force for arm in arms)
        if compliance and not senses_force:
            raise InputError("this arm senses no force, so it can neither give way nor press.")
        guard = replace(guard, max_force=self.force_limit(guard))
        if self.on_plan:
            self.on_plan(plan.trajectory)
        outcome = self._robot.execute(plan.trajectory, guard, compliance)

        peak_forces = outcome.peak_forces if senses_force else no_forces
        if outcome.status == "reached" and plan.refusal:
            # This was a probe, which has gone as far as it could.
            message = f"it touched nothing, and {plan.refusal.reason}"
            return Ending(plan.refusal.status, "no_contact", message, peak_forces)
        # The robot gives a reason for a contact only if it was an overload, which is a failure even for a probe.
        reason = reason_for(outcome.status, is_probe=guard.touch is not None and not outcome.reason)
        message = outcome.reason or message_for(outcome.status, guard, max(peak_forces))
        return Ending(outcome.status, reason, message, peak_forces)

    def _report_ending(
        self, ending: Ending, start: ArmState, target: Pose | None, peak_force: float, is_compliant: bool
    ) -> Motion:
        """Report an ending, with what is particular to this arm: how it missed its target, or how it is pushed."""
        reason = ending.reason
        message = ending.message
        if ending.status == "reached" and target is not None:
            if is_compliant:
                deflection = self.state().pose.distance(target)
                if deflection > NOTABLE_DEFLECTION:
                    reason = "deflected"
                    message = f"the hand gave way, and ended {short_text(deflection)} m from its target"
            else:
                self._check_orientation(target)
        if ending.status not in ("contact", "blocked"):
            return self.report(ending.status, reason, message, peak_force)
        touched, direction = self._contact(start, peak_force, target)
        if message:
            message += f"; most likely the {touched} touched"
        if message and direction is not None:
            message += f", and the hand is pushed along {short_text(direction.round(1))}"
        return self.report(ending.status, reason, message, peak_force, touched, direction)

    def report(
        self,
        status: Status,
        reason: MotionReason | None,
        message: str,
        peak_force: float,
        touched: Part | None = None,
        direction: Array | None = None,
    ) -> Motion:
        """Return a result with the hand's present pose. Its message, if there is one, is also sent as a notice."""
        pose = self.state().pose
        if message:
            self._notify(f"{status}: {message}. The hand is at {short_text(pose.position)}.")
        slipped = self.check_grip()
        quaternion = canonical(pose.quaternion)
        return Motion(status, pose.position, quaternion, peak_force, slipped, message, reason, touched, direction)

    def _contact(
        self, start: ArmState | None, peak_force: float, target: Pose | None = None
    ) -> tuple[Part, Array | None]:
        """Return the part that most likely stopped a motion, and the unit direction in which it is pushed."""
        now = self.state()
        load = self.load()
        width = now.gripper.width if now.gripper else 0.0
        checker = ClearanceChecker(self.kinematics, self.index, self.obstacles(), width, load.bound if load else None)
        return find_contact(checker, self.joint_angles(), start, now, target, peak_force if self.senses_force else None)

    def _check_orientation(self, target: Pose) -> None:
        """Send a notice, with the likely cause, if the hand has not taken the target's orientation."""
        tilt = self.state().pose.angle(target)
        if tilt > NOTABLE_TILT:
            # Joints are numbered from 1, so the last one, which turns the wrist, has the number `joint_count`.
            joint_count = len(self.model.links)
            if joint_count in self.kinematics.at_limit(self.index, self.joint_angles(), JOINT_LIMIT_MARGIN):
                self._notify(
                    f"the wrist can turn no further, and the hand is {tilt:.2f} rad off that orientation. "
                    "Half a turn about the hand's axis gives the fingers the same line"
                )
            else:
                self._notify(f"with its {joint_count} joints the hand is {tilt:.2f} rad off that orientation here")

    def joint_angles(self) -> Array:
        """Read the joint angles of all the rig's arms, since a plan has to avoid the others."""
        return read_joints(self._robot, self.kinematics)

    def _notify(self, text: str) -> None:
        """Send a notice, which names this arm if there are several."""
        if len(self._robot.rig.arms) > 1:
            text = f"arm {self.index}: {text}"
        self._send_notice(text)
