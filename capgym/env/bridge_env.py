"""This module defines the env of a robot that is reached over the network bridge, such as a real arm.

The bridge is a server that runs beside the robot and carries out this process's commands. The operator is the person
who watches over the robot, and who can stop it.
"""

import os
from collections.abc import Sequence

from capgym.env.addons import Addons
from capgym.env.options import Options
from capgym.env.toolbox import PrimitiveSource
from capgym.env.turn_env import MAX_INSTRUCTION, EpisodeStart, TurnEnv, Verdict
from capgym.errors import InputError
from capgym.sandbox.turn import TurnEnding
from capgym.source_files import valid_text

SIMULATION_OPTIONS = ("arm", "image_size", "depth_noise", "calibration_error", "privileged", "renderer")
"""These options mean nothing for a real robot, so they must be left at their defaults."""


class BridgeEnv(TurnEnv):
    """This is the env that `capgym.connect` makes. It has sole control of the robot until it is closed.

    `reset` moves nothing, and the env does not judge the episode: that is for the robot's operator. The argument `keys`
    is this client's key folder, if the bridge uses keys. `aids` holds any models and skills that help the policy.

    Attributes:
        instruction: What the policy is told to do.
        remote: The robot, as the bridge's client sees it.
    """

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
        defaults = Options()
        for name in SIMULATION_OPTIONS:
            if getattr(options, name) != getattr(defaults, name):
                raise InputError(f"The option {name} is for simulated tasks, and not for a robot behind a bridge.")
        self.instruction = valid_text(instruction.strip())
        # This is imported here, so that a simulated env never waits for ZMQ to load.
        from capgym.hardware import RemoteRobot

        self.remote = RemoteRobot(address, keys=keys)
        try:
            uncalibrated = self.remote.description.uncalibrated
            if uncalibrated:
                raise InputError(
                    f'The camera "{uncalibrated[0]}" is not calibrated. See `capgym bridge calibrate --help`.'
                )
            super().__init__(self.remote.rig, options, primitives, render_mode, aids or Addons(), success_rule=None)
        except BaseException:
            self.remote.close()
            raise

    def close(self) -> None:
        """Give up control of the robot, and end the sandbox."""
        self.remote.close()
        super().close()

    def __exit__(self, *details: object) -> None:  # type: ignore[override]
        """Close the env, and first stop the robot if Ctrl-C has ended the block."""
        _, error, _ = details
        try:
            if isinstance(error, KeyboardInterrupt) and not self.remote.is_stopped:
                self.remote.stop()
        finally:
            self.close()

    def _begin(self, seed: int) -> EpisodeStart:
        self.remote.check()
        # A trial is one attempt at the task. A server that simulates its robot judges each one, in its own log.
        self.remote.begin_trial()
        # The robot's clock counts only the seconds spent in motions and waits, and not those between them.
        self.remote.time = 0.0
        self.remote.time_limit = self.options.sim_seconds
        # NumPy's global generator, which the sandbox seeds, takes 32 bits.
        return EpisodeStart(self.remote, self.instruction, policy_seed=seed % (1 << 32))

    def _settle(self) -> None:
        # A real scene settles by itself. This only learns of a stop, and raises a BridgeError if the robot has failed.
        self.remote.check()

    def _judge(self) -> Verdict:
        return Verdict(success=None, progress=0.0, success_at_rest=None)

    def _robot_ending(self) -> TurnEnding | None:
        if self.remote.is_stopped:
            return TurnEnding("Stopped", "Stopped: the operator stopped the robot, which ends the episode.")
        if self.remote.time >= self.remote.time_limit:
            return self._out_of_time()
        return None
