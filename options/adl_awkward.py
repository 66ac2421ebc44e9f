"""The queries of options/adl_per_event.py, on whole arrays.

run-sequence options/adl_awkward.py -i nano.root
"""

import awkward as ak
import hist
import numpy as np

from algorithms.persistency import Files
from framework import Job, algorithm


def fill(context, name, values, upper=256):
    axis = hist.axis.Regular(128, 0, upper, label="GeV" if upper > 1 else "b tag")
    context.histogram(name, hist.Hist(axis).fill(ak.to_numpy(ak.flatten(values, axis=None))))


@algorithm
def Query1(met, context):
    fill(context, "met", met.pt)


@algorithm
def Query2(jets, context):
    fill(context, "pt", jets.pt)


@algorithm
def Query3(jets, context):
    fill(context, "pt", jets.pt[abs(jets.eta) < 1])


@algorithm
def Query4(jets, met, context):
    fill(context, "met", met.pt[ak.sum(jets.pt > 40, axis=1) >= 2])


@algorithm
def Query5(muons, met, context):
    first, second = ak.unzip(ak.combinations(muons, 2))
    mass = (first + second).mass
    fill(context, "met", met.pt[ak.any((first.charge != second.charge) & (mass > 60) & (mass < 120), axis=1)])


@algorithm
def Query6(jets, context):
    jets = ak.zip(
        {"px": jets.px, "py": jets.py, "pz": jets.pz, "E": jets.E, "btag": jets.btagDeepB},
        with_name="Momentum4D",
    )
    first, second, third = ak.unzip(ak.combinations(jets, 3))
    trijets = first + second + third
    best = ak.argmin(abs(trijets.mass - 172.5), axis=1, keepdims=True)
    fill(context, "pt", trijets[best].pt)
    fill(
        context,
        "btag",
        np.maximum(first.btag[best], np.maximum(second.btag[best], third.btag[best])),
        upper=1,
    )


@algorithm
def Query7(jets, electrons, muons, context):
    jets, is_isolated = jets[jets.pt > 30], True
    for leptons in (electrons, muons):
        jet, lepton = ak.unzip(ak.cartesian([jets, leptons[leptons.pt > 10]], nested=True))
        is_isolated = is_isolated & ak.all(jet.deltaR(lepton) >= 0.4, axis=2)
    fill(context, "sum", ak.sum(jets.pt[is_isolated], axis=1))


@algorithm
def Query8(electrons, muons, met, context):
    has_three = ak.num(electrons) + ak.num(muons) >= 3
    flavours = [
        ak.zip(
            {key: objects[key] for key in ("pt", "eta", "phi", "mass")} | {"id": code * objects.charge},
            with_name="Momentum4D",
        )[has_three]
        for objects, code in ((electrons, 11), (muons, 13))
    ]
    leptons, met = ak.concatenate(flavours, axis=1), met[has_three]
    i, j = ak.unzip(ak.argcombinations(leptons, 2))
    is_pair = leptons.id[i] == -leptons.id[j]
    i, j = i[is_pair], j[is_pair]
    best = ak.argmin(abs((leptons[i] + leptons[j]).mass - 91.2), axis=1, keepdims=True)
    index = ak.local_index(leptons)
    others = leptons[(index != ak.firsts(i[best])) & (index != ak.firsts(j[best]))]
    lepton = ak.firsts(others[ak.argmax(others.pt, axis=1, keepdims=True)])
    fill(context, "mt", np.sqrt(2 * lepton.pt * met.pt * (1 - np.cos(lepton.phi - met.phi))))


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
