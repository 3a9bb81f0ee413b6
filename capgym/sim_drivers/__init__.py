"""This package holds the drivers with which the robot's server runs a simulated scene in place of a real arm.

That server is the program between a client and the hardware, and a driver is the part of it that moves one kind of arm.
"""
