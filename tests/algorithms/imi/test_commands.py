import json

import numpy as np
import pytest
import uproot
import xgboost

from algorithms.imi.pair_features import FEATURES
from algorithms.imi.training.sample import PairSample
from algorithms.selection.model import Model


def write_flat_tuples(directory, seed=0, count=6000, **replacements):
    rng = np.random.default_rng(seed)
    is_signal = rng.random(count) < 0.1
    columns = {
        "is_signal": is_signal,
        "collision": np.arange(count) // 10 + seed * count,
        "good": rng.normal(3 * is_signal),
        "patchy": np.where(rng.random(count) < 0.2, np.nan, rng.normal(is_signal)),
        "noise": rng.normal(size=count),
    }
    directory.mkdir()
    with uproot.recreate(directory / "pairs.root") as file:
        file["pairs"] = {
            name: column for name, column in (columns | replacements).items() if column is not None
        }
    return directory


def test_model_is_xgboosts_own_file_and_says_how_it_was_trained(trained):
    assert sorted(path.stem for path in trained.iterdir()) == [
        "extended",
        "imi",
        "photons",
        "selection",
        "velo",
    ]
    assert xgboost.Booster(model_file=trained / "imi.json").feature_names == [*FEATURES, "ghost"]
    metadata = Model.load(trained / "imi.json").metadata
    assert metadata.definitions == {"ghost": "FOLLOW('track', GHOSTPROB)"}
    assert len(metadata.training["trials"]) == 2
    assert metadata.training["chosen"]["auc"] >= metadata.training["auc_floor"] > 0.98


def test_training_again_gives_the_same_file(sample, trained, command, tmp_path):
    assert command("train-imi", sample, "-o", tmp_path, "--models", "velo", "--trials", 2)[0] == 0
    assert (tmp_path / "velo.json").read_bytes() == (trained / "velo.json").read_bytes()


def test_shipped_models_are_evaluated_on_a_fresh_sample_with_every_figure(sample, command, tmp_path):
    status, _, stderr = command(
        "evaluate-imi", sample, "-o", tmp_path, "--scan-step", 0.5, "--scan-events", 200
    )
    assert status == 0, stderr
    measured = json.loads((tmp_path / "metrics.json").read_text())
    assert measured["pairs"]["seen_in_training"] == 0
    assert 0.97 < measured["paper_cuts_auc"] < measured["default_cuts_auc"]
    assert measured["auc"] > 0.995
    assert measured["extended_rejection_at_99"] > 0.97
    for job in ("inclusive", "left_out"):
        for name, minimum in (("imi", 0.99), ("extended", 0.99), ("photons", 0.98)):
            efficiency = measured["inclusiveness"][job]["all"][name]
            assert efficiency["count"] > 50
            assert efficiency["value"] + 2 * efficiency["error"] > minimum
    assert measured["selection"]["efficiency"]["value"] == pytest.approx(0.96, abs=0.02)
    assert max(measured["cone_rejection_at_99"], measured["track_rejection_at_99"]) < 0.6
    assert len(measured["decays"]) == 15 + 1
    assert measured["peaks"]["D*"]["mean"]["value"] == pytest.approx(145.43, abs=0.3)
    assert measured["scan"]["saving"] == sorted(measured["scan"]["saving"])
    page = (tmp_path / "report.html").read_text()
    for number in (*range(5, 11), *range(13, 20)):
        assert f"Figure {number}." in page
    assert "deliberately degraded" in page


def test_evaluation_leaves_out_what_the_model_has_seen(sample, trained, command, tmp_path):
    status, _, stderr = command(
        "evaluate-imi", sample, "--model", trained, "-o", tmp_path, "--scan-events", 0
    )
    assert status == 0, stderr
    measured = json.loads((tmp_path / "metrics.json").read_text())
    pairs = PairSample.from_directory(sample)["cocktail"].read("tracks", [], lambda chunk: chunk)
    assert (
        measured["pairs"]["signal"] == (pairs["is_signal"] & pairs["is_own"] & (pairs["group"] >= 17)).sum()
    )
    assert measured["streams"]["SL"]["signal_tracks"] < 0.25 * pairs["is_signal"].sum()


def test_flat_tuples_are_trained_on_and_evaluated(command, tmp_path):
    training_directory, independent_directory = (
        write_flat_tuples(tmp_path / "tuples"),
        write_flat_tuples(tmp_path / "fresh", seed=1),
    )
    assert (
        command(
            "train-imi",
            training_directory,
            "-o",
            tmp_path / "model",
            "--features",
            "good",
            "patchy",
            "--trials",
            2,
        )[0]
        == 0
    )
    evaluated_fractions = []
    for directory in (
        training_directory,
        write_flat_tuples(tmp_path / "shortened", count=5000),
        independent_directory,
    ):
        output = tmp_path / f"report_{directory.name}"
        assert (
            command("evaluate-imi", directory, "--model", tmp_path / "model" / "imi.json", "-o", output)[0]
            == 0
        )
        measured = json.loads((output / "metrics.json").read_text())
        assert measured["auc"] > 0.96
        evaluated_fractions.append((measured["pairs"]["signal"] + measured["pairs"]["background"]) / 6000)
    assert evaluated_fractions == [pytest.approx(0.15, abs=0.02), pytest.approx(0.125, abs=0.02), 1]


@pytest.mark.parametrize(
    ("features", "changed", "message"),
    [
        (["god"], {}, "no column 'god'. Did you mean 'good'?"),
        (["good", "good"], {}, "names a column twice"),
        (["noise"], {}, "under the floor"),
        (["good"], {"collision": None}, "no column 'collision'"),
        (["good"], {"is_signal": np.zeros(6000)}, "needs both"),
        (["good"], {"is_signal": np.arange(6000)}, "only 0 and 1"),
    ],
)
def test_bad_tuples_are_an_error(features, changed, message, command, tmp_path):
    directory = write_flat_tuples(tmp_path / "tuples", **changed)
    status, _, stderr = command(
        "train-imi", directory, "-o", tmp_path / "out", "--trials", 1, "--features", *features
    )
    assert status == 1
    assert message in stderr
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("name", ["train-imi", "evaluate-imi"])
def test_missing_sample_or_non_empty_output_directory_is_an_error(name, sample, command, tmp_path):
    status, _, stderr = command(name, tmp_path / "nothing", "-o", tmp_path / "out")
    assert (status, "holds no pair tuples" in stderr) == (1, True)
    (tmp_path / "earlier.txt").write_text("kept")
    status, _, stderr = command(name, sample, "-o", tmp_path)
    assert (status, "already exists" in stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["earlier.txt"]


def test_model_whose_features_the_sample_lacks_is_refused(trained, command, tmp_path):
    status, _, stderr = command(
        "evaluate-imi", write_flat_tuples(tmp_path / "tuples"), "--model", trained, "-o", tmp_path / "out"
    )
    assert (status, "has no column 'pv_ip_chi2'" in stderr) == (1, True)


def test_truth_cannot_be_a_feature(sample, command, tmp_path):
    status, _, stderr = command("train-imi", sample, "-o", tmp_path, "--features", "log_pt", "q2")
    assert (status, "could not compute the feature 'q2'" in stderr) == (1, True)
