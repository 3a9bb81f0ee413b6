"""A code-as-policy robotics gym. Importing it loads neither the simulator nor OpenGL."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

# In a checkout, robots/, primitives/, tasks/ and hardware/ lie beside this package and not inside it.
_checkout = Path(__file__).resolve().parent.parent
if not (Path(__file__).parent / "robots").is_dir():
    __path__.append(str(_checkout))

import gymnasium  # noqa: E402

from capgym.tasks.catalogue import BUILT_IN  # noqa: E402
from capgym.tasks.loader import TaskLike  # noqa: E402

if TYPE_CHECKING:
    from capgym.env.addons import Describer
    from capgym.env.bridge_env import BridgeEnv
    from capgym.env.code_env import CodeEnv
    from capgym.env.skills import SkillSource
    from capgym.env.toolbox import PrimitiveSource
    from capgym.primitives.locators import Grounder
    from capgym.primitives.session import Segmenter

__version__ = "0.1.0"
__all__ = ["__version__", "connect", "make"]

_ENTRY_POINT = "capgym:make"


def make(
    task: TaskLike,
    *,
    tier: str | None = None,
    primitives: "Iterable[PrimitiveSource]" = (),
    grounder: "Grounder | None" = None,
    segmenter: "Segmenter | None" = None,
    describer: "Describer | None" = None,
    skills: "SkillSource | None" = None,
    render_mode: str | None = None,
    **options: Any,
) -> "CodeEnv":
    """An env for a task: an id such as "capbench/stack", a Python file, or a Task.

    `primitives` adds primitives of your own, or files that define them. `tier` is a preset of the
    `options`, which are the fields of `capgym.env.Options`. A `grounder` finds objects for the high-level set,
    a `segmenter` serves `segment`, and a `describer` the option `changes`. `skills` is a file of functions.
    """
    from capgym.sandbox.launcher import shared_launcher

    # Started first, so that the sandbox's imports run beside the simulator's.
    shared_launcher()
    from capgym.env.code_env import CodeEnv
    from capgym.env.config import EnvConfig
    from capgym.tasks.loader import load_task

    loaded = load_task(task)
    config = EnvConfig.of(
        tier=tier,
        primitives=primitives,
        grounder=grounder,
        segmenter=segmenter,
        describer=describer,
        skills=skills,
        **options,
    )
    env = CodeEnv(loaded, config.options, config.primitives, render_mode, config.addons)
    arguments = {"task": task, "tier": tier, "primitives": list(config.primitives), **vars(config.addons), **options}
    env.spec = _spec(loaded.id if loaded.id in BUILT_IN else "capgym/custom", arguments)
    return env


def connect(
    address: str,
    instruction: str,
    *,
    keys: str | Path | None = None,
    tier: str | None = None,
    primitives: "Iterable[PrimitiveSource]" = (),
    grounder: "Grounder | None" = None,
    segmenter: "Segmenter | None" = None,
    describer: "Describer | None" = None,
    skills: "SkillSource | None" = None,
    render_mode: str | None = None,
    **options: Any,
) -> "BridgeEnv":
    """An env for the robot behind a bridge. `keys` is this client's folder, and the rest is as for `make`."""
    from capgym.env.bridge_env import BridgeEnv
    from capgym.env.config import EnvConfig

    config = EnvConfig.of(
        tier=tier,
        primitives=primitives,
        grounder=grounder,
        segmenter=segmenter,
        describer=describer,
        skills=skills,
        **options,
    )
    return BridgeEnv(address, instruction, keys, config.options, config.primitives, render_mode, config.addons)


def _spec(name: str, arguments: dict[str, Any]) -> gymnasium.envs.registration.EnvSpec:
    # With no wrappers, `gymnasium.make` returns the env itself, whose `prompt` a harness needs.
    return gymnasium.envs.registration.EnvSpec(
        name, _ENTRY_POINT, kwargs=arguments, order_enforce=False, disable_env_checker=True
    )


gymnasium.registry.update({name: _spec(name, {"task": name}) for name in BUILT_IN})
