"""The sandbox's own side. It is imported there as the top-level package `inside`, apart from capgym."""
