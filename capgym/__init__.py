"""capgym is a code-as-policy robotics gym, in which a language model controls a robot by writing Python.

`make` gives the env of a simulated task, and `connect` that of a real robot. Importing this package loads neither the
simulator nor OpenGL.

In each turn of an episode the model, which is the policy, writes code that the env runs in a sandbox. That code senses
and moves the robot by calling functions that are named primitives.
"""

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
    from capgym.primitives import Grounder, ObjectDetector, Segmenter

__version__ = "0.1.0"
__all__ = ["__version__", "connect", "make"]

_ENTRY_POINT = "capgym:make"


def make(
    task: TaskLike,
    *,
    tier: str | None = None,
    primitives: "Iterable[PrimitiveSource]" = (),
    grounder: "Grounder | ObjectDetector | None" = None,
    segmenter: "Segmenter | None" = None,
    describer: "Describer | None" = None,
    skills: "SkillSource | None" = None,
    render_mode: str | None = None,
    **options: Any,
) -> "CodeEnv":
    """Make the env of a simulated task.

    Args:
        task: An id such as "capbench/stack", the path of a task's file, or a `Task`.
        tier: A named preset of the options, such as "M2". docs/env.md lists them.
        primitives: Primitives of your own to add, or the files that define them.
        grounder: A model that finds objects from words, for `locate` and the high-level primitives.
        segmenter: A model that outlines objects, for `segment` and `find_objects`.
        describer: A model that says what a turn has changed, for the option `changes`.
        skills: A library of functions for the policy, or the path of its file.
        render_mode: Gymnasium's render mode, which may be "rgb_array".
        **options: The fields of `capgym.env.Options`, which take precedence over the tier's.
    """
    from capgym.sandbox.launcher import shared_launcher

    # This starts first, so that the sandbox's imports run beside the simulator's.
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
    # Gymnasium keeps these in the env's spec, from which it can make the same env again.
    arguments = {
        "task": task,
        "tier": tier,
        "primitives": list(config.primitives),
        **config.addons.by_role(),
        **options,
    }
    env.spec = _spec(loaded.id if loaded.id in BUILT_IN else "capgym/custom", arguments)
    return env


def connect(
    address: str,
    instruction: str,
    *,
    keys: str | Path | None = None,
    tier: str | None = None,
    primitives: "Iterable[PrimitiveSource]" = (),
    grounder: "Grounder | ObjectDetector | None" = None,
    segmenter: "Segmenter | None" = None,
    describer: "Describer | None" = None,
    skills: "SkillSource | None" = None,
    render_mode: str | None = None,
    **options: Any,
) -> "BridgeEnv":
    """Make the env of the robot behind the bridge at `address`, in which the policy is to follow the `instruction`.

    The bridge is the server that `capgym bridge serve` runs beside the robot. `keys` is this client's folder of keys,
    if the bridge has any. The other arguments are as for `make`.
    """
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
    """Return the entry by which `gymnasium.make` calls our `make` with these arguments."""
    # With no wrappers, `gymnasium.make` returns the env itself, whose `prompt` a harness needs.
    return gymnasium.envs.registration.EnvSpec(
        name, _ENTRY_POINT, kwargs=arguments, order_enforce=False, disable_env_checker=True
    )


gymnasium.registry.update({name: _spec(name, {"task": name}) for name in BUILT_IN})
