"""This module writes the notes that stand under a run's scores: what a reader must know before quoting them.

A suite is a named set of tasks. The server is the one that hosts the agent's language model, and skills are a library
of functions that was given to the agent's code.
"""

from collections.abc import Iterable, Iterator, Mapping

import msgspec

from capgym.records.results import Results
from capgym.records.splits import Seeds
from capgym.tasks.catalogue import SUITES, suite_of
from capgym.tasks.suite import Suite


def notes(results: Results) -> list[str]:
    """Return the notes on a run, each as a sentence or two."""
    sentences = [note for suite in _suites_of(results) for note in suite.notes]
    sentences += _notes_on_agent(results)
    sentences += _notes_on_episodes(results)
    sentences += official_rules(results)
    if results.repeating:
        sentences.append(repeated_starts_note(results))
    return sentences


def caveats(results: Results) -> dict[str, str]:
    """Return each task whose score does not mean what its instruction suggests, with a sentence that says why."""
    known = {task: caveat for suite in _suites_of(results) for task, caveat in suite.caveats.items()}
    return {task: known[task] for task in results.task_digests if task in known}


def official_rules(results: Results) -> list[str]:
    """Describe each rule of success, other than ours, that judged the run.

    Ours asks that the goal holds at the end, with the scene at rest, while LIBERO's counts the first moment that it
    holds. If there is such a rule, a report gives success at rest as a second figure.
    """
    suites = _suites_of(results)
    if any(score.success_at_rest != (score.outcome == "success") for score in results.scores):
        # A task from a user's data file is in no suite, but is judged by the rule of the suites that read such files.
        suites += [suite for suite in SUITES.values() if suite.file_loaders]
    rule_notes = [suite.success_rule.note for suite in suites if suite.success_rule.note]
    return list(dict.fromkeys(rule_notes))


def repeated_starts_note(results: Results) -> str:
    """Return the warning for a run that has more seeds than one of its tasks has initial states."""
    task, start_count = next(iter(results.repeating.items()))
    return (
        f"Some seeds repeat a start ({task} has {start_count}). The intervals take every episode as independent, "
        "so they are too narrow."
    )


def overlap_note(trained_on: Mapping[str, Seeds], episodes: Iterable[tuple[str, int]], subject: str) -> str:
    """Say whether the `subject`, such as "the model", was trained on any of the episodes, given as (task, seed)."""
    episodes = list(episodes)
    seen = [(task, seed) for task, seed in episodes if task in trained_on and seed in trained_on[task]]
    if seen:
        task, seed = seen[0]
        return (
            f"Overlap: {subject} was trained on {len(seen)} of these {len(episodes)} episodes, "
            f"such as {task}, seed {seed}."
        )
    tasks = {task for task, _ in episodes}
    seen_tasks = tasks & set(trained_on)
    return (
        f"Held out: {subject} was trained on none of these episodes, "
        f"and on {len(seen_tasks)} of their {len(tasks)} tasks."
    )


def _suites_of(results: Results) -> list[Suite]:
    """Return the built-in suites from which the run has tasks, in the catalogue's order."""
    played = {suite_of(task) for task in results.task_digests}
    return [suite for suite in SUITES.values() if suite in played]


def _notes_on_agent(results: Results) -> Iterator[str]:
    """Say which model really answered, and whether it or its skills had met these tasks before."""
    for asked, answered in results.answered_by.items():
        yield f'The server answered for {asked} with "{answered}".'
    trained_on = _training_split(results)
    if trained_on:
        yield overlap_note(trained_on, [(score.task, score.seed) for score in results.scores], "the model")
    skills = results.setup.aids.get("skills")
    if skills:
        origins = [task for task in skills.get("tasks", ()) if isinstance(task, str)]
        shared = set(origins) & set(results.task_digests)
        yield (
            f"The skills came from {', '.join(origins) or 'no task that they name'}. Of this run's "
            f"{len(results.task_digests)} tasks, those include {len(shared)}."
        )


def _training_split(results: Results) -> dict[str, Seeds]:
    """Return the seeds that the agent's checkpoint was trained on, if `capgym train` made it."""
    try:
        return msgspec.convert(results.setup.agent.settings.get("trained_on", {}), dict[str, Seeds])
    except msgspec.ValidationError:
        # A user's own agent may have a setting of this name that means something else.
        return {}


def _notes_on_episodes(results: Results) -> Iterator[str]:
    """Say what was irregular in the episodes: missing counts, cut requests and replies, and retries."""
    scores = results.scores
    uncounted_calls = sum(score.uncounted_calls for score in scores)
    if uncounted_calls:
        yield (
            f"The tokens leave out {uncounted_calls} calls, for which the server reported no usage. Without that, a "
            "conversation that it cut cannot be noticed."
        )
    shortened = sum(score.shortened for score in scores)
    if shortened:
        yield f"In {shortened} episodes, text or pictures were left out for the server to take the request."
    timeout = results.setup.timeout
    if timeout is not None and results.longest_reply_seconds >= timeout:
        yield "Some replies ran past the timeout and were cut off, so the server's speed bears on the score."
    retries = sum(score.retries for score in scores)
    if retries:
        yield f"Retries after faults of the infrastructure: {retries}. Each went on from what had failed."
    unjudged = sum(score.outcome == "unjudged" for score in scores)
    if unjudged:
        yield f"Unjudged: {unjudged}. Nobody said whether these succeeded, and they are in no rate."
