"""The conformance suite. A check returns what it found in words, or raises NonconformingError."""


class NonconformingError(Exception):
    pass


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise NonconformingError(otherwise)
