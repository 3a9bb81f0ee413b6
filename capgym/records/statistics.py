"""This module computes intervals and tests for counts of successes. All are two-sided, at 95% confidence.

SciPy's statistics take about half a second to import, so each function imports them only when it is called.
"""

import math
from functools import lru_cache

CONFIDENCE = 0.95


@lru_cache(maxsize=1024)
def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Return Wilson's interval for a success rate. With no trials it is the whole range, from 0 to 1."""
    if not trials:
        return 0.0, 1.0
    from scipy.stats import binomtest

    interval = binomtest(successes, trials).proportion_ci(CONFIDENCE, method="wilson")
    return float(interval.low), float(interval.high)


def mcnemar(only_first: int, only_second: int) -> float:
    """Return the p-value of McNemar's exact test, given the pairs in which only one of two runs succeeded."""
    discordant_pairs = only_first + only_second
    if not discordant_pairs:
        return 1.0
    from scipy.stats import binomtest

    return float(binomtest(only_first, discordant_pairs).pvalue)


def paired_interval(only_first: int, only_second: int, pairs: int) -> tuple[float, float]:
    """Return Agresti and Min's interval for the second run's success rate minus the first's, on the same seeds.

    It is Wald's interval, after half a pair has been added to each of the four cells of the table of outcomes.
    """
    from scipy.stats import norm

    # `only_first` counts the pairs in which only the first run succeeded, and `only_second` the reverse.
    lost = only_first + 0.5
    gained = only_second + 0.5
    total = pairs + 2
    difference = (gained - lost) / total
    standard_error = math.sqrt(lost + gained - (gained - lost) ** 2 / total) / total
    low, high = norm.interval(CONFIDENCE, loc=difference, scale=standard_error)
    return max(float(low), -1.0), min(float(high), 1.0)
