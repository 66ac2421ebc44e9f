"""The pair tuples that `train-imi` and `evaluate-imi` read: features beside truth."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

import numpy as np

from algorithms.generation.pythia import BLOCKS_PER_SEED
from algorithms.imi import extended_pairs
from algorithms.imi.extended import TrackOrigin
from algorithms.imi.pair_features import FEATURES
from algorithms.imi.pairs import Fiducial, create_fiducial_pairs
from algorithms.imi.training.labels import (
    classify_origins,
    compute_clone_mask,
    compute_true_q2,
    find_photon_parents,
    find_track_parents,
    match_tracks,
)
from algorithms.isolation import PromptTracks
from algorithms.isolation.cones import find_cone_pairs
from algorithms.reconstruction.distances import EventVertices, compute_ip
from algorithms.reconstruction.neighbours import compute_constituent_mask, enumerate_pairs, long_and_upstream
from algorithms.selection.expressions import Functor
from algorithms.selection.truth import Truth
from algorithms.simulation.chapters import BLOCKS_PER_SEGMENT
from framework import Algorithm, Collection, Doc
from framework.data.columns import compute_offsets
from framework.data.precision import FLOAT32, CheckedInteger, TruncatedFloat
from framework.errors import ConfigurationError

EXTENDED_PREFIX = "extended_"  # of the extended model's columns `judged` and `fiducial`
_NO_CUTS = Fiducial(np.inf, -np.inf, -np.inf)
_INDEX, _COARSE = CheckedInteger(np.int16), TruncatedFloat(9)
_LABELS = ("candidate", "particle", "is_signal", "is_own", "source", "q2")
_RESERVED = (
    *(*_LABELS, *FEATURES, *extended_pairs.TRACK_FEATURES),
    *("judged", "fiducial", "same_pv", "ip_chi2", "cone", "prompt_cuts", "pid_k"),
    # Training and evaluation add these.
    *("decay", "library", "group", "unit", "is_drawn", "weight", "multiplicity"),
    *("imi", "default_cuts", "paper_cuts", "extended", "track", "excited", "likeliest"),
)

type Columns = dict[str, np.ndarray]


class PairTuples(Algorithm):
    """Each truth-matched candidate with every other track, forward VELO track and neutral of its event.

    `library` names the event's set of generated collisions: those of one seed and one range of events.
    """

    outputs = ("tracks", "velo", "photons", "library")

    features: Annotated[dict[str, Functor], Doc("Custom features, as functors of a pair")] = {}  # noqa: RUF012
    bases: Annotated[
        tuple[tuple[int, ...], ...],
        Doc("For each decay of the sample, the indices in `candidates` of its base particles"),
    ] = ()
    fiducial: Annotated[Fiducial, Doc("The cuts that set the column `fiducial`")] = Fiducial()

    def validate_properties(self) -> None:
        for name in self.features:
            if name in _RESERVED or name.startswith(EXTENDED_PREFIX) or not name.isidentifier():
                raise ConfigurationError(
                    f"'{name}' is reserved, or is not an identifier. Give the feature another name."
                )

    def execute(
        self, candidates: list[Collection], tracks: Collection, velo_tracks: Collection, neutrals: Collection,
        track_truth: Collection, velo_truth: Collection, calo_truth: Collection, particles: Collection,
        collisions: Collection, decay: Collection,
    ) -> tuple[Any, ...]:  # fmt: skip
        truth = Truth(track_truth, particles, calo_truth)
        tracks, forward = long_and_upstream(tracks), extended_pairs.get_forward_tracks(velo_tracks)
        channels = self._match_channels(candidates, truth, np.asarray(decay))
        photon_parents = find_photon_parents(neutrals, calo_truth, truth)
        decay_parents = find_photon_parents(neutrals, calo_truth, truth, with_bremsstrahlung=False)
        pair_inputs: list[tuple[Collection, np.ndarray, Any]] = [
            (tracks, find_track_parents(tracks, truth), partial(self._compute_track_columns, velo_tracks)),
            (forward, find_track_parents(forward, Truth(velo_truth, particles)), _compute_velo_columns),
            (neutrals, photon_parents, partial(_compute_photon_columns, photon_parents != decay_parents)),
        ]
        tuples = (_create_tuple(channels, truth, *inputs) for inputs in pair_inputs)
        return *tuples, _compute_library_ids(collisions)

    def _match_channels(
        self, candidates: list[Collection], truth: Truth, decay: np.ndarray
    ) -> list[_Channel]:
        previous_counts, channels = np.zeros(len(decay), int), []
        for channel_index, channel_candidates in enumerate(candidates):
            matched = channel_candidates.where(truth.common_b_hadron(channel_candidates) >= 0)
            event = matched.event_of_row
            is_own = truth.get_track_column(truth.get_track_leaves(matched)[0], "from_signal")
            if self.bases:
                is_own = is_own & np.array([channel_index in base for base in self.bases])[decay[event]]
            number = previous_counts[event] + np.arange(matched.size) - matched.offsets[event]
            channels.append(_Channel(matched, truth.common_b_hadron(matched), number, is_own))
            previous_counts = previous_counts + matched.counts
        return channels

    def _compute_track_columns(self, velo_tracks: Collection, pairs: _PairIndex) -> Columns:
        candidates, tracks = pairs.candidates, pairs.particles
        paper = create_fiducial_pairs(candidates, tracks, _NO_CUTS)
        features = {name: paper[name] for name in (*FEATURES, "judged")}
        features |= {name: FLOAT32(functor(paper)) for name, functor in self.features.items()}
        extended = pairs.scatter_relations(
            extended_pairs.create_track_pairs(candidates, tracks, velo_tracks), "track"
        )
        extended |= {EXTENDED_PREFIX + name: extended.pop(name) for name in ("judged", "fiducial")}
        pvs = EventVertices.from_particles(candidates).take(pairs.candidate_indices)
        paired = tracks.take(
            pairs.particle_indices, np.searchsorted(pairs.candidate_indices, candidates.offsets)
        )
        associated_pv = pvs.find_associated(paired).row_numbers
        candidate_indices, track_indices, distance = find_cone_pairs(candidates, candidates, tracks, np.inf)
        cone = pairs.scatter(
            pairs.find_pair_rows(candidate_indices, track_indices), {"cone": _COARSE(distance)}
        )
        classical = {
            "same_pv": associated_pv == candidates.link("pv").row_numbers[pairs.candidate_indices],
            "ip_chi2": _COARSE(compute_ip(paired, pvs.array, associated_pv, as_chi2=True)),
            "pid_k": paired["pid_k"],
            "prompt_cuts": pairs.compute_membership(PromptTracks.apply(candidates, tracks), "track"),
            "fiducial": pairs.compute_membership(
                create_fiducial_pairs(candidates, tracks, self.fiducial), "track"
            ),
        }
        return pairs.scatter(pairs.find_relation_rows(paper, "track"), features) | extended | classical | cone


@dataclass(frozen=True)
class _Channel:
    candidates: Collection
    b_hadron: np.ndarray
    number: np.ndarray  # within the event, over all channels
    is_own: np.ndarray  # whether the candidate is the base of the event's forced decay


class _PairIndex:
    """All non-constituent pairs of one channel, onto which the columns of a subset are scattered."""

    def __init__(self, candidates: Collection, particles: Collection) -> None:
        self.candidates, self.particles = candidates, particles
        candidate_indices, particle_indices = enumerate_pairs(candidates, particles)
        is_other = ~compute_constituent_mask(candidates, candidate_indices, particles, particle_indices)
        self.candidate_indices, self.particle_indices = (
            candidate_indices[is_other],
            particle_indices[is_other],
        )

    def find_pair_rows(self, candidate_indices: np.ndarray, particle_indices: np.ndarray) -> np.ndarray:
        size = self.particles.size
        return np.asarray(
            np.searchsorted(
                self.candidate_indices * size + self.particle_indices,
                candidate_indices * size + particle_indices,
            )
        )

    def find_relation_rows(self, relations: Collection, reference: str) -> np.ndarray:
        return self.find_pair_rows(
            _find_indices(self.candidates, relations.follow("candidate")),
            _find_indices(self.particles, relations.follow(reference)),
        )

    def scatter(self, rows: np.ndarray, columns: Mapping[str, np.ndarray]) -> Columns:
        """Return full-length columns, with the values at `rows` and NaN or False elsewhere."""
        scattered = {}
        for name, values in columns.items():
            scattered[name] = np.full(
                len(self.candidate_indices), values.dtype != bool and np.nan, values.dtype
            )
            scattered[name][rows] = values
        return scattered

    def compute_membership(self, relations: Collection, reference: str) -> np.ndarray:
        return (
            np.bincount(self.find_relation_rows(relations, reference), minlength=len(self.candidate_indices))
            > 0
        )

    def scatter_relations(self, relations: Collection, reference: str) -> Columns:
        columns = {name: relations[name] for name in relations.table.columns}
        columns["fiducial"] = np.ones(relations.size, bool)
        return self.scatter(self.find_relation_rows(relations, reference), columns)


def _find_indices(collection: Collection, objects: Collection) -> np.ndarray:
    indices = np.zeros(len(collection.table), np.int64)
    indices[collection.objects.rows] = np.arange(collection.size)
    return indices[objects.objects.rows]


def _compute_velo_columns(pairs: _PairIndex) -> Columns:
    return pairs.scatter_relations(
        extended_pairs.create_velo_pairs(pairs.candidates, pairs.particles), "track"
    )


def _compute_photon_columns(is_bremsstrahlung: np.ndarray, pairs: _PairIndex) -> Columns:
    return pairs.scatter_relations(
        extended_pairs.create_photon_pairs(pairs.candidates, pairs.particles), "neutral"
    ) | {"is_bremsstrahlung": is_bremsstrahlung[pairs.particle_indices]}


def _create_tuple(
    channels: list[_Channel], truth: Truth, particles: Collection, parents: np.ndarray, compute_columns: Any
) -> Collection:
    index, parts, events = particles.objects.compute_indices(), [], []
    true_rows = match_tracks(particles, truth)
    for channel in channels:
        pairs = _PairIndex(channel.candidates, particles)
        candidate_indices, particle_indices = pairs.candidate_indices, pairs.particle_indices
        source = classify_origins(channel.b_hadron[candidate_indices], parents[particle_indices], truth)
        labels = (
            _INDEX(channel.number)[candidate_indices],
            _INDEX(index[particle_indices]),
            source == TrackOrigin.SAME_B,
            channel.is_own[candidate_indices],
            source,
            _COARSE(compute_true_q2(channel.b_hadron, truth))[candidate_indices],
        )
        columns = dict(zip(_LABELS, labels, strict=True)) | compute_columns(pairs)
        rows = np.flatnonzero(
            ~compute_clone_mask(channel.candidates, candidate_indices, true_rows[particle_indices], truth)
        )
        parts.append({name: column[rows] for name, column in columns.items()})
        events.append(particles.event_of_row[particle_indices[rows]])
    return merge_by_event(parts, events, len(particles))


def merge_by_event(parts: list[Columns], events: list[np.ndarray], event_count: int) -> Collection:
    """Return the rows of all `parts` as one collection.

    `events` holds the event index of each part's rows.
    """
    event = np.concatenate(events)
    order = np.argsort(event, kind="stable")
    columns = {name: np.concatenate([part.pop(name) for part in parts])[order] for name in list(parts[0])}
    return Collection.new(compute_offsets(np.bincount(event, minlength=event_count)), columns)


def _compute_library_ids(collisions: Collection) -> np.ndarray:
    """Encode the seed and generation segment of each event's last collision, which is pile-up if any is."""
    block_seed = collisions["identity"][collisions.offsets[1:] - 1] >> 24 & 0xFFFFFFFF
    seed, block = np.divmod(block_seed - 1, BLOCKS_PER_SEED)
    return np.asarray(seed * 1000 + block // BLOCKS_PER_SEGMENT)
