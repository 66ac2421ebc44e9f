"""A skim of a CMS NanoAOD file: run-sequence options/nanoaod_skim.py -i nano.root"""

import awkward as ak

from algorithms.persistency import Files
from framework import Job, algorithm
from sequences import Line, Stream


@algorithm
def HardMuons(muons, *, min_pt: float = 20.0):
    """Muons above a transverse-momentum threshold."""
    return muons[muons.pt > min_pt]


@algorithm
def HasPair(muons):
    """Events with at least two of them."""
    return ak.num(muons) >= 2


events = Files("nano.root")
hard = HardMuons(events["Muon"], min_pt=25)
line = Line("TwoMuons", hard, require=[HasPair(hard)], persist=[events["Jet"]])
job = Job("skim", events, [Stream("Dimuon", [line])])
