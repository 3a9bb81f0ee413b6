"""A worker's side: answering requests, several at a time."""

import dataclasses
import hashlib
import pickle
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from capgym.agents.agent import Agent
from capgym.agents.user_agent import FileAgent, UserAgent
from capgym.env.code_env import CodeEnv
from capgym.env.toolbox import load_primitives
from capgym.errors import InputError, RendererError, portable
from capgym.records.episode import Episode, SourceFile
from capgym.records.setup import Setup
from capgym.report.video import draw_video
from capgym.robots.sim.renderers import choose_renderer
from capgym.runs import provenance
from capgym.runs.agent_loop import play_to_end
from capgym.runs.events import Event, TurnBegan, TurnEnded
from capgym.runs.journal import Journal
from capgym.runs.recorder import Recorder
from capgym.sandbox.launcher import shared_launcher
from capgym.tasks.catalogue import BUILT_IN
from capgym.tasks.loader import load_task, split_source
from capgym.tasks.task import DataTask
from capgym.workers.data_files import DataFiles
from capgym.workers.fingerprints import scene_fingerprint
from capgym.workers.job import AgentSource, Job, agent_from
from capgym.workers.requests import Describe, Film, Listener, Play, Played, Request, Update, Verify

REPEATING_AGENTS = ("expert", "program")
"""The kinds of agent that play an episode the same way each time, and so need no journal."""


class _Seat:
    """What one episode in flight needs to itself. It is kept for the next, with its connection to the model."""

    def __init__(self, job: Job) -> None:
        agent, self.addons = pickle.loads(job.players)
        self._agent: AgentSource = FileAgent(job.here(agent)) if isinstance(agent, str) else agent
        self.envs: dict[tuple[str, str], CodeEnv] = {}

    def agent(self, env: CodeEnv) -> Agent:
        return agent_from(self._agent, env)


class RequestHandler:
    def __init__(self, job: Job) -> None:
        job.check_files()
        self._job, self._lock = job, threading.Lock()
        self._tasks = {name: load_task(job.here(source)) for name, source in job.tasks.items()}
        self._primitives = load_primitives(map(job.here, job.primitives))
        self._seats: list[_Seat] = []
        self._describe = cache(self._setup)
        self._data_files = DataFiles(job)

    def answer(self, request: Request, listener: Listener) -> object:
        if isinstance(request, Describe):
            return self._describe(request.renderer)
        if isinstance(request, Verify):
            return self._changes(request)
        if isinstance(request, Film):
            with self._env(request.episode.task, request.episode.renderer) as (env, _):
                env.reset(seed=request.episode.seed)
                return draw_video(request.episode, request.motion, env.world, smooth=False)
        if differences := self._describe(request.setup.renderer).differences(
            request.setup, "{} is {} there, and {} in the run"
        ):
            raise InputError(f"A worker cannot match the run: {'; '.join(differences)}.")
        return self._play(request, listener)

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
                aids=seat.addons.settings(),
                renderer=renderer,
                confinement="none" if job.options.unconfined else shared_launcher().confinement()[0],
                versions=dict(provenance.versions()),
                files=job.file_digests,
            )

    def _changes(self, request: Verify) -> list[str]:
        changes = self._data_files.changes(request.data_files)
        changed_tasks = set()
        for (task, seed), digest in request.scenes.items():
            if task not in changed_tasks:
                with self._env(task, request.renderer) as (env, _):
                    env.reset(seed=seed)
                    if self._scene_digest(env) != digest:
                        changed_tasks.add(task)
                        changes.append(f"seed {seed} of {task} now gives other objects, or another instruction or goal")
        return changes

    def _scene_digest(self, env: CodeEnv) -> str:
        """A digest of what `build` has made, whatever it read. It is empty where capgym's own files decide all."""
        scene, arm = env.world.scene, self._job.options.arm
        is_from_data_files = isinstance(env.world.task, DataTask)
        is_ours = env.task.id in BUILT_IN or is_from_data_files
        if is_ours and not arm.startswith("/"):
            return ""
        if is_from_data_files:
            return scene_fingerprint(scene.rig)
        made = {name: value for name, value in vars(scene).items() if name != "_rng"}
        return scene_fingerprint([made, env.world.instruction, env.world.goal, env.world.task.solution])

    def _play(self, request: Play, listener: Listener) -> Played:
        files: dict[str, bytes] = {}
        problem = None
        with self._env(request.task, request.setup.renderer) as (env, seat):
            agent = UserAgent(seat.agent(env))
            recorder = Recorder(env, agent.describe(), request.seed, files.__setitem__)
            episode = recorder.episode
            repeats = episode.agent.kind in REPEATING_AGENTS and not episode.aids
            keeps_journal = request.journal is not None and not repeats

            def send_journal(event: Event) -> None:
                if isinstance(event, TurnBegan | TurnEnded):
                    listener(Update(recorder.journal, self._data_files.news()))

            if keeps_journal:
                recorder.listeners.append(send_journal)
            try:
                with recorder:
                    view = recorder.begin()
                    episode.scene_digest = self._scene_digest(env)
                    recorder.journal = _journal_for(request, episode.scene_digest)
                    play_to_end(recorder, agent, view, retries=request.retries)
            except InputError as error:
                problem = portable(error)
            except (Exception, SystemExit):
                # The record names it.
                pass
        self._name_the_originals(episode)
        is_unfinished = keeps_journal and episode.fault and episode.state
        update = Update(recorder.journal if is_unfinished else None, self._data_files.news())
        return Played(episode, files, problem, update)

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
                seat.envs[task, renderer] = CodeEnv(loaded, options, self._primitives, aids=seat.addons)
        with seat.envs[task, renderer] as env:
            yield env, seat
        self._seats.append(seat)


def _journal_for(request: Play, scene_digest: str) -> Journal:
    """The journal to go on from. One of another scene, or of another model than the run's, is not this episode's."""
    journal, expected = request.journal or Journal(), request.answered_by
    is_same_model = all(expected.get(asked, name) == name for asked, name in journal.meter.answered_by.items())
    if journal.scene_digest != scene_digest or not is_same_model:
        journal = Journal(scene_digest=scene_digest)
    journal.meter.expected = expected
    return journal
