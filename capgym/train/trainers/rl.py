"""Multi-turn RL: setting up its episodes, its workers and its trainer."""

import hashlib
import itertools
import math
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from random import Random
from typing import Any

from capgym.agents import AgentInfo
from capgym.env import Options
from capgym.env.addons import Addons
from capgym.env.config import EnvConfig
from capgym.env.toolbox import PrimitiveSource
from capgym.errors import InputError
from capgym.model_files import weights_of
from capgym.records.splits import with_episodes
from capgym.source_files import as_list
from capgym.tasks.catalogue import HELD_OUT
from capgym.tasks.loader import TaskLike
from capgym.train.card import INTERFACE, Card
from capgym.train.critic.forest import Critic
from capgym.train.inference.chat_model import ChatModel
from capgym.train.inference.policy_server import PolicyServer
from capgym.train.inference.served_agent import ServedAgent
from capgym.train.trainers.grpo import TurnTrainer
from capgym.train.trainers.rollout_collector import RolloutCollector
from capgym.train.trainers.training_run import Reporter, TrainingRun, model_to_train, trl
from capgym.workers.cluster_pool import ClusterPool
from capgym.workers.job import make_job, pickled
from capgym.workers.local_pool import LocalPool
from capgym.workers.spawner import usable_cores

CURVES = ("success", "turns", "critic_error", "entropy", "errors")
MAX_EPISODES = 1024
VLLM_START = 1800.0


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
    """Each step plays `group` episodes from each of `scenes` scenes. `out` becomes a checkpoint, and can be resumed.

    `outcome_weight` runs from 0, the critic's credit alone, to 1, outcome-only GRPO. `critic` serves until there are
    episodes to refit it to. With Dask's `scheduler`, `host` is this machine's address for its workers. `vllm` is the
    URL of TRL's vLLM server. `options` are the env's, over those that the model was trained with.
    """
    if not (0 <= outcome_weight <= 1 and temperature > 0 and 0 < (learning_rate or 0.5) < 1):
        raise InputError("outcome_weight must be from 0 to 1, temperature above 0, and learning_rate under 1.")
    if min(steps, scenes, group - 1, max_tokens, micro_batch, save_every) < 1 or scenes * group > MAX_EPISODES:
        raise InputError(
            f"group must be 2 or more, the other counts 1 or more, and a step's episodes {MAX_EPISODES} at most."
        )
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise InputError("RL trains in one process. Give the other GPUs to vLLM and to the workers.")
    if vllm and not find_spec("vllm"):
        raise InputError('Its client is needed here too, for the weights: pip install "trl[vllm]"')
    card = Card.read(Path(model).expanduser())
    if (chosen := Options.of(tier, **({} if tier else card.options) | options)).privileged:
        raise InputError("A trained policy never has privileged state, so the option privileged is refused.")
    job = make_job(as_list(tasks), ServedAgent, EnvConfig(chosen, tuple(as_list(primitives))), ())  # type: ignore[arg-type]
    for task in HELD_OUT & set(job.tasks):
        raise InputError(f"{task} is held out, for testing. The suite tabletop-train has the others.")
    plan = _plan(list(job.tasks), list(seeds), steps * scenes, seed)
    first_critic = Critic.load(critic) if critic and outcome_weight < 1 else None
    card.options = {name: getattr(chosen, name) for name in INTERFACE}
    rate = learning_rate or (5e-5 if lora else 1e-6)
    settings: dict[str, Any] = {
        "stage": "rl",
        "model": weights_of(model),
        "prompt": card.prompt,
        "files": job.task_digests | job.file_digests,
        "episodes": with_episodes({}, plan, {}),
        "episode_order": _digest(repr(plan).encode()),
        "options": vars(chosen),
        "critic": first_critic and _critic_digest(first_critic),
        "vllm": bool(vllm),
    }
    settings |= {"steps": steps, "scenes": scenes, "group": group, "outcome_weight": outcome_weight, "lora": lora}
    settings |= {"learning_rate": rate, "temperature": temperature, "max_tokens": max_tokens, "seed": seed}

    shop, episodes = TrainingRun(out, settings, CURVES), scenes * group
    with shop.opened(), ExitStack() as stack:
        if shop.is_finished:
            return shop.folder
        from datasets import Dataset

        policy, adapter = model_to_train(model, lora)
        remote: dict[str, Any] = {
            "vllm_mode": "server",
            "vllm_server_base_url": vllm,
            "vllm_importance_sampling_correction": False,
        }
        remote |= {"vllm_server_timeout": VLLM_START, "generation_kwargs": _for_vllm(policy)}
        config = trl.GRPOConfig(
            **shop.arguments(policy, rate, save_every, seed),
            **{"use_vllm": True, **remote} if vllm else {},
            max_steps=steps,
            per_device_train_batch_size=episodes,
            num_generations=group,
            shuffle_dataset=False,
            temperature=temperature,
            # The loss is of the model's whole distribution, without dropout, so the rollouts must be too.
            top_p=1.0,
            top_k=0,
            min_p=0.0,
            repetition_penalty=1.0,
            disable_dropout=True,
            max_completion_length=max_tokens,
            loss_type="dapo",
            beta=0.0,
        )
        trainer = TurnTrainer(
            policy.model,
            _unused_reward,
            config,
            Dataset.from_list([{"prompt": "", "task": task, "seed": number} for task, number in plan]),
            processing_class=policy.processor,
            peft_config=adapter,
            callbacks=[Reporter(tell, CURVES)],
        )
        trainer.prepare(policy, first_critic, outcome_weight, micro_batch)
        stack.callback((server := PolicyServer(policy, trainer.sample, max_tokens, episodes, host)).close)
        # vLLM minds its own memory.
        server.batch_tokens = math.inf if vllm else server.batch_tokens
        agent = ServedAgent(
            server.url, card.prompt, policy.sees and chosen.images, AgentInfo("checkpoint", "in training")
        )
        job = replace(job, players=pickled((agent, Addons())))
        pool = (
            ClusterPool(job, scheduler, episodes)
            if scheduler
            else LocalPool(job, min(workers or usable_cores(), episodes), episodes)
        )
        stack.callback(pool.close)
        trainer.attach(server, RolloutCollector(pool), shop.last_step, with_episodes({}, plan, job.starts), tell)
        shop.train(trainer)
        card.trained_on = with_episodes(card.trained_on, trainer.played, job.starts)
        shop.finish(trainer, policy, card)
    return shop.folder


def _plan(tasks: list[str], seeds: list[int], count: int, seed: int) -> list[tuple[str, int]]:
    """The tasks take turns in a shuffled order, and each goes through the seeds before it repeats one."""
    if not seeds or not all(isinstance(each, int) and 0 <= each < 2**63 for each in seeds):
        raise InputError("Give at least one seed, each a whole number from 0.")
    rng = Random(seed)
    rounds = ((task, number) for number in itertools.cycle(seeds) for task in rng.sample(tasks, len(tasks)))
    return list(itertools.islice(rounds, count))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _critic_digest(critic: Critic) -> str:
    arrays = (critic.roots, critic.feature, critic.threshold, critic.children, critic.value)
    return _digest(b"".join(array.tobytes() for array in arrays))


def _for_vllm(policy: ChatModel) -> dict[str, Any]:
    """vLLM takes what a request leaves out from the model's generation_config.json, its stop tokens included."""
    return {
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "ignore_eos": True,
        "stop_token_ids": policy.stops,
        "logit_bias": dict.fromkeys(policy.banned, -100.0),
    }


def _unused_reward(**columns: Any) -> list[float]:
    raise AssertionError("The trainer takes its rewards from the episodes.")
