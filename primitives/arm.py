"""One arm, as primitives move it: plan, run, and say what happened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from capgym.errors import InputError
from capgym.primitives.reasons import CallError, MotionReason
from capgym.primitives.results import Result, short_text
from capgym.robots.arm_model import Gripper
from capgym.robots.guards import Compliance, Guard
from capgym.robots.kinematics import Kinematics, sense
from capgym.robots.paths import Path
from capgym.robots.planner import MotionPlan, Refusal, plan_joints, plan_lines, plan_paths
from capgym.robots.pose import Array, Pose, canonical, norm
from capgym.robots.robot import ArmState, Robot, Status, Trajectory

SPEED = 0.3
NOTABLE_YIELD = 0.01
"""Metres. A compliant motion that ends further than this from its target says so."""
NEAR_LIMIT = 0.02
"""Radians from its limit within which a joint counts as being at it."""
NOTABLE_TILT = 0.05
NOTABLE_SHIFT = 0.004
"""Metres by which a grip's width changes before the object counts as having moved in the hand."""
REACH_ITERATIONS = 40
DEFAULT_GUARD = Guard()


@dataclass(frozen=True, eq=False)
class Motion(Result):
    status: Status
    position: Array
    quaternion: Array = field(repr=False)
    peak_force: float
    slipped: bool = field(repr=False)
    """Whether the hand lost what it held."""
    message: str = field(repr=False)
    reason: MotionReason | None = field(default=None, repr=False)
    """Why it did not go as asked, or None if it did. The `message` says the same in full."""

    def __bool__(self) -> bool:
        """Whether it went as asked, so that `if move_to(...)` means what it seems to."""
        return self.status in ("reached", "contact") and self.reason is None and not self.slipped


@dataclass(frozen=True)
class Grip(Result):
    holding: bool
    width: float
    as_asked: bool = field(repr=False)
    """Closing holds something, or opening got to its width."""

    def __bool__(self) -> bool:
        return self.as_asked


class Arm:
    """A primitive that takes an `Arm` gets the one that the policy chose with `arm=`."""

    def __init__(self, robot: Robot, kinematics: Kinematics, index: int, notify: Callable[[str], None]) -> None:
        self.index = index
        self.on_plan: Callable[[Trajectory], None] | None = None
        """This is called with each planned trajectory, just before the robot follows it."""
        self.model = robot.rig.arms[index].model
        self._robot, self._kinematics, self._notify = robot, kinematics, notify
        self._held_width: float | None = None

    @property
    def gripper(self) -> Gripper:
        if self.model.hand.gripper is None:
            raise InputError(f"arm {self.index} has no gripper.")
        return self.model.hand.gripper

    def state(self) -> ArmState:
        return self._robot.state(self.index)

    def can_reach(self, *poses: Pose) -> bool:
        """Whether joint angles near the present ones give each pose in turn, the first exactly, with no collision."""
        joints = sense(self._robot, self._kinematics)
        for pose in poses:
            solved = self._kinematics.solve(self.index, pose, joints, REACH_ITERATIONS)
            if solved is None or self._robot.rig.workspace.excess(pose.position) or self._kinematics.collision(solved):
                return False
            if pose is poses[0] and self._kinematics.pose(self.index, solved).angle(pose) > NOTABLE_TILT:
                return False
            joints = solved
        return True

    def follow(
        self,
        path: Path,
        *,
        speed: float = SPEED,
        guard: Guard = DEFAULT_GUARD,
        compliance: Compliance | None = None,
        if_untouched: str = "",
    ) -> Motion:
        """Move along a path that starts at the hand.

        A guard with a `touch` makes it a probe, which goes as far as it can instead of being refused. With
        `if_untouched`, a probe that finds nothing is "unreachable" for that reason.
        """
        start = sense(self._robot, self._kinematics)
        plan = plan_paths(self._kinematics, start, {self.index: path}, speed, partial=guard.touch is not None)
        if if_untouched and not plan.refusal:
            plan = MotionPlan(plan.trajectory, Refusal("unreachable", if_untouched))
        return self._run([self], [path.at(1.0)], plan, guard, compliance)[0]

    def refusal(self, path: Path, speed: float = SPEED) -> Motion | None:
        """Check a path without moving: the refusal that `follow` would give, or None."""
        plan = plan_paths(self._kinematics, sense(self._robot, self._kinematics), {self.index: path}, speed)
        return self._run([self], [None], plan, DEFAULT_GUARD, None)[0] if plan.refusal else None

    def force_limit(self, guard: Guard) -> float:
        """The guard's, or the rig's if that is lower."""
        return min(guard.max_force, self._robot.rig.max_force)

    def overloaded(self, peak_force: float, guard: Guard) -> Motion:
        """The result of a motion in several parts, one of which felt more than the guard allows."""
        return self._report(
            "contact", "force_limit", _explain("contact", Guard(self.force_limit(guard)), peak_force), peak_force
        )

    def _report(self, status: Status, reason: MotionReason | None, message: str, peak_force: float) -> Motion:
        """A result with the pose as it is now. A message is also written into the turn's text."""
        pose = self.state().pose
        if message:
            self._tell(f"{status}: {message}. The hand is at {short_text(pose.position)}.")
        return Motion(status, pose.position, canonical(pose.quaternion), peak_force, self.check_grip(), message, reason)

    def move_to(
        self,
        target: Pose,
        *,
        speed: float = SPEED,
        guard: Guard = DEFAULT_GUARD,
        compliance: Compliance | None = None,
    ) -> Motion:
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
        """Straight lines on one clock. If one arm's guard trips, all stop."""
        first = arms[0]
        start = sense(first._robot, first._kinematics)
        ends = {arm.index: (arm.state().pose, target) for arm, target in zip(arms, targets, strict=True)}
        plan = plan_lines(first._kinematics, start, ends, speed)
        return first._run(arms, targets, plan, guard, compliance)

    def move_joints(self, joints: Array, *, speed: float = SPEED, guard: Guard = DEFAULT_GUARD) -> Motion:
        if joints.shape != (len(self.model.links),):
            raise CallError(f"joints must be {len(self.model.links)} angles in radians, got {short_text(joints)}.")
        plan = plan_joints(self._kinematics, sense(self._robot, self._kinematics), self.index, joints, speed)
        return self._run([self], [None], plan, guard, None)[0]

    def grip(self, width: float, force: float) -> Grip:
        """Move the fingers to `width`. At 0 they close on whatever is between them. A weaker hand does its best."""
        state = self._robot.grip(self.index, width, min(force, self.gripper.max_force))
        self._held_width = state.width if state.holding else None
        as_asked = abs(state.width - width) <= NOTABLE_SHIFT / 2 if width else state.holding
        if width == 0 and not as_asked:
            self._tell("nothing is between the fingers")
        elif not as_asked:
            self._tell(
                f"the fingers were stopped at a width of {short_text(state.width)} m, and may be pressing on something"
            )
        return Grip(state.holding, state.width, bool(as_asked))

    def check_grip(self) -> bool:
        """Report an object that has left the hand or moved in it. True if it is lost."""
        if self._held_width is None or (gripper := self.state().gripper) is None:
            return False
        if not gripper.holding:
            self._held_width = None
            self._tell("the object slipped out of the hand")
        elif abs(gripper.width - self._held_width) > NOTABLE_SHIFT:
            before, self._held_width = self._held_width, gripper.width
            change = f"from {short_text(before)} to {short_text(gripper.width)} m"
            self._tell(f"the object shifted in the hand; the grip went {change}")
        return not gripper.holding

    def _run(
        self,
        arms: Sequence["Arm"],
        targets: Sequence[Pose | None],
        plan: MotionPlan,
        guard: Guard,
        compliance: Compliance | None,
    ) -> list[Motion]:
        if plan.trajectory is None:
            assert plan.refusal is not None
            status, message = plan.refusal.status, f"{plan.refusal.reason}. Nothing moved"
            reason: MotionReason | None = "refused"
            peaks: Sequence[float] = [0.0] * len(arms)
        else:
            rig = self._robot.rig
            feeling = all(rig.arms[arm.index].senses_force for arm in arms)
            if compliance and not feeling:
                raise InputError("this arm senses no force, so it can neither give way nor press.")
            guard = replace(guard, max_force=self.force_limit(guard))
            if self.on_plan:
                self.on_plan(plan.trajectory)
            outcome = self._robot.execute(plan.trajectory, guard, compliance)
            status, peaks = outcome.status, outcome.peak_forces if feeling else [0.0] * len(arms)
            message = outcome.reason or _explain(status, guard, max(peaks))
            # The robot explains a contact itself only if it was an overload, which no probe asks for.
            reason = _reason(status, is_probe=guard.touch is not None and not outcome.reason)
            if status == "reached" and plan.refusal:
                reason = "no_contact"
                status, message = plan.refusal.status, f"it touched nothing, and {plan.refusal.reason}"

        motions = []
        for arm, target, peak in zip(arms, targets, peaks, strict=True):
            miss = arm.state().pose.distance(target) if status == "reached" and compliance and target else 0.0
            note = (
                f"the hand gave way, and ended {short_text(miss)} m from its target"
                if miss > NOTABLE_YIELD
                else message
            )
            if (
                status == "reached"
                and target
                and not compliance
                and (tilt := arm.state().pose.angle(target)) > NOTABLE_TILT
            ):
                arm._tell(arm._why_tilted(tilt))
            if status == "contact" and note and peak and (strength := norm(force := arm.state().force)) > 1:
                note += f"; the hand is pushed along {short_text((force / strength).round(1))}"
            motions.append(arm._report(status, "deflected" if miss > NOTABLE_YIELD else reason, note, peak))
        return motions

    def _why_tilted(self, tilt: float) -> str:
        joint_count = len(self.model.links)
        joints = sense(self._robot, self._kinematics)
        if joint_count in self._kinematics.at_limit(self.index, joints, NEAR_LIMIT):
            return (
                f"the wrist can turn no further, and the hand is {tilt:.2f} rad off that orientation. "
                "Half a turn about the hand's axis gives the fingers the same line"
            )
        return f"with its {joint_count} joints the hand is {tilt:.2f} rad off that orientation here"

    def _tell(self, text: str) -> None:
        self._notify(f"arm {self.index}: {text}" if len(self._robot.rig.arms) > 1 else text)


def _reason(status: Status, is_probe: bool) -> MotionReason | None:
    """Return why a motion that ran did not end as asked, or None if it did. A probe is asked to end on contact."""
    if status == "reached":
        return "no_contact" if is_probe else None
    if status == "contact":
        return None if is_probe else "force_limit"
    if status in ("unreachable", "out_of_bounds"):
        return "refused"
    return "held_back" if status == "blocked" else "interrupted"


def _explain(status: Status, guard: Guard, peak: float) -> str:
    """Why a motion that ran did not end as asked; empty if it did."""
    if status == "reached":
        return "it went the whole way and touched nothing" if guard.touch else ""
    if status == "contact":
        felt = f"{peak:.0f} N, over the limit of {guard.max_force:g} N" if peak else "something in the way"
        return "" if guard.touch else f"stopped on feeling {felt}"
    return {
        "blocked": "something holds the arm back from its path",
        "timeout": "the episode's time ran out",
        "stopped": "the operator stopped the robot",
    }.get(status, status)
