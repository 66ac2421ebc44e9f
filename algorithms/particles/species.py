"""The species table: names, charges, masses and lifetimes, from the `particle` package."""

import csv
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from hepunits import keV

from framework.data.collection import Collection
from framework.errors import ConfigurationError, format_suggestion

SPECIES_LABEL = "species"

if TYPE_CHECKING:
    from particle import Particle

_FIRST_NUCLEUS_PID = 1_000_000_000
# `particle` has only an upper limit for the D*0. This is its width from isospin symmetry.
_WIDTH_OVERRIDES = {423: 55 * keV}


class Species(NamedTuple):
    name: str
    pid: int
    charge: int
    mass: float
    width: float
    ctau: float  # 0 for a stable particle
    is_self_conjugate: bool

    @property
    def conjugate_pid(self) -> int:
        return self.pid if self.is_self_conjugate else -self.pid


@cache
def _load_particles() -> dict[int, Particle]:
    from particle import Particle

    return {
        int(particle.pdgid): particle
        for particle in Particle.all()
        if abs(particle.pdgid) < _FIRST_NUCLEUS_PID and particle.name[0].isalpha()
    }


@cache
def _load_pids_by_name() -> dict[str, int]:
    return {particle.name: pid for pid, particle in _load_particles().items()}


@cache
def find_species(pid: int) -> Species | None:
    """Return the species with the PDG id `pid`, or None if the table lacks it."""
    if (particle := _load_particles().get(pid)) is None:
        return None
    return Species(
        name=particle.name,
        pid=pid,
        charge=int(particle.charge or 0),
        mass=particle.mass or 0.0,
        width=_WIDTH_OVERRIDES.get(abs(pid), particle.width or 0.0),
        ctau=(particle.width and particle.ctau) or 0.0,
        is_self_conjugate=particle.is_self_conjugate,
    )


@cache
def get_species(name: str) -> Species:
    """Return the species that `particle` ("K(S)0") or LHCb ("KS0") calls `name`."""
    pids_by_name = _load_pids_by_name()
    species = find_species(pids_by_name[name]) if name in pids_by_name else _find_lhcb_species(name)
    if species is None:
        raise ConfigurationError(f"There is no particle '{name}'. {format_suggestion(name, pids_by_name)}")
    return species


@cache
def load_evtgen_pids() -> dict[str, int]:
    """Return the PDG id of each of EvtGen's particle names."""
    from particle import data

    lines = (data.basepath / "pdgid_to_evtgenname.csv").read_text().splitlines()
    rows = csv.DictReader(line for line in lines if not line.startswith("#"))
    return {row["STR"]: int(row["PDGID"]) for row in rows}


def _find_lhcb_species(name: str) -> Species | None:
    from particle.exceptions import MatchingIDNotFound
    from particle.lhcb import LHCbName2PDGIDBiMap

    try:
        pid = int(LHCbName2PDGIDBiMap[name])
    except MatchingIDNotFound:
        return None
    # LHCb gives a few states a non-standard id, such as the Lambda_c(2625)+. EvtGen's table has the PDG's.
    evtgen_name = f"anti-{name.replace('~', '')}" if "~" in name else name
    return find_species(pid) or find_species(load_evtgen_pids().get(evtgen_name, pid))


def get_species_name(particles: Collection) -> str | None:
    """Return the particle that every object of `particles` is, up to charge conjugation, if there is one."""
    return particles.labels.get(SPECIES_LABEL)
