"""IRIS-HEP's eight ADL benchmark queries, one event at a time.

run-sequence options/adl_per_event.py -i nano.root
"""

import numpy as np
from hist.axis import Regular

from algorithms.persistency import Files
from framework import Job, algorithm

# With powers of two, every library puts a value that lies on an edge into the same bin.
MOMENTUM = Regular(128, 0, 256, label="GeV")


@algorithm(per_event=True, histograms={"met": MOMENTUM})
def Query1(met, context):
    """The missing transverse momentum of all events."""
    context.histogram("met", met.pt)


@algorithm(per_event=True, histograms={"pt": MOMENTUM})
def Query2(jets, context):
    """The pT of all jets."""
    context.histogram("pt", jets.pt)


@algorithm(per_event=True, histograms={"pt": MOMENTUM})
def Query3(jets, context):
    """The pT of jets with |η| < 1."""
    for jet in jets:
        context.histogram("pt", jet.pt, weight=abs(jet.eta) < 1)


@algorithm(per_event=True, histograms={"met": MOMENTUM})
def Query4(jets, met, context):
    """The missing pT of events with two jets above 40 GeV."""
    if np.sum(jets.pt > 40) >= 2:
        context.histogram("met", met.pt)


@algorithm(per_event=True, histograms={"met": MOMENTUM})
def Query5(muons, met, context):
    """The missing pT of events with an opposite-charge muon pair between 60 and 120 GeV."""
    for i, first in enumerate(muons):
        for second in muons[i + 1 :]:
            if first.charge != second.charge and 60 < (first + second).mass < 120:
                return context.histogram("met", met.pt)


@algorithm(per_event=True, histograms={"pt": MOMENTUM, "btag": Regular(128, 0, 1, label="b tag")})
def Query6(jets, context):
    """The pT and the highest b tag of the trijet whose mass is closest to the top quark's."""
    best_distance, pt, btag = np.inf, 0.0, 0.0
    for i, first in enumerate(jets):
        for j in range(i + 1, len(jets)):
            for third in jets[j + 1 :]:
                trijet = first + jets[j] + third
                distance = abs(trijet.mass - 172.5)
                if distance < best_distance:
                    best_distance, pt, btag = (
                        distance,
                        trijet.pt,
                        max(first.btagDeepB, jets[j].btagDeepB, third.btagDeepB),
                    )
    if len(jets) >= 3:
        context.histogram("pt", pt)
        context.histogram("btag", btag)


def is_isolated(jet, leptons):
    for lepton in leptons:  # noqa: SIM110 (numba has no generator expressions)
        if lepton.pt > 10 and jet.deltaR(lepton) < 0.4:
            return False
    return True


@algorithm(per_event=True, histograms={"sum": MOMENTUM})
def Query7(jets, electrons, muons, context):
    """The summed pT of jets above 30 GeV that are not within ΔR = 0.4 of a lepton above 10 GeV."""
    total = 0.0
    for jet in jets:
        if jet.pt > 30 and is_isolated(jet, electrons) and is_isolated(jet, muons):
            total += jet.pt
    context.histogram("sum", total)


@algorithm(per_event=True, histograms={"mt": MOMENTUM})
def Query8(electrons, muons, met, context):
    """The transverse mass of the missing pT and the hardest lepton outside the pair that is most like a Z."""
    if len(electrons) + len(muons) < 3:
        return
    leptons = [(e.p4, 11 * e.charge) for e in electrons] + [(mu.p4, 13 * mu.charge) for mu in muons]
    pairs = [
        (abs((first + second).mass - 91.2), i, j)
        for i, (first, first_id) in enumerate(leptons)
        for j, (second, second_id) in enumerate(leptons)
        if i < j and first_id == -second_id
    ]
    if pairs:
        _, i, j = min(pairs)
        pt, k = max([(p4.pt, k) for k, (p4, _) in enumerate(leptons) if k != i and k != j])
        context.histogram("mt", np.sqrt(2 * pt * met.pt * (1 - np.cos(met.deltaphi(leptons[k][0])))))


events = Files("nano.root")
met, jets, electrons, muons = (events[name] for name in ("MET", "Jet", "Electron", "Muon"))
queries = [
    Query1(met),
    Query2(jets),
    Query3(jets),
    Query4(jets, met),
    Query5(muons, met),
    Query6(jets),
    Query7(jets, electrons, muons),
    Query8(electrons, muons, met),
]
job = Job("adl", events, monitors=queries)
