"""This module defines `capgym collect`, and the commands `critic`, `sft` and `rl` of `capgym train`.

They only parse and print, and `capgym.train` does the work. Each command imports that when it runs, so that `--help`
is quick and needs no torch.

`collect` records the episodes of a teacher, which is any agent, as data for supervised fine-tuning (`sft`) of a student
model. The policy is the language model that writes the robot's code, one piece in each turn. The critic predicts
success from the simulator's true state, and `rl` uses that to credit each turn.
"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from capgym.cli.agent_flags import AgentFlags
from capgym.cli.bench import MAX_SEEDS, Display, RunTokens, Tasks
from capgym.cli.flags import parse_seeds, setting, with_flags
from capgym.cli.terminal import say
from capgym.source_files import read_text

app = typer.Typer(help="Train a critic or a policy.", no_args_is_help=True, rich_markup_mode=None)

# Several commands share these flags.
OutFlag = Annotated[Path, Option(help="Write to this folder, or go on with the run that it holds.")]
ModelFlag = Annotated[
    str, Option(help="Begin from this model, which is a checkpoint's folder or a name on the Hugging Face Hub.")
]
LoraFlag = Annotated[int, Option(help="Train a LoRA of this rank, or all weights if it is 0.")]
LearningRateFlag = Annotated[
    float | None, Option(help="Use this learning rate. The default suits a LoRA or all weights, whichever is trained.")
]
MicroBatchFlag = Annotated[int, Option(help="Put this many sequences through the model at once.")]
SaveEveryFlag = Annotated[int, Option(help="Save every this many steps, so that a killed run can go on from there.")]
SeedFlag = Annotated[int, Option(min=0, max=2**31 - 1, help="Seed the training's randomness with this number.")]
WorkersFlag = Annotated[
    int | None, Option(min=1, help="Simulate in this many processes. By default there is one for each core.")
]
SchedulerFlag = Annotated[str | None, Option(help="Simulate on the Dask cluster whose scheduler has this address.")]


@with_flags
def collect(
    teacher_flags: AgentFlags,
    tasks: Tasks,
    out: OutFlag,
    seeds: Annotated[str | None, Option(help="Play each task on these seeds, such as 0-99 or 1,5,9.")] = None,
    faults: Annotated[
        float, Option(min=0, max=1, help="Spoil each turn with this chance, in a way that the teacher can make good.")
    ] = 0.0,
    fatal_faults: Annotated[
        float, Option(min=0, max=1, help="Spoil each turn with this chance, in a way that loses the episode.")
    ] = 0.0,
    student_prompt: Annotated[
        Path | None, Option(help="Train on the prompt in this file, in which {manual} stands for capgym's manual.")
    ] = None,
    workers: WorkersFlag = None,
    concurrency: Annotated[int | None, Option(help="Keep this many episodes in flight at once.")] = None,
    scheduler: SchedulerFlag = None,
    run_tokens: RunTokens = None,
) -> None:
    """Play a teacher's episodes, by default the expert's, and write the successful ones to sft.jsonl."""
    parsed_seeds = None
    if seeds is not None:
        parsed_seeds = parse_seeds(seeds, MAX_SEEDS)
    from capgym import train
    from capgym.agents.chat import DEFAULT_PROMPT
    from capgym.cli.report import show_results

    prompt = DEFAULT_PROMPT
    if student_prompt:
        prompt = read_text(student_prompt, "prompt").strip()
    with teacher_flags.player() as teacher, Display() as display:
        collected = train.collect(
            tasks,
            parsed_seeds,
            out,
            teacher=teacher,
            student_prompt=prompt,
            **teacher_flags.env_arguments(),
            faults=faults,
            fatal_faults=fatal_faults,
            workers=workers,
            concurrency=teacher_flags.concurrency(concurrency, workers, scheduler),
            scheduler=scheduler,
            run_tokens=run_tokens,
            watch=display.show,
        )
    show_results(collected.results)
    # These tasks are reserved for testing.
    if collected.held_out:
        say(f"Held out, and so left out of the conversations: {', '.join(collected.held_out)}.", "yellow")
    say(f"Wrote {collected.rows} conversations to {out / 'sft.jsonl'}")
    if collected.results.overall.errors:
        raise typer.Exit(1)


@app.command()
def critic(
    runs: Annotated[
        list[Path], Argument(help="Learn from these folders of collect or bench, which need successes and failures.")
    ],
    out: Annotated[Path, Option(help="Write critic.npz into this folder.")],
) -> None:
    """Fit the critic, which predicts success from true state. `capgym report DIR --critic` then credits a run."""
    from capgym.train import train_critic

    _, assessment = train_critic(runs, out, tell=say)
    # There is none unless some seeds, and not all, are among those set aside for the test.
    if assessment:
        say(f"Tested on every fifth seed, before those were added. {assessment}")
    say(f"Wrote {out / 'critic.npz'}")


@app.command()
def sft(
    data: Annotated[list[Path], Argument(help="Train on these folders of collect, or on .jsonl files like theirs.")],
    model: ModelFlag,
    out: OutFlag,
    lora: LoraFlag = 16,
    epochs: Annotated[float, Option(help="Pass over the data this many times, which may be a fraction.")] = 1.0,
    learning_rate: LearningRateFlag = None,
    batch: Annotated[int, Option(help="Train on this many sequences in each step, on each device.")] = 8,
    micro_batch: MicroBatchFlag = 1,
    save_every: SaveEveryFlag = 50,
    seed: SeedFlag = 0,
) -> None:
    """Fine-tune a text or vision model on a teacher's episodes. The same command goes on after a kill."""
    from capgym.train import train_sft

    checkpoint = train_sft(
        data,
        model,
        out,
        lora=lora,
        epochs=epochs,
        learning_rate=learning_rate,
        batch=batch,
        micro_batch=micro_batch,
        save_every=save_every,
        seed=seed,
        tell=say,
    )
    say(f"Checkpoint: {checkpoint}")


@app.command()
def rl(
    tasks: Tasks,
    model: ModelFlag,
    out: OutFlag,
    seeds: Annotated[
        str, Option(help="Train on the scenes of these seeds. Keep them apart from those that you test on.")
    ] = "100000-199999",
    steps: Annotated[int, Option(help="Update the weights this many times.")] = 100,
    scenes: Annotated[int, Option(help="Play this many scenes, each a task with a seed, in each step.")] = 8,
    group: Annotated[int, Option(help="Play this many episodes from each scene.")] = 4,
    outcome_weight: Annotated[
        float,
        Option(help="Give the outcome this share of each advantage. 0 takes only the critic's credit, and 1 is GRPO."),
    ] = 0.5,
    critic: Annotated[
        Path | None, Option(help="Begin with this critic, until a better one has been fitted to the rollouts.")
    ] = None,
    lora: LoraFlag = 16,
    learning_rate: LearningRateFlag = None,
    temperature: Annotated[float, Option(help="Sample the rollouts at this temperature.")] = 1.0,
    max_tokens: Annotated[int, Option(help="Allow this many tokens in one reply.")] = 512,
    micro_batch: MicroBatchFlag = 1,
    save_every: SaveEveryFlag = 5,
    seed: SeedFlag = 0,
    workers: WorkersFlag = None,
    scheduler: SchedulerFlag = None,
    host: Annotated[
        str, Option(help="Serve the model at this address of this machine, which a cluster's workers must reach.")
    ] = "127.0.0.1",
    vllm: Annotated[str | None, Option(help="Generate the replies on the `trl vllm-serve` at this URL.")] = None,
    primitives: Annotated[
        list[Path] | None, Option(help="Add your own primitives from this file. The flag may be repeated.")
    ] = None,
    tier: Annotated[
        str | None, Option(help="Use this preset of the env's options, in place of those the model was trained with.")
    ] = None,
    options: Annotated[
        list[str] | None, Option("--set", help="Set any option of the env, as NAME=VALUE. The flag may be repeated.")
    ] = None,
) -> None:
    """Improve a policy by multi-turn RL. The same command goes on after a kill."""
    parsed_seeds = parse_seeds(seeds, MAX_SEEDS)
    env_options = dict(setting(text) for text in options or ())
    from capgym.train import train_rl

    checkpoint = train_rl(
        tasks,
        parsed_seeds,
        model,
        out,
        steps=steps,
        scenes=scenes,
        group=group,
        outcome_weight=outcome_weight,
        critic=critic,
        lora=lora,
        learning_rate=learning_rate,
        temperature=temperature,
        max_tokens=max_tokens,
        micro_batch=micro_batch,
        save_every=save_every,
        seed=seed,
        workers=workers,
        scheduler=scheduler,
        host=host,
        vllm=vllm,
        tier=tier,
        primitives=primitives or (),
        tell=say,
        **env_options,
    )
    say(f"Checkpoint: {checkpoint}")
