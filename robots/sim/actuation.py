"""This module adds the motors, sensors and contact settings that turn a rig's bodies into a working MuJoCo robot.

A rig is a setup of one or more arms. Every joint gets a position servo, every gripper gets one servo that drives both
fingers, and every hand gets a force-torque sensor at its tool frame, which lies between the fingertips with z pointing
out of the hand.
"""

import mujoco

from capgym.robots import mjcf
from capgym.robots.rig import Rig

TIMESTEP = 0.002
"""One physics step takes this many seconds."""
SATURATION_ERROR = 0.014
"""A joint's servo gives its full torque at an error of this many radians, which sets its stiffness."""
SERVO_LAG = 0.04
"""This is each servo's damping over its stiffness, in seconds. It damps the heaviest joint almost critically."""
GRIP_STIFFNESS = 4000.0
"""A gripper's servo pushes with this many newtons for each metre of error in the gap."""
FINGER_DAMPING = 40.0
"""Each finger's joint, and the gripper's servo, has this damping in N·s/m."""
FINGER_ROTOR_MASS = 0.2
"""The gripper's geared motor adds this many kilograms of inertia to each finger."""
FINGER_FRICTION = (1.0, 0.01, 0.0001)
"""These are the fingers' coefficients of sliding, torsional and rolling friction."""
FINGER_CONTACT_DIMENSIONS = 4
"""With this `condim`, a finger's contacts also resist twisting, so a pinched object does not spin freely."""
WRIST_STIFFNESS = 20000.0
"""The wrist flexes along the tool's axis with this stiffness, in N/m.

A perfectly rigid arm would meet the table with over 100 N at 3 cm/s, before any force limit could stop it.
"""
WRIST_DAMPING = 120.0
"""That flex has this damping, in N·s/m."""
STIFFEST_SOLREF = (2 * TIMESTEP, 1.0)
"""This time constant and damping ratio give the stiffest constraint that MuJoCo keeps stable."""
CONTACT_SOLREF = (0.006, 1.0)
"""Contacts have this time constant in seconds and this damping ratio, which make them stiffer than MuJoCo's default."""
CONTACT_SOLIMP = (0.95, 0.99, 0.001, 0.5, 2.0)
"""Contacts have this impedance curve, with which they penetrate less than with MuJoCo's default."""


def physics_spec(rig: Rig) -> mujoco.MjSpec:
    """Return a model specification that holds the actuated rig, and is ready for a scene to be added."""
    spec = mjcf.new_spec()
    spec.option.timestep = TIMESTEP
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    # Elliptic cones with stiff friction are what keeps a pinched object from creeping out.
    spec.option.cone = mujoco.mjtCone.mjCONE_ELLIPTIC
    spec.option.impratio = 10.0
    # By default the larger friction of two surfaces wins, and nothing could be slippery.
    spec.option.fricmix = mujoco.mjtFricMix.mjFRICMIX_GEOMETRIC
    spec.default.geom.solref = CONTACT_SOLREF
    spec.default.geom.solimp = CONTACT_SOLIMP

    for arm, mount in enumerate(rig.arms):
        mjcf.add_arm(spec, arm, mount)
        wrist_flex = spec.body(mjcf.part_name(arm, "hand")).add_joint(type=mujoco.mjtJoint.mjJNT_SLIDE)
        wrist_flex.stiffness[0] = WRIST_STIFFNESS
        wrist_flex.damping[0] = WRIST_DAMPING
        for finger_name in mjcf.finger_joint_names(rig, arm):
            _configure_finger(spec, finger_name)
    add_controller(spec, rig)
    return spec


def add_controller(spec: mujoco.MjSpec, rig: Rig) -> None:
    """Add servos and sensors to a model whose arms have the names that `mjcf.add_arm` gives them."""
    # By default MuJoCo resets the scene when the simulation diverges, and the episode would go on unaware.
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET
    for arm, mount in enumerate(rig.arms):
        for name, link in zip(mjcf.joint_names(rig, arm), mount.model.links, strict=True):
            joint = spec.joint(name)
            joint.actfrcrange = (-link.max_torque, link.max_torque)
            # The motor supplies the gravity compensation, which therefore counts against its torque limit.
            joint.actgravcomp = True
            stiffness = link.max_torque / SATURATION_ERROR
            _add_servo(spec, name, joint=name, stiffness=stiffness, damping=stiffness * SERVO_LAG)
        _add_tool_sensor(spec, arm, "force", mujoco.mjtSensor.mjSENS_FORCE)
        _add_tool_sensor(spec, arm, "torque", mujoco.mjtSensor.mjSENS_TORQUE)
    # The grippers come last, so that the arms' servos are one contiguous run of controls.
    for arm, mount in enumerate(rig.arms):
        if mount.model.hand.gripper:
            _add_gripper(spec, rig, arm, mount.model.hand.gripper.max_force)


def _configure_finger(spec: mujoco.MjSpec, name: str) -> None:
    """Set the dynamics of the finger joint that has this name, and the friction of its body."""
    joint = spec.joint(name)
    joint.armature = FINGER_ROTOR_MASS
    joint.damping[0] = FINGER_DAMPING
    joint.solref_limit = STIFFEST_SOLREF
    for geom in spec.body(name).geoms:
        geom.condim = FINGER_CONTACT_DIMENSIONS
        geom.friction = FINGER_FRICTION


def _add_tool_sensor(spec: mujoco.MjSpec, arm: int, name: str, sensor_type: mujoco.mjtSensor) -> None:
    spec.add_sensor(
        name=mjcf.part_name(arm, name),
        type=sensor_type,
        objtype=mujoco.mjtObj.mjOBJ_SITE,
        objname=mjcf.part_name(arm, "tool"),
    )


def _add_servo(spec: mujoco.MjSpec, name: str, joint: str, stiffness: float, damping: float) -> mujoco.MjsActuator:
    """Add a position servo. Its activation (`act`) is its setpoint, and its control (`ctrl`) is the setpoint's rate.

    MuJoCo integrates the rate at every physics step, so the setpoint moves smoothly through a control period.
    """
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
    """Couple an arm's two fingers so that they move alike, and drive them with one servo."""
    left, right = mjcf.finger_joint_names(rig, arm)
    coupling = spec.add_equality(type=mujoco.mjtEq.mjEQ_JOINT, name1=left, name2=right, solref=STIFFEST_SOLREF)
    # These are the coefficients of the polynomial left = right.
    coupling.data[:5] = (0, 1, 0, 0, 0)
    # This impedance, close to 1, makes the coupling nearly rigid.
    coupling.solimp[:2] = (0.99, 0.999)
    servo = _add_servo(spec, mjcf.part_name(arm, "gripper"), left, GRIP_STIFFNESS, FINGER_DAMPING)
    # With a gear of 2 the servo's length is the whole gap, and its force is that of each finger.
    servo.gear[0] = 2.0
    servo.forcerange = (-max_force, max_force)
