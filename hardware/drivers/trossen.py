"""Trossen's WidowX AI, through trossen-arm. It has never moved a physical arm."""

from capgym.hardware.driver import Driver, Reading
from capgym.hardware.drivers.fingers import ServoFingers
from capgym.hardware.drivers.freshness import Freshness
from capgym.hardware.plugins import vendor_library
from capgym.hardware.robot_file import RobotFile
from capgym.hardware.tables import TomlTable
from capgym.robots.control import Tracking
from capgym.robots.pose import Array, Pose, floats
from capgym.robots.robot import CONTROL_PERIOD

SQUEEZE = 0.008
"""Metres past an object at which the fingers aim, at the gripper's most force."""
CONNECT_SECONDS = 5.0


class Trossen(Driver):
    """Its efforts come from motor currents, with the gears' friction in them, so no guard trusts them."""

    tracking = Tracking(arrived=0.004, still=0.04, delay=0.15, max_lag=0.06, touch_lag=0.003)
    packages = ("trossen-arm",)

    class Settings(TomlTable):
        address: str

    def __init__(self, file: RobotFile) -> None:
        super().__init__(file)
        self._address, self._file = file.settings(self.Settings).address, file
        self._library = vendor_library("trossen_arm", "trossen")
        self._fingers: ServoFingers | None = None
        self._connect(clear_error=False)

    def read(self) -> Reading:
        output = self._arm.get_robot_output()
        self._freshness.check(output.header.id)
        joints, gripper = output.joint, None
        if fingers := self._fingers:
            # The library gives one finger's travel.
            sent, gripper = fingers.target, fingers.update(2 * joints.gripper.position)
            if fingers.target != sent:
                self._arm.set_gripper_position(max(fingers.target, 0.0) / 2, CONTROL_PERIOD, False)
        return Reading(
            floats(joints.arm.positions), floats(joints.arm.velocities), [gripper], bool(fingers and fingers.is_moving)
        )

    def command(self, joints: Array) -> None:
        self._arm.set_arm_positions(joints.tolist(), CONTROL_PERIOD, False)

    def grip(self, arm: int, width: float, force: float) -> None:
        assert self._fingers is not None
        self._fingers.begin(width, force)

    def recover(self) -> None:
        """After an error the library takes no command until it has connected anew."""
        self._arm.cleanup()
        self._connect(clear_error=True)

    def close(self) -> None:
        self._arm.cleanup()

    def _connect(self, clear_error: bool) -> None:
        library, payload = self._library, self._file.tool.payload
        hand = library.StandardEndEffector.wxai_v0_follower
        self._arm = arm = library.TrossenArmDriver()
        arm.configure(library.Model.wxai_v0, hand, self._address, clear_error, CONNECT_SECONDS)
        if payload:
            loaded, tool = arm.get_end_effector(), self.rig.arms[0].model.hand
            place, palm = (
                Pose.of(tool.position, tool.quaternion).apply(floats(self._file.tool.payload_center)),
                loaded.palm,
            )
            palm.origin_xyz = ((palm.mass * floats(palm.origin_xyz) + payload * place) / (palm.mass + payload)).tolist()
            palm.mass += payload
            arm.set_end_effector(loaded)
        arm.set_all_modes(library.Mode.position)
        self._freshness = Freshness()
        if self._fingers:
            # After a fault, they go on squeezing what they hold.
            arm.set_gripper_position(max(self._fingers.target, 0.0) / 2, CONTROL_PERIOD, False)
        elif gripper := self.rig.arms[0].model.hand.gripper:
            self._fingers = ServoFingers(gripper, 2 * arm.get_gripper_position(), SQUEEZE)
