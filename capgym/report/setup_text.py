"""This module puts a run's setup into words, for the top of its report and for the terminal.

The setup is the agent and the options with which a run was played. A tier is a named preset of those options, such as
"M2". The policy's code is what the agent writes in each turn, and it normally runs in a sandbox.
"""

from dataclasses import asdict

from capgym.env.options import Options
from capgym.records.setup import Setup


def changed_options(setup: Setup) -> str:
    """List the options that differ from the tier's preset, or from the defaults if the run is of no tier."""
    usual = asdict(Options.of(setup.tier))
    return ", ".join(f"{name}={value}" for name, value in setup.options.items() if usual.get(name) != value)


def additions(setup: Setup) -> str:
    """List what helped or limited the model besides the env's options, such as a vision model or a token budget."""
    parts = [f"{addon} {settings.get('name', '')}".strip() for addon, settings in setup.aids.items()]
    if setup.agent.kind == "model":
        candidates = setup.agent.settings.get("candidates")
        # These are the models that each propose code for a turn, before a final call merges their proposals.
        if candidates:
            parts.append(f"{len(candidates)} candidates a turn")
        episode_tokens = setup.agent.settings.get("episode_tokens")
        if episode_tokens:
            parts.append(f"{episode_tokens} tokens an episode")
    return ", ".join(parts)


def notices(setup: Setup) -> list[str]:
    """Return a warning for each way in which the scores are not simply those of a model in the sandbox."""
    agent = setup.agent
    warnings = []
    if agent.privileged:
        who = "The scripted expert" if agent.kind == "expert" else "This agent"
        warnings.append(f"{who} reads true state to choose its steps. Its score is not a model's.")
    if agent.rehearses:
        warnings.append("The agent rehearsed its turns in the simulator, which no real robot can do.")
    if agent.kind == "mcp":
        warnings.append("An outside agent played through MCP. What else it read, and its tokens, are not known.")
    if setup.options.get("privileged"):
        warnings.append("The policy's code could read the simulator's true state.")
    # The bridge is a robot's network server, and the operator is the person beside that robot.
    if setup.robot:
        warnings.append(f"Played across a bridge: a {setup.robot}. Only the operator can judge it.")
    if setup.confinement == "none":
        warnings.append("The policy's code ran unconfined.")
    return warnings
