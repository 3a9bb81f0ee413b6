"""`capgym run`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

import capgym
from capgym.cli.terminal import say, say_code
from capgym.errors import InputError
from capgym.source_files import read_text

if TYPE_CHECKING:
    from capgym.agents import Action, Agent
    from capgym.runs import Episode, Turn


def run(
    task: Annotated[str, Argument(help="A task's id, such as capbench/stack, or a Python file.")],
    seed: Annotated[int, Option(min=0, max=2**63 - 1, show_default=True, help="The scene to play.")] = 0,
    out: Annotated[Path | None, Option(help="The folder to write. By default, a new one under runs/.")] = None,
    video: Annotated[bool, Option(help="Draw the episode's video.")] = True,
    watch: Annotated[bool, Option("--watch", help="Show the simulation in a window, in real time.")] = False,
    program: Annotated[Path | None, Option(help="Play this Python file. `# %%` starts a new turn.")] = None,
    model: Annotated[str | None, Option(help="Let this chat model play.")] = None,
    base_url: Annotated[
        str | None, Option(help="Its OpenAI-compatible server, as in http://localhost:8000/v1.")
    ] = None,
    key_variable: Annotated[str | None, Option(help="The variable that holds its key, if not OPENAI_API_KEY.")] = None,
    temperature: Annotated[float | None, Option(help="Its sampling temperature.")] = None,
    max_tokens: Annotated[int | None, Option(help="The most tokens in one reply.")] = None,
    reasoning_effort: Annotated[str | None, Option(help="Its reasoning effort, such as low or high.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds to wait for one reply.")] = None,
    retries: Annotated[int | None, Option(help="How often to ask again after a passing failure.")] = None,
    extra: Annotated[str | None, Option(help="More request fields, as a JSON object.")] = None,
    prompt: Annotated[Path | None, Option(help="A file to replace its prompt. {manual} stands for ours.")] = None,
    grounder: Annotated[
        str | None, Option(help="A vision model that points at objects for the high-level set.")
    ] = None,
    grounder_url: Annotated[str | None, Option(help="Its server. It points from 0 to 1000, x first.")] = None,
    tier: Annotated[str | None, Option(help="A preset of the options below.")] = None,
    arm: Annotated[str | None, Option(help="panda, ur5e, widowx250, so101, or FILE:BODY.")] = None,
    turns: Annotated[int | None, Option(help="The most turns in the episode.")] = None,
    images: Annotated[bool | None, Option("--images/--no-images", help="Give the agent pictures.")] = None,
    depth_noise: Annotated[float | None, Option(help="1 gives a real depth camera's noise and holes.")] = None,
    primitives: Annotated[list[Path] | None, Option(help="A file of your own primitives. Repeatable.")] = None,
    unconfined: Annotated[bool, Option("--unconfined", help="Run the policy's code with your own rights.")] = False,
    settings: Annotated[list[str] | None, Option("--set", help="Any env option, as NAME=VALUE. Repeatable.")] = None,
) -> None:
    """Play one episode, and leave its record, video, summary and report. By default the expert plays."""
    options = _given(arm=arm, turns=turns, images=images, depth_noise=depth_noise, unconfined=unconfined or None)
    options |= dict(map(_setting, settings or []))
    model_settings = _given(
        base_url=base_url,
        key_variable=key_variable,
        temperature=temperature,
        max_tokens=max_tokens,
        reasoning_effort=reasoning_effort,
        timeout=timeout,
        retries=retries,
        extra=extra and _json_object(extra),
    )
    if program and model is not None:
        raise InputError("Give either --program or --model, not both.")
    if model is None and (stray := [*model_settings, *_given(prompt=prompt)]):
        raise InputError(f"--{stray[0].replace('_', '-')} is a setting of a model. Name one with --model.")

    if prompt and not (template := read_text(prompt, "prompt")).strip():
        raise InputError(f"The prompt {prompt} is empty.")

    if grounder is not None:
        from capgym.agents import Model, ModelGrounder

        options["grounder"] = ModelGrounder(Model(grounder, grounder_url))
    env = capgym.make(task, tier=tier, primitives=primitives or (), **options)
    from capgym import agents, expert, runs
    from capgym.runs.running import fresh_folder

    with env:
        agent: Agent
        if model is not None:
            chosen = agents.Model(model, images=env.options.images, **model_settings)
            agent = agents.ChatAgent(chosen, template) if prompt else agents.ChatAgent(chosen)
        else:
            agent = agents.ProgramAgent(program) if program else expert.Expert(env)
        out = out or fresh_folder(env.task.id)
        episode = runs.run(env, agent, seed, out, video=video, watch=_show, live=watch)
    show_outcome(episode)
    say(f"Report: {out / 'report.html'}")
    if episode.fault:
        raise typer.Exit(1)


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = (part.strip() for part in text.partition("="))
    name = name.lower().replace("-", "_")
    if not equals or name in ("task", "tier", "primitives", "grounder", "render_mode"):
        raise InputError(f'--set takes an env option as NAME=VALUE, such as cpu_seconds=10; got "{text}".')
    try:
        return name, json.loads(value.lower())
    except (ValueError, RecursionError):
        return name, value


def _json_object(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"""--extra takes a JSON object, such as '{{"top_p": 0.9}}': {error}.""") from None


def _show(episode: "Episode", event: "Action | Turn | None") -> None:
    from capgym.agents import Action

    if event is None:
        privileged = ", which reads true state" if episode.agent.privileged else ""
        say(f"{episode.task}, seed {episode.seed}. Agent: {episode.agent.name}{privileged}.", "bold")
        say(episode.instruction)
    elif isinstance(event, Action):
        say(f"\nTurn {len(episode.turns) + 1}", "bold cyan")
        if event.problem:
            say(event.reply or "(no reply)", "dim", indent="    ")
            say(event.problem, "yellow", indent="  | ")
        else:
            say_code(event.code)
    elif event.output:
        say(event.output, "yellow" if event.error else "", indent="  | ")


def show_outcome(episode: "Episode") -> None:
    if episode.fault:
        say(f"\nError, not counted as a failure. {episode.fault}", "bold red", error=True)
        return
    count, seconds = len(episode.turns), episode.turns[-1].time if episode.turns else 0.0
    took = f"{count} turn{'' if count == 1 else 's'} and {seconds:.1f} simulated seconds"
    if episode.success:
        say(f"\nSuccess, in {took}.", "bold green")
    else:
        limit = f" It met the {episode.ending.replace('_', ' ')}." if episode.ending.endswith("limit") else ""
        say(f"\nFailure, with progress {episode.progress:.2f} after {took}.{limit}", "bold red")
