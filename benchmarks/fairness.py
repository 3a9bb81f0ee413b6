"""Whether anything but the policy moves a score, and how much memory and disk a policy's loops can take."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests import unruly_model

LOOPS = {
    "fit_box": "P = point_cloud()\nfor i in range(100): fit_box(P)",
    "look": 'for i in range(100): v = look("wrist"); move_by([0.0005, 0, 0.001 * (-1) ** i])',
}
TURNS = 20


def print_scores(episodes: int, seed: int) -> None:
    print("| model | outages | in flight | successes | errors | requests | outages met | retries |")
    runs = [("control", 0.0, 1), *(("unruly", outages, count) for outages in (0.0, 0.2) for count in (1, 32))]
    for name, outages, concurrency in runs:
        failures = unruly_model.CONTROL if name == "control" else unruly_model.FAILURES
        with tempfile.TemporaryDirectory() as out:
            tally, model = unruly_model.score(failures, outages, concurrency, episodes, out, seed)
        cells = (name, f"{outages:.0%}", concurrency, f"{tally.successes} of {episodes}", tally.errors)
        print("|", " | ".join(map(str, (*cells, model.requests, model.outages, tally.retries))), "|", flush=True)


def print_loop(name: str) -> None:
    """Play the loop's turns in this process, which is then the host."""
    import capgym
    from capgym.runs import play
    from tests.support import Scripted

    # The default time would end the episode before its turns do.
    with tempfile.TemporaryDirectory() as out, capgym.make("capbench/lift", sim_seconds=3600) as env:
        episode = play(env, Scripted(*[LOOPS[name]] * TURNS), 0, out)
        record = sum(file.stat().st_size for file in Path(out).iterdir())
    whole_turns = sum(turn.error is None for turn in episode.turns)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(f"| {name} | {whole_turns} | {memory / 1e6:.0f} MB | {record / 1e6:.0f} MB |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--loop", choices=LOOPS, help="Measure only this loop.")
    arguments = parser.parse_args()
    if arguments.loop:
        print_loop(arguments.loop)
        return
    print_scores(arguments.episodes, arguments.seed)
    print("\n| loop | whole turns | the host's peak memory | record |", flush=True)
    for name in LOOPS:
        subprocess.run([sys.executable, __file__, "--loop", name], check=True)


if __name__ == "__main__":
    main()
