"""options/nanoaod_skim.py on a million synthetic events with NanoAOD's layout, in each file format."""

import warnings
from pathlib import Path

import awkward as ak
import uproot
from coffea import processor
from coffea.nanoevents import NanoAODSchema

from benchmarks.root import compile_peer, run_in_root_environment
from benchmarks.synthetic_nanoaod import write_tree
from benchmarks.timing import (
    Result,
    clear_directory,
    measure_best_time,
    measure_in_turns,
    measure_interleaved,
)
from framework import run
from framework.options import load_job

EVENT_COUNT = 1_000_000


def write_inputs(directory):
    paths = {
        suffix: directory / name
        for suffix, name in (("", "tree.root"), ("_rntuple", "ntuple.root"), ("_parquet", "nano.parquet"))
    }
    write_tree(paths[""], EVENT_COUNT)
    parts = list(uproot.iterate({paths[""]: "Events"}, step_size=EVENT_COUNT // 10))
    with uproot.recreate(paths["_rntuple"], compression=uproot.ZSTD(5)) as file:
        ntuple = file.mkrntuple("Events", parts[0].layout.form)
        for part in parts:
            ntuple.extend(part)
    ak.to_parquet_row_groups(iter(parts), paths["_parquet"], extensionarray=False)
    return paths


class CoffeaSkim(processor.ProcessorABC):
    def __init__(self, directory):
        self.directory = directory

    def process(self, events):
        hard = events.Muon.pt > 25
        is_selected = ak.sum(hard, axis=1) >= 2
        events = events[is_selected]
        stored = {"Muon": events.Muon[hard[is_selected]], "Jet": events.Jet}
        stored = {
            name: ak.zip({key: objects[key] for key in objects.fields}) for name, objects in stored.items()
        }
        stored = ak.to_packed(
            ak.without_parameters(
                ak.materialize(ak.zip(stored | {"run": events.run, "event": events.event}, depth_limit=1))
            )
        )
        with uproot.recreate(
            self.directory / f"coffea{events.metadata['entrystart']}.root", compression=uproot.ZSTD(1)
        ) as file:
            file.mkrntuple("Events", stored.layout.form).extend(stored)
        return {"events": len(events)}

    def postprocess(self, accumulator):
        return accumulator


def skim_with_coffea(path, directory):
    runner = processor.Runner(
        processor.IterativeExecutor(status=False), chunksize=250_000, schema=NanoAODSchema
    )
    with warnings.catch_warnings(action="ignore"):  # of collections that the file does not have
        return runner({"skim": {"files": {str(path): "Events"}}}, CoffeaSkim(directory))["events"]


def measure(directory):
    paths, job = write_inputs(directory), load_job(Path("options/nanoaod_skim.py"))

    def skim_with_sprucer(suffix=""):
        result = run(job, inputs=[paths[suffix]], output=clear_directory(directory / "sprucer"), workers=1)
        return result.summary["jobs"]["skim"]["streams"]["Dimuon"]["events"]

    program = [compile_peer("nanoaod_skim"), directory / "rdataframe.root", paths[""]]
    run_in_root_environment(*program)
    counts = (
        skim_with_sprucer(),
        skim_with_coffea(paths[""], directory),
        uproot.open(program[1])["Events"].num_entries,
    )
    if len({*counts, skim_with_sprucer("_rntuple"), skim_with_sprucer("_parquet")}) > 1:
        raise SystemExit(f"The skims select different events: {counts}.")
    used_columns = ["run", "event", "Muon_*", "Jet_*"]
    readers = {
        "_rntuple": (
            "uproot_read",
            lambda: uproot.open(paths["_rntuple"])["Events"].arrays(filter_name=used_columns),
        ),
        "_parquet": ("awkward_read", lambda: ak.from_parquet(paths["_parquet"], columns=used_columns)),
    }
    sprucer_s, coffea_s, rdataframe_s = measure_in_turns(
        lambda: measure_best_time(skim_with_sprucer, 1),
        lambda: measure_best_time(lambda: skim_with_coffea(paths[""], directory), 1),
        lambda: float(run_in_root_environment(*program)),
        repeats=5,
    )
    return [
        Result("nanoaod_skim", "coffea", sprucer_s, coffea_s),
        Result("nanoaod_skim", "rdataframe", sprucer_s, rdataframe_s),
        *(
            Result(
                f"nanoaod_skim{suffix}",
                peer,
                *measure_interleaved(lambda suffix=suffix: skim_with_sprucer(suffix), read),
            )
            for suffix, (peer, read) in readers.items()
        ),
    ]
