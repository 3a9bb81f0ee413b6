"""The physical critic: a forest that predicts success from true state. Scoring needs only numpy."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import numpy as np

from capgym.errors import InputError, MissingExtraError
from capgym.records.credit import Credit
from capgym.records.snapshots import Snapshot
from capgym.records.splits import Seeds
from capgym.robots.pose import Array
from capgym.stored import read_arrays, to_arrays, write_atomically
from capgym.train.critic.features import features

FORMAT = 1
"""It covers the features too."""
CRITIC_FILE = "critic.npz"
TREES, LEAF, MAX_DEPTH = 100, 12, 24
_ARRAYS = ("roots", "feature", "threshold", "children", "value")


@dataclass(frozen=True, eq=False)
class Trace:
    """An episode, as the critic learns from it."""

    features: Array
    """One row for the state before each turn."""
    success: bool

    @classmethod
    def of(cls, moments: Sequence[Snapshot], success: bool) -> "Trace":
        return cls(np.array([features(moment) for moment in moments[:-1] or moments]), success)


@dataclass(frozen=True, eq=False)
class Critic:
    """The nodes of all its trees, in one table. A leaf is its own child."""

    roots: Array
    feature: Array
    threshold: Array
    children: Array
    value: Array
    trained_on: dict[str, Seeds] = field(default_factory=dict)

    def predict(self, moments: Sequence[Snapshot]) -> list[float]:
        """The chance of success from each, for the policy whose episodes it was fitted to."""
        return self._chances(np.array([features(moment) for moment in moments]))

    def credit(self, trace: Trace) -> Credit:
        return Credit(chances=[*self._chances(trace.features), float(trace.success)])

    def _chances(self, rows: Array) -> list[float]:
        nodes, examples = np.tile(self.roots, (len(rows), 1)), np.arange(len(rows))[:, None]
        for _ in range(MAX_DEPTH):
            nodes = self.children[nodes, (rows[examples, self.feature[nodes]] > self.threshold[nodes]).astype(int)]
        return list(self.value[nodes].mean(axis=1).clip(0, 1).tolist())

    @classmethod
    def fit(cls, traces: Sequence[Trace], trained_on: dict[str, Seeds] | None = None) -> "Critic":
        try:
            from sklearn.ensemble import ExtraTreesRegressor
        except ImportError as error:
            raise MissingExtraError("critic", error) from error
        rows = np.concatenate([trace.features for trace in traces])
        outcomes = np.concatenate([[float(trace.success)] * len(trace.features) for trace in traces])
        forest = ExtraTreesRegressor(
            TREES, min_samples_leaf=LEAF, max_depth=MAX_DEPTH, max_features=0.7, random_state=0
        )
        trees = [each.tree_ for each in forest.fit(rows, outcomes).estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
        children = [
            root + np.where(pairs < 0, np.arange(len(pairs))[:, None], pairs)
            for root, tree in zip(roots, trees, strict=True)
            for pairs in [np.column_stack([tree.children_left, tree.children_right])]
        ]
        feature, threshold, value = (
            np.concatenate([getattr(t, n) for t in trees]) for n in ("feature", "threshold", "value")
        )
        return cls(roots, feature.clip(0), threshold, np.concatenate(children), value.ravel(), trained_on or {})

    def save(self, path: str | os.PathLike[str]) -> None:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        split = np.frombuffer(msgspec.json.encode(self.trained_on), np.uint8)
        write_atomically(Path(path).expanduser(), to_arrays(FORMAT, compressed=True, trained_on=split, **arrays))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Critic":
        """From its file, or the folder that holds it. Nothing in the file can run."""
        path = Path(path).expanduser()
        path = path / CRITIC_FILE if path.is_dir() else path
        split, *arrays = read_arrays(path, FORMAT, "trained_on", *_ARRAYS)
        try:
            critic = cls(*arrays, trained_on=msgspec.json.decode(split.tobytes(), type=dict[str, Seeds]))  # type: ignore[misc]
            critic.children[critic.children], critic.value[critic.children]
        except (IndexError, msgspec.DecodeError) as error:
            raise InputError(f"{path} is damaged: {error}.") from error
        return critic
