"""How a scene gets into the simulator: its model, which bodies are which things, and its start."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from capgym.robots.pose import Array, Pose

if TYPE_CHECKING:
    import mujoco

    from capgym.robots.sim.physics import Physics


@dataclass(frozen=True, eq=False)
class Binding:
    body: str
    frame: Pose | None = None
    """The thing's in the body's, if they differ."""
    moving: str | None = None
    """For a fixture, the body with the joint."""
    moving_frame: Pose | None = None
    sign: float = 1.0
    """The way in which that joint opens."""


class CompiledScene(Protocol):
    """A scene that is built from another project's files has one of its own."""

    drops_objects: bool
    """Whether objects start in the air and fall into place, so that they may settle far from their placements."""
    has_stiff_contacts: bool
    """Whether an object may vibrate on the spot for ever, so that rest has to be judged by its mean speed."""
    is_furnished: bool
    """Whether the scene is a whole room, which is laid out to be seen from its own main camera."""

    @property
    def model(self) -> "mujoco.MjModel": ...

    @property
    def bindings(self) -> Mapping[str, Binding]: ...

    @property
    def joints(self) -> Array:
        """The arms', at the start."""

    def place(self, data: "mujoco.MjData") -> None:
        """Put the things where they start."""

    def initialize_episode(self, physics: "Physics") -> None:
        """With the robot in place, and before the scene is left to settle."""

    def update_visuals(self, model: "mujoco.MjModel", positions: Array) -> None:
        """Change what is only drawn, for these positions of the joints."""
