"""This module keeps the critic up to date during reinforcement learning.

The critic predicts an episode's chance of success before each turn, which is one piece of code that the robot runs. It
credits the turn with the change in that chance. It is right only for the policy (the model) whose episodes it was
fitted to, and that policy changes with every training step. So after each step it is fitted again, to the latest
episodes.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from capgym.records.splits import Seeds
from capgym.stored import read_arrays
from capgym.train.critic.features import EpisodeFeatures
from capgym.train.critic.forest import FORMAT, Critic
from capgym.train.trainers.configs import RlConfig

RECENT_EPISODES_FILE = "recent.npz"
NO_INITIAL_CRITIC_FILE = "no-initial-critic"
"""An empty file of this name marks a saved step at which the user's critic had been beaten, or none was given."""
MAX_RECENT_EPISODES = 600
"""The critic is fitted to this many of the latest episodes, since older ones come from a different policy."""
MIN_EPISODES_TO_FIT = 64
"""No critic is fitted to fewer episodes than this, which would tell it too little."""


class OnlineCritic:
    """This holds the latest episodes, and the critic that is to credit the turns of the next step.

    Attributes:
        current: That critic, or None if the user gave none and none has been fitted yet.
    """

    def __init__(self, config: RlConfig, initial_critic: Critic | None, trained_on: dict[str, Seeds]) -> None:
        """Begin with no episodes.

        Args:
            initial_critic: A critic that serves until one that is fitted here has predicted a step's outcomes better.
            trained_on: The seeds of each task that the run will play, which each fitted critic lists as seen.
        """
        self.current = initial_critic
        self._config = config
        self._initial_critic = initial_critic
        self._trained_on = trained_on
        self._recent_episodes: deque[EpisodeFeatures] = deque(maxlen=MAX_RECENT_EPISODES)

    def update(self, new_episodes: Iterable[EpisodeFeatures]) -> None:
        """Add episodes to the recent ones, and fit the critic again if there are enough.

        The initial critic stays until a fit has beaten it. Nothing is fitted if the run rewards only the outcome.
        """
        self._recent_episodes.extend(new_episodes)
        episodes = list(self._recent_episodes)
        if not self._config.uses_critic or len(episodes) < MIN_EPISODES_TO_FIT:
            return
        if self._initial_critic and self._does_refit_beat(self._initial_critic, episodes):
            self._initial_critic = None
        self.current = self._initial_critic or Critic.fit(episodes, self._trained_on)

    def save(self, step_folder: Path) -> None:
        """Write the recent episodes, and whether the initial critic still serves, into a saved step's folder."""
        episodes = self._recent_episodes
        np.savez(
            step_folder / RECENT_EPISODES_FILE,
            format=FORMAT,
            features=np.concatenate([episode.features for episode in episodes]),
            turns=[len(episode.features) for episode in episodes],
            successes=[episode.success for episode in episodes],
        )
        if self._initial_critic is None:
            (step_folder / NO_INITIAL_CRITIC_FILE).touch()

    def restore(self, step_folder: Path) -> None:
        """Read the recent episodes from the folder of a saved step, and take up the critic that served then."""
        if (step_folder / NO_INITIAL_CRITIC_FILE).exists():
            self._initial_critic = None
        path = step_folder / RECENT_EPISODES_FILE
        all_rows, turn_counts, successes = read_arrays(path, FORMAT, "features", "turns", "successes")
        rows_by_episode = np.split(all_rows, np.cumsum(turn_counts)[:-1])
        rows_and_outcomes = zip(rows_by_episode, successes.tolist(), strict=False)
        self.update(EpisodeFeatures(rows, success) for rows, success in rows_and_outcomes)

    def _does_refit_beat(self, critic: Critic, episodes: list[EpisodeFeatures]) -> bool:
        """Return whether a critic that is fitted to the earlier steps predicts the last step better than this one."""
        step_size = self._config.episodes_per_step
        earlier_episodes = episodes[:-step_size]
        last_step = episodes[-step_size:]
        if not earlier_episodes:
            return False
        refitted_critic = Critic.fit(earlier_episodes)
        return mean_squared_error(refitted_critic, last_step) < mean_squared_error(critic, last_step)


def mean_squared_error(critic: Critic, episodes: Sequence[EpisodeFeatures]) -> float:
    """Return the mean squared difference between the chance that is predicted before each turn, and the outcome."""
    errors = []
    for episode in episodes:
        predicted_chances = critic.credit(episode).chances[:-1]
        errors.append(np.subtract(predicted_chances, episode.success))
    return float(np.mean(np.concatenate(errors) ** 2))
