"""The motors, sensors and contact settings that turn a rig's bodies into a working robot."""

import mujoco

from capgym.robots import mjcf
from capgym.robots.rig import Rig

TIMESTEP = 0.002
SATURATION_ERROR = 0.014
"""Radians of error at which a joint's servo gives its full torque. It sets the stiffness."""
SERVO_LAG = 0.04
"""Seconds: each servo's damping over its stiffness, close to critical for the heaviest joint."""
GRIP_STIFFNESS = 4000.0
"""N/m of error in the gap."""
FINGER_DAMPING = 40.0
FINGER_ROTOR_MASS = 0.2
PAD_FRICTION = (1.0, 0.01, 0.0001)
WRIST_STIFFNESS = 20000.0
WRIST_DAMPING = 120.0
"""N/m and N·s/m by which the structure flexes along the tool's axis. A perfectly rigid arm would
meet the table with over 100 N at 3 cm/s, before any guard could act."""


def physics_spec(rig: Rig) -> mujoco.MjSpec:
    """A model that holds the rig, ready for a scene to be added."""
    spec = mjcf.new_spec()
    spec.option.timestep = TIMESTEP
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    # Elliptic cones with stiff friction are what keeps a pinched object from creeping out.
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 10.0
    # By default the larger friction of two surfaces wins, and nothing could be slippery.
    spec.option.fricmix = mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC
    spec.default.geom.solref = (0.006, 1.0)
    spec.default.geom.solimp = (0.95, 0.99, 0.001, 0.5, 2.0)

    for arm, mount in enumerate(rig.arms):
        mjcf.add_arm(spec, arm, mount)
        flex = spec.body(mjcf.part_name(arm, "hand")).add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE)
        flex.stiffness[0], flex.damping[0] = WRIST_STIFFNESS, WRIST_DAMPING
        for name in mjcf.finger_joint_names(rig, arm):
            joint = spec.joint(name)
            joint.armature, joint.damping[0], joint.solref_limit = (
                FINGER_ROTOR_MASS,
                FINGER_DAMPING,
                (2 * TIMESTEP, 1.0),
            )
            for geom in spec.body(name).geoms:
                geom.condim, geom.friction = 4, PAD_FRICTION
    add_controller(spec, rig)
    return spec


def add_controller(spec: mujoco.MjSpec, rig: Rig) -> None:
    """Servos and sensors, for arms whose bodies and joints are named as `mjcf.add_arm` names them."""
    # By default MuJoCo answers a blow-up by resetting the scene, and the episode would go on unaware.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
    for arm, mount in enumerate(rig.arms):
        for name, link in zip(mjcf.joint_names(rig, arm), mount.model.links, strict=True):
            stiffness, joint = link.max_torque / SATURATION_ERROR, spec.joint(name)
            joint.actfrcrange, joint.actgravcomp = (-link.max_torque, link.max_torque), True
            _add_servo(spec, name, name, stiffness, stiffness * SERVO_LAG)
        for kind, sensor in (
            ("force", mujoco.mjtSensor.mjSENS_FORCE),
            ("torque", mujoco.mjtSensor.mjSENS_TORQUE),
        ):
            spec.add_sensor(
                name=mjcf.part_name(arm, kind),
                type=sensor,
                objtype=mujoco.mjtObj.mjOBJ_SITE,
                objname=mjcf.part_name(arm, "tool"),
            )
    # Grippers come last, so that the arms' servos are one contiguous run of controls.
    for arm, mount in enumerate(rig.arms):
        if mount.model.hand.gripper:
            _add_gripper(spec, rig, arm, mount.model.hand.gripper.max_force)


def _add_servo(spec: mujoco.MjSpec, name: str, joint: str, stiffness: float, damping: float) -> mujoco.MjsActuator:
    """A position servo whose control is its setpoint's rate, so MuJoCo glides between our ticks."""
    actuator = spec.add_actuator(
        name=name,
        target=joint,
        trntype=mujoco.mjtTrn.mjTRN_JOINT,
        dyntype=mujoco.mjtDyn.mjDYN_INTEGRATOR,
        biastype=mujoco.mjtBias.mjBIAS_AFFINE,
    )
    actuator.gainprm[0] = stiffness
    actuator.biasprm[1:3] = (-stiffness, -damping)
    return actuator


def _add_gripper(spec: mujoco.MjSpec, rig: Rig, arm: int, max_force: float) -> None:
    left, right = mjcf.finger_joint_names(rig, arm)
    coupling = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=left, name2=right, solref=(2 * TIMESTEP, 1.0))
    coupling.data[:5] = (0, 1, 0, 0, 0)
    coupling.solimp[:2] = (0.99, 0.999)
    # With a gear of 2 the servo's length is the whole gap, and its force is each finger's.
    servo = _add_servo(spec, mjcf.part_name(arm, "gripper"), left, GRIP_STIFFNESS, FINGER_DAMPING)
    servo.gear[0] = 2.0
    servo.forcerange = (-max_force, max_force)
