"""This module defines a job, which is a run as its workers get it: the tasks, the agent, the options and the files.

A worker is a process that plays episodes. Primitives are the functions that an agent's code may call, and a user can
add more. Add-ons are the agent's optional helpers: vision models, and a library of functions.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, cast

import cloudpickle

from capgym.agents.agent import Agent
from capgym.agents.user_agent import FileAgent, UserAgent
from capgym.env.addons import Addons
from capgym.env.code_env import CodeEnv
from capgym.env.config import EnvConfig
from capgym.env.options import Options
from capgym.env.toolbox import PrimitiveSource, load_primitives
from capgym.errors import InputError
from capgym.primitives import Primitive
from capgym.records.layout import safe_name
from capgym.tasks.catalogue import TASKS
from capgym.tasks.loader import LoadedTask, TaskLike, load_task, split_source, tasks_of
from capgym.tasks.task import Task
from capgym.workers.fingerprints import fingerprint, is_ours
from capgym.workers.shipped_files import ShippedFiles, files_under, with_local_imports

AgentSource: TypeAlias = Agent | Callable[[CodeEnv], Agent]
"""A user gives an agent, or a class or a function that makes one. That may take the episode's env as its argument."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """This is all that a worker needs in order to play any episode of a run, on this machine or on another.

    The digests and versions are saved with the run, so that a resumed run can tell whether its inputs have changed.

    Attributes:
        tasks: Each task's id, with what `load_task` takes to load it.
        task_digests: A digest of each task's data files, and of its code if it is not built in.
        task_versions: Each task's version.
        starts: The number of each task's initial states, or None if they are not a fixed list.
        options: The env's options, in which any path is absolute.
        primitives: The user's primitives, and the absolute paths of files of them.
        pickled_policy: The agent and the add-ons. They stay pickled, so that each episode in flight gets a copy.
        files: The contents of the user's files, by absolute path.
        file_digests: One digest for each file or folder that the user named, other than a task's, which also covers
            what is shipped with it, such as local imports. Its key is the path's last part, so that moving it changes
            nothing. The user's own agent, add-on and primitive objects each have a digest here too.
        sources: The paths of the files that were named as tasks, primitives, the agent or the arm, or to be shipped.
        working_directory: The directory from which the run was started.
        root: On another machine, the folder under which all those paths are laid out again. Otherwise it is empty.
    """

    tasks: dict[str, str | Task]
    task_digests: dict[str, str]
    task_versions: dict[str, int]
    starts: dict[str, int | None]
    options: Options
    primitives: tuple[PrimitiveSource, ...]
    pickled_policy: bytes
    files: dict[str, bytes]
    file_digests: dict[str, str]
    sources: tuple[str, ...]
    working_directory: str
    root: str = ""

    @property
    def copied_working_directory(self) -> str | None:
        """Return the copy of the working directory on another machine, or None on the run's own."""
        return self.root + self.working_directory if self.root else None

    def local_path(self, source: Any) -> Any:
        """Return the path of a shipped file, or its "FILE:NAME", as this machine has it. Anything else is unchanged."""
        if not isinstance(source, str):
            return source
        file, _, _ = source.rpartition(":")
        if source in self.files or file in self.files:
            return self.root + source
        return source

    def unpacked(self, root: Path) -> "Job":
        """Write the files under `root`, each at its whole original path, and return the job that uses those copies."""
        (root / self.working_directory.lstrip("/")).mkdir(parents=True, exist_ok=True)
        for path, content in self.files.items():
            copy = root / path.lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        return replace(self, root=str(root))

    def check_files(self) -> None:
        """Raise an InputError if one of the files on disk is no longer as it was when the job was made."""
        for path, content in self.files.items():
            try:
                is_unchanged = Path(self.local_path(path)).read_bytes() == content
            except OSError:
                is_unchanged = False
            if not is_unchanged:
                raise InputError(f"{path} has changed since the run began. Put it back, and run the same command.")


def make_job(
    tasks: Iterable[TaskLike], agent: AgentSource, env: EnvConfig, ship: Iterable[str | os.PathLike[str]]
) -> Job:
    """Load and check a run's tasks, agent and primitives, and gather their files, before any worker starts.

    `ship` names further files and folders that the user's code needs on another machine.
    """
    if not _makes_agents(agent):
        # This refuses an object that is no agent.
        UserAgent(agent)
    files = ShippedFiles()
    task_list = _TaskList()
    for name in tasks:
        for task in tasks_of(name):
            task_list.add(load_task(task), files)
    if not task_list.sources:
        raise InputError("Give at least one suite or task.")

    primitives = tuple(_with_absolute_path(source) for source in env.primitives)
    # This refuses a file with a mistake in it.
    load_primitives(primitives)
    options = replace(env.options, arm=_absolute_arm(env.options.arm))
    inputs = _input_files(primitives, ship, agent, options.arm)
    file_digests: dict[str, str] = {}
    for path, needed_files in inputs.items():
        # Two files of one name, from different folders, share an entry.
        file_digests[path.name] = f"{file_digests.get(path.name, '')} {files.add(needed_files)}".strip()

    # A worker loads an agent's file from its own copy, so only its name is sent.
    sent_agent = f"{agent.file}:{agent.name}" if isinstance(agent, FileAgent) else agent
    pickled_policy = pickled((sent_agent, env.addons))
    return Job(
        tasks=task_list.sources,
        task_digests=task_list.digests,
        task_versions=task_list.versions,
        starts=task_list.starts,
        options=options,
        primitives=primitives,
        pickled_policy=pickled_policy,
        files=files.contents,
        file_digests=file_digests | _object_digests(agent, env.addons, primitives),
        sources=tuple(str(path) for path in (*task_list.files, *inputs) if path.is_file()),
        working_directory=str(Path.cwd()),
    )


def agent_from(source: AgentSource, env: CodeEnv) -> UserAgent:
    """Return the agent for an episode in this env. A maker that needs an argument is given the env."""
    if not _makes_agents(source):
        return UserAgent(source)
    make = cast("Callable[..., Agent]", source)
    try:
        inspect.signature(make).bind()
    except TypeError:
        # With the env it could read the simulator's true state, which `has_env` has the episode's record say.
        return UserAgent(make(env), has_env=True)
    return UserAgent(make())


def pickled(value: object) -> bytes:
    """Pickle a value for the workers, with the code of any function or class that they could not import."""
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise InputError(
            f"The tasks, agent and primitives must be picklable, to reach the workers: {error}."
        ) from error


@dataclass
class _TaskList:
    """This gathers what a job holds about each task, by the task's id, and the files that tasks came from."""

    sources: dict[str, str | Task] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    versions: dict[str, int] = field(default_factory=dict)
    starts: dict[str, int | None] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)

    def add(self, loaded: LoadedTask, shipped: ShippedFiles) -> None:
        source = loaded.source or loaded.task
        # Each task has a folder of its own in the run, also on a file system that ignores letter case.
        folder_name = safe_name(loaded.id).lower()
        for other_id, other_source in self.sources.items():
            if safe_name(other_id).lower() == folder_name and other_source != source:
                raise InputError(f'Two tasks would share the name "{loaded.id}". Rename the file or class of one.')
        code_digest = ""
        file, _ = split_source(loaded.source or "")
        if file:
            self.files.append(file)
            code_digest = shipped.add(with_local_imports(file) if file.suffix.lower() == ".py" else [file])
        elif loaded.id not in TASKS:
            # This is neither a file nor one of capgym's own tasks, so the live object is digested.
            code_digest = fingerprint(loaded.task)
        self.sources[loaded.id] = source
        self.digests[loaded.id] = code_digest + loaded.task.digest
        self.versions[loaded.id] = loaded.task.version
        self.starts[loaded.id] = loaded.task.starts


def _input_files(
    primitives: Sequence[PrimitiveSource], ship: Iterable[str | os.PathLike[str]], agent: AgentSource, arm: str
) -> dict[Path, Iterable[Path]]:
    """Return each path that the user has named, other than a task's, with all the files that it stands for."""
    inputs: dict[Path, Iterable[Path]] = {}
    for source in primitives:
        if isinstance(source, str):
            inputs[Path(source)] = with_local_imports(Path(source))
    for path in map(_absolute, ship):
        inputs[path] = files_under(path)
    if isinstance(agent, FileAgent):
        inputs[agent.file] = with_local_imports(agent.file)
    # The option `arm` is a built-in name, "FILE:BODY" or "FILE:SITE" for a model's file, or the TOML file that
    # describes a real robot. That one may have its cameras' calibration beside it.
    if ":" in arm:
        model_file = Path(arm.rpartition(":")[0])
        inputs.setdefault(model_file, [model_file])
    elif arm.lower().endswith(".toml"):
        from capgym.hardware.calibration.stored import calibration_path

        robot_files = [Path(arm)]
        if calibration_path(Path(arm)).exists():
            robot_files.append(calibration_path(Path(arm)))
        inputs.setdefault(Path(arm), robot_files)
    return inputs


def _object_digests(agent: AgentSource, addons: Addons, primitives: Iterable[PrimitiveSource]) -> dict[str, str]:
    """Return digests of the user's own agent, add-on and primitive objects.

    A run also records what an agent's `describe` and an add-on's `settings` return, but that may omit their arguments
    and code, so it would not show every change.
    """
    digests = {}
    for role, value in {"agent": agent, **addons.by_role()}.items():
        if value is not None and not is_ours(value):
            digests[f"the {role}'s code and arguments"] = fingerprint(value)
    for primitive in primitives:
        if isinstance(primitive, Primitive):
            digests[primitive.name] = fingerprint(primitive.function)
    return digests


def _makes_agents(source: object) -> bool:
    """Return whether this is a class or a function that makes agents, and not an agent itself."""
    return isinstance(source, type) or (callable(source) and not hasattr(source, "act"))


def _absolute_arm(arm: str) -> str:
    """Return the option `arm`, with the path of any model's file or real robot's TOML file in it made absolute."""
    if ":" in arm:
        file, _, hand = arm.rpartition(":")
        return f"{_absolute(file)}:{hand}"
    if arm.lower().endswith(".toml"):
        return str(_absolute(arm))
    return arm


def _with_absolute_path(source: PrimitiveSource) -> PrimitiveSource:
    return str(_absolute(source)) if isinstance(source, str | os.PathLike) else source


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().resolve()
