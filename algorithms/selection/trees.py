"""Models in XGBoost's JSON format."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from algorithms.selection.tree_evaluation import MAX_LEAF_COUNT, Condition, Tree, TreeProgram
from framework.errors import InputError, shorten_path


@dataclass(frozen=True)
class Forest:
    """A model in XGBoost's JSON format, with a logistic or a softmax objective."""

    feature_names: tuple[str, ...]
    attributes: dict[str, str]
    base_margins: np.ndarray
    _program: TreeProgram

    @classmethod
    def load(cls, path: Path) -> Forest:
        try:
            return cls.from_json(json.loads(path.read_bytes()))
        except FileNotFoundError:
            raise InputError(f"{shorten_path(path)}: there is no such model file.") from None
        except (
            ValueError,
            KeyError,
            TypeError,
            IndexError,
            AttributeError,
            OverflowError,
            RecursionError,
        ) as error:
            raise InputError(
                f"{shorten_path(path)} is not a model in XGBoost's JSON format "
                f"that Sprucer can use ({error})."
            ) from None

    @classmethod
    def from_json(cls, model: Any) -> Forest:
        learner = model["learner"]
        objective, parameters = learner["objective"]["name"], learner["learner_model_param"]
        base = np.array(json.loads(parameters["base_score"]), np.float32, ndmin=1)
        if objective == "binary:logistic":
            base = np.log(base / (1 - base))
        elif objective == "multi:softprob":
            base = np.broadcast_to(base, int(parameters["num_class"]))
        else:
            raise ValueError(f"its objective is {objective}")
        names = tuple(learner["feature_names"]) or tuple(
            f"f{n}" for n in range(int(parameters["num_feature"]))
        )
        trees = [
            _parse_tree(*fields, len(names))
            for fields in zip(*_select_trees(learner, len(base)), strict=True)
        ]
        return cls(names, learner["attributes"], base, TreeProgram(trees))

    def compute_margins(self, features: np.ndarray) -> np.ndarray:
        """One row per class (one in all for a binary model), from one row of float32 per feature."""
        if len(features) != len(self.feature_names):
            raise ValueError(f"the model takes {len(self.feature_names)} features, not {len(features)}")
        margins = np.repeat(self.base_margins[:, None], features.shape[1], axis=1)
        self._program.accumulate_margins(features, margins)
        return margins

    def compute_probabilities(self, features: np.ndarray) -> np.ndarray:
        margins = self.compute_margins(features)
        if len(margins) == 1:
            with np.errstate(over="ignore"):
                return np.asarray(1 / (1 + np.exp(-margins)))
        weights = np.exp(margins - margins.max(axis=0))
        return np.asarray(weights / weights.sum(axis=0))


def _select_trees(learner: Any, class_count: int) -> tuple[list[Any], np.ndarray, np.ndarray]:
    """Return the trees up to `best_iteration`, with the class and the dropout weight of each."""
    booster = learner["gradient_booster"]
    model = booster.get("gbtree", booster)["model"]
    trees, tree_class = model["trees"], np.array(model["tree_info"], np.int64)
    if int(learner["learner_model_param"].get("num_target", 1)) > 1:
        raise ValueError("it has several targets")
    if any(int(tree["tree_param"].get("size_leaf_vector", 1)) > 1 for tree in trees):
        raise ValueError("it has vector leaves: train it with multi_strategy='one_output_per_tree'")
    if len(tree_class) != len(trees) or not set(tree_class) <= set(range(class_count)):
        raise ValueError("its trees do not match its classes")
    weights = np.array(booster.get("weight_drop") or model.get("weight_drop") or [1] * len(trees), np.float32)
    if weights.shape != (len(trees),):
        raise ValueError("its weight_drop does not have one entry per tree")
    tree_count = len(trees)
    if "best_iteration" in learner["attributes"]:
        best_iteration = int(learner["attributes"]["best_iteration"])
        if best_iteration < 0:
            raise ValueError(f"its best_iteration is {best_iteration}")
        trees_per_iteration = class_count * int(model["gbtree_model_param"].get("num_parallel_tree", 1))
        offsets = model.get("iteration_indptr") or range(0, tree_count + 1, trees_per_iteration)
        tree_count = offsets[min(best_iteration + 1, len(offsets) - 1)]
    return trees[:tree_count], tree_class[:tree_count], weights[:tree_count]


def _parse_tree(tree: Any, class_index: int, weight: float, feature_count: int) -> Tree:
    left, right, features = (
        np.array(tree[key], np.int64) for key in ("left_children", "right_children", "split_indices")
    )
    values = np.array(tree["split_conditions"], np.float32)  # cuts, and leaf values
    if any(tree["split_type"]):
        raise ValueError("it has categorical splits")
    inner_nodes = np.flatnonzero(left != -1)
    children = np.array([left[inner_nodes], right[inner_nodes]])
    is_valid = (children > inner_nodes) & (children < len(left))
    is_valid &= (features[inner_nodes] >= 0) & (features[inner_nodes] < feature_count)
    if not len(left) or not is_valid.all() or len(set(children.ravel().tolist())) < children.size:
        raise ValueError("its trees are malformed")
    if len(left) - len(inner_nodes) > MAX_LEAF_COUNT:
        raise ValueError(f"a tree has more than {MAX_LEAF_COUNT:,} leaves")
    fields = zip(
        features.tolist(), np.logical_not(tree["default_left"]).tolist(), values.tolist(), strict=True
    )
    conditions = [Condition(*condition) for condition in fields]
    return Tree(int(class_index), left.tolist(), right.tolist(), conditions, (values * weight).tolist())
