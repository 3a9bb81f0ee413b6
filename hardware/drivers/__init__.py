"""This package holds the drivers of real arms. None of them has moved a physical arm."""
