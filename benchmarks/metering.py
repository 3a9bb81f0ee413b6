"""CPU time by kind of work, and episodes played again on the bare engine."""

import copy
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import mujoco
import psutil

from capgym.robots.sim import cameras

ENGINE = {
    "physics": [(mujoco, "mj_step")],
    "rendering": [(mujoco, name) for name in ("mjv_updateScene", "mjr_render", "mjr_readPixels")],
}


def family_seconds() -> float:
    """The CPU time of this process and of all its descendants, living or not."""
    me = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (me, *me.children(recursive=True)))


@contextmanager
def metered(kinds: dict[str, list[tuple[object, str]]]) -> Iterator[Counter[str]]:
    """Seconds spent in each kind's functions, less those of other kinds' that they call."""
    spent, inner = Counter[str](), [0.0]

    def meter(kind: str, function: Callable) -> Callable:
        def call(*given: object, **named: object) -> object:
            inner.append(0.0)
            began = time.thread_time()
            try:
                return function(*given, **named)
            finally:
                took = time.thread_time() - began
                spent[kind] += took - inner.pop()
                inner[-1] += took

        return call

    with ExitStack() as stack:
        for kind, places in kinds.items():
            for owner, name in places:
                stack.enter_context(patch.object(owner, name, meter(kind, getattr(owner, name))))
        yield spent


class Tape:
    """An episode's calls of the engine."""

    def __init__(self, play: Callable[[], object]) -> None:
        self._calls: list[tuple] = []
        self.frames, step, render = 0, mujoco.mj_step, cameras.render

        def noted_step(model: mujoco.MjModel, data: mujoco.MjData, count: int) -> None:
            if not self._calls:
                self._model, self._start = model, data.qpos.copy()
            self._calls.append((count, data.ctrl.copy(), data.act.copy(), model.actuator_forcerange.copy()))
            step(model, data, count)
            self._end = data.qpos.copy()

        def noted_render(renderer: str, model: object, data: object, *rest: object) -> object:
            self._calls.append((0, renderer, rest))
            self.frames += 1
            return render(renderer, model, data, *rest)

        with patch.object(mujoco, "mj_step", noted_step), patch.object(cameras, "render", noted_render):
            play()

    def play_bare(self) -> Counter[str]:
        """The seconds of the same steps and pictures, with nothing in between."""
        model = copy.copy(self._model)
        data = mujoco.MjData(model)
        data.qpos = self._start
        with metered(ENGINE) as spent:
            for count, *details in self._calls:
                if count:
                    data.ctrl, data.act, model.actuator_forcerange = details
                    mujoco.mj_step(model, data, count)
                else:
                    cameras.render(details[0], model, data, *details[1])
        assert abs(data.qpos - self._end).max() < 1e-4, "the bare episode went differently"
        return spent
