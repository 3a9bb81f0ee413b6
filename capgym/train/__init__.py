"""Training a policy: a teacher's data, the critic, SFT and RL.

Each name is loaded when it is first used. Only `Checkpoint`, `train_sft` and `train_rl` need torch.
"""

from typing import TYPE_CHECKING

from capgym.lazy import lazy_names

if TYPE_CHECKING:
    from capgym.train.checkpoint import Checkpoint as Checkpoint
    from capgym.train.collecting import Collected as Collected
    from capgym.train.collecting import collect as collect
    from capgym.train.crediting import Assessment as Assessment
    from capgym.train.crediting import credit_run as credit_run
    from capgym.train.crediting import train_critic as train_critic
    from capgym.train.critic import Critic as Critic
    from capgym.train.rl import train_rl as train_rl
    from capgym.train.sft import train_sft as train_sft
else:
    __all__, __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "checkpoint": ("Checkpoint",),
            "collecting": ("Collected", "collect"),
            "crediting": ("Assessment", "credit_run", "train_critic"),
            "critic": ("Critic",),
            "rl": ("train_rl",),
            "sft": ("train_sft",),
        },
    )
