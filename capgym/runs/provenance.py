"""This module notes what an episode depends on: its task, options and files, the software's versions and the CPU.

An episode is played either in a simulated task (`CodeEnv`), or as a trial on a robot that is reached over the network
(`BridgeEnv`). Primitives are the functions that the agent's code may call, and a user can add more from files.
"""

import dataclasses
import hashlib
import os
import platform
import sysconfig
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path

import cv2

import capgym
from capgym.env import BridgeEnv, CodeEnv
from capgym.errors import InputError
from capgym.records.agent import AgentInfo
from capgym.records.episode import RIG_VERSION, BridgedRobot, Episode, SourceFile
from capgym.records.setup import SOURCE_DIGEST
from capgym.tasks.loader import split_source

MAX_TRIAL_NAME_LENGTH = 60
"""A trial on a robot has no task id, so this many characters of its instruction stand for one."""
_PACKAGE = Path(capgym.__file__).resolve().parent
_OUTER_FOLDERS = ("robots", "primitives", "tasks", "hardware")
"""In a checkout these folders lie beside the package, and in an installation they lie inside it."""
_PACKAGE_MARKERS = ("/site-packages/", "/dist-packages/", ".dist-info/", ".egg-info/")
"""The path of every file of an installed package holds one of these."""


def check_env(env: object) -> None:
    """Raise an InputError for anything but one of our own envs, such as one inside a Gymnasium wrapper."""
    if not isinstance(env, CodeEnv | BridgeEnv):
        raise InputError(f"An episode needs an env from capgym.make or capgym.connect; got {env!r:.80}.")


def blank_record(env: CodeEnv | BridgeEnv, agent: AgentInfo, seed: int) -> Episode:
    """Return the record of an episode that is about to begin, which says what is played, by whom and on what."""
    check_env(env)
    primitive_files = [
        Path(source).expanduser().resolve() for source in env.primitive_sources if isinstance(source, str | os.PathLike)
    ]
    # The task and the renderer are filled in below. A trial on a robot keeps the renderer "none".
    episode = Episode(
        task="",
        task_source=None,
        seed=int(seed),
        options=dataclasses.asdict(env.options),
        agent=agent,
        aids=env.addons.settings(),
        own_primitives=[primitive.name for primitive in env.own_primitives],
        primitive_files=[str(file) for file in primitive_files],
        source_files=[source_file(file) for file in primitive_files],
        versions=dict(versions()),
        renderer="none",
        started=datetime.now(UTC).isoformat(timespec="milliseconds"),
        prompt=env.prompt,
        rig_version=RIG_VERSION,
    )
    if isinstance(env, CodeEnv):
        _add_task(episode, env)
    else:
        _add_robot(episode, env)
    return episode


def _add_task(episode: Episode, env: CodeEnv) -> None:
    """Fill in the fields that say which simulated task is played."""
    loaded = env.task
    episode.task = loaded.id
    episode.task_source = loaded.source
    episode.task_digest = loaded.task.digest
    episode.task_version = loaded.task.version
    episode.renderer = env.renderer
    # The source is a built-in task's id, which has no file, or else the user's "FILE" or "FILE:CLASS".
    task_file, _ = split_source(loaded.source or "")
    if task_file:
        episode.source_files.insert(0, source_file(task_file))


def _add_robot(episode: Episode, env: BridgeEnv) -> None:
    """Fill in the fields that say which robot a trial is played on, and what it is asked to do."""
    description = env.remote.description
    arms = [mount.model.name for mount in description.rig.arms]
    episode.task = " ".join(env.instruction.split())[:MAX_TRIAL_NAME_LENGTH]
    episode.robot = BridgedRobot(description.driver, arms, description.simulated, description.versions)


@cache
def versions() -> dict[str, str]:
    """Return the versions of capgym, Python and the main libraries, with the kind of machine."""
    packages = {name: metadata.version(name) for name in ("mujoco", "numpy", "scipy", "gymnasium")}
    return {
        "capgym": capgym.__version__,
        SOURCE_DIGEST: _source_digest(),
        "python": platform.python_version(),
        **packages,
        "opencv": cv2.__version__,
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": _cpu_name(),
    }


def source_file(path: Path) -> SourceFile:
    """Return a file's path with the digest of what it holds now."""
    with path.open("rb") as file:
        return SourceFile(str(path), hashlib.file_digest(file, "sha256").hexdigest())


def is_installed(file: str) -> bool:
    """Return whether a file belongs to Python, to an installed package or to capgym, and not to the user's own work."""
    if any(marker in file for marker in _PACKAGE_MARKERS):
        return True
    return file.startswith(("<frozen ", *_installed_folders()))


@cache
def _installed_folders() -> tuple[str, ...]:
    """Return the folders of the standard library and of capgym, each with a closing slash."""
    folders = [sysconfig.get_path("stdlib"), Path(capgym.__file__).parent, *_source_folders().values()]
    return tuple(f"{folder}/" for folder in folders)


def _source_folders() -> dict[str, Path]:
    """Return the folders that hold capgym's modules, each under the path that it has within an installed package."""
    folders = {"": _PACKAGE}
    is_checkout = not (_PACKAGE / _OUTER_FOLDERS[0]).is_dir()
    if is_checkout:
        folders |= {name: _PACKAGE.parent / name for name in _OUTER_FOLDERS}
    return folders


def _source_digest() -> str:
    """Return a digest of capgym's code, which is the same for a checkout and for a wheel that was made from it."""
    files_by_name = {}
    for prefix, folder in _source_folders().items():
        for file in (*folder.rglob("[!.]*.py"), *folder.rglob("[!.]*.jinja")):
            name = Path(prefix, file.relative_to(folder)).as_posix()
            files_by_name[name] = file
    digest = hashlib.sha256()
    for name in sorted(files_by_name):
        digest.update(name.encode() + b"\0" + files_by_name[name].read_bytes())
    return digest.hexdigest()[:16]


def _cpu_name() -> str:
    """Name the CPU as exactly as the system allows, since another model may round the physics differently."""
    try:
        first_processor = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    except OSError:
        first_processor = ""
    facts = {}
    for line in first_processor.splitlines():
        key, _, value = line.partition(":")
        facts[key.strip()] = value.strip()
    if "model name" in facts:
        return f"{facts['model name']} (family {facts.get('cpu family')}, model {facts.get('model')})"
    return platform.processor() or platform.machine()
