"""This module runs reinforcement learning (RL) over episodes of many turns. It sets up the parts, and joins them.

A turn is one reply of the model, or policy, whose code the robot runs. This process holds the model. It trains it with
`TurnTrainer`, and serves it over HTTP with `PolicyServer`. A pool of worker processes simulates the episodes, whose
agents ask that server for each reply. The method is GRPO (group relative policy optimisation), with a critic that tells
from the simulator's true state which turns helped or hurt.
"""

import math
import os
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from capgym.agents import AgentInfo
from capgym.env import Options
from capgym.env.config import EnvConfig
from capgym.env.toolbox import PrimitiveSource
from capgym.errors import InputError
from capgym.records.splits import with_episodes
from capgym.source_files import as_list
from capgym.tasks.loader import TaskLike
from capgym.train.card import INTERFACE_OPTIONS, Card
from capgym.train.inference.chat_model import ChatModel
from capgym.train.inference.policy_server import PolicyServer
from capgym.train.inference.served_agent import ServedAgent
from capgym.train.trainers.configs import RlConfig
from capgym.train.trainers.grpo import METRIC_NAMES, TurnTrainer
from capgym.train.trainers.grpo_config import make_grpo_config
from capgym.train.trainers.online_critic import OnlineCritic
from capgym.train.trainers.rl_plan import RlPlan
from capgym.train.trainers.rollout_collector import RolloutCollector
from capgym.train.trainers.trainable_model import load_trainable_model
from capgym.train.trainers.training_run import TrainingRun, process_count
from capgym.workers.job import Job, pickled
from capgym.workers.pools import MAX_CONCURRENCY, PoolConfig, open_pool
from capgym.workers.requests import Pool


def train_rl(
    tasks: TaskLike | Iterable[TaskLike],
    seeds: Iterable[int],
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    steps: int = 100,
    scenes: int = 8,
    group: int = 4,
    outcome_weight: float = 0.5,
    critic: str | os.PathLike[str] | None = None,
    lora: int = 16,
    learning_rate: float | None = None,
    temperature: float = 1.0,
    max_tokens: int = 512,
    micro_batch: int = 1,
    save_every: int = 5,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    host: str = "127.0.0.1",
    vllm: str | None = None,
    tier: str | None = None,
    primitives: Iterable[PrimitiveSource] = (),
    tell: Callable[[str], None] = print,
    **options: Any,
) -> Path:
    """Improve a model by RL, and return the checkpoint's folder. If the run is killed, the same call resumes it.

    Args:
        tasks: The suites or tasks to train on.
        seeds: The seeds to play them on. A task with one seed is a scene.
        model: The model to begin from, as a folder or as a name on the Hugging Face Hub.
        out: The folder that becomes the checkpoint.
        steps: The number of updates of the weights.
        scenes: The number of scenes that each step plays.
        group: The number of episodes that it plays from each of those scenes.
        outcome_weight: The outcome's share in the advantages. 0 takes the critic's credit alone, and 1 is plain GRPO.
        critic: The file or folder of a critic that serves until a better one has been fitted to the rollouts, which are
            the episodes that this run plays.
        lora: The rank of the LoRA to train, or 0 to train all weights.
        learning_rate: The learning rate. The default suits a LoRA or all weights, whichever is trained.
        temperature: The sampling temperature of the rollouts.
        max_tokens: The most tokens in one reply.
        micro_batch: The number of sequences that go through the model at once.
        save_every: The number of steps between the saved states from which a killed run can go on.
        seed: The seed of the training's randomness.
        workers: The number of processes that simulate on this machine. By default there is one for each core.
        scheduler: The address of a Dask cluster's scheduler, to simulate there instead.
        host: The address at which the cluster's workers reach this machine.
        vllm: The URL of TRL's vLLM server, to generate the replies there.
        tier: A preset of the env's options, in place of those that the model was trained with.
        primitives: The user's own functions for the model's code to call, or the files that define them.
        tell: The function that is given each line of progress, and each notice.
        options: Options of the env, which take precedence over the tier's or the model's.
    """
    # The card, `capgym.json`, has the prompt and the env options that the model was trained for.
    card = Card.read(Path(model).expanduser())
    if not tier:
        options = card.options | options
    config = RlConfig(
        tasks=tuple(as_list(tasks)),
        scene_seeds=tuple(seeds),
        env=EnvConfig(Options.of(tier, **options), tuple(as_list(primitives))),
        pool=_pool_config(workers, scheduler),
        model=model,
        out=Path(out).expanduser(),
        steps=steps,
        scenes_per_step=scenes,
        group_size=group,
        outcome_weight=outcome_weight,
        critic=critic,
        lora_rank=lora,
        learning_rate=learning_rate or RlConfig.default_learning_rate(lora),
        temperature=temperature,
        max_tokens=max_tokens,
        micro_batch=micro_batch,
        save_every=save_every,
        seed=seed,
        host=host,
        vllm_url=vllm,
    )
    _check_machine(config)
    plan = RlPlan.of(config)
    # The binding settings are those that must be the same for a killed run to be resumed.
    run = TrainingRun(config, plan.binding_settings(config, card.prompt), METRIC_NAMES)
    with run.opened():
        if not run.is_finished:
            _train(config, plan, run, card, tell)
    return run.folder


def _check_machine(config: RlConfig) -> None:
    """Raise an InputError if this process was launched as one of several, or lacks a library that the run needs."""
    if process_count() > 1:
        raise InputError("RL trains in one process. Give the other GPUs to vLLM and to the workers.")
    if config.vllm_url and not find_spec("vllm"):
        raise InputError('Its client is needed here too, for the weights: pip install "trl[vllm]"')


def _train(config: RlConfig, plan: RlPlan, run: TrainingRun, card: Card, tell: Callable[[str], None]) -> None:
    """Load the model, take the steps that are left, and write the checkpoint with the model's `card` updated."""
    policy = load_trainable_model(config)
    trainer = TurnTrainer(policy, config, make_grpo_config(config, run, policy), plan.scenes, tell)
    # These are listed by task. `starts` counts a task's initial states, if it has a fixed list that seeds wrap round.
    planned_seeds = with_episodes({}, plan.scenes, plan.job.starts)
    online_critic = OnlineCritic(config, plan.initial_critic, planned_seeds)
    with closing(_start_server(config, policy, trainer)) as server:
        sends_images = policy.has_vision and config.env.options.images
        agent = ServedAgent(server.url, card.prompt, sends_images, AgentInfo("checkpoint", "in training"))
        with closing(_start_workers(config, plan.job, agent)) as pool:
            collector = RolloutCollector(pool)
            step_folder = run.last_saved_step
            if step_folder:
                collector.restore(step_folder)
                online_critic.restore(step_folder)
            trainer.connect(server, collector, online_critic)
            run.train(trainer)

            card.options = {name: getattr(config.env.options, name) for name in INTERFACE_OPTIONS}
            card.trained_on = with_episodes(card.trained_on, collector.played_scenes, plan.job.starts)
            run.finish(trainer, policy, card)


def _start_server(config: RlConfig, policy: ChatModel, trainer: TurnTrainer) -> PolicyServer:
    """Start serving the model that is being trained, in batches that can hold all episodes of a step."""
    server = PolicyServer(policy, trainer.sample, config.max_tokens, config.episodes_per_step, config.host)
    if config.vllm_url:
        # vLLM manages its memory itself.
        server.max_batch_tokens = math.inf
    return server


def _start_workers(config: RlConfig, job: Job, agent: ServedAgent) -> Pool:
    """Start workers that play with the agent. They keep all episodes of a step in flight, so that replies batch."""
    # The add-ons, such as a library of skills, are pickled together with the agent.
    job_with_agent = replace(job, pickled_policy=pickled((agent, config.env.addons)))
    pool_config = replace(config.pool, concurrency=config.episodes_per_step)
    return open_pool(job_with_agent, pool_config, config.episodes_per_step)


def _pool_config(workers: int | None, scheduler: str | None) -> PoolConfig:
    """Say where the rollouts are played. A cluster has its own workers, so a `scheduler` overrides `workers`."""
    if scheduler:
        return PoolConfig(scheduler=scheduler)
    if not workers:
        return PoolConfig()
    return PoolConfig(workers=min(workers, MAX_CONCURRENCY))
