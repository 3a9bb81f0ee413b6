"""This module defines what the objects have in common that a primitive is handed: the session, an arm and a camera."""

from typing import ClassVar


class Handle:
    """This lasts for one episode. A user's primitive may add attributes to it, and a fork of the episode copies them.

    Attributes:
        FIXED_ATTRIBUTES: The attributes that a fork makes for itself, and so does not copy.
    """

    FIXED_ATTRIBUTES: ClassVar[tuple[str, ...]]

    @property
    def STATE_ATTRIBUTES(self) -> list[str]:  # noqa: N802
        """Return the names of all its other attributes, which hold the state of the episode."""
        return [name for name in vars(self) if name not in self.FIXED_ATTRIBUTES]
