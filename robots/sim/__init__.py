"""This package implements the `Robot` interface in MuJoCo, with simulated servos, grippers, sensors and cameras."""
