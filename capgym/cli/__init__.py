"""The command line. It only parses and prints, and imports the simulator only for a command that needs it."""
