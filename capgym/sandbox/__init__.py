"""This package runs a policy's code in a process of its own, which the kernel confines.

A policy is the language model, or other program, that controls the robot by writing Python. Three processes take part.
The host runs the simulator and uses the modules of this package. It starts one warm parent, which imports what policies
may use, and then forks a sandbox process for each episode. Those two run only the modules of `inside`. When policy code
calls a primitive (one of the robot's functions, such as `move_to`), the call is sent to the host and carried out there.

`sandbox.Sandbox` is the entry point. `process` talks to one sandbox process, and `launcher` to the warm parent.
"""
