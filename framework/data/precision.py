"""Declared column types. Values are rounded when they are created, so a cut is unchanged by storage."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from framework.errors import AlgorithmError

_MANTISSA_BITS = 23


@dataclass(frozen=True)
class FixedStepFloat:
    """A float32 on a grid no coarser than `size`. The grid is a power of two, which compresses well."""

    size: float

    def __call__(self, values: np.ndarray) -> np.ndarray:
        step = np.float32(2.0 ** math.floor(math.log2(self.size)))
        rounded = np.multiply(values, 1 / step, dtype=np.float32)
        np.rint(rounded, out=rounded)
        rounded *= step
        return np.asarray(rounded)


@dataclass(frozen=True)
class TruncatedFloat:
    """A float32 with a relative precision of 2^−`mantissa`."""

    mantissa: int

    @np.errstate(over="ignore")  # what float32 cannot hold becomes infinite
    def __call__(self, values: np.ndarray) -> np.ndarray:
        rounded = np.array(values, dtype=np.float32, order="C")
        if self.mantissa < _MANTISSA_BITS:
            _round_in_place(rounded, self.mantissa)
        return rounded


def _round_in_place(values: np.ndarray, bits: int) -> None:
    if (dropped := np.finfo(values.dtype).nmant - bits) > 0:
        pattern = values.view(f"u{values.itemsize}")
        pattern += 1 << (dropped - 1)
        pattern &= (1 << 8 * values.itemsize) - (1 << dropped)


def round_mantissa(values: np.ndarray, bits: int) -> np.ndarray:
    """Return `values`, in their own type, with a relative error of at most 2^−(`bits` + 1).

    NaN, infinities, subnormal numbers and values that would overflow are unchanged.
    """
    rounded = values.copy()
    _round_in_place(rounded, bits)
    is_normal = np.isfinite(values) & (np.abs(values) >= np.finfo(values.dtype).smallest_normal)
    return np.where(is_normal & np.isfinite(rounded), rounded, values)


@dataclass(frozen=True)
class CheckedInteger:
    """An integer or boolean type. A value that does not fit is an error."""

    dtype: Any

    def __call__(self, values: np.ndarray) -> np.ndarray:
        converted = values.astype(self.dtype, copy=False)
        if converted is not values and not np.array_equal(converted, values):
            raise OverflowError(f"{values[converted != values][0]} does not fit in {converted.dtype}")
        return converted


type ColumnType = FixedStepFloat | TruncatedFloat | CheckedInteger

FLOAT32 = TruncatedFloat(_MANTISSA_BITS)


def convert_columns(
    types: Mapping[str, ColumnType], values: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the columns named in `types`, each converted to its type."""
    columns = {}
    for name, column_type in types.items():
        try:
            columns[name] = column_type(values[name])
        except OverflowError as error:
            raise AlgorithmError(f"Column '{name}' overflows: {error}.") from None
    return columns
