"""This module lets an agent play an episode: it asks the agent for each turn, and steps a recorder with the answer.

A turn is one piece of code that the agent writes and the env runs. The recorder's journal holds the actions of an
episode that was interrupted. Those are played again before the agent chooses any new one.
"""

from capgym.agents.agent import Action, DeadEndError, TokenLimitError
from capgym.agents.meter import metered
from capgym.agents.user_agent import UserAgent
from capgym.errors import InputError
from capgym.records.episode import Attempt, Episode
from capgym.runs.recorder import AgentView, Recorder, fault_text


def play_to_end(recorder: Recorder, agent: UserAgent, view: AgentView, *, retries: int = 0) -> Episode:
    """Play every turn of an episode that has begun, finish it, and return its record.

    If the agent runs out of tokens or meets a dead end, the episode is judged as it stands. Any other exception is
    raised with the record unfinished, and the caller's `with recorder` then completes it as a fault.

    Args:
        recorder: The episode's recorder. If its journal holds earlier actions, those are played first.
        agent: The agent, which is reset here.
        view: What the recorder's `begin` returned.
        retries: How many times in the episode an agent that raises is asked for the same turn again. An InputError, a
            spent budget of tokens and a dead end are never retried.
    """
    # The meter tallies the calls of language models: their retries, their times, and tokens that are no turn's.
    with metered(recorder.journal.meter):
        agent.reset(recorder.episode.prompt)
        while recorder.ending is None:
            try:
                action = _next_action(recorder, agent, view, retries)
            except TokenLimitError:
                return recorder.finish("token_limit")
            except DeadEndError as dead_end:
                # The conversation cannot be made to fit the model's context, or its server's moderation has blocked it.
                return recorder.finish(dead_end.ending)
            if action is None:
                return recorder.finish("agent_stopped")
            view = recorder.step(action)
    return recorder.finish()


def _next_action(recorder: Recorder, agent: UserAgent, view: AgentView, retries: int) -> Action | None:
    """Return the action that the journal has for this turn, or else the agent's own. None means that it stops."""
    turn_index = len(recorder.episode.turns)
    if turn_index < len(recorder.journal.actions):
        action = recorder.journal.actions[turn_index]
        # The agent is shown the old turn, so that its conversation is the same as before the interruption.
        agent.recall(view.text, view.images, action)
        return action
    attempts = recorder.episode.attempts
    while True:
        try:
            return agent.act(view.text, view.images)
        except (InputError, TokenLimitError, DeadEndError):
            # Asking again would give the same answer.
            raise
        except Exception as error:
            if len(attempts) >= retries:
                raise
            attempts.append(Attempt(fault_text(error)))
