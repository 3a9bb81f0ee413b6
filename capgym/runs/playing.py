"""Playing one episode, and keeping its record as it goes."""

import dataclasses
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from capgym.agents.agent import Action, Agent, TokenLimitError
from capgym.agents.meter import metered
from capgym.agents.own import OwnAgent
from capgym.env import BridgeEnv, CodeEnv
from capgym.errors import FaultError, InputError
from capgym.png import encode_png
from capgym.robots.pose import Array
from capgym.runs import calls, provenance
from capgym.runs.diagnosis import diagnose
from capgym.runs.episode import EPISODE_FILE, BridgedRobot, Episode, Turn, safe_name
from capgym.runs.moments import STATES_FILE, Moment, States, moment_of
from capgym.runs.motion import MOTION_FILE, Motion
from capgym.stored import to_json, write_atomically
from capgym.tasks.loading import split_source

MAX_NAME = 60
"""Of an instruction that stands for a task's id."""

Store = Callable[[str, bytes], None]
Watcher = Callable[[Episode, Action | Turn | None], None]
"""Called with None once the episode has begun, then with each turn's action and, after it has run, its record."""


def play(
    env: CodeEnv | BridgeEnv,
    agent: Agent,
    seed: int,
    folder: str | os.PathLike[str] | None = None,
    *,
    watch: Watcher | None = None,
) -> Episode:
    """Play one episode. With a `folder`, which must be new or empty, its whole record is stored there.

    A FaultError ends the episode and is named in `Episode.fault`. Any other exception is raised,
    once what was played so far has been stored.
    """
    if not isinstance(env, CodeEnv | BridgeEnv):
        raise InputError(f"An episode needs an env from capgym.make or capgym.connect; got {env!r:.80}.")
    store: Store | None = None
    if folder is not None:
        (path := Path(folder).expanduser()).mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise InputError(f"{folder} is not empty, and an episode's record needs a folder of its own.")

        def store(name: str, data: bytes) -> None:
            write_atomically(path / name, data)

    recording = Recording(env, agent, seed, store)
    try:
        with suppress(FaultError):
            recording.play(watch)
    finally:
        if store:
            # Last, so that a folder with this file holds a whole record.
            store(EPISODE_FILE, to_json(recording.episode))
    return recording.episode


class Recording:
    """It hands `store` every file of the record but the `episode` itself."""

    def __init__(self, env: CodeEnv | BridgeEnv, agent: Agent, seed: int, store: Store | None) -> None:
        self._env, self._agent, self._store = env, OwnAgent(agent), store
        self._moments: list[Moment] = []
        primitive_files = [
            Path(s).expanduser().resolve() for s in env.primitive_sources if isinstance(s, str | os.PathLike)
        ]
        subject = _subject(env)
        task_file = split_source(subject["task_source"] or "")[0]
        self.episode = Episode(
            **subject,
            seed=int(seed),
            options=dataclasses.asdict(env.options),
            agent=self._agent.describe(),
            aids=env.aids.settings(),
            own_primitives=[primitive.name for primitive in env.own_primitives],
            primitive_files=list(map(str, primitive_files)),
            source_files=[provenance.fingerprint(file) for file in [task_file, *primitive_files] if file],
            versions=dict(provenance.versions()),
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            prompt=env.prompt,
        )

    def play(self, watch: Watcher | None = None) -> None:
        """An exception is raised, once it has been noted as the episode's fault."""
        env, episode, began = self._env, self.episode, time.monotonic()
        try:
            with metered(episode.side_calls):
                self._play(watch or (lambda episode, event: None))
            if episode.success is False and isinstance(env, CodeEnv):
                episode.failure = diagnose(episode, env.world)
        except BaseException as error:
            episode.ending, episode.success, episode.success_at_rest = "fault", None, None
            episode.fault = f"{type(error).__name__}: {error}".rstrip(": ").encode(errors="replace").decode()
            raise
        finally:
            episode.wall_seconds = round(time.monotonic() - began, 3)
            if self._store and episode.state and isinstance(env, CodeEnv):
                self._store(MOTION_FILE, Motion.of(env.world).pack())
                self._store(STATES_FILE, msgspec.json.encode(States(moments=self._moments)))

    def _play(self, watch: Watcher) -> None:
        env, episode = self._env, self.episode
        observation, info = env.reset(seed=episode.seed)
        images = observation["images"]
        episode.instruction, episode.state = observation["text"], self._digest()
        episode.confinement, episode.images = env.confinement, self._store_images(0, images)
        self._note_state(info)
        episode.prompt = env.prompt
        self._agent.reset(env.prompt)
        watch(episode, None)

        terminated = truncated = is_spent = False
        while not (terminated or truncated):
            try:
                action = self._agent.act(observation["text"], images)
            except TokenLimitError:
                action, is_spent = None, True
            if action is None:
                break
            watch(episode, action)
            try:
                observation, _, terminated, truncated, info = env.step(action.code)
            except BaseException as error:
                unjudged = {"error": type(error).__name__, "success": None, "progress": info["progress"]}
                self._add_turn(action, "", {}, unjudged, None)
                raise
            images = observation["images"] | {f"shown-{n}": image for n, image in enumerate(info["shown"], 1)}
            self._add_turn(action, observation["text"], images, info, self._digest())
            self._note_state(info)
            watch(episode, episode.turns[-1])

        episode.success, episode.progress = info["success"], info["progress"]
        episode.success_at_rest = info["success_at_rest"]
        if truncated:
            cut = env.cut_short
            episode.ending = "turn_limit" if cut is None else "stopped" if cut.error == "Stopped" else "time_limit"
        else:
            episode.ending = "done" if terminated else "token_limit" if is_spent else "agent_stopped"

    def _note_state(self, info: Mapping[str, Any]) -> None:
        if self._store and isinstance(self._env, CodeEnv):
            self._moments.append(moment_of(self._env, info["success"], info["progress"]))

    def _digest(self) -> str | None:
        return self._env.world.digest() if isinstance(self._env, CodeEnv) else None

    def _add_turn(
        self,
        action: Action,
        output: str,
        images: Mapping[str, Array],
        info: Mapping[str, Any],
        state: str | None,
    ) -> None:
        env, number = self._env, len(self.episode.turns) + 1
        calls_file = f"turn-{number:02}-calls.gz" if self._store and env.last_calls else None
        if self._store and calls_file:
            self._store(calls_file, calls.pack_calls(env.last_calls))
        turn = Turn(
            reply=action.reply,
            reasoning=action.reasoning,
            problem=action.problem,
            usage=action.usage,
            reply_id=action.reply_id,
            injected=action.injected,
            candidates=list(action.candidates),
            code=action.code.encode(errors="replace").decode(),
            calls=list(map(calls.describe, env.last_calls)),
            calls_file=calls_file,
            output=output,
            error=info["error"],
            timed_out=env.last_timed_out,
            images=self._store_images(number, images),
            success=info["success"],
            progress=info["progress"],
            time=env.robot.time,
            state=state,
        )
        self.episode.turns.append(turn)

    def _store_images(self, turn: int, images: Mapping[str, Array]) -> dict[str, str]:
        if self._store is None:
            return {}
        files = {name: f"turn-{turn:02}-{number}-{safe_name(name)}.png" for number, name in enumerate(images)}
        for name, file in files.items():
            self._store(file, encode_png(images[name]))
        return files


def _subject(env: CodeEnv | BridgeEnv) -> dict[str, Any]:
    """The fields of a record that say what was played, and on what."""
    if isinstance(env, CodeEnv):
        task = env.task
        return {"task": task.id, "task_source": task.source, "task_digest": task.task.digest, "renderer": env.renderer}
    told = env.remote.description
    robot = BridgedRobot(told.driver, [mount.model.name for mount in told.rig.arms], told.simulated, told.versions)
    return {
        "task": " ".join(env.instruction.split())[:MAX_NAME],
        "task_source": None,
        "renderer": "none",
        "robot": robot,
    }
