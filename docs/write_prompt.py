"""Write prompt.md, the reference of the primitives, from the env's own prompt."""

from pathlib import Path
from unittest import mock

import capgym

PAGE = Path(__file__).with_name("prompt.md")


def page() -> str:
    # As it reads with every extra installed, whatever this machine has.
    with mock.patch("capgym.env.prompt.manual.find_spec"), capgym.make("capbench/stack", renderer="raycast") as env:
        return (
            "# The policy's prompt\n\nThis is `env.prompt` with the default options. `make format` generates it. With "
            "several arms, the motions, the gripper, `grasps`\nand `robot_state` also take `arm=0`, and `move_arms` "
            f"moves them all at once.\n\n````text\n{env.prompt}````\n"
        )


if __name__ == "__main__":
    PAGE.write_text(page())
