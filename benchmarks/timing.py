"""What every benchmark reports, and how it is timed."""

import gc
import os
import shutil
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path


@dataclass(frozen=True)
class Result:
    """Sprucer's time beside that of a peer, a lower bound or a budget. A ratio above 1 favours Sprucer."""

    name: str
    peer: str
    sprucer_s: float
    peer_s: float

    @property
    def ratio(self) -> float:
        return self.peer_s / self.sprucer_s


def measure_best_time(function: Callable[[], object], repeats: int = 3) -> float:
    """The shortest of some runs, in seconds. The first also fills caches and loads kernels."""
    return min(timeit.repeat(function, setup=gc.enable, number=1, repeat=repeats))


def measure_interleaved(*functions: Callable[[], object], repeats: int = 3) -> list[float]:
    """Return each function's best time. The runs are interleaved, so that varying load affects all alike."""
    return measure_in_turns(
        *(partial(measure_best_time, function, 1) for function in functions), repeats=repeats
    )


def measure_in_turns(*timers: Callable[[], float], repeats: int = 3) -> list[float]:
    """Like `measure_interleaved`, for functions that return their own time in seconds."""
    rounds = [[timer() for timer in timers] for _ in range(repeats)]
    return [min(times) for times in zip(*rounds, strict=True)]


def time_command(name: str, *arguments: object, **environment: str) -> tuple[float, float]:
    """Return the wall time in seconds and the peak memory in GB of the console script `name`."""
    start = time.perf_counter()
    command = [Path(sys.executable).with_name(name), *map(str, arguments)]
    environment |= {"PYTHONDONTWRITEBYTECODE": ""}  # an installed package has its bytecode
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def clear_directory(directory: Path) -> Path:
    """Remove the output of the previous repeat, and return `directory`."""
    shutil.rmtree(directory, ignore_errors=True)
    return directory
