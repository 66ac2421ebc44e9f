"""Each shipped options file as a whole command: the main job against its budgets, and 100 events of each."""

from benchmarks.timing import Result, clear_directory, time_command

# Starting Python and importing the libraries that any job needs.
IMPORTS = "import awkward, numba, particle, pydantic, uproot; numba.njit(lambda: 0)()"
SIMULATED = (
    "hlt2_streams",
    "isolation_compare",
    "prompt_selection",
    "tuple_sl",
    "r_dstar",
    "bandwidth_reduction",
    "imi_sample",
    "ditau_tagging",
)


def measure(directory):
    def time_options(name, *arguments, **environment):
        return time_command(
            "run-sequence",
            f"options/{name}.py",
            "-o",
            clear_directory(directory / "out"),
            *arguments,
            **environment,
        )[0]

    def time_best_of_three(name, *arguments):
        return min(time_options(name, *arguments) for _ in range(3))

    empty_cache = {"SPRUCER_CACHE": str(directory / "cache")}
    first_s, again_s = time_options("sprucing_sl", **empty_cache), time_options("sprucing_sl", **empty_cache)
    scan_s = time_best_of_three(
        "sprucing_sl", "--scan", f"IMI_*.threshold={[step / 20 for step in range(20)]}"
    )
    floor_s = min(time_command("python", "-c", IMPORTS)[0] for _ in range(3))
    return [
        Result("main_job_with_empty_caches", "budget", first_s, 25.0),
        Result("main_job_again", "budget", again_s, 2.5),
        Result("scan_of_20_points", "three_runs", scan_s, 3 * time_best_of_three("sprucing_sl")),
        Result("main_job_100_events", "budget", time_best_of_three("sprucing_sl", "-n", 100), 3.0),
        *(
            Result(f"{name}_100_events", "imports", time_best_of_three(name, "-n", 100), floor_s)
            for name in SIMULATED
        ),
    ]
