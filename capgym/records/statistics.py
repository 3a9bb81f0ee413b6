"""This module computes intervals and tests for counts of successes. All are two-sided, at 95% confidence.

SciPy's statistics take up to a second to import, which every run would pay, so the intervals are written out.
"""

import math
from statistics import NormalDist

CONFIDENCE = 0.95
_Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
"""The interval reaches this many standard deviations to each side."""


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Return Wilson's interval for a success rate. With no trials it is the whole range, from 0 to 1."""
    if not trials:
        return 0.0, 1.0
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    half_width = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    # The ends are exact, which rounding would spoil.
    low = centre - half_width if successes else 0.0
    high = centre + half_width if successes < trials else 1.0
    return low, high


def mcnemar(only_first: int, only_second: int) -> float:
    """Return the p-value of McNemar's exact test, given the pairs in which only one of two runs succeeded."""
    discordant_pairs = only_first + only_second
    if not discordant_pairs:
        return 1.0
    # Only a comparison of two runs needs this.
    from scipy.stats import binomtest

    return float(binomtest(only_first, discordant_pairs).pvalue)


def paired_interval(only_first: int, only_second: int, pairs: int) -> tuple[float, float]:
    """Return Agresti and Min's interval for the second run's success rate minus the first's, on the same seeds.

    It is Wald's interval, after half a pair has been added to each of the four cells of the table of outcomes.
    """
    # `only_first` counts the pairs in which only the first run succeeded, and `only_second` the reverse.
    lost = only_first + 0.5
    gained = only_second + 0.5
    total = pairs + 2
    difference = (gained - lost) / total
    standard_error = math.sqrt(lost + gained - (gained - lost) ** 2 / total) / total
    return max(difference - _Z * standard_error, -1.0), min(difference + _Z * standard_error, 1.0)
