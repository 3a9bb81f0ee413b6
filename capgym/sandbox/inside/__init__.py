"""This package holds the code that runs in the sandbox's own processes, on the far side from the simulator.

The sandbox confines the Python that a language model writes to control the robot. Its processes import this package as
the top-level package `inside`, and never load the rest of capgym. So its modules use relative imports, and import
nothing else of capgym. The host, which is the process that runs the simulator, uses `messages` and `values` too, to
talk to them.
"""
