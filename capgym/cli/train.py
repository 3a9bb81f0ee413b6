"""`capgym collect` and `capgym train`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from capgym.cli.agent_flags import AgentFlags
from capgym.cli.bench import MAX_SEEDS, Display, RunTokens, Tasks
from capgym.cli.flags import parse_seeds, setting, with_flags
from capgym.cli.terminal import say
from capgym.source_files import read_text

app = typer.Typer(help="Train a critic or a policy.", no_args_is_help=True, rich_markup_mode=None)

Out = Annotated[Path, Option(help="The folder to write, or to go on with.")]
Model = Annotated[str, Option(help="The model to begin from: a checkpoint's folder, or a name on the Hub.")]
Lora = Annotated[int, Option(help="LoRA's rank. 0 trains all weights.")]
Rate = Annotated[float | None, Option(help="By default, one that suits LoRA or all weights.")]
MicroBatch = Annotated[int, Option(help="Sequences in memory at once.")]
SaveEvery = Annotated[int, Option(help="Steps between the points from which it can go on.")]
Seed = Annotated[int, Option(min=0, max=2**31 - 1, help="Of the training's own randomness.")]
Workers = Annotated[int | None, Option(min=1, help="Processes that simulate. By default, one for each core.")]
Scheduler = Annotated[str | None, Option(help="Simulate on the Dask cluster at this address.")]


@with_flags
def collect(
    playing: AgentFlags,
    tasks: Tasks,
    out: Out,
    seeds: Annotated[str | None, Option(help="As in 0-99 or 1,5,9.")] = None,
    faults: Annotated[
        float, Option(min=0, max=1, help="The chance that a turn is spoilt, in a way that can be made good.")
    ] = 0.0,
    fatal_faults: Annotated[float, Option(min=0, max=1, help="The chance that it is spoilt for good.")] = 0.0,
    student_prompt: Annotated[
        Path | None, Option(help="A file with the prompt to train on. {manual} stands for ours.")
    ] = None,
    workers: Workers = None,
    concurrency: Annotated[int | None, Option(help="Episodes in flight.")] = None,
    scheduler: Scheduler = None,
    run_tokens: RunTokens = None,
) -> None:
    """Play a teacher's episodes, by default the expert's, and write the successful ones to sft.jsonl."""
    chosen = None if seeds is None else parse_seeds(seeds, MAX_SEEDS)
    from capgym import train
    from capgym.cli.report import show_results

    given: dict[str, Any] = {"student_prompt": read_text(student_prompt, "prompt").strip()} if student_prompt else {}
    with playing.player() as teacher, Display() as display:
        done = train.collect(
            tasks,
            chosen,
            out,
            teacher=teacher,
            **given | playing.env_arguments(),
            faults=faults,
            fatal_faults=fatal_faults,
            workers=workers,
            concurrency=playing.concurrency(concurrency, workers, scheduler),
            scheduler=scheduler,
            run_tokens=run_tokens,
            watch=display.show,
        )
    show_results(done.results)
    if done.held_out:
        say(f"Held out, and so left out of the conversations: {', '.join(done.held_out)}.", "yellow")
    say(f"Wrote {done.rows} conversations to {out / 'sft.jsonl'}")
    raise typer.Exit(bool(done.results.overall.errors))


@app.command()
def critic(
    runs: Annotated[list[Path], Argument(help="Folders of collect or bench, with successes and failures.")],
    out: Annotated[Path, Option(help="The folder for critic.npz.")],
) -> None:
    """Fit the critic, which predicts success from true state. `capgym report DIR --critic` then credits a run."""
    from capgym.train import train_critic

    if assessment := train_critic(runs, out, tell=say)[1]:
        say(f"Tested on every fifth seed, before those were added. {assessment}")
    say(f"Wrote {out / 'critic.npz'}")


@app.command()
def sft(
    data: Annotated[list[Path], Argument(help="Folders of collect, or such .jsonl files.")],
    model: Model,
    out: Out,
    lora: Lora = 16,
    epochs: Annotated[float, Option(help="Passes over the data.")] = 1.0,
    learning_rate: Rate = None,
    batch: Annotated[int, Option(help="Sequences in a step, on each device.")] = 8,
    micro_batch: MicroBatch = 1,
    save_every: SaveEvery = 50,
    seed: Seed = 0,
) -> None:
    """Fine-tune a text or vision model on a teacher's episodes. The same command goes on after a kill."""
    settings = locals()
    from capgym.train import train_sft

    say(f"Checkpoint: {train_sft(**settings, tell=say)}")


@app.command()
def rl(
    tasks: Tasks,
    model: Model,
    out: Out,
    seeds: Annotated[
        str, Option(help="The scenes to train on. Keep them apart from those to test on.")
    ] = "100000-199999",
    steps: Annotated[int, Option(help="Updates of the weights.")] = 100,
    scenes: Annotated[int, Option(help="Scenes in a step.")] = 8,
    group: Annotated[int, Option(help="Episodes from each of them.")] = 4,
    outcome_weight: Annotated[
        float, Option(help="0 takes the critic's credit alone, and 1 is outcome-only GRPO.")
    ] = 0.5,
    critic: Annotated[Path | None, Option(help="A critic to begin with, until one has been refitted.")] = None,
    lora: Lora = 16,
    learning_rate: Rate = None,
    temperature: Annotated[float, Option(help="Sampling temperature of the rollouts.")] = 1.0,
    max_tokens: Annotated[int, Option(help="The most tokens in one reply.")] = 512,
    micro_batch: MicroBatch = 1,
    save_every: SaveEvery = 5,
    seed: Seed = 0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    host: Annotated[str, Option(help="With --scheduler: this machine's address for its workers.")] = "127.0.0.1",
    vllm: Annotated[str | None, Option(help="The URL of `trl vllm-serve`, to generate there.")] = None,
    primitives: Annotated[list[Path] | None, Option(help="A file of your own primitives. Repeatable.")] = None,
    tier: Annotated[str | None, Option(help="A preset of the env's options, in place of the model's own.")] = None,
    options: Annotated[list[str] | None, Option("--set", help="Any env option, as NAME=VALUE. Repeatable.")] = None,
) -> None:
    """Improve a policy by multi-turn RL. The same command goes on after a kill."""
    settings: dict[str, Any] = locals() | {"seeds": parse_seeds(seeds, MAX_SEEDS), "primitives": primitives or ()}
    env_options = dict(map(setting, settings.pop("options") or []))
    from capgym.train import train_rl

    say(f"Checkpoint: {train_rl(**settings, **env_options, tell=say)}")
