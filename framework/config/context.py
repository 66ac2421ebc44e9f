"""The second argument of an algorithm: event numbers, weights, counters, histograms and random numbers."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from framework.config.results import AlgorithmResult, merge_results
from framework.data.collection import Collection
from framework.data.columns import LazyArrayField
from framework.logs import logger


@dataclass
class Context:
    """The events of one call, with the arrays `run`, `event` and `weights` (None if the sample has none)."""

    run: LazyArrayField = LazyArrayField()  # noqa: RUF009
    event: LazyArrayField = LazyArrayField()  # noqa: RUF009
    name: str = ""
    seed: int = 0
    result: AlgorithmResult = field(default_factory=AlgorithmResult)
    weights: np.ndarray | None = None  # one per event; None in an unweighted sample
    # Gives a number per event that differs between events with equal run and event numbers.
    get_occurrences: Callable[[], np.ndarray] | None = None
    random_name: str = ""  # keys the random numbers, if it is not `name`
    inputs: list[Collection] = field(default_factory=list)
    flagged_mask: np.ndarray | None = None  # the events that this call has flagged, if any
    sample: Mapping[str, Any] = field(default_factory=dict)  # the description of the chain's first source
    shared_values: dict[bytes, Any] | None = None  # in a scan, by the events of the call
    event_mask: np.ndarray | None = None  # in a scan, the events of the call within their batch
    length: int | None = None  # needed if `run` and `event` are functions
    _draw_count: int = 0

    def __len__(self) -> int:
        """The number of events."""
        return len(self.run) if self.length is None else self.length

    def __bool__(self) -> bool:
        return True

    @classmethod
    def for_events(cls, count: int, seed: int = 0) -> Context:
        """Return a context of `count` events of run 1, numbered from 0, for unit tests."""
        return cls(np.ones(count, np.uint32), np.arange(count, dtype=np.uint64), seed=seed)

    @property
    def logger(self) -> logging.Logger:
        """The algorithm's logger, whose level is its `output_level` or else the run's."""
        return logger.getChild(self.name)

    def compute_once[T](self, function: Callable[[], T]) -> T:
        """Return `function()`. A scan shares it among points that differ only in `late_properties`."""
        if self.shared_values is None or self.event_mask is None:
            return function()
        if (key := self.event_mask.tobytes()) not in self.shared_values:
            self.shared_values[key] = function()
        return cast("T", self.shared_values[key])

    def count(self, name: str, amount: Any) -> None:
        """Add `amount` to the counter `name`: an integer, or the sum of an array of booleans or integers."""
        is_mask = type(amount) is np.ndarray and amount.dtype == np.bool_
        total = np.count_nonzero(amount) if is_mask else np.sum(amount, axis=None)
        if total != int(total):
            raise TypeError(f"counter '{name}' takes integers, not {total}; fill a histogram instead")
        self.result.counters[name] = self.result.counters.get(name, 0) + int(total)
        if self.weights is not None and (amounts := self._sum_per_event(amount)) is not None:
            weighted = self.result.weighted_counters
            weighted[name] = weighted.get(name, 0.0) + float(np.dot(amounts, self.weights.astype(np.float64)))

    def _sum_per_event(self, amount: Any) -> np.ndarray | None:
        """Return `amount` summed within each event, or None if it does not have one entry per event."""
        if not hasattr(amount, "layout"):
            # A flat numpy array may be per object, so its length alone decides nothing.
            return None
        import awkward as ak

        if len(amount) != len(self):
            return None
        while amount.ndim > 1:
            amount = ak.sum(amount, axis=-1)
        return np.asarray(ak.fill_none(amount, 0), np.float64)

    def flag(self, reason: str, events: np.ndarray) -> None:
        """Mark events, by a mask, as not fully processed. No condition on the result accepts them.

        The report and the output files list them.
        """
        events = np.asarray(events, bool)
        if events.any():
            self.flagged_mask = events if self.flagged_mask is None else self.flagged_mask | events
            numbers = zip(self.run[events].tolist(), self.event[events].tolist(), strict=True)
            self.result.flagged[reason] = sorted([*self.result.flagged.get(reason, []), *numbers])

    def histogram(self, name: str, histogram: Any) -> None:
        """Add a `hist.Hist`, filled with this call's events only, to the run's histogram `name`."""
        self.result.histograms = merge_results(self.result.histograms, {name: histogram.copy()})

    def keys(self) -> np.ndarray:
        """Return one key per event, for the functions of `framework.jit.random` in a kernel."""
        from framework.jit.random import compute_event_keys, derive_keys

        keys = compute_event_keys(self.seed, self.random_name or self.name, self.run, self.event)
        if self.get_occurrences is None or not (occurrences := self.get_occurrences()).any():
            return keys
        # Negative numbers keep these keys apart from the event's own draws.
        return np.where(occurrences == 0, keys, derive_keys(keys, -1 - occurrences))

    def uniform(self, like: Any = None) -> Any:
        """Return a number in (0, 1) for each event, or for each object of `like`.

        Each call draws new ones.
        """
        return self._draw_numbers(like, gaussian=False)

    def normal(self, like: Any = None) -> Any:
        """Return a standard normal number for each event, or for each object of `like`."""
        return self._draw_numbers(like, gaussian=True)

    def _draw_numbers(self, like: Any, *, gaussian: bool) -> Any:
        from framework.jit.object_keys import find_array_keys, get_object_keys
        from framework.jit.random import derive_keys, draw_for_keys

        def draw(counts: np.ndarray, object_keys: np.ndarray) -> np.ndarray:
            keys = derive_keys(np.repeat(self.keys(), counts), object_keys.view(np.int64))
            return draw_for_keys(keys, self._draw_count, gaussian)

        self._draw_count += 1
        if isinstance(like, Collection):
            return draw(like.counts, get_object_keys(like.objects))
        if like is None or like.ndim == 1:
            return draw_for_keys(self.keys(), self._draw_count, gaussian)
        nesting, object_keys = find_array_keys(like, self.inputs)
        return nesting.wrap_values(draw(nesting.counts, object_keys))
