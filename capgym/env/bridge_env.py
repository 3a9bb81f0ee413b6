"""The env of a robot behind a bridge."""

import os
from collections.abc import Sequence

from capgym.env.addons import Addons
from capgym.env.options import Options
from capgym.env.toolbox import PrimitiveSource
from capgym.env.turn_env import MAX_INSTRUCTION, TurnEnv
from capgym.errors import InputError
from capgym.robots.robot import Robot
from capgym.sandbox.sandbox import Ending

SIMULATION_OPTIONS = ("arm", "image_size", "depth_noise", "privileged", "renderer")


class BridgeEnv(TurnEnv):
    """Made by `capgym.connect`. It has control until it is closed. `reset` moves nothing, and nothing judges."""

    def __init__(
        self,
        address: str,
        instruction: str,
        keys: str | os.PathLike[str] | None,
        options: Options,
        primitives: Sequence[PrimitiveSource] = (),
        render_mode: str | None = None,
        aids: Addons | None = None,
    ) -> None:
        if not isinstance(instruction, str) or not 0 < len(instruction.strip()) <= MAX_INSTRUCTION:
            raise InputError(f"The instruction must be some text, of up to {MAX_INSTRUCTION} characters.")
        for name in SIMULATION_OPTIONS:
            if getattr(options, name) != getattr(Options, name):
                raise InputError(f"The option {name} is for simulated tasks, and not for a robot behind a bridge.")
        self.instruction = instruction.strip().encode(errors="replace").decode()
        # Here, so that a simulated env never waits for ZMQ to load.
        from capgym.hardware import RemoteRobot

        self.remote = RemoteRobot(address, keys=keys)
        try:
            for name in self.remote.description.uncalibrated:
                raise InputError(f'The camera "{name}" is not calibrated. See `capgym bridge calibrate --help`.')
            super().__init__(self.remote.rig, options, primitives, render_mode, aids or Addons())
        except BaseException:
            self.remote.close()
            raise

    def _robot_ending(self) -> Ending | None:
        if self.remote.is_stopped:
            return Ending("Stopped", "Stopped: the operator stopped the robot, which ends the episode.")
        return self._out_of_time() if self.remote.time >= self.remote.time_limit else None

    def close(self) -> None:
        self.remote.close()
        super().close()

    def __exit__(self, *details: object) -> None:  # type: ignore[override]
        try:
            if isinstance(details[1], KeyboardInterrupt) and not self.remote.is_stopped:
                self.remote.stop()
        finally:
            self.close()

    def _begin(self, seed: int) -> tuple[Robot, str, int]:
        self.remote.check()
        self.remote.begin_trial()
        self.remote.time, self.remote.time_limit = 0.0, self.options.sim_seconds
        return self.remote, self.instruction, seed % (1 << 32)

    def _settle(self) -> None:
        self.remote.check()

    def _judge(self) -> tuple[None, float, None]:
        return None, 0.0, None
