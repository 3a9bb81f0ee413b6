"""This package holds the code that runs in the sandbox's own processes, on the far side from the simulator.

Those processes import it as the top-level package `inside`, and never load the rest of capgym. So its modules use
relative imports, and import nothing else of capgym. The host uses `messages` and `values` too, to talk to them.
"""
