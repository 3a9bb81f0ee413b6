"""This package trains a language model to write the code that controls the robot.

`collect` records a teacher's episodes. `train_critic` fits a critic to them, which predicts success from the
simulator's true state. `train_sft` fine-tunes a model on the successful episodes (SFT), and `train_rl` improves it by
reinforcement learning (RL). `Checkpoint` runs the result as an agent.

Each name is imported when it is first used. Only `Checkpoint`, `train_sft` and `train_rl` need torch.
"""

from typing import TYPE_CHECKING

from capgym.lazy import lazy_names

if TYPE_CHECKING:
    from capgym.train.critic.assessment import Assessment as Assessment
    from capgym.train.critic.assessment import credit_run as credit_run
    from capgym.train.critic.assessment import train_critic as train_critic
    from capgym.train.critic.forest import Critic as Critic
    from capgym.train.data.collection import Collected as Collected
    from capgym.train.data.collection import collect as collect
    from capgym.train.inference.checkpoint import Checkpoint as Checkpoint
    from capgym.train.trainers.rl import train_rl as train_rl
    from capgym.train.trainers.sft import train_sft as train_sft
else:
    __all__, __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "capgym.train.critic.assessment": ("Assessment", "credit_run", "train_critic"),
            "capgym.train.critic.forest": ("Critic",),
            "capgym.train.data.collection": ("Collected", "collect"),
            "capgym.train.inference.checkpoint": ("Checkpoint",),
            "capgym.train.trainers.rl": ("train_rl",),
            "capgym.train.trainers.sft": ("train_sft",),
        },
    )
