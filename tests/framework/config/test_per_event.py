"""Per-event algorithms, against awkward and `vector`."""

import re
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import hist
import numpy as np
import pytest
import uproot
import vector

from algorithms.persistency import Files
from algorithms.persistency.readers.external_file import ExternalFile
from benchmarks.synthetic_nanoaod import generate_adl_events
from framework import AlgorithmError, ConfigurationError, Job, algorithm, run
from sequences import Line, Stream
from tests.synthetic_data import generate_events, write_tree


class Pair(NamedTuple):
    momentum: object
    muon: object
    distance: float


def is_hard(muon, threshold):
    return muon.pt > threshold


@algorithm(per_event=True, outputs=("passed", "hard", "leading", "pairs", "mass"))
def Everything(muons, jets, *, min_pt: float = 20.0):
    hard = [muon for muon in muons if is_hard(muon, min_pt)]
    pairs = [Pair(muon + jet, muon, muon.deltaR(jet)) for muon in muons for jet in jets[:2]]
    leading = jets[np.argmax(jets.pt)] if len(jets) else None
    return len(hard) > 0, hard, leading, pairs, jets.sum().mass


def test_every_type_of_result_equals_awkwards(tmp_path):
    sample = generate_events(300)
    events = Files(write_tree(tmp_path / "in.root", sample))
    outputs = Everything(events["Muon"], events["Jet"], min_pt=30)
    line = Line("L", outputs.hard, require=[outputs.passed], persist=list(outputs[2:]))
    stored = run(Job("job", events, [Stream("S", [line])]), output=tmp_path / "out", batch_size=128).stream(
        "S"
    )
    is_selected = ak.any(sample["Muon"].pt > 30, axis=1)
    muons, jets = (
        vector.zip(
            {
                key: ak.values_astype(sample[name][key][is_selected], float)
                for key in ("pt", "eta", "phi", "mass")
            }
        )
        for name in ("Muon", "Jet")
    )
    muon, jet = ak.unzip(ak.cartesian([muons, jets[:, :2]]))
    assert stored.Everything_hard.pt.to_list() == muons.pt[muons.pt > 30].to_list()
    assert stored.Everything_leading.pt.to_list() == ak.max(jets.pt, axis=1).to_list()
    assert stored.Everything_pairs.muon.pt.to_list() == muon.pt.to_list()
    for actual, expected in (
        (stored.Everything_pairs.mass, (muon + jet).mass),
        (stored.Everything_pairs.eta, (muon + jet).eta),
        (stored.Everything_pairs.distance, muon.deltaR(jet)),
        (stored.Everything_mass, ak.sum(jets, axis=1).mass),
    ):
        assert ak.to_numpy(ak.ravel(actual)) == pytest.approx(
            ak.to_numpy(ak.ravel(expected)), rel=1e-4, abs=1e-4
        )


@algorithm(per_event=True, histograms={"pt": hist.axis.Regular(10, 0, 100)})
def Monitor(muons, jets, scale, context):
    for muon in muons:
        context.histogram("pt", muon.pt, weight=scale)
        context.count("muons")
        if muon.jetIdx >= 0 and jets[muon.jetIdx + (context.event == 2900) * 99].eta > 99:
            context.count("never", int(muon.phi))


def test_monitors_are_weighted_and_only_columns_in_use_are_read(tmp_path, monkeypatch):
    sample = generate_events(2000) | {"w": np.linspace(1, 2, 2000), "scale": np.full(2000, 3, np.int8)}
    names, read_branch = set(), ExternalFile.read_branch

    def record_name(self, branch, start, stop):
        names.update([branch.name] * (stop > start))
        return read_branch(self, branch, start, stop)

    monkeypatch.setattr(ExternalFile, "read_branch", record_name)
    events = Files(write_tree(tmp_path / "in.root", sample), weight="w")
    result = run(
        Job("job", events, monitors=[Monitor(events["Muon"], events["Jet"], events["scale"])]),
        output=tmp_path / "out",
    )
    weights = sample["w"].repeat(ak.num(sample["Muon"]))
    expected = np.histogram(ak.to_numpy(ak.flatten(sample["Muon"].pt)), 10, (0, 100), weights=3 * weights)[0]
    assert result.histograms["job"]["Monitor/pt"].values() == pytest.approx(expected)
    summary = result.summary["jobs"]["job"]["algorithms"]["Monitor"]
    assert (summary["counters"], summary["weighted_counters"]) == (
        {"muons": len(weights)},
        {"muons": pytest.approx(weights.sum())},
    )
    assert names == {"event", "w", "scale", "nMuon", "nJet", "Muon_pt", "Muon_jetIdx", "Jet_eta"}


def test_index_out_of_range_names_the_event(tmp_path):
    sample = generate_events(2000, first=1000)
    sample["Muon"] = ak.with_field(
        sample["Muon"], ak.where(ak.num(sample["Jet"]) > 0, 0 * sample["Muon"].jetIdx, -1), "jetIdx"
    )
    sample["event"][np.flatnonzero((ak.num(sample["Muon"]) > 0) & (ak.num(sample["Jet"]) > 0))[0]] = 2900
    events = Files(write_tree(tmp_path / "in.root", sample))
    with pytest.raises(AlgorithmError, match=r"(?s)an index of `jets` is out of range.*run 7, event 2900"):
        run(
            Job("job", events, monitors=[Monitor(events["Muon"], events["Jet"], events["run"])]),
            output=tmp_path / "out",
        )


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("return muons[0].ptt", "`muons` has no numeric field 'ptt'. Did you mean 'pt'?"),
        ("return compute(muons)", "mine.py:3, `return muons[0] + 'a'`: there is no operation add"),
        ("return open('x')", "mine.py:6, `return open('x')`"),
        ("return len(muons), 1", "Several results need @algorithm(outputs="),
    ],
)
def test_code_that_cannot_be_compiled_is_named(tmp_path, statement, message):
    source = "from framework import algorithm\ndef compute(muons):\n    return muons[0] + 'a'\n"
    source += f"@algorithm(per_event=True)\ndef Mine(muons):\n    {statement}\n"
    (path := tmp_path / "mine.py").write_text(source)
    exec(compile(source, str(path), "exec"), namespace := {"__name__": "mine"})
    with pytest.raises(ConfigurationError) as failure:
        namespace["Mine"].apply(ak.Array([[{"pt": 1.0}]]))
    assert message in str(failure.value)


def test_machine_code_follows_the_values_that_it_reads(monkeypatch):
    @algorithm(per_event=True)
    def Scaled(values):
        return values.sum() * SCALE

    for scale in (2, 3):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert Scaled.apply(ak.Array([[1, 2], []])).to_list() == [3 * scale, 0]


SCALE = 1


def test_adl_queries_agree_between_the_styles(command):
    write_tree(Path("nano.root"), generate_adl_events(0))
    for style in ("per_event", "awkward"):
        result = command(f"run-sequence options/adl_{style}.py -o {style}")
        assert result.status == 0, result.err
    compiled, arrays = (uproot.open(f"{style}/histograms.root") for style in ("per_event", "awkward"))
    names = arrays.keys(filter_classname="TH1*")
    assert len(names) == 9
    for name in names:
        # Single precision moves a value across a bin edge now and then.
        expected = arrays[name].values(flow=True)
        assert expected[1:-1].sum() > 100 and np.abs(compiled[name].values(flow=True) - expected).sum() <= 4


def test_no_adl_query_has_more_lines_than_rdataframes():
    """Docstrings, blank lines and the helper functions of both are left out."""
    python, cpp = (
        (Path(__file__).parents[3] / path).read_text()
        for path in ("options/adl_per_event.py", "benchmarks/peers/adl.cpp")
    )
    queries = re.findall(r"^@algorithm.*?\n\n\n", python, re.DOTALL | re.MULTILINE)
    peers = re.findall(r"^Histograms query.*?^}", cpp, re.DOTALL | re.MULTILINE)
    assert len(queries) == 8
    for query, peer in zip(queries, peers, strict=True):
        lines = [line for line in query.splitlines() if line and '"""' not in line]
        assert len(lines) <= len(peer.splitlines()), query
