"""This module shows the state of a running simulation to the task's goal, and applies the scene's disturbances.

Some goals depend on what happened during the episode, and not only on its end: a button was pressed, a rule was broken,
a stage was completed. They have to see the state as it passes. A disturbance is a push on an object, which begins when
a goal of its own first holds, so those goals see the state too.

A goal is shown the state in two ways. Its `glance` is called after every physics step, to note brief events such as a
knock. Its `observe` is called each 50 simulated ms, for everything else. Pushes begin and end only at those times.
In both, a value of the state is computed only if the goal reads it.
"""

import math

from capgym.robots.sim.physics import Physics
from capgym.tasks.author_errors import author_errors
from capgym.tasks.goals import FirstMoment, Goal
from capgym.tasks.ground_truth import GroundTruth
from capgym.tasks.scene import Scene
from capgym.tasks.scene_model import body_name
from capgym.tasks.state import PrivilegedState
from capgym.tasks.task import Task

TIME_TOLERANCE = 1e-9
"""A push is over this many seconds before its end time, so that rounding cannot make it last another 50 ms."""


class Monitor:
    """This has the two callbacks through which the simulation keeps a goal and the disturbances up to date.

    Attributes:
        events: The state at each physics step that changed what the goal remembers. An episode's recorded motion has
            only one frame each 50 ms, which is too coarse to show these, so they are kept for going through it again.
    """

    STATE_ATTRIBUTES = (
        "events",
        "_task",
        "_goal",
        "_pending_disturbances",
        "_push_end_times",
        "_observed_poses",
        "_least_motion",
    )

    def __init__(self, task: Task, scene: Scene, goal: Goal, physics: Physics, truth: GroundTruth) -> None:
        self._task = task
        self._goal = goal
        self._physics = physics
        self._truth = truth
        self._pending_disturbances = list(scene.disturbances)
        # This has the time at which the push ends, for the id of each body that is being pushed.
        self._push_end_times: dict[int, float] = {}
        # Only a goal that counts its first moment is observed although it remembers nothing itself.
        predicates = goal.predicates if isinstance(goal, FirstMoment) else ()
        self._read_poses = truth.pose_reader(thing for each in predicates for thing in each.named_things)
        # When the goal last saw its objects they had these poses, from which they had to move this many metres.
        self._observed_poses = self._read_poses()
        self._least_motion = 0.0
        self.events: list[PrivilegedState] = []

    def glance(self, time: float) -> None:
        """Update the peak contact forces, and show the state to the goals' `glance`. Call it after every step."""
        self._truth.update_peak_forces()
        state = self._truth.lazy_state(time)
        try:
            if self._goal.glance(state):
                self.events.append(state.evaluated())
            for disturbance in self._pending_disturbances:
                disturbance.when.glance(state)
        except Exception:
            # This reports the error with its line in the task's file. The context is entered only now, since entering
            # it every time would cost a good part of each step.
            with author_errors(self._task):
                raise

    def observe(self) -> None:
        """Show the state to the goals' `observe`, and end or begin pushes. Call it each 50 simulated ms."""
        has_pushes = bool(self._pending_disturbances or self._push_end_times)
        poses = self._read_poses()
        # The objects have moved by at most twice this distance, relative to each other.
        is_still_far = bool(poses) and 2 * math.dist(poses, self._observed_poses) < self._least_motion
        if not has_pushes and (is_still_far or not self._goal.needs_monitoring):
            return
        state = self._truth.lazy_state(self._physics.time)
        try:
            self._goal.observe(state)
            self._least_motion = self._goal.least_motion_to_hold(state)
            self._observed_poses = poses
            self._end_finished_pushes(state.time)
            self._begin_triggered_pushes(state)
        except Exception:
            with author_errors(self._task):
                raise

    def _end_finished_pushes(self, time: float) -> None:
        for body, end_time in list(self._push_end_times.items()):
            if time >= end_time - TIME_TOLERANCE:
                self._physics.data.xfrc_applied[body] = 0
                del self._push_end_times[body]

    def _begin_triggered_pushes(self, state: PrivilegedState) -> None:
        """Apply the force of each disturbance whose goal holds for the first time.

        The force is in newtons in the base frame. It replaces any push that is still acting on the same body.
        """
        for disturbance in list(self._pending_disturbances):
            disturbance.when.observe(state)
            if disturbance.when.holds(state):
                self._pending_disturbances.remove(disturbance)
                body = self._physics.model.body(body_name(disturbance.thing)).id
                self._physics.data.xfrc_applied[body, :3] = disturbance.force
                self._push_end_times[body] = state.time + disturbance.seconds
