"""This module defines the annotations that check a policy's speeds, forces, compliances and waypoints.

The policy is the untrusted code that calls the motion functions. Each annotation converts one of its arguments, or
raises `MismatchError` with what was expected. A compliance is how far the hand gives way under a force or a torque.
Its axes, like the waypoints, are those of the base frame.
"""

from typing import Annotated, Any, TypeAlias

import numpy as np

from capgym.primitives.arguments import MIN_NORM, Between, Convert, MismatchError, finite_array
from capgym.robots.guards import MAX_COMPLIANCE, Compliance, Guard
from capgym.robots.pose import Array, norm

MAX_WAYPOINTS = 1000
MAX_FORCE = Guard().max_force


def _to_compliance(value: Any) -> Compliance:
    """Return the compliance for one linear value, one for each of x, y and z, or those and three angular ones."""
    # The limits are for x, y and z, and then for turning about each.
    max_linear = MAX_COMPLIANCE[0]
    max_angular = MAX_COMPLIANCE[3]
    expected = f"1 or 3 numbers from 0 to {max_linear:g} m/N, or 6 with the last 3 up to {max_angular:g} rad per N·m"
    values = finite_array(value, expected, (), (3,), (6,))
    if (values < 0).any() or (values > MAX_COMPLIANCE[: values.size]).any():
        raise MismatchError(expected)
    if values.size == 6:
        x, y, z, roll, pitch, yaw = values.tolist()
        return Compliance((x, y, z), (roll, pitch, yaw))
    x, y, z = np.broadcast_to(values, 3).tolist()
    return Compliance((x, y, z))


def _to_waypoints(value: Any) -> Array:
    """Return an array with one row for each waypoint: a position, or a position and then a quaternion."""
    expected = f"a list of 1 to {MAX_WAYPOINTS} points, all [x, y, z] or all [x, y, z, qw, qx, qy, qz]"
    rows = finite_array(value, expected)
    if rows.ndim != 2 or rows.shape[1] not in (3, 7) or not 1 <= len(rows) <= MAX_WAYPOINTS:
        raise MismatchError(expected)
    if rows.shape[1] == 7 and min(map(norm, rows[:, 3:])) < MIN_NORM:
        raise MismatchError(f"{expected} with no zero quaternion")
    return rows


Speed: TypeAlias = Annotated[float, Between(0.001, 1.0, "m/s")]
Force: TypeAlias = Annotated[float, Between(1.0, 100.0, "N")]
ComplianceArgument: TypeAlias = Annotated[Compliance, Convert(_to_compliance)]
Waypoints: TypeAlias = Annotated[Array, Convert(_to_waypoints)]
