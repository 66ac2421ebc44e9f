"""Functors: expressions that give one value for each object of a collection."""

import operator
from collections.abc import Callable, Sequence
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from pydantic_core import core_schema

from framework.data.collection import Collection
from framework.errors import ConfigurationError
from framework.fingerprints.encoding import compute_fingerprint

_MAX_SPARSE_FRACTION = 0.5  # if fewer objects pass a cut, the next cut is evaluated only on those


class Functor:
    """Combine functors with arithmetic and comparisons, and cuts with `&`, `|` and `~`.

    A functor is identified by the fingerprint of `compute`, not by its `expression`. `operands` is the
    faster alternative for a built-in functor: it declares that `expression` and these determine the values.
    """

    def __init__(
        self,
        expression: str,
        compute: Callable[[Collection], np.ndarray],
        doc: str = "",
        *,
        is_cut: bool = False,
        operands: Sequence[Functor] | None = None,
    ) -> None:
        self.expression = expression
        self.is_cut = is_cut
        self.__doc__ = doc
        self._compute = compute
        self._conjuncts: tuple[Functor, Functor] | None = None  # the two sides, if this is an `&`
        self._definition: str | tuple[Any, ...] = expression
        if operands is None:
            self._definition = (expression, is_cut, compute)
        elif not all(operand.is_built_in for operand in operands):
            self._definition = (expression, *(operand._definition for operand in operands))

    @property
    def is_built_in(self) -> bool:
        """Whether `expression` alone determines the values."""
        return isinstance(self._definition, str)

    @cached_property
    def _cache_key(self) -> Any:
        return ("functor", self._definition if self.is_built_in else compute_fingerprint(self._definition))

    def __fingerprint__(self) -> Any:
        return self._definition

    def __getstate__(self) -> dict[str, Any]:
        # The key can hold object ids, which mean nothing in another process.
        return {name: value for name, value in vars(self).items() if name not in ("_cache_key", "terms")}

    def __call__(self, objects: Collection) -> np.ndarray:
        return objects.get_or_compute(self._cache_key, lambda: self._evaluate(objects))

    @np.errstate(all="ignore")
    def _evaluate(self, objects: Collection) -> np.ndarray:
        return self._compute(objects)

    def __repr__(self) -> str:
        return self.expression

    def __bool__(self) -> bool:
        raise ConfigurationError(
            f"{self} has no single truth value. Write (a) & (b) instead of 'a and b', (a) | (b) for 'or', "
            "~(a) for 'not', and in_range(low, f, high) instead of 'low < f < high'."
        )

    def __and__(self, other: Any) -> Functor:
        first, second = _validate_cut(self, "&"), _validate_cut(other, "&")

        def compute_and(objects: Collection) -> np.ndarray:
            is_selected = first(objects)
            if (selected := first._select_if_sparse(objects)) is None:
                return np.asarray(is_selected & second(objects))
            result = np.zeros(len(is_selected), bool)
            result[np.flatnonzero(is_selected)] = second(selected)
            return result

        conjunction = Functor(f"({first} & {second})", compute_and, is_cut=True, operands=(first, second))
        conjunction._conjuncts = first, second
        return conjunction

    def _select_if_sparse(self, objects: Collection) -> Collection | None:
        """Return the objects that pass this cut, or None if most of them do."""

        def select() -> Collection | None:
            is_selected = self(objects)
            is_dense = np.count_nonzero(is_selected) > _MAX_SPARSE_FRACTION * len(is_selected)
            return None if is_dense else objects.where(is_selected)

        return objects.get_or_compute(("where", self._cache_key), select)

    @cached_property
    def terms(self) -> list[Functor]:
        """The cuts that this one joins with `&`, in order."""
        return [term for side in self._conjuncts for term in side.terms] if self._conjuncts else [self]

    def count_survivors(self, objects: Collection, mask: np.ndarray | None = None) -> list[int]:
        """Return how many `objects`, of those in `mask`, remain after each of `terms`.

        It follows the evaluation of `&`, so that every mask comes from the cache.
        """
        if self._conjuncts is None:
            return [int(np.count_nonzero(self(objects) if mask is None else self(objects) & mask))]
        first, second = self._conjuncts
        counts, is_selected = first.count_survivors(objects, mask), first(objects)
        if (selected := first._select_if_sparse(objects)) is None:
            return counts + second.count_survivors(
                objects, is_selected if mask is None else is_selected & mask
            )
        return counts + second.count_survivors(selected, None if mask is None else mask[is_selected])

    def __or__(self, other: Any) -> Functor:
        return _create_binary_functor(
            "|", operator.or_, _validate_cut(self, "|"), _validate_cut(other, "|"), is_cut=True
        )

    def __rand__(self, other: Any) -> Functor:
        return _validate_cut(other, "&") & self

    def __ror__(self, other: Any) -> Functor:
        return _validate_cut(other, "|") | self

    def __invert__(self) -> Functor:
        return create_unary_functor("~", operator.invert, _validate_cut(self, "~"), is_cut=True)

    def __neg__(self) -> Functor:
        return create_unary_functor("-", lambda values: -_convert_to_float(values), self)

    def __abs__(self) -> Functor:
        return create_unary_functor("abs", np.abs, self)

    def __lt__(self, other: Any) -> Functor:
        return _create_binary_functor("<", operator.lt, self, other, is_cut=True)

    def __le__(self, other: Any) -> Functor:
        return _create_binary_functor("<=", operator.le, self, other, is_cut=True)

    def __gt__(self, other: Any) -> Functor:
        return _create_binary_functor(">", operator.gt, self, other, is_cut=True)

    def __ge__(self, other: Any) -> Functor:
        return _create_binary_functor(">=", operator.ge, self, other, is_cut=True)

    def __eq__(self, other: Any) -> Functor:  # type: ignore[override]
        return _create_binary_functor("==", operator.eq, self, other, is_cut=True)

    def __ne__(self, other: Any) -> Functor:  # type: ignore[override]
        return _create_binary_functor("!=", operator.ne, self, other, is_cut=True)

    def __add__(self, other: Any) -> Functor:
        return _create_binary_functor("+", operator.add, self, other)

    def __radd__(self, other: Any) -> Functor:
        return _create_binary_functor("+", operator.add, other, self)

    def __sub__(self, other: Any) -> Functor:
        return _create_binary_functor("-", operator.sub, self, other)

    def __rsub__(self, other: Any) -> Functor:
        return _create_binary_functor("-", operator.sub, other, self)

    def __mul__(self, other: Any) -> Functor:
        return _create_binary_functor("*", operator.mul, self, other)

    def __rmul__(self, other: Any) -> Functor:
        return _create_binary_functor("*", operator.mul, other, self)

    def __truediv__(self, other: Any) -> Functor:
        return _create_binary_functor("/", operator.truediv, self, other)

    def __rtruediv__(self, other: Any) -> Functor:
        return _create_binary_functor("/", operator.truediv, other, self)

    def __pow__(self, other: Any) -> Functor:
        return _create_binary_functor("**", operator.pow, self, other)

    def __rpow__(self, other: Any) -> Functor:
        return _create_binary_functor("**", operator.pow, other, self)

    __hash__ = object.__hash__
    __array_ufunc__ = None  # a numpy number on the left defers to the methods above

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(cls._validate_property)

    @classmethod
    def _validate_property(cls, value: Any) -> Functor:
        if isinstance(value, str):
            from algorithms.selection.parsing import parse_functor

            value = parse_functor(value)
        if not isinstance(value, Functor):
            raise ValueError("it should be a functor, such as PT > 500 * MeV")
        if cls is Cut and not value.is_cut:
            raise ValueError(f"it should be a cut, such as {value} > 0")
        return value


class Cut(Functor):
    """The annotation of a property that must be a boolean functor."""


def create_unary_functor(
    name: str, function: Callable[[np.ndarray], np.ndarray], operand: Functor, *, is_cut: bool = False
) -> Functor:
    operand = validate_functor(operand, name)
    return Functor(
        f"{name}({operand})", lambda objects: function(operand(objects)), is_cut=is_cut, operands=[operand]
    )


def validate_functor(value: Any, caller_name: str) -> Functor:
    if not isinstance(value, Functor):
        raise ConfigurationError(f"{caller_name} needs a functor such as PT, not {value!r}.")
    return value


def _validate_cut(value: Any, symbol: str) -> Functor:
    if not isinstance(value, Functor) or not value.is_cut:
        raise ConfigurationError(
            f"'{symbol}' joins cuts, and {value!r} is none. "
            "Put each comparison in brackets: (PT > 1) & (P > 2)."
        )
    return value


def _convert_to_float(values: Any) -> Any:
    """Convert to float64, so that booleans can be summed and small integers do not overflow."""
    return np.asarray(values, np.float64)


def _create_binary_functor(
    symbol: str, function: Callable[[Any, Any], Any], left: Any, right: Any, *, is_cut: bool = False
) -> Functor:
    for operand in (left, right):
        if not isinstance(operand, Functor | Real):
            raise ConfigurationError(f"'{symbol}' needs a functor or a number on each side, not {operand!r}.")
    operands = [operand if isinstance(operand, Functor) else float(operand) for operand in (left, right)]

    def compute(objects: Collection) -> np.ndarray:
        values = [operand(objects) if isinstance(operand, Functor) else operand for operand in operands]
        return np.asarray(function(*(values if is_cut else map(_convert_to_float, values))))

    functors = [operand for operand in operands if isinstance(operand, Functor)]
    return Functor(f"({operands[0]!r} {symbol} {operands[1]!r})", compute, is_cut=is_cut, operands=functors)
