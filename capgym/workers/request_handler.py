"""This module answers requests inside a worker process, several at a time, each on a thread of its own.

The job is the run as a worker gets it: its tasks, agent, options and files. Primitives are the functions that the
agent's code may call, and add-ons (or `aids`) are its helpers, such as vision models. A journal holds the turns that an
episode has played, so that it can go on in any worker after a fault of the infrastructure.

Data files are those that the user's code reads by itself, such as meshes. The worker sends their digests with each
update on an episode, so that the run can refuse to mix episodes from before and after one of them changed.
"""

import dataclasses
import hashlib
import pickle
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache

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
from capgym.runs.recorder import AgentView, Recorder
from capgym.sandbox.launcher import shared_launcher
from capgym.tasks.catalogue import BUILT_IN
from capgym.tasks.loader import load_task, split_source
from capgym.tasks.task import DataTask
from capgym.workers.data_files import DataFiles
from capgym.workers.file_spool import FileSpool
from capgym.workers.fingerprints import scene_fingerprint
from capgym.workers.job import AgentSource, Job, agent_from
from capgym.workers.requests import DescribeSetup, Film, Play, Played, Request, Update, UpdateListener, Verify

DETERMINISTIC_AGENTS = ("expert", "program")
"""These kinds of agent play an episode the same way each time, and so need no journal unless they have add-ons."""


class _EpisodeSlot:
    """This holds what one episode in flight needs to itself: a copy of the agent and the add-ons, and its envs.

    It is reused by later episodes, which so keep its compiled scenes and its connection to the model.
    """

    def __init__(self, job: Job) -> None:
        agent, self.addons = pickle.loads(job.pickled_policy)
        self._agent_source: AgentSource = FileAgent(job.local_path(agent)) if isinstance(agent, str) else agent
        self.envs: dict[tuple[str, str], CodeEnv] = {}
        """These are the envs that have been made, by task and renderer."""

    def agent(self, env: CodeEnv) -> UserAgent:
        return agent_from(self._agent_source, env)


class RequestHandler:
    """This loads a job's tasks and primitives once, and then answers any number of requests about that job."""

    def __init__(self, job: Job) -> None:
        job.check_files()
        self._job = job
        self._tasks = {task_id: load_task(job.local_path(source)) for task_id, source in job.tasks.items()}
        self._primitives = load_primitives(job.local_path(source) for source in job.primitives)
        self._free_slots: list[_EpisodeSlot] = []
        self._lock = threading.Lock()
        """This lets one thread at a time take or make a slot, and make its env."""
        self._cached_setup = cache(self._setup)
        self._data_files = DataFiles(job)

    def answer(self, request: Request, listener: UpdateListener) -> object:
        """Return the answer that the request's class describes. `listener` gets an episode's updates on the way."""
        if isinstance(request, DescribeSetup):
            return self._cached_setup(request.renderer)
        if isinstance(request, Verify):
            return self._verify(request)
        if isinstance(request, Film):
            return self._film(request)
        own_setup = self._cached_setup(request.setup.renderer)
        differences = own_setup.differences(request.setup, "{} is {} there, and {} in the run")
        if differences:
            raise InputError(f"A worker cannot match the run: {'; '.join(differences)}.")
        return self._play(request, listener)

    def _setup(self, preferred_renderer: str | None) -> Setup:
        """Return the setup with which this worker plays."""
        job = self._job
        renderer = self._choose_renderer(preferred_renderer)
        first_task = next(iter(job.tasks))
        with self._borrow_env(first_task, renderer) as (env, slot):
            return Setup(
                agent=slot.agent(env).describe(),
                options=dataclasses.asdict(job.options),
                aids=slot.addons.settings(),
                renderer=renderer,
                confinement="none" if job.options.unconfined else shared_launcher().confinement().mode,
                versions=dict(provenance.versions()),
                files=job.file_digests,
            )

    def _choose_renderer(self, preferred: str | None) -> str:
        """Return the renderer that the options name, or else the preferred one if it works here, or else the best."""
        if self._job.options.renderer != "auto":
            return choose_renderer(self._job.options.renderer)
        try:
            return choose_renderer(preferred or "auto")
        except RendererError:
            return choose_renderer("auto")

    def _verify(self, request: Verify) -> list[str]:
        """Say which data files have changed, and for each task the first seed whose scene has changed."""
        changes = self._data_files.changes(request.data_files)
        changed_tasks = set()
        for (task, seed), digest in request.scenes.items():
            if task in changed_tasks:
                continue
            with self._borrow_env(task, request.renderer) as (env, _):
                env.reset(seed=seed)
                if self._scene_digest(env) != digest:
                    changed_tasks.add(task)
                    changes.append(f"seed {seed} of {task} now gives other objects, or another instruction or goal")
        return changes

    def _film(self, request: Film) -> bytes:
        episode = request.episode
        with self._borrow_env(episode.task, episode.renderer) as (env, _):
            env.reset(seed=episode.seed)
            # Smoothing the edges would take three times as long.
            return draw_video(episode, request.motion, env.world, smooth=False)

    def _play(self, request: Play, listener: UpdateListener) -> Played:
        """Play an episode, from its journal if it has one. A fault in it is not raised, but named in its record."""
        problem = None
        with self._borrow_env(request.task, request.setup.renderer) as (env, slot), closing(FileSpool()) as spool:
            agent = slot.agent(env)
            recorder = Recorder(env, agent.describe(), request.seed, spool.add, is_rollout=request.is_rollout)
            episode = recorder.episode
            is_deterministic = episode.agent.kind in DETERMINISTIC_AGENTS and not episode.aids
            keeps_journal = request.journal is not None and not is_deterministic

            def send_journal(event: Event) -> None:
                if isinstance(event, TurnBegan | TurnEnded):
                    listener(Update(recorder.journal, self._data_files.new_digests()))

            if keeps_journal:
                recorder.listeners.append(send_journal)
            try:
                with recorder:
                    # No variable here keeps the first pictures, which would stay in memory for the whole episode.
                    play_to_end(recorder, agent, self._begin(recorder, env, request), retries=request.retries)
            except InputError as error:
                # The run must hear of bad input, which may spoil every episode. It goes as a class that unpickles.
                problem = portable(error)
            except (Exception, SystemExit):
                # The recorder has named it in the record.
                pass
            files = spool.read()
        self._restore_original_paths(episode)
        # `state` is the digest of the simulator at the start, which an episode that never began lacks.
        can_go_on = keeps_journal and episode.fault and episode.state
        update = Update(recorder.journal if can_go_on else None, self._data_files.new_digests())
        return Played(episode, files, problem, update)

    def _begin(self, recorder: Recorder, env: CodeEnv, request: Play) -> AgentView:
        """Begin the episode, give the recorder the journal to go on from, and return what the agent sees first."""
        view = recorder.begin()
        recorder.episode.scene_digest = self._scene_digest(env)
        recorder.journal = _usable_journal(request, recorder.episode.scene_digest)
        return view

    def _scene_digest(self, env: CodeEnv) -> str:
        """Return a digest of the scene that the task has built, by which a resumed run tells whether it has changed.

        It is "" for a built-in task or a `DataTask`, unless the arm is the user's own. The run already checks the
        digests of capgym's source and of the files that define a `DataTask`.
        """
        world = env.world
        # The job has made an arm's file absolute, and a built-in arm has only a name.
        has_users_arm = self._job.options.arm.startswith("/")
        # Such a task, as in LIBERO, is defined by files and not by code. Its own digest of those files does not cover
        # the rig, which is the arms and cameras.
        if isinstance(world.task, DataTask):
            return scene_fingerprint(world.scene.rig) if has_users_arm else ""
        if env.task.id in BUILT_IN and not has_users_arm:
            return ""
        # The scene's random generator is left out, since it is no part of what was built.
        contents = {name: value for name, value in vars(world.scene).items() if name != "_rng"}
        return scene_fingerprint([contents, world.instruction, world.goal, world.task.solution])

    def _restore_original_paths(self, episode: Episode) -> None:
        """Make a record name the user's own files, and not this worker's copies of them."""
        job = self._job
        source = job.tasks[episode.task]
        episode.task_source = source if isinstance(source, str) else None
        episode.options = dataclasses.asdict(job.options)
        episode.primitive_files = [primitive for primitive in job.primitives if isinstance(primitive, str)]
        paths = list(episode.primitive_files)
        task_file, _ = split_source(episode.task_source or "")
        if task_file:
            paths.insert(0, str(task_file))
        episode.source_files = [SourceFile(path, hashlib.sha256(job.files[path]).hexdigest()) for path in paths]

    @contextmanager
    def _borrow_env(self, task: str, renderer: str) -> Iterator[tuple[CodeEnv, _EpisodeSlot]]:
        """Lend out a free slot with its env for the task. If an exception leaves the block, the slot is dropped."""
        job = self._job
        with self._lock:
            slot = self._free_slots.pop() if self._free_slots else _EpisodeSlot(job)
            if (task, renderer) not in slot.envs:
                options = dataclasses.replace(job.options, renderer=renderer, arm=job.local_path(job.options.arm))
                # The source may be this worker's copy of a file, so it is left out. `_restore_original_paths` puts the
                # user's own path into the record.
                loaded = dataclasses.replace(self._tasks[task], id=task, source=None)
                slot.envs[task, renderer] = CodeEnv(loaded, options, self._primitives, aids=slot.addons)
        with slot.envs[task, renderer] as env:
            yield env, slot
        self._free_slots.append(slot)


def _usable_journal(request: Play, scene_digest: str) -> Journal:
    """Return the request's journal, or a new one if that is of another scene, or of another model than the run's."""
    journal = request.journal or Journal()
    is_same_model = all(
        request.answered_by.get(asked, answered) == answered for asked, answered in journal.meter.answered_by.items()
    )
    if journal.scene_digest != scene_digest or not is_same_model:
        journal = Journal(scene_digest=scene_digest)
    # `answered_by` has the name under which a server answered for each model. Later answers must keep to the run's.
    journal.meter.expected = request.answered_by
    return journal
