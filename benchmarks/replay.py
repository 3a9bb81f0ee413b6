"""Record episodes of the expert, and replay them with `capgym replay` in another process."""

import argparse
import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import capgym
from capgym.expert import Expert
from capgym.runs import play
from capgym.tasks.catalogue import BUILT_IN


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=100)
    count = parser.parse_args().records
    kinds = itertools.cycle(itertools.product(BUILT_IN, (0.0, 1.0)))
    with tempfile.TemporaryDirectory() as folder:
        for seed, (task, noise) in zip(range(count), kinds, strict=False):
            with capgym.make(task, depth_noise=noise) as env:
                play(env, Expert(env), seed, Path(folder, str(seed)))
        result = subprocess.run([sys.executable, "-m", "capgym", "replay", folder], capture_output=True, text=True)
    print(result.stderr + "\n".join(line for line in result.stdout.splitlines() if not line.endswith("matches.")))
    sys.exit(result.returncode)


if __name__ == "__main__":
    main()
