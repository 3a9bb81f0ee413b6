"""This package holds the trainers: supervised fine-tuning (SFT) and multi-turn reinforcement learning (RL)."""
