"""This package is the command line. It only parses and prints.

Each command imports the simulator inside its function, so that `--help` and `capgym bridge stop` answer at once.
"""
