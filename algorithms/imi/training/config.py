"""The training sample, features and size limit of each model."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from algorithms.imi.extended_pairs import PHOTON_FEATURES, TRACK_FEATURES, VELO_FEATURES
from algorithms.imi.pair_features import FEATURES
from algorithms.imi.training.sample import (
    EXCITED_JOB,
    INCLUSIVE_JOB,
    NEUTRAL_JOB,
    VARIED_JOB,
    Pairs,
    PairType,
)
from algorithms.selection.trees import Forest

type ModelName = Literal["imi", "extended", "velo", "photons", "selection"]

SELECTION: ModelName = "selection"  # scores candidates, not pairs, and has no `TrainingConfig`
INCLUSIVE_JOBS = (INCLUSIVE_JOB, VARIED_JOB)


@dataclass(frozen=True)
class TrainingConfig:
    pair_type: PairType
    features: tuple[str, ...]
    max_leaf_count: int  # summed over its trees; scoring time is proportional to this
    max_tree_count: int
    max_depth: int
    # The signal efficiency of its default threshold, on the validation data of the job where it is lowest.
    efficiency: float | None = None
    label: str = "is_signal"
    extra_jobs: tuple[str, ...] = INCLUSIVE_JOBS  # samples of the decays that the cocktail lacks
    prefix: str = ""  # of its columns `fiducial` and `judged`

    @property
    def is_multiclass(self) -> bool:
        return self.label == "source"

    @property
    def fiducial_column(self) -> str:
        return f"{self.prefix}fiducial"

    @property
    def judged_column(self) -> str:
        return f"{self.prefix}judged"

    def compute_scores(self, forest: Forest, pairs: Pairs, *, with_cuts: bool = True) -> np.ndarray:
        """Return one row per class. A pair outside the fiducial cuts scores 0, and an unjudged one 1."""
        rows = np.flatnonzero(pairs[self.judged_column] & (pairs[self.fiducial_column] | (not with_cuts)))
        probabilities = forest.compute_probabilities(
            pairs.stack_features(forest.feature_names).take(rows, axis=1)
        )
        scores = np.zeros((len(probabilities), len(pairs)), np.float32)
        scores[0] = pairs[self.fiducial_column]
        scores[:, rows] = probabilities
        return scores


TRAINING_CONFIGS: dict[ModelName, TrainingConfig] = {
    "imi": TrainingConfig("tracks", FEATURES, 2400, 85, 8),
    "extended": TrainingConfig(
        "tracks", TRACK_FEATURES, 6000, 145, 5, 0.99, "source", (EXCITED_JOB, *INCLUSIVE_JOBS), "extended_"
    ),
    "velo": TrainingConfig("velo", VELO_FEATURES, 1200, 85, 8, 0.8),
    "photons": TrainingConfig(
        "photons", PHOTON_FEATURES, 1600, 80, 7, 0.985, extra_jobs=(NEUTRAL_JOB, *INCLUSIVE_JOBS)
    ),
}
