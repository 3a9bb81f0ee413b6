"""This script runs an unchanged pick and place with cameras that are noisy, badly calibrated, or have no depth."""

import argparse
from pathlib import Path

from scoring import parse, print_table

from capgym.agents import ProgramAgent

EXAMPLES = Path(__file__).parent.parent / "examples"
COLUMNS = {
    "calibration_error=1, depth_noise=1": {"calibration_error": 1, "depth_noise": 1},
    "calibration_error=2, depth_noise=2": {"calibration_error": 2, "depth_noise": 2},
    "SO-101, one colour-only camera": {"arm": str(EXAMPLES / "robots" / "so101.toml")},
}


def main() -> None:
    """Print how often `examples/programs/stack.py` succeeds under each condition."""
    _, seeds = parse(argparse.ArgumentParser(description=__doc__))
    shared = {"agent": ProgramAgent(EXAMPLES / "programs" / "stack.py"), "images": False}
    print_table(["capbench/stack"], {name: shared | options for name, options in COLUMNS.items()}, seeds)


if __name__ == "__main__":
    main()
