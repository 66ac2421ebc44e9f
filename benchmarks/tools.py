"""The slowest commands apart from training, each beside the plain run that it builds on."""

from pathlib import Path

from benchmarks import samples
from benchmarks.synthetic_nanoaod import write_tree
from benchmarks.timing import Result, clear_directory, measure_in_turns, time_command

NANOAOD_EVENT_COUNT, CROSSING_COUNT = 200_000, 8000


def measure(directory):
    def create_timer(name, *arguments):
        return lambda: time_command(name, *arguments, "-o", clear_directory(directory / "out"))[0]

    path = write_tree(directory / "nano.root", NANOAOD_EVENT_COUNT)
    slim = "run-sequence", "options/slim.py", "-j", 1, "-i", path
    slim_s, tree_s, advice_s = measure_in_turns(
        create_timer(*slim),
        create_timer(*slim, "--set", "streams.Slim.layout=input"),
        lambda: time_command("event-size", path, "--advise")[0],
        repeats=2,
    )
    tuning = Path("options/bandwidth_tuning.yaml").read_text().replace("32000", str(CROSSING_COUNT))
    # On so few crossings the confirmation can miss a tight budget, which is an error.
    (directory / "tuning.yaml").write_text(tuning.replace("50%", "90%"))
    job = "options/hlt2_streams.py", "--seed", samples.SEED, "-j", 1
    run_s, optimizer_s = measure_in_turns(
        create_timer("run-sequence", *job, "-n", CROSSING_COUNT),
        create_timer("optimize-bandwidth", *job, directory / "tuning.yaml"),
        repeats=2,
    )
    return [
        Result("slim_to_ttree", "slim", tree_s, slim_s),
        Result("event_size_advice", "slim", advice_s, slim_s),
        Result("optimize_bandwidth", "one_run", optimizer_s, run_s),
    ]
