"""Intervals and tests for counts of successes. All are two-sided, at 95%."""

import math

Z = 1.959963984540054


def wilson(successes: int, trials: int) -> tuple[float, float]:
    if not trials:
        return 0.0, 1.0
    centre = (successes + Z**2 / 2) / (trials + Z**2)
    spread = Z * math.sqrt(successes * (trials - successes) / trials + Z**2 / 4) / (trials + Z**2)
    return 0.0 if not successes else centre - spread, 1.0 if successes == trials else centre + spread


def mcnemar(only_first: int, only_second: int) -> float:
    """The exact p-value, from the pairs in which only one of the two succeeded."""
    count, term, tail = only_first + only_second, 1, 0
    for fewer in range(min(only_first, only_second) + 1):
        tail, term = tail + term, term * (count - fewer) // (fewer + 1)
    return min(2 * tail / (1 << count), 1.0)


def paired_interval(only_first: int, only_second: int, pairs: int) -> tuple[float, float]:
    """For the second's rate less the first's, by Agresti and Min: Wald's, with half a pair added to each cell."""
    lost, gained, total = only_first + 0.5, only_second + 0.5, pairs + 2
    centre = (gained - lost) / total
    spread = Z * math.sqrt(lost + gained - (gained - lost) ** 2 / total) / total
    return max(centre - spread, -1.0), min(centre + spread, 1.0)
