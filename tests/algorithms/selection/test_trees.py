import json

import numpy as np
import pytest
import xgboost

from algorithms.imi.model import SHIPPED_MODELS
from algorithms.selection.trees import Forest
from framework import InputError


def generate_boundary_rows(booster, count, rng):
    """Values at, just beside and far from the model's cuts, a tenth of them missing."""
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    feature, cut = (
        np.concatenate([np.array(tree[key])[np.array(tree["left_children"]) >= 0] for tree in trees])
        for key in ("split_indices", "split_conditions")
    )
    choices = [[*cut[feature == index], -1e30, 0, 1e30] for index in range(booster.num_features())]
    rows = np.array([rng.choice(choice, count) for choice in choices], np.float32)
    rows = np.where(rng.random(rows.shape) < 0.4, np.nextafter(rows, np.float32(-np.inf)), rows)
    return np.where(rng.random(rows.shape) < 0.1, np.float32(np.nan), rows)


def assert_same_margins(path, count=3000):
    booster = xgboost.Booster(model_file=path)
    rows = generate_boundary_rows(booster, count, np.random.default_rng(1))
    forest = Forest.load(path)
    for actual, predict_type in (
        (forest.compute_margins(rows), "margin"),
        (forest.compute_probabilities(rows), "value"),
    ):
        expected = booster.inplace_predict(rows.T, predict_type=predict_type).reshape(count, -1).T
        np.testing.assert_allclose(actual, expected, atol=2e-5)


@pytest.mark.parametrize("name", ["imi", "extended", "velo", "photons"])
def test_shipped_models_give_xgboosts_margins_missing_values_included(name):
    assert_same_margins(SHIPPED_MODELS / f"{name}.json")


@pytest.mark.parametrize(
    "settings",
    [
        {"max_depth": 1},
        {"gamma": 1e9},  # trees with no split
        {"max_depth": 4, "base_score": 0.2},
        {"max_depth": 12, "max_bin": 1000, "min_child_weight": 0},  # too many leaves to share a table
        {"max_depth": 3, "objective": "multi:softprob", "num_class": 3},
    ],
)
def test_models_that_learnt_from_missing_values_give_xgboosts_margins(settings, tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(5000, 3))
    label = np.digitize(
        values.sum(axis=1) + rng.normal(size=5000), [0, 1][: settings.get("num_class", 2) - 1]
    )
    values[rng.random(values.shape) < 0.3 * np.array([label > 0, label == 0, label >= 0]).T] = np.nan
    booster = xgboost.train(
        {"objective": "binary:logistic", "nthread": 1} | settings, xgboost.DMatrix(values, label), 20
    )
    booster.save_model(tmp_path / "model.json")
    assert_same_margins(tmp_path / "model.json", count=2049)


def test_no_rows_give_no_margins():
    assert Forest.load(SHIPPED_MODELS / "imi.json").compute_margins(np.zeros((9, 0))).shape == (1, 0)


@pytest.mark.parametrize("text", [b"", b"\x80\x04pickle", b"{}", b"[1]", b'{"learner": {"objective": 3}}'])
def test_file_that_is_no_model_is_refused(text, tmp_path):
    (tmp_path / "model.json").write_bytes(text)
    with pytest.raises(InputError, match="not a model in XGBoost's JSON format"):
        Forest.load(tmp_path / "model.json")


@pytest.mark.parametrize("child", [9999, 0, 1])
def test_tree_that_is_not_a_tree_is_refused(child, tmp_path):
    model = json.loads((SHIPPED_MODELS / "imi.json").read_text())
    model["learner"]["gradient_booster"]["model"]["trees"][0]["right_children"][0] = child
    (tmp_path / "model.json").write_text(json.dumps(model))
    with pytest.raises(InputError, match="malformed"):
        Forest.load(tmp_path / "model.json")
