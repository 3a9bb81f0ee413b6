"""This package holds the critic, which predicts an episode's success from the simulator's true state."""
