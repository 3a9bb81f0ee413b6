"""A worker's side: answering requests, several at a time."""

import dataclasses
import hashlib
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from capgym.agents.agent import Agent
from capgym.agents.own import FileAgent
from capgym.bench.job import AgentSource, Job, agent_from
from capgym.bench.requests import Describe, Film, Play, Played, Request
from capgym.env.code_env import CodeEnv
from capgym.env.toolbox import load_primitives
from capgym.errors import InputError, RendererError, portable
from capgym.robots.sim.rendering import choose_renderer
from capgym.runs import provenance
from capgym.runs.episode import Episode, SourceFile
from capgym.runs.playing import Recording
from capgym.runs.setup import Setup
from capgym.runs.video import draw_video
from capgym.sandbox.launcher import shared_launcher
from capgym.tasks.loading import load_task, split_source


class _Seat:
    """What one episode in flight needs to itself. It is kept for the next, with its connection to the model."""

    def __init__(self, job: Job) -> None:
        agent, self.aids = pickle.loads(job.players)
        self._agent: AgentSource = FileAgent(job.here(agent)) if isinstance(agent, str) else agent
        self.envs: dict[tuple[str, str], CodeEnv] = {}

    def agent(self, env: CodeEnv) -> Agent:
        return agent_from(self._agent, env)


class Server:
    def __init__(self, job: Job) -> None:
        job.check_files()
        self._job, self._lock = job, threading.Lock()
        self._tasks = {name: load_task(job.here(source)) for name, source in job.tasks.items()}
        self._primitives = load_primitives(map(job.here, job.primitives))
        self._seats: list[_Seat] = []
        self._describe = cache(self._setup)

    def answer(self, request: Request) -> object:
        if isinstance(request, Describe):
            return self._describe(request.renderer)
        if isinstance(request, Film):
            with self._env(request.episode.task, request.episode.renderer) as (env, _):
                env.reset(seed=request.episode.seed)
                return draw_video(request.episode, request.motion, env.world, smooth=False)
        if differences := self._describe(request.setup.renderer).differences(
            request.setup, "{} is {} there, and {} in the run"
        ):
            raise InputError(f"A worker cannot match the run: {'; '.join(differences)}.")
        return self._play(request)

    def _setup(self, renderer: str | None) -> Setup:
        job = self._job
        try:
            renderer = choose_renderer(
                renderer if renderer and job.options.renderer == "auto" else job.options.renderer
            )
        except RendererError:
            if job.options.renderer != "auto":
                raise
            renderer = choose_renderer("auto")
        with self._env(next(iter(job.tasks)), renderer) as (env, seat):
            return Setup(
                agent=seat.agent(env).describe(),
                options=dataclasses.asdict(job.options),
                aids=seat.aids.settings(),
                renderer=renderer,
                confinement="none" if job.options.unconfined else shared_launcher().confinement()[0],
                versions=dict(provenance.versions()),
                files=job.file_digests | {each.name: "" for each in job.primitives if hasattr(each, "function")},  # type: ignore[union-attr]
            )

    def _play(self, request: Play) -> Played:
        files: dict[str, bytes] = {}
        with self._env(request.task, request.setup.renderer) as (env, seat):
            recording, problem = Recording(env, seat.agent(env), request.seed, files.__setitem__), None
            try:
                recording.play()
            except InputError as error:
                problem = portable(error)
            except (Exception, SystemExit):
                # The record names it.
                pass
        self._name_the_originals(recording.episode)
        return Played(recording.episode, files, problem)

    def _name_the_originals(self, episode: Episode) -> None:
        """A record speaks of the user's own files, and not of this worker's copies."""
        job, source = self._job, self._job.tasks[episode.task]
        episode.task_source, episode.options = (
            source if isinstance(source, str) else None,
            dataclasses.asdict(job.options),
        )
        episode.primitive_files = [each for each in job.primitives if isinstance(each, str)]
        paths = [*map(str, filter(None, split_source(episode.task_source or "")[:1])), *episode.primitive_files]
        episode.source_files = [SourceFile(path, hashlib.sha256(job.files[path]).hexdigest()) for path in paths]

    @contextmanager
    def _env(self, task: str, renderer: str) -> Iterator[tuple[CodeEnv, _Seat]]:
        with self._lock:
            job, seat = self._job, self._seats.pop() if self._seats else _Seat(self._job)
            if (task, renderer) not in seat.envs:
                options = dataclasses.replace(job.options, renderer=renderer, arm=job.here(job.options.arm))
                loaded = dataclasses.replace(self._tasks[task], id=task, source=None)
                seat.envs[task, renderer] = CodeEnv(loaded, options, self._primitives, aids=seat.aids)
        with seat.envs[task, renderer] as env:
            yield env, seat
        self._seats.append(seat)
