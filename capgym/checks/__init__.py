"""This package holds the checks behind `capgym doctor` and `capgym tasks check`."""
