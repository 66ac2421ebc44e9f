"""Sprucing as a whole command, with more workers, more events and more files. It needs 15 GB of disk."""

import shutil

from algorithms.persistency import Files
from benchmarks import samples
from benchmarks.timing import Result, clear_directory, time_command
from framework import Job, run
from sequences import Stream

SMALL_FILES, SMALL_FILE_EVENTS = 1000, 500


def merge_full_stream(files, directory, events=None):
    """Stream Full again, with the same lines, in one file."""
    from sequences.stages import hlt2_lines, pass_through
    from sequences.standard_particles import Reconstruction

    source = Files(files, task_events=10**9)
    lines = pass_through(source, hlt2_lines(Reconstruction.stored_in(source)))
    return run(
        Job("again", source, [Stream("Full", lines)]), output=directory, events=events, workers=1
    ).files("Full")


def measure(directory):
    def time_sprucing(inputs, workers=1):
        return time_command(
            "run-sequence",
            samples.OPTIONS,
            "-o",
            clear_directory(directory / "out"),
            "-j",
            workers,
            "-i",
            *inputs,
        )

    files = samples.write_full_stream(directory / "input")
    time_sprucing(files[:1])
    tenfold = samples.replicate_files(files, 10 * len(files), directory / "tenfold")
    (few_s, few_gb), (many_s, many_gb), (two_s, _) = (
        time_sprucing(files),
        time_sprucing(tenfold),
        time_sprucing(tenfold, 2),
    )
    shutil.rmtree(directory / "tenfold")

    small = samples.replicate_files(
        merge_full_stream(files, directory / "small", SMALL_FILE_EVENTS), SMALL_FILES, directory / "files"
    )
    gigabyte, large = (
        merge_full_stream(small[:520], directory / "gigabyte"),
        merge_full_stream(small, directory / "large"),
    )
    print(*(f"{path.stat().st_size / 1e9:.2f} GB" for path in gigabyte + large), sep=" and ")
    return [
        Result("two_workers", "one_worker", two_s, many_s),
        Result("ten_times_the_events", "budget_11_times", many_s, 11 * few_s),
        Result("ten_times_the_events_peak_gb", "budget_1.2_times", many_gb, 1.2 * few_gb),
        Result("ten_times_the_events_peak_gb", "budget", many_gb, 1.5),
        Result("thousand_files", "one_file", time_sprucing(small)[0], time_sprucing(large)[0]),
        Result("event_size_of_a_gigabyte", "budget", time_command("event-size", *gigabyte)[0], 2.0),
    ]
