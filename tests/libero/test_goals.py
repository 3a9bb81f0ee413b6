from types import SimpleNamespace

import numpy as np
import pytest

from capgym.robots.pose import Pose
from capgym.tasks import Cube
from capgym.tasks.suites.libero.goals import OnObject, Place


@pytest.mark.parametrize(
    ("offset", "touching", "holds"),
    [
        ((0.029, 0, 0.01), {"plate"}, True),
        ((0.031, 0, 0.01), {"plate"}, False),
        ((0, 0, -0.001), {"plate"}, False),
        ((0, 0, 0.01), {"table"}, False),
    ],
    ids=["on it", "off its centre", "under it", "not touching"],
)
def test_an_object_is_on_another_only_above_it_near_its_centre_and_in_contact(offset, touching, holds):
    bowl = Cube("bowl", size=0.04, color="red")
    origin = Place(None, Pose.of(offset), np.zeros(3))
    plate = Place(None, Pose.of(), np.zeros(3), frozenset({"plate"}))
    assert OnObject(bowl, origin, plate).holds({bowl: SimpleNamespace(touching=touching)}) == holds
