"""A run's output directory: its lock, its finished tasks, and the fingerprints that guard a resume."""

import contextlib
import itertools
import json
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import filelock
import pydantic

from framework.atomic_write import flush_to_disk, write_atomically
from framework.config.results import JobResult, WeightedCount
from framework.errors import ConfigurationError, shorten_path
from framework.execution.provenance import compute_digest, compute_file_digest

UNFINISHED = "UNFINISHED"  # a file of this name in a stream's directory makes readers refuse the stream
SUMMARY = "summary.json"
REPORT = "report.html"
HISTOGRAMS = "histograms.root"
COMPARISON = "comparison.json"
_STATE_DIRECTORY = ".sprucer"


@cache
def _get_result_adapter() -> pydantic.TypeAdapter[JobResult]:
    return pydantic.TypeAdapter(JobResult)


@dataclass(frozen=True)
class OutputDirectory:
    """Tasks write only to the staging directory of their run, and the process that holds the lock commits.

    So a task that outlives its run, as on a Dask cluster, cannot change the output of a later one.
    """

    path: Path
    run_id: str = field(default_factory=lambda: uuid.uuid4().hex)

    @classmethod
    def create_unique(cls, label: str) -> OutputDirectory:
        """Create a directory under `sprucer-output`, named for `label` and the time."""
        stem = Path("sprucer-output", f"{label}-{time.strftime('%Y%m%d-%H%M%S')}").absolute()
        stem.parent.mkdir(exist_ok=True)
        for task_index in itertools.count():
            path = Path(f"{stem}-{task_index}") if task_index else stem
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
        return cls(path)

    @contextlib.contextmanager
    def acquire_lock(self, jobs: Sequence[str], setup: Mapping[str, str], *, resume: bool) -> Iterator[None]:
        """Lock the directory for one run. `setup` holds the fingerprints that a resumed run must match."""
        self.verify_available(jobs, resume=resume)
        (self.path / _STATE_DIRECTORY).mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / _STATE_DIRECTORY / "lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise ConfigurationError(
                f"Another run is writing to {self}. Wait, or choose another -o."
            ) from None
        try:
            self.verify_available(jobs, resume=resume)
            self._remove_temporary_files()
            self._staging_directory.mkdir(parents=True)
            if not self.has_results():
                shutil.rmtree(self.path / _STATE_DIRECTORY / "fingerprints", ignore_errors=True)
            self.verify_fingerprints(setup)
            yield
        finally:
            self._remove_temporary_files()
            lock.release()

    def verify_available(self, jobs: Sequence[str], *, resume: bool) -> None:
        if self.path.is_file():
            raise ConfigurationError(f"{self} is a file. Give -o a directory.")
        is_run_directory = (self.path / _STATE_DIRECTORY).is_dir()
        if is_run_directory and self.has_results() and not resume:
            state = "a finished run" if (self.path / SUMMARY).exists() else "an unfinished run (see --resume)"
            raise ConfigurationError(f"{self} already holds {state}. Choose another directory with -o.")
        for name in [*jobs, SUMMARY, REPORT, HISTOGRAMS, COMPARISON]:
            if not (is_run_directory and self.has_results()) and self._contains_files(self.path / name):
                raise ConfigurationError(f"{self} already holds '{name}'. Choose another directory with -o.")

    def verify_fingerprints(self, fingerprints: Mapping[str, str]) -> None:
        """Record `fingerprints`, or raise an error if they differ from those of the run being resumed."""
        for description, fingerprint in fingerprints.items():
            record = self.path / _STATE_DIRECTORY / "fingerprints" / description
            if not record.exists():
                self.write_file(record, fingerprint)
            elif record.read_bytes() != fingerprint.encode():
                raise ConfigurationError(
                    f"Cannot resume {self}: there is a change in {description} since it was started. "
                    "Undo the change, or choose another directory with -o."
                )

    def load_task_result(self, job: str, task_index: int) -> JobResult | None:
        """Return a task's result if it was committed, and its record and files match their checksums."""
        try:
            checksum, _, text = (
                self._get_task_record(job, task_index).read_text(encoding="utf-8").partition("\n")
            )
            if checksum != compute_digest((job, task_index, text)):
                return None
            record = json.loads(text.partition("\n")[2])
            if any(
                compute_file_digest(self.path / name) != stored for name, stored in record["files"].items()
            ):
                return None
            return _get_result_adapter().validate_python(record["result"])
        except OSError, ValueError:
            return None

    def stage_task(self, job: str, task_index: int, parts: Sequence[Part], result: JobResult) -> None:
        """Stage a task's files and its result for `commit_task`. Called on the worker."""
        files = {name: path for part in parts for name, path in part.files.items()}
        for path in files.values():
            flush_to_disk(path)
        record = {
            "files": {name: compute_file_digest(path) for name, path in files.items()},
            "result": _get_result_adapter().dump_python(result),
        }
        # The staged names have a line of their own, so that `commit_task` need not parse a large result.
        text = f"{json.dumps({name: path.name for name, path in files.items()})}\n{json.dumps(record)}"
        self.write_file(
            self._get_staged_record(job, task_index), f"{compute_digest((job, task_index, text))}\n{text}"
        )

    def commit_task(self, job: str, task_index: int) -> None:
        """Move a task's staged files into place, then its record."""
        record = self._get_staged_record(job, task_index)
        if not record.exists():
            raise ConfigurationError(
                f"The files of task {task_index} of job {job} are not in {self}. "
                "Workers need the output directory at the same path, on a shared file system."
            )
        if not self.has_results():
            self.write_file(self.path / _STATE_DIRECTORY / "started", "")
        staged_names = json.loads(record.read_text(encoding="utf-8").split("\n")[1])
        for name, staged_name in staged_names.items():
            _move_file(self._staging_directory / staged_name, self.path / name)
        _move_file(record, self._get_task_record(job, task_index))

    def mark_unfinished(self, job: str, streams: Sequence[str]) -> None:
        for name in (SUMMARY, REPORT, HISTOGRAMS, COMPARISON):
            (self.path / name).unlink(missing_ok=True)
        for stream in streams:
            self.write_file(
                self.path / job / stream / UNFINISHED, "Finish this stream with run-sequence --resume.\n"
            )

    def mark_finished(self, job: str, streams: Sequence[str]) -> None:
        for stream in streams:
            (self.path / job / stream / UNFINISHED).unlink(missing_ok=True)

    def write_file(self, path: Path, text: str) -> None:
        """Write `text` to `path` atomically."""
        with write_atomically(path, self._staging_directory) as temporary_path:
            temporary_path.write_text(text, encoding="utf-8")

    def create_temporary_path(self) -> Path:
        return self._staging_directory / uuid.uuid4().hex

    def __str__(self) -> str:
        return shorten_path(self.path)

    @property
    def _staging_directory(self) -> Path:
        return self.path / _STATE_DIRECTORY / "scratch" / self.run_id

    def _get_staged_record(self, job: str, task_index: int) -> Path:
        return self._staging_directory / f"{job}-{task_index}.json"

    def has_results(self) -> bool:
        return (self.path / _STATE_DIRECTORY / "started").exists()

    @staticmethod
    def _contains_files(path: Path) -> bool:
        return path.is_file() or any(path.is_file() and path.name != UNFINISHED for path in path.rglob("*"))

    def _get_task_record(self, job: str, task_index: int) -> Path:
        return self.path / _STATE_DIRECTORY / "tasks" / job / f"{task_index}.json"

    def _remove_temporary_files(self) -> None:
        shutil.rmtree(self.path / _STATE_DIRECTORY / "scratch", ignore_errors=True)


def _move_file(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)


@dataclass
class Part:
    """The output of one task for one stream."""

    directory: OutputDirectory
    job: str
    stream: str
    index: int
    part_count: int
    provenance: dict[str, Any]  # JSON: the configuration and versions, and what is known of the input
    input_rate: float | None
    result_key: str  # names its directory: `stream`, with a suffix in a scan
    # What each job, from the first of the chain to this one, read for this part. Complete on closing.
    counts: dict[str, WeightedCount] = field(default_factory=dict)
    flagged: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    input_metadata: list[Any] = field(
        default_factory=list
    )  # from `Source.read_metadata`. Complete on closing
    omitted: dict[str, str] = field(default_factory=dict)  # by input branch, why it is not stored
    files: dict[str, Path] = field(default_factory=dict)

    def create_file_path(self, suffix: str = ".root", *, companion: str = "") -> Path:
        """Return a temporary path, which is committed to the stream's directory or to
        `<stream>.<companion>`.
        """
        directory = f"{self.result_key}.{companion}" if companion else self.result_key
        name = f"{self.job}/{directory}/part-{self.index:06}{suffix}"
        return self.files.setdefault(name, self.directory.create_temporary_path())

    def get_file_sizes(self) -> dict[str, int]:
        """Return the sizes of the files in the stream's own directory."""
        stream_prefix = f"{self.job}/{self.result_key}/"
        return {
            name: temporary_path.stat().st_size
            for name, temporary_path in self.files.items()
            if name.startswith(stream_prefix)
        }
