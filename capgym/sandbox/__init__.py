"""Running policy code in a process that the kernel confines."""
