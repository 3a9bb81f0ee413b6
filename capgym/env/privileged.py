"""The only primitive that reads true state. A policy has it only with the option `privileged`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from capgym.primitives import Primitive, Result, primitive
from capgym.robots.pose import Array, canonical
from capgym.tasks.state import PrivilegedState


@dataclass(frozen=True, eq=False)
class TrueObject(Result):
    position: Array
    quaternion: Array
    size: Array


def privileged_primitives(state: Callable[[], PrivilegedState]) -> list[Primitive[..., Any]]:
    @primitive
    def true_objects() -> dict[str, TrueObject]:
        """Each object by name, with its exact `.position`, `.quaternion` and `.size`, from the simulator."""
        return {
            name: TrueObject(true.position, canonical(true.pose.quaternion), np.array(true.thing.size))
            for name, true in state().things.items()
        }

    return [true_objects]
