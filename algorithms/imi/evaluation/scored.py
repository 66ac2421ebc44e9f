"""A set of models, and the pairs of a sample that they have not seen, with each method's score."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from algorithms.imi.extended import TrackOrigin
from algorithms.imi.model import SHIPPED_MODELS
from algorithms.imi.pair_features import FEATURES
from algorithms.imi.scoring import PAPER_THRESHOLD
from algorithms.imi.training import metrics
from algorithms.imi.training.config import SELECTION, TRAINING_CONFIGS, ModelName
from algorithms.imi.training.sample import (
    BACKGROUND_JOBS,
    EXCITED_JOB,
    MAIN_JOB,
    NEUTRAL_JOB,
    Pairs,
    PairSample,
)
from algorithms.selection.model import Model
from framework.errors import InputError, shorten_path

TITLES = {
    "imi": "IMI",
    "default_cuts": "IMI, the default cuts",
    "paper_cuts": "IMI, the paper's cuts",
    "extended": "Extended IMI",
    "track": "Track isolation",
    "cone": "Cone isolation",
}
# The three exclusive channels of the paper, as patterns of decay names.
CHANNELS = {"D* μ ν": "Bd2DstLNu_mu", "Λc* μ ν": "Lb2LcstLNu_mu", "Ds(*) ℓ ν": "Bs2Ds*"}
_LABELS = ("source", "q2", "same_pv", "prompt_cuts", "pid_k", "pt", "p_perp")


def load_models(path: Path) -> dict[ModelName, Model]:
    """Load the models in a directory, or one model file. Missing ones default to the shipped models."""
    names = (*TRAINING_CONFIGS, SELECTION)
    if path.is_dir():
        paths = {name: file for name in names if (file := path / f"{name}.json").is_file()}
        if not paths:
            raise InputError(f"{shorten_path(path)} holds no model. Give the output directory of train-imi.")
    else:
        paths = {next((name for name in names if name == path.stem), "imi"): path}
    models = {name: Model.load(paths.get(name, SHIPPED_MODELS / f"{name}.json")) for name in names}
    for name, model in models.items():
        model.require_classes(len(TrackOrigin) if name == "extended" else 2)
    return models


class ScoredSample:
    """`jobs` holds, for each job of the sample, the pairs of the forced decays' base candidates."""

    def __init__(self, directory: Path, models: dict[ModelName, Model]) -> None:
        self.tuples = PairSample.from_directory(directory)
        main = self.tuples[MAIN_JOB]
        self.is_flat = main.is_flat
        self.models = {name: model for name, model in models.items() if name == "imi" or not self.is_flat}
        self.methods = ["imi"] if self.is_flat else list(TITLES)
        self.features = list(models["imi"].forest.feature_names)
        self.libraries = [number for model in self.models.values() for number in model.metadata.libraries]
        self.seen_pair_count = 0  # pairs excluded because a model was trained or tuned on them
        for name, recorded in models["imi"].metadata.definitions.items():
            if main.definitions.get(name, recorded) != recorded:
                raise models["imi"].create_error(
                    f"was trained with {name} = {recorded}, not {main.definitions[name]}"
                )
        self.matched = self._read_track_pairs(MAIN_JOB, base_only=False)  # of every truth-matched candidate
        self.jobs = {MAIN_JOB: self.matched.where(self.matched["is_own"])}
        self.main.require_both_classes(f"The held-out part of {shorten_path(directory)}")
        others = {
            job: self._read_track_pairs(job, base_only=True)
            for job in self.tuples
            if job not in (MAIN_JOB, NEUTRAL_JOB, *BACKGROUND_JOBS)
        }
        self.jobs |= {
            job: pairs for job, pairs in others.items() if pairs["is_signal"].any() or job == EXCITED_JOB
        }

    @property
    def main(self) -> Pairs:
        return self.jobs[MAIN_JOB]

    def is_decay(self, job: str, patterns: Sequence[str]) -> np.ndarray:
        is_requested = [
            any(fnmatchcase(name, pattern) for pattern in patterns) for name in self.tuples[job].decays
        ]
        return np.asarray(np.array(is_requested)[self.jobs[job]["decay"]])

    def select_channels(self) -> dict[str, Pairs]:
        """Each exclusive channel that has signal, from the job that has the most of it."""
        channels = {}
        for title, pattern in CHANNELS.items():
            jobs = [job for job in (MAIN_JOB, "exclusive") if job in self.jobs]
            pairs = max((self.jobs[job].where(self.is_decay(job, [pattern])) for job in jobs), key=len)
            if pairs["is_signal"].any():
                channels[title] = pairs
        return channels

    def get_nominal_threshold(self, method: str) -> float:
        """The threshold at which a method is used. The classical ones are those of the paper's figure 10."""
        if method == "extended":
            return self.models["extended"].get_threshold("threshold")
        return {"track": 16.0, "cone": -0.5}.get(method, PAPER_THRESHOLD)

    def compute_nominal_mask(self, pairs: Pairs, method: str) -> np.ndarray:
        """Return the pairs that a line keeps.

        It applies the fiducial cuts, which the score "imi" precedes.
        """
        is_kept = pairs[method] > self.get_nominal_threshold(method)
        return np.asarray(is_kept & pairs["fiducial"] if method == "imi" else is_kept)

    def get_working_point(self, method: str, point: str) -> tuple[float, bool]:
        """The threshold of a working point, and whether it was chosen on the model's validation data."""
        metadata = self.models["extended" if method == "extended" else "imi"].metadata
        key = point if method in TRAINING_CONFIGS else f"{method}_{point}"
        if key in metadata.thresholds:
            return metadata.thresholds[key], True
        return metrics.find_working_points(self.main, self.main[method])[point], False

    def read_velo_or_photon_pairs(self, name: ModelName, job: str) -> Pairs:
        """A job's pairs with VELO tracks or with photons, and their `score`."""
        config, forest = TRAINING_CONFIGS[name], self.models[name].forest

        flags = ["is_bremsstrahlung"] if name == "photons" else []

        def score_chunk(pairs: Pairs) -> Pairs:
            pairs = pairs.where(pairs["is_own"] & pairs.compute_unseen_mask(self.libraries))
            labels = {column: pairs[column] for column in ("is_signal", "unit", "decay", *flags)}
            return Pairs(labels | {"score": config.compute_scores(forest, pairs)[0]})

        return self.tuples[job].read(
            config.pair_type, [*forest.feature_names, "fiducial", "judged", *flags], score_chunk
        )

    def _read_track_pairs(self, job: str, *, base_only: bool) -> Pairs:
        retained_columns = [*self.features, "fiducial", "judged"]
        temporary_columns: list[str] = []
        if not self.is_flat:
            retained_columns += [*FEATURES, *_LABELS]
            config = TRAINING_CONFIGS["extended"]
            temporary_columns = [
                *self.models["extended"].forest.feature_names,
                config.fiducial_column,
                config.judged_column,
            ]
            temporary_columns += metrics.BASELINE_COLUMNS

        def score_chunk(pairs: Pairs) -> Pairs:
            collision_range = self.models["imi"].metadata.collision_range if self.is_flat else None
            is_unseen = pairs.compute_unseen_mask(self.libraries, collision_range)
            self.seen_pair_count += int((~is_unseen).sum())
            pairs = pairs.where(is_unseen & (pairs["is_own"] | (not base_only)))
            sizes = np.diff(pairs.candidate_starts, append=len(pairs))
            columns = {
                name: column
                for name, column in pairs.columns.items()
                if name in retained_columns or name not in temporary_columns
            }
            return Pairs(
                columns | self._compute_scores(pairs) | {"multiplicity": sizes.astype(np.int32).repeat(sizes)}
            )

        return self.tuples[job].read(
            "tracks", list(dict.fromkeys([*retained_columns, *temporary_columns])), score_chunk
        )

    def _compute_scores(self, pairs: Pairs) -> dict[str, np.ndarray]:
        forest = self.models["imi"].forest
        scores = {"imi": TRAINING_CONFIGS["imi"].compute_scores(forest, pairs, with_cuts=False)[0]}
        if self.is_flat:
            return scores
        classes = TRAINING_CONFIGS["extended"].compute_scores(self.models["extended"].forest, pairs)
        likeliest = np.where(classes.any(axis=0), classes.argmax(axis=0), TrackOrigin.PRIMARY_VERTEX)
        return (
            scores
            | metrics.compute_baseline_scores(pairs, scores["imi"])
            | {
                "extended": classes[0],
                "excited": classes[TrackOrigin.EXCITED_B],
                "likeliest": likeliest.astype(np.int8),
            }
        )
