"""A driver of your own. Try it: capgym bridge serve examples/robots/own.toml"""

import numpy as np

from capgym.hardware import Driver, GripperState, Reading, RobotFile, TomlTable, Tracking


class PretendArm:
    """In place of your vendor's library."""

    def __init__(self, address, angles):
        self.angles, self.goal, self.gap = np.array(angles), np.array(angles), 0.08

    def poll(self):
        speeds = 20 * (self.goal - self.angles)
        self.angles = self.angles + 0.01 * speeds
        return self.angles, speeds


class MyArm(Driver):
    tracking = Tracking(arrived=0.002, still=0.02, delay=0.15, max_lag=0.05, touch_lag=0.003)

    class Settings(TomlTable):
        address: str

    def __init__(self, file: RobotFile):
        super().__init__(file)
        self.arm = PretendArm(file.settings(self.Settings).address, self.rig.home)

    def read(self):
        angles, speeds = self.arm.poll()
        return Reading(angles, speeds, [GripperState(self.arm.gap, holding=False)])

    def command(self, joints):
        self.arm.goal = joints

    def grip(self, arm, width, force):
        self.arm.gap = width
