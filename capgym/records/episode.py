"""This module defines the record of one episode, stored as `episode.json`. docs/records.md lists its fields.

In each turn the agent, or policy, writes a piece of Python, and the env runs it in a sandbox. That code drives the
robot by calling functions that are named primitives. A trial is an episode on a robot behind the bridge, which is its
network server, and the operator is the person beside that robot. A fault is a failure of capgym or its infrastructure,
and never of the policy.
"""

import os
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

import msgspec

from capgym.errors import InputError
from capgym.records.agent import AgentInfo, Candidate, SideCall, Usage
from capgym.records.layout import EPISODE_FILE, EPISODES_FOLDER
from capgym.stored import read_versioned

FORMAT = 2
"""This is the version of `episode.json`. Format 1 reads as it is, because the fields that it lacks have defaults."""
RIG_VERSION = 2
"""This is the version of the rules by which the option `arm` becomes a rig of arms, cameras and a table.

In version 1 some arms had other base frames, and a robot file's `limits.table` was ignored.
"""

Cause: TypeAlias = Literal["code_error", "perception", "reach", "grasp", "drop", "placement", "limit", "other"]
"""A failed episode is put down to one of these causes."""
Outcome: TypeAlias = Literal["success", "failure", "error", "unjudged"]
"""An "error" is the infrastructure's fault. A trial on a robot is "unjudged" if its operator gave no verdict."""
Ending: TypeAlias = Literal[
    "done",
    "turn_limit",
    "time_limit",
    "token_limit",
    "context_limit",
    "record_limit",
    "refused",
    "unstable",
    "agent_stopped",
    "stopped",
    "fault",
]
"""These are the reasons for which an episode ends, whether or not it has succeeded.

The policy called `done()`, or the agent gave no more code ("agent_stopped"). A limit was met, on turns, robot time,
tokens, the model's context or this record's size. The model's server "refused" the conversation by its moderation, the
physics became "unstable", the operator "stopped" the robot, or there was a "fault".
"""
CAUSES: tuple[Cause, ...] = get_args(Cause)


class SourceFile(msgspec.Struct):
    """This names a file of the user's that the episode used, Python or a LIBERO task's BDDL, with its digest."""

    path: str
    sha256: str


class Call(msgspec.Struct):
    """This describes one call of a primitive by the policy's code.

    The exact arguments and result are in the turn's `calls_file`, if the record had room for them.

    Attributes:
        name: The primitive's name.
        arguments: The arguments as short text.
        result: The result as short text, or the error that the call raised.
        time: The robot's clock when the call ended, in seconds since the start of the episode.
        checksum: The CRC-32 of the request, by which a replay recognises the same call. Format 1 has none.
        status: A motion's status, such as "reached". For another call it is "ok", "empty" if the result was an empty
            list, or "raised". It is None in a record that was stored without it.
        reason: A fixed word for why the call did not go as asked, such as "force_limit", if one is known.
    """

    name: str
    arguments: str
    result: str
    time: float
    checksum: int | None = None
    status: str | None = None
    reason: str | None = None


class Turn(msgspec.Struct, kw_only=True):
    """This records one turn: what the agent answered, what its code did, and how the task stood afterwards.

    Attributes:
        reply: The model's whole answer, from which the code was taken.
        reasoning: The model's reasoning before that answer.
        problem: Why the answer held no code, if it held none.
        usage: The tokens of the call that gave the answer.
        reply_id: The id that the model's server gave the answer.
        injected: The kind of mistake that was put into the code on purpose, when collecting training data.
        candidates: The proposals that the agent considered for this turn.
        code: The Python code that ran.
        calls: Its calls of primitives, in order.
        calls_file: The name of the file, in the episode's folder, with the exact bytes of those calls.
        output: The text that the agent was given after the turn.
        error: The name of the exception or limit that ended the code, if one did.
        timed_out: Whether a limit on CPU time or sleep cut the code short, at a point that depends on the machine.
        images: The name of each picture that the agent was given after the turn, with its file's name.
        success: Whether the task was done after the turn, by its own rule. It is None if nothing judged it.
        progress: How near the goal was, from 0 to 1.
        time: The robot's clock after the turn, in seconds since the start of the episode.
        state: A digest of the simulator's whole state after the turn. It is None after a fault, and on a real robot.
    """

    reply: str | None
    reasoning: str | None
    problem: str | None
    usage: Usage | None
    reply_id: str | None = None
    injected: str | None = None
    candidates: list[Candidate] = []
    code: str
    calls: list[Call]
    calls_file: str | None
    output: str
    error: str | None
    timed_out: bool
    images: dict[str, str]
    success: bool | None
    progress: float
    time: float
    state: str | None


class Failure(msgspec.Struct):
    """This says why a failed episode began to go wrong, and in which turn, counted from 1."""

    cause: Cause
    turn: int
    detail: str


class Attempt(msgspec.Struct):
    """This records a fault after which the episode was taken up again, and the tokens of any turns lost with it."""

    fault: str
    usage: Usage = Usage(0, 0)


class BridgedRobot(msgspec.Struct):
    """This describes a robot that was reached over the network bridge, as the bridge's server reported it.

    Attributes:
        driver: The name of the server's driver for the hardware.
        arms: The name of each arm's model.
        simulated: Whether the server only simulated the robot.
        versions: The versions of capgym and of the drivers' libraries on the server.
    """

    driver: str
    arms: list[str]
    simulated: bool
    versions: dict[str, str]

    def __str__(self) -> str:
        description = f"{' and '.join(self.arms)} on the driver {self.driver}"
        return f"simulated {description}" if self.simulated else description


class Episode(msgspec.Struct, kw_only=True):
    """This is the whole record of one episode, apart from the files that lie beside it.

    Attributes:
        task: The task's id. For a trial on a robot it is the start of the instruction.
        task_source: The id or "FILE:CLASS" from which the task can be loaded again, if there is one.
        task_digest: A digest of the data files that define the task, if it has any.
        task_version: The task's own version number. Scores on different versions are not compared.
        scene_digest: A digest of the objects, the instruction and the goal. A benchmark run sets it when the task or
            the arm is the user's own.
        seed: The seed of the scene. For a trial on a robot it is the trial's number.
        options: The env's options.
        robot: The robot, if the episode was played across the bridge. Only its operator can then judge it.
        aids: The settings of the env's add-ons. Those are vision models that point at objects (grounder), outline them
            (segmenter) or say what moved (describer), and a library of functions (skills).
        own_primitives: The names of the primitives that the user added.
        primitive_files: The paths of the files that defined them.
        source_files: Those files and the task's own, each with the digest of what it held.
        versions: The versions of capgym, Python and the libraries, and the kind of machine.
        confinement: How the sandbox confined the policy's code: "landlock+seccomp", "seccomp" or "none".
        started: The date and time of the start, in ISO 8601.
        prompt: The manual that the agent was given.
        images: The name of each picture of the start, with its file's name.
        state: A digest of the simulator's whole state at the start.
        side_calls: The calls of models other than those that gave the turns' replies.
        answered_by: For each model that was asked for, the name under which its server answered.
        retries: How many requests to a model were sent again after a transient failure.
        longest_reply_seconds: The longest time that a streamed reply took. One that passed the timeout was cut off.
        shortened: Whether text or pictures were left out of the conversation, because the server would not take them.
        success: The verdict. It is None if a fault left nothing to judge, or if nobody judged.
        success_at_rest: Whether the goal held at the end, with the scene at rest. It differs from `success` only in
            a suite that has an official rule of its own, as LIBERO counts the first moment that the goal holds.
        progress: How near the goal was at the end, from 0 to 1.
        fault: The error of capgym or its infrastructure that ended the episode, if one did.
        failure: Where a failed episode began to go wrong.
        attempts: The earlier faults after which the episode went on.
        rig_version: The `RIG_VERSION` that it was played with. A record that lacks the field is of version 1.
    """

    format: int = FORMAT
    task: str
    task_source: str | None
    task_digest: str = ""
    task_version: int = 1
    scene_digest: str = ""
    seed: int
    options: dict[str, Any]
    agent: AgentInfo
    robot: BridgedRobot | None = None
    aids: dict[str, dict[str, Any]] = {}
    own_primitives: list[str] = []
    primitive_files: list[str] = []
    source_files: list[SourceFile] = []
    versions: dict[str, str]
    renderer: str
    confinement: str | None = None
    started: str
    prompt: str
    instruction: str = ""
    images: dict[str, str] = {}
    state: str | None = None
    turns: list[Turn] = []
    side_calls: list[SideCall] = []
    answered_by: dict[str, str] = {}
    retries: int = 0
    longest_reply_seconds: float = 0.0
    shortened: bool = False
    ending: Ending = "fault"
    success: bool | None = None
    success_at_rest: bool | None = None
    progress: float = 0.0
    fault: str | None = None
    failure: Failure | None = None
    attempts: list[Attempt] = []
    wall_seconds: float = 0.0
    rig_version: int = 1

    @property
    def outcome(self) -> Outcome:
        """Return how the episode counts in a run's results."""
        if self.fault is not None:
            return "error"
        if self.success is None:
            return "unjudged"
        return "success" if self.success else "failure"

    @property
    def usages(self) -> list[Usage | None]:
        """Return the tokens of each call of a model, with None where its server reported none."""
        # A turn with neither usage nor a reply came from no model, as the scripted expert's do.
        of_replies = [turn.usage for turn in self.turns if turn.usage or turn.reply is not None]
        of_side_calls = [call.usage for call in self.side_calls]
        return of_replies + of_side_calls

    @property
    def usage(self) -> Usage:
        """Return the sum of all the tokens that were reported."""
        reported = [usage for usage in self.usages if usage]
        input_tokens = sum(usage.input_tokens for usage in reported)
        output_tokens = sum(usage.output_tokens for usage in reported)
        return Usage(input_tokens, output_tokens)


def load_episode(folder: str | os.PathLike[str]) -> Episode:
    """Read the record in one episode's folder."""
    folder = Path(folder).expanduser()
    if not (folder / EPISODE_FILE).exists():
        first_episode = min(folder.glob(f"{EPISODES_FOLDER}/*/*/"), default=None)
        if first_episode:
            raise InputError(f"{folder} is a whole run. Give one episode's folder, such as {first_episode}")
    return read_versioned(folder / EPISODE_FILE, Episode, FORMAT)
