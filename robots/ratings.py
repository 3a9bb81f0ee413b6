"""This module reads a joint's rating from a URDF or MJCF file: its limits on position, speed, acceleration and effort.

A file may state limits in several places, such as the joint, its actuators and a URDF's safety controller. The
strictest one counts. Joints and actuators are given by their ids in the compiled MuJoCo model.
"""

import math
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from capgym.errors import InputError

UNSTATED_VALUES = (0.0, -1.0)
"""Exporters write one of these for a speed or an effort that they do not know."""
MIN_VELOCITY = 1e-3
"""A joint slower than this, in rad/s or m/s, would take hours over one motion, so the number is in some other unit."""


@dataclass(frozen=True)
class Rating:
    """These are a joint's limits, in radians or metres and in seconds. Each is infinite where the file states none.

    Attributes:
        low: The lowest position.
        high: The highest position.
        effort: The largest torque in N·m, or for a sliding joint the largest force in newtons.
    """

    low: float = -math.inf
    high: float = math.inf
    velocity: float = math.inf
    acceleration: float = math.inf
    effort: float = math.inf

    def narrowed(self, other: "Rating") -> "Rating":
        """Return the rating that has the stricter of the two limits in each respect."""
        return Rating(
            low=max(self.low, other.low),
            high=min(self.high, other.high),
            velocity=min(self.velocity, other.velocity),
            acceleration=min(self.acceleration, other.acceleration),
            effort=min(self.effort, other.effort),
        )


def joint_rating(model: mujoco.MjModel, joint: int, urdf_element: Element | None) -> Rating:
    """Return the strictest limits that a joint, its actuators, and its <joint> element in a URDF (if any) state."""
    name = model.joint(joint).name
    rating = Rating()
    if model.jnt_limited[joint]:
        low, high = model.jnt_range[joint].tolist()
        rating = Rating(low, high)
    # A URDF's effort is read from the element, where a 0 or a -1 can be recognized as unstated.
    if urdf_element is not None:
        rating = rating.narrowed(_urdf_rating(urdf_element, name))
    elif model.jnt_actfrclimited[joint]:
        rating = rating.narrowed(Rating(effort=_symmetric_limit(model.jnt_actfrcrange[joint].tolist())))
    drives_joint = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT) & (model.actuator_trnid[:, 0] == joint)
    for actuator in np.flatnonzero(drives_joint).tolist():
        rating = rating.narrowed(_force_range_rating(model, actuator))
        rating = rating.narrowed(_control_range_rating(model, actuator))
    rating = rating.narrowed(Rating(effort=_tendon_effort(model, joint)))

    if rating.low >= rating.high:
        raise InputError(f'the limits of the joint "{name}" leave it no travel. Give it its true lower and upper ones.')
    if rating.velocity < MIN_VELOCITY:
        raise InputError(f'the joint "{name}" has a velocity of {rating.velocity:g}, and the least is {MIN_VELOCITY}.')
    return rating


def _urdf_rating(joint: Element, joint_name: str) -> Rating:
    """Read the limits in a URDF's <joint> element, since MuJoCo keeps neither its speeds nor its soft limits."""
    limit = joint.find("limit")
    acceleration = min(
        _read_magnitude(limit, "acceleration", joint_name),
        _read_magnitude(limit, "drake:acceleration", joint_name),
        _read_magnitude(limit, "deceleration", joint_name),
    )
    rating = Rating(
        velocity=_read_magnitude(limit, "velocity", joint_name),
        acceleration=acceleration,
        effort=_read_magnitude(limit, "effort", joint_name),
    )
    if joint.get("type") == "continuous":
        return rating

    hard_limits = Rating(
        low=_read_number(limit, "lower", joint_name, default=-math.inf),
        high=_read_number(limit, "upper", joint_name, default=math.inf),
    )
    rating = rating.narrowed(hard_limits)
    safety_controller = joint.find("safety_controller")
    soft_limits = Rating(
        low=_read_number(safety_controller, "soft_lower_limit", joint_name, default=-math.inf),
        high=_read_number(safety_controller, "soft_upper_limit", joint_name, default=math.inf),
    )
    # Exporters write two zeros for a joint that has no soft limits.
    if soft_limits.low == 0 and soft_limits.high == 0:
        return rating
    return rating.narrowed(soft_limits)


def _read_number(element: Element | None, attribute: str, joint_name: str, default: float) -> float:
    """Return an attribute's value, or `default` if the element or the attribute is missing or blank."""
    if element is None:
        return default
    text = element.get(attribute, "")
    if not text.strip():
        return default
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if math.isnan(value):
        raise InputError(f'the {attribute} of the joint "{joint_name}" must be a number, got {text[:40]!r}.')
    return value


def _read_magnitude(limit: Element | None, attribute: str, joint_name: str) -> float:
    """Return a speed, an acceleration or an effort from a <limit> element, or infinity if it is not stated."""
    value = _read_number(limit, attribute, joint_name, default=math.inf)
    if value in UNSTATED_VALUES:
        return math.inf
    if value < 0:
        raise InputError(f'the {attribute} of the joint "{joint_name}" must not be negative, got {value:g}.')
    return value


def _force_range_rating(model: mujoco.MjModel, actuator: int) -> Rating:
    """Return the limit that an actuator's force range puts on its joint's effort."""
    gear = float(model.actuator_gear[actuator, 0])
    if not gear or not model.actuator_forcelimited[actuator]:
        return Rating()
    return Rating(effort=_symmetric_limit((model.actuator_forcerange[actuator] * gear).tolist()))


def _control_range_rating(model: mujoco.MjModel, actuator: int) -> Rating:
    """Return what an actuator's control range limits: a motor's effort, or a servo's position or speed."""
    gear = float(model.actuator_gear[actuator, 0])
    has_fixed_gain = model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_FIXED
    if not gear or not model.actuator_ctrllimited[actuator] or not has_fixed_gain:
        return Rating()
    gain = float(model.actuator_gainprm[actuator, 0])
    control_range = model.actuator_ctrlrange[actuator]
    # Such a control is the rate at which the command changes, and not the command itself.
    is_integrated = model.actuator_dyntype[actuator] == mujoco.mjtDyn.mjDYN_INTEGRATOR

    is_motor = model.actuator_biastype[actuator] == mujoco.mjtBias.mjBIAS_NONE
    if is_motor and is_integrated:
        return Rating()
    if is_motor:
        return Rating(effort=_symmetric_limit((control_range * gain * gear).tolist()))

    # MuJoCo's force is gain * control + constant_bias + position_bias * position + velocity_bias * velocity.
    constant_bias, position_bias, velocity_bias = model.actuator_biasprm[actuator, :3].tolist()
    is_position_servo = not constant_bias and position_bias == -gain
    is_velocity_servo = not constant_bias and not position_bias and velocity_bias == -gain
    low, high = sorted((control_range / gear).tolist())
    if is_position_servo and not is_integrated:
        return Rating(low, high)
    if is_position_servo or is_velocity_servo:
        return Rating(velocity=_symmetric_limit([low, high]))
    return Rating()


def _tendon_effort(model: mujoco.MjModel, joint: int) -> float:
    """Return a joint's share of the actuators that pull fixed tendons, such as one that drives both fingers of a hand.

    The result is infinite if no such actuator with a force range acts on the joint.
    """
    efforts = []
    pulls_tendon = (model.actuator_trntype == mujoco.mjtTrn.mjTRN_TENDON) & model.actuator_forcelimited
    for actuator in np.flatnonzero(pulls_tendon):
        tendon = model.actuator_trnid[actuator, 0]
        first_wrap = model.tendon_adr[tendon]
        wraps = slice(first_wrap, first_wrap + model.tendon_num[tendon])
        is_this_joint = (model.wrap_type[wraps] == mujoco.mjtWrap.mjWRAP_JOINT) & (model.wrap_objid[wraps] == joint)
        coefficient = model.wrap_prm[wraps][is_this_joint].sum()
        share = coefficient * model.actuator_gear[actuator, 0]
        if share:
            efforts.append(_symmetric_limit((model.actuator_forcerange[actuator] * share).tolist()))
    return sum(efforts) or math.inf


def _symmetric_limit(range_ends: list[float]) -> float:
    """Return the magnitude that a range allows in both directions.

    An end at 0 belongs to a drive that only pulls, and does not count.
    """
    return min((abs(end) for end in range_ends if end), default=math.inf)
