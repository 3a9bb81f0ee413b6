"""This package writes the prompt: the manual that tells a policy about its robot, its primitives and its limits.

The policy is the model that writes the robot's code, and the primitives are the functions that its code may call.
"""
