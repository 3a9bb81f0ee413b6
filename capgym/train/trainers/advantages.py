"""Each turn's advantage: the critic's credit, blended with the outcome."""

import numpy as np

from capgym.train.critic.forest import Critic, Trace


def advantages(groups: list[list[Trace]], critic: Critic | None, outcome_weight: float) -> list[list[list[float]]]:
    """For each group of episodes from one start, each episode and each turn, scaled to a root mean square of 1.

    The outcome counts against its group's mean. With a weight of 1, or with no critic, that is all: plain GRPO.
    """
    blended = []
    for group in groups:
        mean, own = np.mean([trace.success for trace in group]), []
        for trace in group:
            turns = np.full(len(trace.features), trace.success - mean)
            if critic:
                turns = outcome_weight * turns + (1 - outcome_weight) * np.array(critic.credit(trace).credits)
            own.append(turns)
        blended.append(own)
    # A critic that lags behind the policy is wrong in one direction for all.
    every = np.concatenate([turns for own in blended for turns in own])
    offset = every.mean() if critic and outcome_weight < 1 else 0.0
    scale = np.sqrt(np.mean((every - offset) ** 2)) + 1e-6
    return [[((turns - offset) / scale).tolist() for turns in own] for own in blended]
