"""`context.histogram` and `context.count` in compiled code.

A histogram's buffer holds its length and capacity, and then one block of `capacity` values for the weights
and one for each axis. A length above the capacity makes the caller enlarge it and start again.
A counter's holds its sum, its weighted sum and its number of calls.
"""

from typing import Any

import numpy as np
from numba import extending
from numba.core import errors, types

from framework.errors import format_suggestion
from framework.jit.kernels import helper
from framework.jit.per_event.objects import ObjectType, get_column

HEADER_LENGTH = 2


def format_histogram_field(name: str, axis_count: int) -> str:
    return f"histogram {axis_count} {name}"


def format_counter_field(name: str) -> str:
    return f"counter {name}"


def create_histogram_buffer(axis_count: int, capacity: int) -> np.ndarray:
    buffer = np.empty(HEADER_LENGTH + (axis_count + 1) * capacity)
    buffer[:HEADER_LENGTH].view(np.int64)[:] = 0, capacity
    return buffer


def get_excess_length(buffer: np.ndarray) -> int:
    """Return the length that the buffer needed if it was too small, or else 0."""
    length, capacity = buffer[:HEADER_LENGTH].view(np.int64)
    return int(length) if length > capacity else 0


def read_histogram_buffer(buffer: np.ndarray) -> np.ndarray:
    """Return a row of weights, and a row of values for each axis."""
    length, capacity = buffer[:HEADER_LENGTH].view(np.int64)
    return buffer[HEADER_LENGTH:].reshape(-1, capacity)[:, :length]


@extending.intrinsic
def _get_header(_: Any, buffer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.int64)(buffer), generate


@helper
def _keep_sequence(values: Any) -> Any:
    return values


@helper
def _wrap_value(value: Any) -> tuple[Any]:
    return (value,)


def _get_literal(name: Any) -> str:
    if not isinstance(name, types.StringLiteral):
        raise errors.TypingError("the name must be written out, as text in quotes")
    return str(name.literal_value)


@extending.overload_method(ObjectType, "histogram", prefer_literal=True, strict=False)
def _fill_histogram(context: Any, name: Any, x: Any, y: Any = None, weight: Any = 1.0) -> Any:
    label, has_y = _get_literal(name), not (y is None or isinstance(y, types.NoneType | types.Omitted))
    if context.layout.find_field(field := format_histogram_field(label, 1 + has_y)) is None:
        names = [key.split(" ", 2)[2] for key, *_ in context.layout.fields if key.startswith("histogram ")]
        raise errors.TypingError(
            f"@algorithm's `histograms` has no '{label}' with {1 + has_y} ax{'e' if has_y else 'i'}s. "
            f"{format_suggestion(label, names)}"
        )

    if has_y and isinstance(y, types.Array | types.List):
        raise errors.TypingError("@algorithm's histograms take one `y` in each call; fill them in a loop")
    list_values = _keep_sequence if isinstance(x, types.Array | types.List) else _wrap_value

    def fill(context: Any, name: Any, x: Any, y: Any = None, weight: Any = 1.0) -> None:
        buffer, values, total_weight = get_column(context, field), list_values(x), context.weight * weight
        header = _get_header(buffer)
        length, capacity = header[0], header[1]
        header[0] = length + len(values)
        if length + len(values) > capacity:
            return
        for index in range(len(values)):
            position = HEADER_LENGTH + length + index
            buffer[position], buffer[position + capacity] = total_weight, values[index]
            if y is not None:
                buffer[position + 2 * capacity] = y

    return fill


@extending.overload_method(ObjectType, "count", prefer_literal=True, strict=False)
def _add_to_counter(context: Any, name: Any, amount: Any = 1) -> Any:
    field = format_counter_field(_get_literal(name))
    if isinstance(amount, types.Float):
        raise errors.TypingError("a counter takes integers; fill a histogram instead")

    def add(context: Any, name: Any, amount: Any = 1) -> None:
        sums = get_column(context, field)
        sums[0] += amount
        sums[1] += amount * context.weight
        sums[2] += 1

    return add
