"""Basic particles: a track or a calorimeter cluster under a mass hypothesis."""

from typing import Annotated, Any

import numpy as np
from pydantic import PositiveInt

from algorithms.particles.species import SPECIES_LABEL, get_species
from algorithms.reconstruction.distances import associate_tracks
from framework import Algorithm, Collection, Context, Doc
from framework.data.derivations import TABLE_LABEL
from framework.data.records import CollectionSchema
from framework.errors import ConfigurationError


class ChargedParticles(Algorithm):
    """Every track as this particle or its antiparticle, with its associated primary vertex."""

    trailing = ("particle",)

    particle: Annotated[str, Doc("Name of the mass hypothesis, such as 'K+'")]
    max_tracks: Annotated[PositiveInt, Doc("An event with more tracks is flagged, and gets no particles")] = (
        10_000
    )

    def validate_properties(self) -> None:
        if abs(get_species(self.particle).charge) != 1:
            raise ConfigurationError(f"A track cannot be a {self.particle}: its charge is not ±1.")

    def execute(self, tracks: Collection, pvs: Collection, context: Context) -> Collection:
        hypothesis = get_species(self.particle)
        exceeds_limit = tracks.counts > self.max_tracks
        context.flag(f"more than {self.max_tracks} tracks", exceeds_limit)
        if exceeds_limit.any():
            tracks = tracks.where(~exceeds_limit[tracks.event_of_row])
        columns = {
            "pid": lambda: tracks["charge"] * np.int16(hypothesis.pid * hypothesis.charge),
            "mass": np.broadcast_to(np.float32(hypothesis.mass), tracks.size),
        }
        links: dict[str, Any] = {
            "track": tracks.create_references(),
            "pv": lambda: associate_tracks(tracks, pvs),
        }
        return Collection.new(
            tracks.offsets,
            columns,
            links,
            CollectionSchema(
                extends="track", labels={SPECIES_LABEL: hypothesis.name, TABLE_LABEL: "Particles"}
            ),
        )


class Photons(Algorithm):
    """Every neutral cluster as a photon."""

    def execute(self, neutrals: Collection) -> Collection:
        constants: dict[str, Any] = {
            "pid": np.int16(get_species("gamma").pid),
            "mass": np.float32(0),
            "charge": np.int8(0),
        }
        columns = {name: np.broadcast_to(value, neutrals.size) for name, value in constants.items()}
        links = {"cluster": neutrals.create_references()}
        return Collection.new(
            neutrals.offsets,
            columns,
            links,
            CollectionSchema(extends="cluster", labels={SPECIES_LABEL: "gamma"}),
        )
