"""External files that are read together: the union of their branches, grouped by a schema."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from algorithms.persistency.catalog import BRANCH_LABEL, COUNTER_LABEL, Catalog, Entry
from algorithms.persistency.readers.branch_union import BranchUnion
from algorithms.persistency.readers.declarations import Declarations
from algorithms.persistency.readers.external_file import UnavailableBranchError
from algorithms.persistency.readers.opening import open_input
from algorithms.persistency.schemas.branch import make_unique
from algorithms.persistency.schemas.schema import RESERVED_NAMES, Schema
from algorithms.persistency.stream.field_types import to_storable_layout
from framework.data.columns import Column, LazyMapping, compute_counts
from framework.data.records import Cardinality, CollectionSchema, Events, Product, Records
from framework.errors import AlgorithmError, InputError, shorten_path

type Loader = Callable[[str], tuple[np.ndarray, Column]]

_PROBE_EVENTS = 5_000  # read to compare the lengths of lists that share no counter, and to try objects


class Dataset(Catalog):
    def __init__(self, union: BranchUnion, schema: Schema, tree: str | None, weight: str | None) -> None:
        self._union, self._tree, self.schema = union, tree, schema
        self._branches = union.branches
        self._counters = schema.find_counters(self._branches)
        self._groups = schema.group_branches(self._branches)
        self._declarations = Declarations(schema, union, self._groups, weight)
        self._members: dict[str, dict[str, str]] = {}
        self._obstacles: dict[str, str | None] = dict(union.conflicts)
        locations: dict[str, tuple[str | None, str | None]] = {
            key: (name, column) for name, group in self._groups.items() for column, key in group.items()
        }
        numbers = self._declarations.number_keys
        # A branch keeps a reserved name only if it has that role.
        self._product_names = {
            key: make_unique(key, {*self._branches})
            if key in RESERVED_NAMES and numbers.get(key, key if key == "weight" else None) != key
            else key
            for key in self._branches
        }
        entries = [
            Entry(self._product_names[key], branch.name, *locations.get(key, (None, None)), branch.counter)
            for key, branch in self._branches.items()
            if key not in self._counters and self._product_names[key] not in ("run", "event")
        ]
        self._keys = {name: key for key, name in self._product_names.items()}
        super().__init__(entries, [numbers["luminosity_block"]] if "luminosity_block" in numbers else [])

    def is_column(self, entry: Entry) -> bool:
        return entry.collection is not None and entry.column in self._get_members(entry.collection)

    def find_obstacle(self, entry: Entry) -> str | None:
        return self._find_obstacle(self._keys[entry.key])

    def read(self, path: Path, start: int, stop: int, first_number: int) -> Events:
        """Return the events lazily. If the file has no event numbers, its first event gets `first_number`."""
        load = cache(partial(self._load, path, start, stop))
        products: dict[str, Any] = {}
        for key, branch in self._branches.items():
            products[branch.name] = products[self._product_names[key]] = partial(self._read_alone, key, load)
        products |= {
            name: partial(self._read_collection, name, path, start, stop, load) for name in self._groups
        }
        run = cache(lambda: self._read_number("run", load, lambda: np.ones(stop - start, np.uint32)))
        event = cache(
            lambda: self._read_number(
                "event", load, lambda: np.arange(first_number + start, first_number + stop, dtype=np.uint64)
            )
        )
        if "weight" in self._declarations.number_keys:
            products["weight"] = partial(self._read_number, "weight", load, lambda: np.ones(stop - start))
        return Events(run, event, products | {"run": run, "event": event}, catalog=self, length=stop - start)

    def read_identity(self, path: Path, start: int, stop: int) -> list[np.ndarray]:
        """Return the columns of event, run and luminosity block, or none if the events are not numbered."""
        load, roles = partial(self._load, path, start, stop), self._declarations.number_keys
        names = (
            [name for name in ("event", "run", "luminosity_block") if name in roles]
            if "event" in roles
            else []
        )
        return [self._read_number(name, load, lambda: np.zeros(stop - start, np.uint64)) for name in names]

    def _read_number(self, role: str, load: Loader, create_default: Callable[[], np.ndarray]) -> np.ndarray:
        """Return one value per event. Delphes and EDM4hep hold it as the first element of a list."""
        if (key := self._declarations.number_keys.get(role)) is None:
            return create_default()
        offsets, values = load(key)
        if not self._branches[key].is_list:
            return np.asarray(values)
        has_value = compute_counts(offsets) > 0
        numbers = create_default().astype(values.dtype)
        numbers[has_value] = values[offsets[:-1][has_value]]
        return numbers

    def _load(self, path: Path, start: int, stop: int, key: str) -> tuple[np.ndarray, Column]:
        branch, file = self._branches[key], open_input(path, self._tree)
        if key in self._union.conflicts:
            raise InputError(f"{self._union.conflicts[key]}.")
        if key not in file.branches:
            if start < stop or self.schema.is_trigger_bit(branch):
                return np.arange(stop - start + 1), np.zeros(stop - start, bool)
            file = open_input(self._union.first_path, self._tree)
        offsets, values = file.read_branch(file.branches[key], start, stop)
        return offsets, values if branch.dtype is None else values.astype(branch.dtype, copy=False)

    def _probe(self, key: str) -> tuple[np.ndarray, Column]:
        path = self._union.first_path
        return self._load(path, 0, min(open_input(path, self._tree).event_count, _PROBE_EVENTS), key)

    def _find_obstacle(self, key: str) -> str | None:
        if key not in self._obstacles:
            self._obstacles[key] = None
            try:
                if (branch := self._branches[key]).dtype is None or branch.needs_probe:
                    to_storable_layout(branch.name, self._probe(key)[1])
            except UnavailableBranchError as error:
                self._obstacles[key] = error.cause
            except AlgorithmError as error:
                self._obstacles[key] = str(error).partition(". ")[0]
        return self._obstacles[key]

    def _get_members(self, name: str) -> dict[str, str]:
        """Return the usable branches of a collection that have its most common lengths.

        Lists take precedence.
        """
        if name not in self._members:
            group = {
                column: key for column, key in self._groups[name].items() if not self._find_obstacle(key)
            }
            lists = {column: key for column, key in group.items() if self._branches[key].is_list}
            counters = {self._branches[key].counter for key in lists.values()}
            classes: dict[Any, dict[str, str]] = defaultdict(dict)
            has_equal_lengths = (
                self.schema.has_equal_lengths or len(lists) < 2 or (len(counters) == 1 and all(counters))
            )
            for column, key in lists.items():
                classes[has_equal_lengths or self._probe(key)[0].tobytes()][column] = key
            self._members[name] = max(classes.values(), key=len, default=group)
        return self._members[name]

    def _read_alone(self, key: str, load: Loader) -> Product:
        offsets, values = load(key)
        if not self._branches[key].is_list:
            return values
        return Records(offsets, {"value": values}, schema=CollectionSchema(Cardinality.VALUES))

    def _read_collection(self, name: str, path: Path, start: int, stop: int, load: Loader) -> Records:
        if not (members := self._get_members(name)):
            key = next(iter(self._groups[name].values()))
            load(key)
            raise UnavailableBranchError(path, self._branches[key].name, self._obstacles[key] or "")
        branches = {column: self._branches[key] for column, key in members.items()}
        first = next(
            (column for column, branch in branches.items() if branch.dtype is not None), next(iter(members))
        )
        file, counter_name = open_input(path, self._tree), branches[first].counter
        counter = file.branches.get(counter_name)
        is_counted = counter is not None and counter.dtype is not None and not counter.is_list
        if branches[first].is_list and is_counted and counter_name not in self._union.conflicts:
            offsets = file.read_offsets(counter_name, start, stop)
        else:
            offsets = load(members[first])[0]

        def read_column(column: str) -> Column:
            own_offsets, values = load(members[column])
            if own_offsets is not offsets and not np.array_equal(own_offsets, offsets):
                raise InputError(
                    f"{shorten_path(path)}: {branches[column].name} has other lengths than the rest "
                    f"of {name}. "
                    "Declare its collection with Files(..., schema=Schema(collections={NAME: PREFIX}))."
                )
            return values

        schema = CollectionSchema(
            Cardinality.RECORDS if branches[first].is_list else Cardinality.RECORD,
            labels=self._describe_names(name, branches) | self._declarations.labels.get(name, {}),
            aliases=self.schema.find_aliases(name, set(members)),
        )
        references = {
            column: reference
            for column, reference in self._declarations.references[name].items()
            if column in members
        }
        types = {column: branch.dtype for column, branch in branches.items() if branch.dtype is not None}
        return Records(offsets, LazyMapping.from_names(members, read_column), references, schema, types)

    def _describe_names(self, name: str, branches: Mapping[str, Any]) -> dict[str, str]:
        """Return the labels from which a stream restores the names of the branches and their counters."""
        prefixes = [branch.name.removesuffix(column) for column, branch in branches.items()]
        counter = next(iter(branches.values())).counter
        if f"n{name}" in self._counters:
            counter = f"n{name}"
        counter = counter or make_unique(f"n{name}", self._branches)
        labels = {BRANCH_LABEL: max(prefixes, key=prefixes.count), COUNTER_LABEL: counter}
        for column, branch in branches.items():
            if labels[BRANCH_LABEL] + column != branch.name:
                labels[f"{BRANCH_LABEL}:{column}"] = branch.name
            if branch.counter not in ("", counter):
                labels[f"{COUNTER_LABEL}:{column}"] = branch.counter
        return labels
