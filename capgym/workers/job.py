"""A run as its workers get it: the tasks, the agent, the options, and the user's files that these need."""

import ast
import hashlib
import inspect
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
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
from capgym.source_files import read_text
from capgym.tasks.catalogue import TASKS
from capgym.tasks.loader import TaskLike, load_task, split_source, tasks_of
from capgym.tasks.task import Task
from capgym.workers.fingerprints import fingerprint, is_ours, named_files, named_variables

AgentSource: TypeAlias = Agent | Callable[[CodeEnv], Agent]
MAX_SHIPPED_BYTES = 64 << 20
MAX_SHIPPED_FILES = 2000


@dataclass(frozen=True)
class Job:
    tasks: dict[str, str | Task]
    """By id: what `load_task` takes."""
    task_digests: dict[str, str]
    task_versions: dict[str, int]
    starts: dict[str, int | None]
    """How many each task has, if they are a fixed list."""
    options: Options
    primitives: tuple[PrimitiveSource, ...]
    players: bytes
    """The agent and the aids, pickled, so that each episode in flight can have a copy of its own."""
    files: dict[str, bytes]
    """By absolute path."""
    file_digests: dict[str, str]
    """Of those that are not a task's code, and of the user's objects, by a name that is the same wherever they lie."""
    sources: tuple[str, ...]
    """The files that were named as tasks, primitives, the agent or the arm."""
    folder: str
    """The working directory."""
    root: str = ""
    """On another machine, the folder under which those paths are laid out again."""

    def here(self, source: Any) -> Any:
        """A path, or "FILE:NAME", as this machine has it. Anything else is left as it is."""
        shipped = isinstance(source, str) and (source in self.files or source.rpartition(":")[0] in self.files)
        return self.root + source if shipped else source

    def unpacked(self, root: Path) -> "Job":
        (root / self.folder.lstrip("/")).mkdir(parents=True, exist_ok=True)
        for path, content in self.files.items():
            (copy := root / path.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        return replace(self, root=str(root))

    def check_files(self) -> None:
        for path, content in self.files.items():
            with suppress(OSError):
                if Path(self.here(path)).read_bytes() == content:
                    continue
            raise InputError(f"{path} has changed since the run began. Put it back, and run the same command.")


def make_job(
    tasks: Iterable[TaskLike],
    agent: AgentSource,
    env: EnvConfig,
    ship: Iterable[str | os.PathLike[str]],
) -> Job:
    options = env.options
    aids = env.addons
    if not _makes_agents(agent):
        UserAgent(agent)  # Refused here, before any worker starts.
    files: dict[str, bytes] = {}
    sources: dict[str, str | Task] = {}
    digests: dict[str, str] = {}
    versions: dict[str, int] = {}
    starts: dict[str, int | None] = {}
    task_files: list[Path] = []
    for loaded in (load_task(task) for name in tasks for task in tasks_of(name)):
        source = loaded.source or loaded.task
        twin = next((other for other in sources if safe_name(other).lower() == safe_name(loaded.id).lower()), None)
        if twin is not None and sources[twin] != source:
            raise InputError(f'Two tasks would share the name "{loaded.id}". Rename the file or class of one.')
        sources[loaded.id], starts[loaded.id] = source, loaded.task.starts
        versions[loaded.id] = loaded.task.version
        if file := split_source(loaded.source or "")[0]:
            task_files.append(file)
            own = _take(files, [file, *_imported_beside(file)] if file.suffix.lower() == ".py" else [file])
        else:
            own = "" if loaded.id in TASKS else fingerprint(loaded.task)
        digests[loaded.id] = own + loaded.task.digest
    if not sources:
        raise InputError("Give at least one suite or task.")

    primitives = tuple(str(_absolute(each)) if isinstance(each, str | os.PathLike) else each for each in env.primitives)
    load_primitives(primitives)
    others: dict[Path, Iterable[Path]]
    others = {Path(each): [Path(each), *_imported_beside(Path(each))] for each in primitives if isinstance(each, str)}
    others |= {path: _under(path) for path in map(_absolute, ship)}
    if isinstance(agent, FileAgent):
        others[agent.file] = [agent.file, *_imported_beside(agent.file)]
    arm_file, colon, hand = options.arm.rpartition(":")
    if colon:
        options = replace(options, arm=f"{(path := _absolute(arm_file))}:{hand}")
        others.setdefault(path, [path])
    elif options.arm.lower().endswith(".toml"):
        from capgym.hardware.calibration.stored import calibration_path

        options = replace(options, arm=str(path := _absolute(options.arm)))
        others.setdefault(path, [path, *filter(Path.exists, [calibration_path(path)])])
    named: dict[str, str] = {}
    for path, paths in others.items():
        named[path.name] = f"{named.get(path.name, '')} {_take(files, paths)}".strip()
    # A worker loads an agent's file from its own copy.
    players = pickled((f"{agent.file}:{agent.name}" if isinstance(agent, FileAgent) else agent, aids))
    named |= _object_digests(agent, aids, primitives)
    named_files = tuple(str(path) for path in (*task_files, *others) if path.is_file())
    return Job(
        sources, digests, versions, starts, options, primitives, players, files, named, named_files, str(Path.cwd())
    )


def _object_digests(agent: AgentSource, aids: Addons, primitives: Iterable[PrimitiveSource]) -> dict[str, str]:
    """Digests of the user's own objects. What they say of themselves may leave out their arguments and their code."""
    players = {"agent": agent, **vars(aids)}
    digests = {
        f"the {role}'s code and arguments": fingerprint(player)
        for role, player in players.items()
        if player is not None and not is_ours(player)
    }
    return digests | {each.name: fingerprint(each.function) for each in primitives if isinstance(each, Primitive)}


def agent_from(source: AgentSource, env: CodeEnv) -> Agent:
    if not _makes_agents(source):
        return UserAgent(source)
    make = cast("Callable[..., Agent]", source)
    try:
        inspect.signature(make).bind()
    except TypeError:
        return UserAgent(make(env), has_env=True)
    return UserAgent(make())


def _makes_agents(source: object) -> bool:
    return isinstance(source, type) or (callable(source) and not hasattr(source, "act"))


def pickled(value: object) -> bytes:
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise InputError(
            f"The tasks, agent and primitives must be picklable, to reach the workers: {error}."
        ) from error


def _absolute(path: str | os.PathLike[str]) -> Path:
    return Path(path).expanduser().resolve()


def _under(path: Path) -> Iterable[Path]:
    if not path.is_dir():
        return [path]
    visible = (
        each
        for each in path.rglob("*")
        if not any(p.startswith((".", "__pycache__")) for p in each.relative_to(path).parts)
    )
    return filter(Path.is_file, visible)


def _take(files: dict[str, bytes], paths: Iterable[Path]) -> str:
    """Read them into `files`, and return one digest for them all."""
    room, digests = MAX_SHIPPED_BYTES - sum(map(len, files.values())), set()
    for path in paths:
        if str(path) not in files:
            try:
                with path.open("rb") as file:
                    files[str(path)] = file.read(room + 1)
            except OSError as error:
                raise InputError(f"Cannot read {path}: {error.strerror}.") from error
            if (room := room - len(files[str(path)])) < 0 or len(files) > MAX_SHIPPED_FILES:
                raise InputError(
                    f"{path}: a run may ship {MAX_SHIPPED_FILES} files, of {MAX_SHIPPED_BYTES >> 20} MiB in all."
                )
        digests.add(hashlib.sha256(files[str(path)] + _named_by(path, files[str(path)])).hexdigest())
    return (min(digests) if len(digests) == 1 else hashlib.sha256("".join(sorted(digests)).encode()).hexdigest())[:16]


def _named_by(path: Path, content: bytes) -> bytes:
    """The environment variables and the weights that a Python file names, by their values and digests."""
    if path.suffix.lower() != ".py":
        return b""
    quoted = re.findall(r"""(?<=["'])[^"'\n]+(?=["'])""", content.decode(errors="replace"))
    variables = named_variables(quoted) if re.search(rb"environ|getenv", content) else []
    return b"".join([*(ascii(variable).encode() for variable in variables), *named_files(quoted, path.parent)])


def _imported_beside(file: Path) -> list[Path]:
    """The modules of the file's own folder that it imports, or that those do. Of a package, all."""
    found = [file]
    for each in found:
        with suppress(SyntaxError, ValueError, RecursionError):
            for node in ast.walk(ast.parse(read_text(each, "module"))):
                names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
                names += [node.module or ""] if isinstance(node, ast.ImportFrom) and not node.level else []
                for top in {name.partition(".")[0] for name in names} - {"capgym"}:
                    modules = [file.parent / f"{top}.py", *sorted((file.parent / top).rglob("*.py"))]
                    found += [module for module in modules if module.is_file() and module not in found]
    return found[1:]
