"""This module computes the advantage of each turn, by which reinforcement learning makes its reply more or less likely.

A turn is one reply of the model, whose code the robot runs. GRPO (group relative policy optimisation) plays a group of
episodes from one scene, and gives every turn of an episode the same advantage: its outcome, 1 or 0, minus the group's
mean. That cannot tell which turn won or lost the episode. So it is blended here with the turn's credit. A critic
predicts the chance of success from the simulator's true state, and the credit is the change that the turn made in that
chance:

    advantage = outcome_weight * (outcome - group's mean outcome) + (1 - outcome_weight) * credit
"""

import numpy as np

from capgym.robots.pose import Array
from capgym.train.critic.features import EpisodeFeatures
from capgym.train.critic.forest import Critic

SCALE_EPSILON = 1e-6
"""This is added to the scale, which would be 0 in a step whose advantages are all 0."""


def turn_advantages(
    groups: list[list[EpisodeFeatures]], critic: Critic | None, outcome_weight: float
) -> list[list[list[float]]]:
    """Return the advantages of one training step by group, episode and turn, scaled to a root mean square of 1.

    With an `outcome_weight` of 1, or with no critic, only the outcome counts, as in plain GRPO.
    """
    raw_groups = [_raw_advantages(group, critic, outcome_weight) for group in groups]
    all_advantages = np.concatenate([episode for group in raw_groups for episode in group])
    offset = 0.0
    if critic and outcome_weight < 1:
        # A critic that lags behind the policy is wrong in the same direction for all turns, so the mean is removed.
        offset = all_advantages.mean()
    scale = np.sqrt(np.mean((all_advantages - offset) ** 2)) + SCALE_EPSILON
    scaled_groups = []
    for group in raw_groups:
        scaled_groups.append([((episode - offset) / scale).tolist() for episode in group])
    return scaled_groups


def _raw_advantages(group: list[EpisodeFeatures], critic: Critic | None, outcome_weight: float) -> list[Array]:
    """Return the unscaled advantages of the turns of each episode in one group."""
    mean_outcome = np.mean([episode.success for episode in group])
    advantages_by_episode = []
    for episode in group:
        turn_count = len(episode.features)
        advantages = np.full(turn_count, episode.success - mean_outcome)
        if critic:
            credits = np.array(critic.credit(episode).credits)
            advantages = outcome_weight * advantages + (1 - outcome_weight) * credits
        advantages_by_episode.append(advantages)
    return advantages_by_episode
