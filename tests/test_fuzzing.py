from random import Random

import pytest

from tests.fuzzing import SAMPLES


@pytest.mark.parametrize("parser", SAMPLES, ids=lambda parser: parser.__name__)
def test_mangled_input_is_read_or_refused(parser):
    rng = Random(0)
    for _ in range(1500):
        data, other = bytearray(rng.choice(SAMPLES[parser])), rng.choice(SAMPLES[parser])
        for _ in range(rng.randint(1, 4)):
            at, start = rng.randrange(len(data) + 1), rng.randrange(len(other))
            data[at : at + rng.randrange(3)] = rng.choice([rng.randbytes(1), b"", other[start : start + 9]])
        parser(bytes(data))
