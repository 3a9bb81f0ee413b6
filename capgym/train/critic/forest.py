"""This module defines the critic, which predicts an episode's chance of success from the simulator's true state.

It is asked before each turn, which is one piece of code that the robot runs. The critic is a forest of extremely
randomised regression trees, fitted to episodes' outcomes. scikit-learn fits it, and the trees are then copied into
plain arrays. So scoring needs only numpy, and the file needs no pickle.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from capgym.errors import InputError, MissingExtraError
from capgym.records.credit import Credit
from capgym.records.snapshots import Snapshot
from capgym.records.splits import Seeds
from capgym.robots.pose import Array
from capgym.stored import read_arrays, to_arrays, write_atomically
from capgym.train.critic.features import EpisodeFeatures, snapshot_features

FORMAT = 1
"""This is the version of the critic's file, and also of the features that its trees read."""
CRITIC_FILE = "critic.npz"

TREE_COUNT = 100
MIN_STATES_PER_LEAF = 12
"""Each leaf averages the outcomes of at least this many states, so that it gives a chance and not just 0 or 1."""
MAX_DEPTH = 24
"""No tree has more levels of splits than this, so scoring reaches every leaf in this many steps."""
FEATURE_SHARE_PER_SPLIT = 0.7
"""Each split chooses among this share of the features, which makes the trees differ."""

_ARRAY_NAMES = ("roots", "feature", "threshold", "children", "value")


@dataclass(frozen=True, eq=False)
class Critic:
    """This predicts the chance of success of the agent whose episodes it was fitted to.

    The nodes of all trees are numbered in one table.

    Attributes:
        roots: The node at which each tree begins.
        feature: The index of the feature that each node tests.
        threshold: The value that each node compares that feature with.
        children: Each node's two children. The second is taken if the feature is above the threshold. A leaf has itself
            as both children.
        value: The share of successes among the training states that reached each node.
        trained_on: The seeds of each task that the critic was fitted to.
    """

    roots: Array
    feature: Array
    threshold: Array
    children: Array
    value: Array
    trained_on: dict[str, Seeds] = field(default_factory=dict)

    @classmethod
    def fit(cls, episodes: Sequence[EpisodeFeatures], trained_on: dict[str, Seeds] | None = None) -> "Critic":
        """Fit a critic, with each state labelled by its episode's outcome. The same episodes give the same critic."""
        trees = _fit_trees(episodes)
        node_counts = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *node_counts[:-1]])
        children = [root + _children_within_tree(tree) for root, tree in zip(roots, trees, strict=True)]
        # scikit-learn gives a leaf a negative feature. Any valid index will do there, since both children are the leaf.
        feature = np.concatenate([tree.feature for tree in trees]).clip(0)
        return cls(
            roots=roots,
            feature=feature,
            threshold=np.concatenate([tree.threshold for tree in trees]),
            children=np.concatenate(children),
            value=np.concatenate([tree.value for tree in trees]).ravel(),
            trained_on=trained_on or {},
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Critic":
        """Load a critic from its file, or from the folder that holds it. Nothing in the file can run as code."""
        path = Path(path).expanduser()
        if path.is_dir():
            path = path / CRITIC_FILE
        arrays = read_arrays(path, FORMAT, "trained_on", *_ARRAY_NAMES)
        trained_on_json, roots, feature, threshold, children, value = arrays
        try:
            trained_on = msgspec.json.decode(trained_on_json.tobytes(), type=dict[str, Seeds])
            # These look-ups raise an IndexError if a child is not a node of the table.
            _ = children[children]
            _ = value[children]
        except (IndexError, msgspec.DecodeError) as error:
            raise InputError(f"{path} is damaged: {error}.") from error
        return cls(roots, feature, threshold, children, value, trained_on)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the critic to an `.npz` file."""
        arrays = {name: getattr(self, name) for name in _ARRAY_NAMES}
        trained_on_json = np.frombuffer(msgspec.json.encode(self.trained_on), np.uint8)
        contents = to_arrays(FORMAT, compressed=True, trained_on=trained_on_json, **arrays)
        write_atomically(Path(path).expanduser(), contents)

    def predict(self, snapshots: Sequence[Snapshot]) -> list[float]:
        """Return the chance of success from each of the snapshots."""
        rows = np.array([snapshot_features(snapshot) for snapshot in snapshots])
        return self._predict_rows(rows)

    def credit(self, episode: EpisodeFeatures) -> Credit:
        """Return the chance before each turn and then the outcome. A turn's credit is the change across it."""
        chances = self._predict_rows(episode.features)
        return Credit(chances=[*chances, float(episode.success)])

    def _predict_rows(self, rows: Array) -> list[float]:
        """Send each row of features down all trees at once, and average the values of the leaves that it reaches."""
        # `nodes[i, j]` is the node that row i has reached in tree j.
        nodes = np.tile(self.roots, (len(rows), 1))
        row_indices = np.arange(len(rows))[:, None]
        for _ in range(MAX_DEPTH):
            tested_values = rows[row_indices, self.feature[nodes]]
            is_above = tested_values > self.threshold[nodes]
            nodes = self.children[nodes, is_above.astype(int)]
        chances = self.value[nodes].mean(axis=1).clip(0, 1)
        return list(chances.tolist())


def _fit_trees(episodes: Sequence[EpisodeFeatures]) -> list[Any]:
    """Fit scikit-learn's forest, and return the structure of each of its trees."""
    try:
        from sklearn.ensemble import ExtraTreesRegressor
    except ImportError as error:
        raise MissingExtraError("critic", error) from error
    rows = np.concatenate([episode.features for episode in episodes])
    outcomes = np.concatenate([np.full(len(episode.features), float(episode.success)) for episode in episodes])
    forest = ExtraTreesRegressor(
        TREE_COUNT,
        min_samples_leaf=MIN_STATES_PER_LEAF,
        max_depth=MAX_DEPTH,
        max_features=FEATURE_SHARE_PER_SPLIT,
        random_state=0,
    )
    forest.fit(rows, outcomes)
    return [estimator.tree_ for estimator in forest.estimators_]


def _children_within_tree(tree: Any) -> Array:
    """Return each node's pair of children, in which a leaf has itself where scikit-learn has -1."""
    children = np.column_stack([tree.children_left, tree.children_right])
    node_indices = np.arange(len(children))[:, None]
    return np.where(children < 0, node_indices, children)
