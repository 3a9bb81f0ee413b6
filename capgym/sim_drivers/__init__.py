"""This package holds the drivers with which the robot's server runs a simulated scene in place of a real arm."""
