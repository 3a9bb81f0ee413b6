"""This module lets `python -m capgym` run the command line."""

from capgym.cli.main import main

main()
