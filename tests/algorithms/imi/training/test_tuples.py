import numpy as np
import pytest

from algorithms.imi import IMI, PairTuples
from algorithms.imi.extended import TrackOrigin
from algorithms.imi.model import SHIPPED_MODELS
from algorithms.imi.pair_features import FEATURES
from algorithms.imi.training.config import SELECTION, TRAINING_CONFIGS
from algorithms.imi.training.sample import PairSample
from algorithms.selection.functors import PT
from algorithms.selection.model import Model
from algorithms.selection.truth import Truth
from algorithms.simulation import Simulation
from framework import ConfigurationError
from sequences.samples import SEMILEPTONIC


def read_base_pairs(sample, job, *names, pair_type="tracks"):
    tuples = PairSample.from_directory(sample)[job]
    return tuples.read(pair_type, names, lambda pairs: pairs.where(pairs["is_own"])), tuples.decays


def test_groups_share_no_generated_collision(full):
    collisions = full["Collisions"]
    identity, group = collisions["identity"], full["group"][collisions.event_of_row]
    assert len(np.unique(identity)) < len(identity), "collisions are reused"
    assert np.unique([identity, group.astype(identity.dtype)], axis=1).shape[1] == len(np.unique(identity))


def test_shipped_models_saw_no_collision_of_the_main_jobs_seed(sample):
    pairs, _ = read_base_pairs(sample, "cocktail")
    for name in (*TRAINING_CONFIGS, SELECTION):
        libraries = Model.load(SHIPPED_MODELS / f"{name}.json").metadata.libraries
        assert libraries
        assert pairs.compute_unseen_mask(libraries).all()


def test_d_star_decay_has_its_slow_pion_and_no_other_signal_track(sample):
    pairs, decays = read_base_pairs(sample, "exclusive", "q2", "log_pt")
    pairs = pairs.where(pairs["decay"] == decays.index("Bd2DstLNu_mu"))
    per_candidate = np.add.reduceat(pairs["is_signal"], pairs.candidate_starts)
    assert per_candidate.max() <= 2
    assert np.mean(per_candidate == 2) < 0.04, "only clones give a second track"
    assert per_candidate.mean() > 0.5
    assert np.median(pairs["log_pt"][pairs["is_signal"]]) < np.log(600)
    assert 0 < pairs["q2"].min() < pairs["q2"].max() < 10.8e6


def test_excited_hadron_gives_one_prompt_track_and_the_cocktail_none(sample):
    excited, cocktail = (read_base_pairs(sample, job, "source")[0] for job in ("excited", "cocktail"))
    assert np.add.reduceat(excited["source"] == TrackOrigin.EXCITED_B, excited.candidate_starts).max() == 1
    assert set(cocktail["source"]) == set(TrackOrigin) - {TrackOrigin.EXCITED_B}


def test_signal_photons_are_those_of_decays_that_have_some(sample):
    pairs, decays = read_base_pairs(sample, "left_out", "is_bremsstrahlung", pair_type="photons")

    def count_photons(decay, is_bremsstrahlung):
        is_counted = (pairs["decay"] == decays.index(decay)) & (
            pairs["is_bremsstrahlung"] == is_bremsstrahlung
        )
        return pairs["is_signal"][is_counted].sum()

    assert count_photons("Bu2D0MuNu", is_bremsstrahlung=False) > 5
    assert count_photons("Bu2D0ENu_K3Pi", is_bremsstrahlung=True) > 0
    for decay in ("Bu2D0ENu_K3Pi", "Bd2DMuNu"):
        assert count_photons(decay, is_bremsstrahlung=False) == 0


def test_evaluation_gives_the_scores_that_a_line_stores(sample, full):
    forest = Model.load(SHIPPED_MODELS / "imi.json").forest
    pairs = PairSample.from_directory(sample)["cocktail"].read(
        "tracks", [*FEATURES, "fiducial", "judged"], lambda chunk: chunk
    )
    evaluated = np.sort(TRAINING_CONFIGS["imi"].compute_scores(forest, pairs)[0])
    candidates = full["B2D0MuX"]
    candidates = candidates.where(
        Truth(full["TrackTruth"], full["MCParticles"]).common_b_hadron(candidates) >= 0
    )
    stored = IMI.apply(candidates, full["Tracks"])["score"]
    nearest = np.abs(evaluated[evaluated > 0.04] - stored[stored > 0.05][:300, None]).min(axis=1)
    assert len(nearest) == 300
    assert nearest.max() < 2e-5


@pytest.mark.parametrize("name", ["log_pt", "is_signal", "two words"])
def test_custom_feature_cannot_take_a_reserved_name(name):
    tracks = Simulation(SEMILEPTONIC)["Tracks"]
    with pytest.raises(ConfigurationError, match="Give the feature another name"):
        PairTuples([tracks], *[tracks] * 9, features={name: PT})
