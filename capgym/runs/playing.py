"""Playing one episode, and keeping its record as it goes."""

import dataclasses
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from capgym.agents.agent import Action, Agent
from capgym.env.code_env import CodeEnv
from capgym.errors import FaultError
from capgym.png import encode_png
from capgym.robots.pose import Array
from capgym.runs import calls, provenance
from capgym.runs.diagnosis import diagnose
from capgym.runs.episode import EPISODE_FILE, Episode, Turn, safe_name, to_json, write_atomically
from capgym.runs.motion import MOTION_FILE, Motion
from capgym.tasks.loading import split_source

Store = Callable[[str, bytes], None]
Watcher = Callable[[Episode, Action | Turn | None], None]
"""Called with None once the episode has begun, then with each turn's action and, after it has run, its record."""


def play(
    env: CodeEnv,
    agent: Agent,
    seed: int,
    folder: str | os.PathLike[str] | None = None,
    watch: Watcher | None = None,
) -> Episode:
    """Play one episode. With a `folder`, which must be new or empty, its whole record is stored there.

    A FaultError ends the episode and is named in `Episode.fault`. Any other exception is raised,
    once what was played so far has been stored.
    """
    store: Store | None = None
    if folder is not None:
        (path := Path(folder)).mkdir(parents=True, exist_ok=True)
        if any(path.iterdir()):
            raise FileExistsError(f"{folder} is not empty, and an episode's record needs a folder of its own.")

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

    def __init__(self, env: CodeEnv, agent: Agent, seed: int, store: Store | None) -> None:
        self._env, self._agent, self._store = env, agent, store
        primitive_files = [
            Path(s).expanduser().resolve() for s in env.primitive_sources if isinstance(s, str | os.PathLike)
        ]
        task_file = split_source(env.task.source or "")[0]
        self.episode = Episode(
            task=env.task.id,
            task_source=env.task.source,
            task_digest=env.task.task.digest,
            seed=int(seed),
            options=dataclasses.asdict(env.options),
            agent=agent.describe(),
            grounder=env.grounder.settings() if env.grounder else None,
            own_primitives=[primitive.name for primitive in env.own_primitives],
            primitive_files=list(map(str, primitive_files)),
            source_files=[provenance.fingerprint(file) for file in [task_file, *primitive_files] if file],
            versions=dict(provenance.versions()),
            renderer=env.renderer,
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            prompt=env.prompt,
        )

    def play(self, watch: Watcher | None = None) -> None:
        """An exception is raised, once it has been noted as the episode's fault."""
        episode, began = self.episode, time.monotonic()
        try:
            self._play(watch or (lambda episode, event: None))
            if episode.success is False:
                episode.failure = diagnose(episode, self._env.world)
        except BaseException as error:
            episode.ending, episode.success, episode.success_at_rest = "fault", None, None
            episode.fault = f"{type(error).__name__}: {error}".rstrip(": ").encode(errors="replace").decode()
            raise
        finally:
            episode.wall_seconds = round(time.monotonic() - began, 3)
            if self._store and episode.state:
                self._store(MOTION_FILE, Motion.of(self._env.world).pack())

    def _play(self, watch: Watcher) -> None:
        env, episode = self._env, self.episode
        observation, info = env.reset(seed=episode.seed)
        images = observation["images"]
        episode.instruction, episode.state = observation["text"], env.world.digest()
        episode.confinement, episode.images = env.confinement, self._store_images(0, images)
        self._agent.reset(env.prompt)
        watch(episode, None)

        terminated = truncated = False
        while not (terminated or truncated) and (action := self._agent.act(observation["text"], images)):
            watch(episode, action)
            try:
                observation, _, terminated, truncated, info = env.step(action.code)
            except BaseException as error:
                unjudged = {"error": type(error).__name__, "success": None, "progress": info["progress"]}
                self._add_turn(action, "", {}, unjudged, None)
                raise
            images = observation["images"] | {f"shown-{n}": image for n, image in enumerate(info["shown"], 1)}
            self._add_turn(action, observation["text"], images, info, env.world.digest())
            watch(episode, episode.turns[-1])

        episode.success, episode.progress = info["success"], info["progress"]
        episode.success_at_rest = info["success_at_rest"]
        if truncated:
            episode.ending = "time_limit" if env.world.physics.out_of_time else "turn_limit"
        else:
            episode.ending = "done" if terminated else "agent_stopped"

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
            code=action.code.encode(errors="replace").decode(),
            calls=list(map(calls.describe, env.last_calls)),
            calls_file=calls_file,
            output=output,
            error=info["error"],
            timed_out=env.last_timed_out,
            images=self._store_images(number, images),
            success=info["success"],
            progress=info["progress"],
            time=env.world.robot.time,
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
