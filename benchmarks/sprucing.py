"""Sprucing with IMI, stream SL alone, from file to file."""

import time

import awkward as ak
import numpy as np
import uproot
import xgboost

from algorithms.imi.model import SHIPPED_MODELS
from algorithms.selection.trees import Forest
from benchmarks import samples
from benchmarks.peers import awkward_sprucing
from benchmarks.root import compile_peer, run_in_root_environment
from benchmarks.timing import Result, clear_directory, measure_best_time, measure_in_turns, time_command
from framework import run

MODEL = SHIPPED_MODELS / "imi.json"
# Rounding changes where a few barely convergent refits end.
MAX_DIFFERING_FRACTION = 1e-4


def measure(directory):
    files = samples.write_full_stream(directory / "input")

    def run_sprucer(inputs=files, workers=1, **job):
        return run(
            samples.create_sprucing_job(inputs, **job),
            output=clear_directory(directory / "sprucer"),
            workers=workers,
        )

    written = run_sprucer().files("SL")
    track_keys, floor = (
        read_track_keys(written, "Tracks.px"),
        create_io_baseline(files, written, directory / "floor.root"),
    )
    peer, arguments = create_rdataframe_timer(directory), (samples.OPTIONS, "-j", 1, "-i", *files, "-o")
    file_format = min(("rntuple", "ttree"), key=lambda name: peer(files, 1, name))
    verify_same_tracks(
        track_keys, read_track_keys([directory / f"{file_format}.root"], "Track_px"), "rdataframe"
    )
    peer_times = []  # of the event loop, and of the whole process

    def time_peer():
        peer_times.append(peer(files, 1, file_format))
        return peer_times[-1][0]

    sprucer_s, in_loop_s, keep_all_s, floor_s, command_s = measure_in_turns(
        lambda: measure_best_time(run_sprucer, 1),
        time_peer,
        lambda: measure_best_time(lambda: run_sprucer(keep_all=True), 1),
        lambda: measure_best_time(floor, 1),
        lambda: time_command("run-sequence", *arguments, clear_directory(directory / "sprucer"))[0],
    )
    whole_s = min(whole for _, whole in peer_times)
    awkward_s = measure_best_time(lambda: awkward_sprucing.main(MODEL, directory / "awkward.root", files), 1)
    verify_same_tracks(track_keys, read_track_keys([directory / "awkward.root"], "Tracks.px"), "awkward")

    replicated_files = samples.replicate_files(files, 6 * len(files), directory / "more")
    two_core_times = measure_in_turns(
        lambda: measure_best_time(lambda: run_sprucer(replicated_files, 2), 1),
        lambda: peer(replicated_files, 2, file_format)[0],
        repeats=2,
    )
    return [
        Result("sprucing", "rdataframe", sprucer_s, in_loop_s),
        Result("sprucing", "awkward", sprucer_s, awkward_s),
        Result("sprucing", "uproot_read_and_write", sprucer_s, floor_s),
        Result("sprucing", "keep_all_without_imi", sprucer_s, keep_all_s),
        Result("sprucing_command", "rdataframe", command_s, whole_s),
        Result("sprucing_two_cores", "rdataframe", *two_core_times),
    ]


def create_rdataframe_timer(directory):
    """A function that gives the seconds of the peer's event loop, and of its whole process."""
    booster = xgboost.Booster(model_file=MODEL)
    booster.feature_names = None
    booster.dump_model(directory / "model.txt")
    program = [compile_peer("sprucing"), directory / "model.txt", Forest.load(MODEL).base_margins[0]]

    def time_peer(inputs, threads, file_format):
        start = time.perf_counter()
        in_loop_s = float(
            run_in_root_environment(
                *program, threads, file_format, directory / f"{file_format}.root", *inputs
            )
        )
        return in_loop_s, time.perf_counter() - start

    return time_peer


def create_io_baseline(inputs, outputs, path):
    """The floor: uproot reads the fields that Sprucing needs, and writes what Sprucing wrote."""
    written = [uproot.open(output)["Events"].arrays() for output in outputs]

    def read_and_write_files():
        for input_path in inputs:
            ntuple = uproot.open(input_path, array_cache=None)["Events"]
            for name in ("run", "event", "Tracks", "PVs", "Neutrals", "Decisions"):
                ntuple[name].array()
        for array in written:
            with uproot.recreate(path, compression=uproot.ZSTD(1)) as file:
                file.mkrntuple("Events", array.layout.form).extend(array)

    return read_and_write_files


def read_track_keys(files, column):
    """A number for each stored track, from its event and its px."""
    keys = []
    for table in (uproot.open(file)["Events"] for file in files):
        px = table[column].array()
        event = ak.to_numpy(table["event"].array()).repeat(ak.num(px))
        keys.append(event << 32 | ak.to_numpy(ak.flatten(px)).view(np.uint32))
    return np.concatenate(keys)


def verify_same_tracks(sprucer_keys, peer_keys, peer):
    differing = len(np.setxor1d(sprucer_keys, peer_keys))
    print(f"{peer} keeps {len(peer_keys):,} tracks and Sprucer {len(sprucer_keys):,}; {differing} differ.")
    if differing > MAX_DIFFERING_FRACTION * len(sprucer_keys):
        raise SystemExit(f"The {peer} peer does not do the same work.")
