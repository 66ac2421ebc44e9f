"""A task: consecutive chunks of a job's input, which give one file per stream."""

import gc
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from framework.config.control import Handle
from framework.config.graph import Graph
from framework.config.results import EventGroups, JobResult, StreamResult, WeightedCount, merge_results
from framework.config.source import (
    Chunk,
    InputPlan,
    get_group_count,
    get_sample_description,
    list_upstream_jobs,
)
from framework.errors import InputError
from framework.execution.output_directory import OutputDirectory, Part
from framework.execution.outputs import BatchStudy, FileOutput, Writer
from framework.execution.scheduler import Batch, TaskState
from framework.logs import LogLevel, configure_logging, logger
from framework.process import retain_freed_memory


@dataclass(frozen=True)
class JobSpecification:
    """The inputs that all tasks of a job share."""

    graph: Graph
    empty_address: Any
    seed: int
    batch_size: int | None
    input_rate: float | None
    provenance: dict[str, Any]
    task_count: int
    weighted: bool = False
    log_level: LogLevel = "WARNING"
    schemas: dict[str, Any] = field(default_factory=dict)  # by stream, for tasks that are repeated


def split_into_tasks(plan: InputPlan) -> list[list[Chunk]]:
    """Group the chunks into tasks of similar event counts. An empty input gives one empty task."""
    event_count = max(sum(chunk.event_count for chunk in plan.chunks), 1)
    task_count = math.ceil(event_count / plan.task_event_count)
    tasks: dict[int, list[Chunk]] = defaultdict(list)
    event_offset = 0
    for chunk in plan.chunks:
        tasks[
            min((2 * event_offset + chunk.event_count) * task_count // (2 * event_count), task_count - 1)
        ].append(chunk)
        event_offset += chunk.event_count
    return list(tasks.values()) or [[]]


def run_task(
    specification: JobSpecification,
    directory: OutputDirectory,
    task_index: int,
    chunks: Sequence[Chunk],
    on_progress: Callable[[int], None] = lambda events: None,
) -> JobResult:
    configure_logging(specification.log_level)
    retain_freed_memory()
    job, streams = specification.graph.job, specification.graph.get_components(FileOutput)
    parts = [
        Part(
            directory,
            job.name,
            stream.name,
            task_index,
            specification.task_count,
            specification.provenance,
            specification.input_rate,
            stream.result_key,
        )
        for stream in streams
    ]
    writers = {
        part.result_key: stream.create_writer(part) for stream, part in zip(streams, parts, strict=True)
    }
    for name, schema in specification.schemas.items():
        writers[name].use_schema(schema)
    loop = _EventLoop(specification, writers)
    # Lazy columns refer to each other, and hold far more memory than the collector sees. So it runs
    # after each chunk, with the objects that already exist frozen.
    gc.freeze()
    try:
        for chunk in chunks:
            loop.process_chunk(chunk, on_progress)
            gc.collect()
    finally:
        gc.unfreeze()
    result = loop.task_state.result
    counts = _collect_job_counts(specification, chunks, result.processed)
    loop.task_state.finalize()
    addresses = [specification.empty_address, *(chunk.address for chunk in chunks)] if parts else []
    input_metadata = [entry for address in addresses for entry in job.source.read_metadata(address)]
    for part in parts:
        part.counts, part.input_metadata = counts, input_metadata
        part.flagged = {
            f"{name}: {reason}": events
            for name, algorithm in result.algorithms.items()
            for reason, events in algorithm.flagged.items()
        }
        stream = result.streams[part.result_key]
        stream.details = loop.task_state.call_timed(stream, loop.writers[part.result_key].close)
        stream.files, stream.omitted = part.get_file_sizes(), part.omitted
    directory.stage_task(job.name, task_index, parts, result)
    logger.info("Job %s: task %d read %d events", job.name, task_index, result.processed.events)
    return result


def _collect_job_counts(
    specification: JobSpecification, chunks: Sequence[Chunk], processed: WeightedCount
) -> dict[str, WeightedCount]:
    """Return what each job of the chain read for `chunks`. The first entry normalises every rate."""
    names = [*list_upstream_jobs(specification.provenance["input"]), specification.graph.job.name]
    # Separate runs can use one job name twice.
    keys = [
        f"{name}#{names[:index].count(name) + 1}" if name in names[:index] else name
        for index, name in enumerate(names)
    ]
    counts = {} if specification.input_rate is None else dict.fromkeys(keys, WeightedCount())
    for chunk in chunks:
        counts = merge_results(counts, dict(chunk.upstream_counts))
    return counts | {keys[-1]: processed}


class _EventLoop:
    def __init__(self, specification: JobSpecification, writers: dict[str, Writer]) -> None:
        self.specification = specification
        self.writers = writers
        self.studies = specification.graph.get_components(BatchStudy)
        self.source = specification.graph.job.source
        self.line_groups = specification.graph.group_lines_by_depth()
        self.group_count = get_group_count(specification.provenance["input"])
        weighted = specification.weighted or specification.input_rate is not None
        self.task_state = TaskState(
            specification.graph,
            specification.seed,
            weighted=weighted,
            sample=get_sample_description(specification.provenance["input"]),
        )
        self.task_state.result.streams = {name: StreamResult() for name in writers}
        self.task_state.initialize()
        # A pass over no events finds misspelt columns early, and gives every file its full schema.
        self._process_batch(
            Batch(self._read_events(specification.empty_address), "the input", self.task_state)
        )

    def process_chunk(self, chunk: Chunk, on_progress: Callable[[int], None]) -> None:
        events = self._read_events(chunk.address)
        if len(events) != chunk.event_count:
            raise InputError(f"{chunk.label}: expected {chunk.event_count} events, but read {len(events)}.")
        step = self.specification.batch_size or max(len(events), 1)
        for start in range(0, len(events), step):
            batch = Batch(
                events.slice_events(start, min(start + step, len(events))), chunk.label, self.task_state
            )
            self._process_batch(batch)
            on_progress(len(batch))
        for name, writer in self.writers.items():
            self.task_state.call_timed(self.task_state.result.streams[name], writer.end_chunk)

    def _read_events(self, address: Any) -> Any:
        timer = self.task_state.result.algorithms[self.source.result_key]
        events = self.task_state.call_timed(timer, self.source.read, address)
        timer.events += len(events)
        return events

    def _process_batch(self, batch: Batch) -> None:
        result = self.task_state.result
        if self.group_count:
            batch.groups = EventGroups.from_event_numbers(batch.events.event, self.group_count)
        result.processed += WeightedCount.count_events(batch, batch.all_events)
        if result.lines or result.streams:  # otherwise the event numbers need not be read
            result.processed_by_group += WeightedCount.count_by_group(batch, batch.all_events)
        for lines in self.line_groups:
            batch.decide_lines(lines)
        monitors = self.specification.graph.job.monitors
        batch.compute_products(
            (monitor, batch.all_events) for monitor in monitors if isinstance(monitor, Handle)
        )
        for monitor in monitors:
            if isinstance(monitor, Handle):
                batch.get_product(monitor, batch.all_events)
            else:
                monitor.evaluate_mask(batch, batch.all_events)
        stored_masks = {}
        for name, writer in self.writers.items():
            stored_masks[name] = self.task_state.call_timed(result.streams[name], writer.add, batch)
            result.streams[name].stored += WeightedCount.count_events(batch, stored_masks[name])
            result.streams[name].stored_by_group += WeightedCount.count_by_group(batch, stored_masks[name])
        for study in self.studies:
            result.studies = merge_results(result.studies, {study.result_key: study.observe_batch(batch)})
        for first, second in itertools.combinations([name for name in stored_masks if "@" not in name], 2):
            shared = {first: {second: int(np.count_nonzero(stored_masks[first] & stored_masks[second]))}}
            result.overlaps = merge_results(result.overlaps, shared)
