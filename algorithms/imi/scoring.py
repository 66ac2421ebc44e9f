"""Inclusive multivariate isolation: which extra tracks a candidate's event keeps."""

import math
from pathlib import Path
from typing import Annotated

import numpy as np
from hepunits import mm
from pydantic import Field

from algorithms.imi.model import SHIPPED_MODELS
from algorithms.imi.pair_features import FEATURES
from algorithms.imi.pairs import Fiducial, create_fiducial_pairs
from algorithms.reconstruction.neighbours import (
    count_pairs,
    create_relations,
    find_constituent_rows,
    is_non_constituent,
    long_and_upstream,
)
from algorithms.reconstruction.states import get_states
from algorithms.selection.expressions import Functor
from algorithms.selection.model import Model
from framework import Algorithm, Collection, Context, Doc
from framework.data.precision import TruncatedFloat
from framework.jit.kernels import kernel

SCORE = TruncatedFloat(15)
PAPER_THRESHOLD = 0.05
PAPER_CUTS = Fiducial(max_sv_ip_chi2=math.exp(5), min_sv_distance=-5 * mm)

type Threshold = Annotated[float, Field(ge=0, le=1)]


class IMI(Algorithm):
    """The relation table of each candidate with each kept Long or Upstream track (arXiv:2511.11487).

    A track is kept if its best score passes, or if a pair of it cannot be judged. Such a pair has
    `judged` false and a score of 0, and so has no rank. A pair outside the fiducial cuts scores 0.
    """

    late_properties = ("threshold",)

    threshold: Annotated[Threshold, Doc("Score above which a track is kept; 0 keeps every track")] = (
        PAPER_THRESHOLD
    )
    model: Annotated[Path | None, Doc("Model file; by default, the shipped model")] = None
    fiducial: Annotated[Fiducial, Doc("The cuts that a pair must pass to be scored")] = Fiducial()
    features: Annotated[dict[str, Functor], Doc("Custom features that the model file cannot record")] = {}  # noqa: RUF012

    def initialize(self) -> None:
        model = Model.load(self.model or SHIPPED_MODELS / "imi.json")
        model.require_classes(2)
        self._forest, self._custom_features = (
            model.forest,
            model.resolve_custom_features(FEATURES, self.features),
        )

    def execute(self, candidates: Collection, tracks: Collection, context: Context) -> Collection:
        tracks, pairs, score = context.compute_once(lambda: self._score_pairs(candidates, tracks))
        judged = pairs["judged"]
        is_kept = np.full(tracks.size, self.threshold == 0)
        is_kept[pairs["track_row"].compress((score > self.threshold) | ~judged)] = True
        context.count("pairs scored", judged)
        context.count("pairs not judged", ~judged)
        context.count("tracks kept", is_kept)
        return create_relation_table(
            candidates, tracks, is_kept, pairs, {"score": (score, 0), "judged": (judged, True)}
        )

    def _score_pairs(
        self, candidates: Collection, tracks: Collection
    ) -> tuple[Collection, Collection, np.ndarray]:
        tracks = long_and_upstream(tracks)
        pairs = create_fiducial_pairs(candidates, tracks, self.fiducial)
        columns = [
            self._custom_features[name](pairs) if name in self._custom_features else pairs[name]
            for name in self._forest.feature_names
        ]
        probabilities = self._forest.compute_probabilities(np.array(columns, np.float32))[0]
        return tracks, pairs, SCORE(probabilities * pairs["judged"])


def ranks(relations: Collection) -> np.ndarray:
    """Return each pair's rank within its candidate: 1 for the best score, and 0 if `judged` is false."""
    return compute_ranks(relations.link("candidate").row_numbers, relations["score"], relations["judged"])


def compute_ranks(candidate: np.ndarray, score: np.ndarray, is_ranked: np.ndarray) -> np.ndarray:
    rows = np.flatnonzero(is_ranked)
    rows = rows[np.lexsort((-score[rows], candidate[rows]))]
    rank = np.zeros(len(score), np.int64)
    rank[rows] = 1 + np.arange(len(rows)) - np.searchsorted(candidate[rows], candidate[rows])
    return rank


def create_relation_table(
    candidates: Collection,
    tracks: Collection,
    is_kept: np.ndarray,
    pairs: Collection,
    values: dict[str, tuple[np.ndarray, float]],
) -> Collection:
    """Pair each candidate with each kept track. `values` maps a name to (column of `pairs`, default)."""
    rows = np.flatnonzero(is_kept)
    candidate_indices, track_indices, pair_rows = _pair_with_kept_tracks(
        candidates.event_of_row, find_constituent_rows(candidates, tracks),
        np.searchsorted(rows, tracks.offsets), rows, get_states(tracks)[1],
        pairs["candidate_row"], pairs["track_row"],
    )  # fmt: skip
    columns = {
        name: np.append(column, column.dtype.type(default)).take(pair_rows)
        for name, (column, default) in values.items()
    }
    return create_relations(candidates, tracks, candidate_indices, track_indices, columns)


@kernel
def _pair_with_kept_tracks(
    events: np.ndarray, constituent_rows: np.ndarray, kept_offsets: np.ndarray, kept_indices: np.ndarray,
    track_rows: np.ndarray, pair_candidates: np.ndarray, pair_tracks: np.ndarray,
) -> tuple[np.ndarray, ...]:  # fmt: skip
    """Return each relation's candidate index, track index, and index among the sorted pairs or −1."""
    max_count, count, pair = count_pairs(kept_offsets, events), 0, 0
    relations, pair_of_track = np.empty((3, max_count), np.int64), np.full(len(track_rows), -1)
    for candidate in range(len(events)):
        first_pair, event = pair, events[candidate]
        while pair < len(pair_tracks) and pair_candidates[pair] == candidate:
            pair_of_track[np.uint64(pair_tracks[pair])] = pair
            pair += 1
        for index in range(kept_offsets[event], kept_offsets[event + 1]):
            track = kept_indices[index]
            relations[0, count], relations[1, count] = candidate, track
            relations[2, count] = pair_of_track[track] if pair_of_track[track] >= first_pair else -1
            count += is_non_constituent(constituent_rows, candidate, track_rows[track])
    return relations[0, :count], relations[1, :count], relations[2, :count]
