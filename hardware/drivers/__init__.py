"""Drivers of real arms. None of them has moved a physical one."""
