"""This module defines what the simulation needs to know about a scene that has been turned into a MuJoCo model.

Most tasks only list their objects ("things") in a `Scene`, and `CompiledTableScene` makes the model. A task that is
built from another project's files makes its model itself, and sets `scene.compiled` to an object that follows the
`CompiledScene` protocol.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from capgym.robots.pose import Array, Pose

if TYPE_CHECKING:
    import mujoco

    from capgym.robots.sim.physics import Physics
    from capgym.robots.sim.scenery.surfaces import Scenery


@dataclass(frozen=True, eq=False)
class Binding:
    """This says which MuJoCo bodies stand for one thing of the scene.

    Attributes:
        body: The name of the thing's root body.
        frame: The pose of the thing's frame in that body's frame, or None if the two are the same.
        moving: For a fixture such as a drawer, the name of the body that has the joint.
        moving_frame: The pose, in the moving body's frame, of the frame in which the thing's parts, such as its handle,
            are given. It is None if the two are the same.
        sign: This is 1 if the joint's position rises as the fixture opens, and -1 if it falls.
    """

    body: str
    frame: Pose | None = None
    moving: str | None = None
    moving_frame: Pose | None = None
    sign: float = 1.0


class CompiledScene(Protocol):
    """This is a scene's MuJoCo model, with the steps that bring it to the start of an episode.

    Attributes:
        drops_objects: Whether objects start in the air and fall into place, so that they may settle far from the
            poses in `scene.placements`.
        has_stiff_contacts: Whether an object may vibrate on the spot for ever, so that rest has to be judged by its
            mean speed.
        is_furnished: Whether the scene is a whole room, which is laid out to be seen from its main camera.
    """

    drops_objects: bool
    has_stiff_contacts: bool
    is_furnished: bool

    @property
    def model(self) -> "mujoco.MjModel":
        """Return the model, which the episode may change."""

    @property
    def scenery(self) -> "Scenery | None":
        """Return the meshes and textures that are kept apart from the model, or None if it has all that is drawn."""

    @property
    def bindings(self) -> Mapping[str, Binding]:
        """Return each thing's binding, by the thing's name."""

    @property
    def joints(self) -> Array:
        """Return the angles, in radians, at which the joints of the arms start, one arm after another."""

    def place(self, data: "mujoco.MjData") -> None:
        """Put the things where they start."""

    def initialize_episode(self, physics: "Physics") -> None:
        """Finish setting up. This is called once the robot is in place, and before the scene is left to settle."""

    def detailed_model(self) -> "mujoco.MjModel":
        """Return a new model with the same bodies and geoms, which holds all that is drawn, for MuJoCo's own viewer."""

    def update_visuals(self, model: "mujoco.MjModel", positions: Array) -> None:
        """Update whatever is drawn but not simulated, such as a stove's glow. `positions` is a `qpos`."""
