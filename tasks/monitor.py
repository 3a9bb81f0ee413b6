"""Showing the state to the goals that remember, and starting the scene's disturbances."""

from capgym.robots.sim.physics import Physics
from capgym.tasks.author_errors import author_errors
from capgym.tasks.goals import FirstMoment, Goal
from capgym.tasks.scene import Scene
from capgym.tasks.scene_model import body_name
from capgym.tasks.state import PrivilegedState
from capgym.tasks.task import Task
from capgym.tasks.truth import Truth


class Monitor:
    def __init__(self, task: Task, scene: Scene, goal: Goal, physics: Physics, truth: Truth) -> None:
        self._task, self._goal, self._physics, self._truth = task, goal, physics, truth
        self._only = goal.about if isinstance(goal, FirstMoment) else None
        self._waiting = list(scene.disturbances)
        self._pushing: dict[int, float] = {}
        self.events: list[PrivilegedState] = []
        """The state at each physics step that changed what the goal remembers. A recorded motion is too coarse to
        show them."""

    def glance(self, time: float) -> None:
        """Called after every physics step, so that nothing is too brief to count."""
        self._truth.measure_forces()
        state = self._truth.snapshot(time)
        try:
            if self._goal.glance(state):
                self.events.append(state)
            for disturbance in self._waiting:
                disturbance.when.glance(state)
        except Exception:
            # Entered only now, since it would cost a good part of each step.
            with author_errors(self._task):
                raise

    def observe(self) -> None:
        """Called each 50 simulated ms."""
        state, model, data = self._truth.state(self._only), self._physics.model, self._physics.data
        self._goal.observe(state)
        for body in [body for body, until in self._pushing.items() if state.time >= until - 1e-9]:
            data.xfrc_applied[body] = 0
            del self._pushing[body]
        for disturbance in list(self._waiting):
            disturbance.when.observe(state)
            if disturbance.when.holds(state):
                self._waiting.remove(disturbance)
                body = model.body(body_name(disturbance.thing)).id
                data.xfrc_applied[body, :3], self._pushing[body] = disturbance.force, state.time + disturbance.seconds
