"""`python -m capgym`."""

from capgym.cli.main import main

main()
