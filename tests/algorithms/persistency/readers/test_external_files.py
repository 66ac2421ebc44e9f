"""External files, compared with plain uproot."""

import awkward as ak
import numpy as np
import pytest
import uproot

from algorithms.persistency import Files, read_stream
from algorithms.persistency.readers.external_file import ExternalFile
from framework import InputError, Job, algorithm, run
from sequences import Line, Stream
from tests.synthetic_data import generate_events, read_with_uproot, write_event_file, write_tree

INPUT_FORMATS = ["nano_dy.root", "nano_dy_rntuple.root", "nano_dy.parquet"]


@algorithm
def Above(objects, *, pt: float):
    return objects[objects.pt > pt]


def copy_products(tmp_path, events, *handles, **arguments):
    job = Job("job", events, [Stream("S", [Line("L", None, persist=handles)])])
    return read_with_uproot(run(job, output=tmp_path / "out", **arguments).folder / "job/S")


@pytest.mark.parametrize("form", INPUT_FORMATS)
def test_skim_selects_the_same_events_and_muons_as_uproot(command, shared_data, form):
    assert (
        command("run-sequence options/nanoaod_skim.py -o out -i", shared_data / "nanoaod" / form).status == 0
    )
    expected = uproot.open(shared_data / "nanoaod/nano_dy.root")["Events"].arrays(
        filter_name=["event", "Muon_*", "Jet_*"]
    )
    expected = expected[ak.sum(expected.Muon_pt > 25, axis=1) >= 2]
    written = read_with_uproot("out/skim/Dimuon")
    assert written.event.to_list() == expected.event.to_list() and len(expected) == 3
    for name in ("pt", "eta", "charge", "tightId", "jetIdx"):
        assert written.Muon[name].to_list() == expected[f"Muon_{name}"][expected.Muon_pt > 25].to_list()
    assert written.Jet.btagDeepB.to_list() == expected.Jet_btagDeepB.to_list()


@pytest.mark.parametrize("form", INPUT_FORMATS)
def test_muon_points_to_the_same_jet_after_some_are_dropped(tmp_path, shared_data, form):
    events = Files(shared_data / "nanoaod" / form)
    written = copy_products(tmp_path, events, events["Muon"], Above(events["Jet"], pt=40))
    expected = uproot.open(shared_data / "nanoaod/nano_dy.root")["Events"].arrays(["Muon_jetIdx", "Jet_pt"])
    before = expected.Jet_pt[ak.mask(expected.Muon_jetIdx, expected.Muon_jetIdx >= 0)]
    after = written.Jet.pt[ak.mask(written.Muon.jetIdx, written.Muon.jetIdx != -1)]
    assert after.to_list() == before.mask[before > 40].to_list()
    assert ak.any(before > 40) and ak.any(before <= 40)


def test_users_own_index_column_is_renumbered(tmp_path):
    toys = generate_events(100)
    toys["Muon"] = ak.zip({"pt": toys["Muon"].pt, "near": toys["Muon"].jetIdx})
    events = Files(write_tree(tmp_path / "mine.root", toys), references={"Muon_near": "Jet"})
    copy_products(tmp_path, events, events["Muon"], Above(events["Jet"], pt=20))
    before = toys["Jet"].pt[ak.mask(toys["Muon"].near, toys["Muon"].near >= 0)]
    assert read_stream(tmp_path / "out/job/S").Muon.near.pt.to_list() == before.mask[before > 20].to_list()


def test_nanoaod_with_no_events_gives_the_full_schema(command, shared_data):
    assert (
        command(
            "run-sequence options/nanoaod_skim.py -o out -i", shared_data / "nanoaod/nano_dy_empty.root"
        ).status
        == 0
    )
    written = read_with_uproot("out/skim/Dimuon")
    assert (
        len(written) == 0
        and {"pt", "jetIdx"} <= set(written.Muon.fields)
        and "btagDeepB" in written.Jet.fields
    )


def test_file_with_no_event_numbers_and_capitalised_momenta(tmp_path, shared_data):
    events = Files(shared_data / "root/uproot-HZZ.root")
    written = copy_products(tmp_path, events, Above(events["Muon"], pt=50))
    expected = uproot.open(shared_data / "root/uproot-HZZ.root")["events"].arrays(["Muon_Px", "Muon_Py"])
    assert (
        written.Muon.Px.to_list()
        == expected.Muon_Px[np.hypot(expected.Muon_Px, expected.Muon_Py) > 50].to_list()
    )
    assert written.event.to_list() == list(range(2421))


def test_split_objects_of_delphes(tmp_path, shared_data):
    events = Files(shared_data / "root/delphes.root")
    written = copy_products(
        tmp_path, events, Above(events["Jet"], pt=50), events["Track"], events["Particle"]
    )
    expected = uproot.open(shared_data / "root/delphes.root")["Delphes"]["Jet/Jet.PT"].array()
    assert written.Jet.PT.to_list() == expected[expected > 50].to_list()
    assert ak.sum(ak.num(written.Track)) == 818
    assert "PID" in written.Particle.fields and "BTag" not in written.Particle.fields  # of the first so named


def test_flat_tuple_with_fixed_size_arrays(tmp_path, shared_data):
    path = shared_data / "root/lhcb-tuple.root"
    events = Files(path, tree="TupleB0/DecayTree")
    written = copy_products(tmp_path, events, events["Y"])
    tree = uproot.open(path)["TupleB0/DecayTree"]
    for name in ("PT", "ENDVERTEX_COV_"):
        assert written.Y[name].to_list() == tree[f"Y_{name}"].array().to_list()


def test_several_trees_are_listed(tmp_path, shared_data):
    events = Files(shared_data / "root/uproot-nesteddirs.root")
    with pytest.raises(InputError, match=r"choose a tree with .*one/two/tree, one/tree, three/tree"):
        copy_products(tmp_path, events)


def test_hepmc_file_as_plain_input(tmp_path, shared_data):
    events = Files(shared_data / "hepmc/events.eeH.hepmc3.zst")
    written = copy_products(tmp_path, events, events["Particles"])
    assert (len(written), ak.sum(ak.num(written.Particles))) == (100, 16_865)


@pytest.mark.parametrize("given", ["data", "data/*.root"])
def test_folder_and_glob_give_every_file_in_order(tmp_path, given):
    (tmp_path / "data").mkdir()
    for index in (2, 0, 1):
        write_event_file(tmp_path / f"data/{index}.root", 5, first=5 * index)
    assert copy_products(tmp_path, Files(tmp_path / given)).event.to_list() == list(range(15))


def test_only_the_columns_in_use_are_read(tmp_path, monkeypatch):
    @algorithm
    def AnyHard(muons):
        return ak.any(muons.pt > 30, axis=1)

    read, original = set(), ExternalFile.read_branch
    monkeypatch.setattr(
        ExternalFile,
        "read_branch",
        lambda self, branch, *span: read.add(*branch.path) or original(self, branch, *span),
    )
    events = Files(write_event_file(tmp_path / "nano.root"))
    copy_products(tmp_path, events, AnyHard(events["Muon"]))
    assert read == {"run", "event", "nMuon", "Muon_pt"}


@pytest.mark.parametrize("form", INPUT_FORMATS)
def test_slimming_keeps_every_branch_but_those_dropped(command, shared_data, form):
    drop = "streams.Slim.drop=[GenPart, 'HLT_*', 'Jet_btag*']"
    assert (
        command(
            "run-sequence options/slim.py -o out --set", drop, "-i", shared_data / "nanoaod" / form
        ).status
        == 0
    )
    tree, written = uproot.open(shared_data / "nanoaod/nano_dy.root")["Events"], read_stream("out/slim/Slim")
    stored_names = {f"{name}_{column}" for name in written.fields for column in written[name].fields} | set(
        written.fields
    )
    dropped = set(tree.keys(filter_name=["GenPart_*", "HLT_*", "Jet_btag*"]))
    assert set(tree.keys()) - stored_names == dropped | set(tree.keys(filter_name="n*"))
    assert written.MET.pt.to_list() == tree["MET_pt"].array().to_list()
    assert written.PSWeight.to_list() == tree["PSWeight"].array().to_list()


def test_drop_applies_to_what_lines_store_and_a_misspelt_pattern_is_refused(command):
    write_event_file()
    assert (
        command("run-sequence options/nanoaod_skim.py -o out --set streams.Dimuon.drop=[Jet.mass]").status
        == 0
    )
    assert read_with_uproot("out/skim/Dimuon").Jet.fields == ["pt", "eta", "phi"]
    error = command("run-sequence options/nanoaod_skim.py --set streams.Dimuon.drop=[Jet_mas]").err
    assert "streams.Dimuon.drop: nothing matches 'Jet_mas'. Did you mean 'Jet_mass'?" in error
