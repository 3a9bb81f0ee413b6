"""The bridge's simulated arms, which stand in a task's scene."""
