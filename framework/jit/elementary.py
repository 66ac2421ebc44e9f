"""Elementary functions of float32 that a kernel's loop can vectorise, which calls to `math` prevent.

They use only IEEE 754 arithmetic, so every machine gives the same bits. The relative error is below 10⁻⁶.
"""

import math
from typing import Any

import numpy as np

from framework.jit.kernels import helper

to_float32: Any = np.float32  # annotations say `float` for either precision
# In numba, a Python constant makes float32 arithmetic double. These keep the type of the other operand.
ZERO: float = to_float32(0)
ONE: float = to_float32(1)
TWO: float = to_float32(2)
NAN: float = to_float32(math.nan)
INFINITY: float = to_float32(math.inf)

_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_SQRT_HALF_BITS = to_float32(math.sqrt(0.5)).view(np.int32)
_LOG_2, _LOG2_E, _PI = to_float32([math.log(2), 1 / math.log(2), math.pi])
# log 2 in two parts. The first has few bits, so its product with an exponent is exact.
_LOG_2_HIGH, _LOG_2_LOW = to_float32([355 / 512, math.log(2) - 355 / 512])
_HALF_PI, _QUARTER_PI, _TAN_EIGHTH_PI = to_float32([math.pi / 2, math.pi / 4, math.tan(math.pi / 8)])
# Taylor coefficients, from the highest order down.
_ATANH_SERIES = tuple(to_float32([2 / order for order in range(9, 0, -2)]))
_EXP_SERIES = tuple(to_float32([1 / math.factorial(order) for order in range(7, -1, -1)]))
_ATAN_SERIES = tuple(to_float32([(-1) ** (order // 2) / order for order in range(15, 0, -2)]))


@helper
def compute_nan_unless(condition: bool) -> float:
    """Return 0 or NaN, to add to a value. A conditional value compiles to masked stores, which are slow."""
    return ZERO if condition else NAN


@helper
def _evaluate_polynomial(coefficients: tuple[Any, ...], x: float) -> float:
    value = ZERO
    for coefficient in coefficients:
        value = value * x + coefficient
    return value


@helper
def compute_log(x: float) -> float:
    """The natural logarithm of a positive normal number. NaN for an infinity or NaN."""
    bits = to_float32(x).view(np.int32)
    exponent = np.int32(bits - _SQRT_HALF_BITS) >> _MANTISSA_BITS
    mantissa: Any = np.int32(bits - (exponent << _MANTISSA_BITS)).view(np.float32)  # from √½ to √2
    ratio = (mantissa - ONE) / (mantissa + ONE)
    series = _evaluate_polynomial(_ATANH_SERIES, ratio * ratio)
    logarithm: float = to_float32(np.int32(exponent)) * _LOG_2 + ratio * series
    return logarithm + x * ZERO


@helper
def compute_exp(x: float) -> float:
    """eˣ, for |x| up to 87."""
    exponent = np.rint(x * _LOG2_E)
    # Adding 2²³ puts an integer into the low bits of the mantissa.
    biased = to_float32(exponent + to_float32(2**_MANTISSA_BITS + _EXPONENT_BIAS)).view(np.int32)
    remainder = x - exponent * _LOG_2_HIGH - exponent * _LOG_2_LOW
    scale: float = to_float32(np.int32(biased << _MANTISSA_BITS).view(np.float32))
    return _evaluate_polynomial(_EXP_SERIES, remainder) * scale


@helper
def compute_abs_atan2(y: float, x: float) -> float:
    """|atan2(y, x)|. NaN at the origin."""
    is_steep = abs(y) > abs(x)
    low, high = (abs(x), abs(y)) if is_steep else (abs(y), abs(x))
    is_rotated = low > _TAN_EIGHTH_PI * high  # by π/4, so that the series converges quickly
    ratio = (low - high if is_rotated else low) / (low + high if is_rotated else high)
    angle: float = ratio * _evaluate_polynomial(_ATAN_SERIES, ratio * ratio) + (
        _QUARTER_PI if is_rotated else ZERO
    )
    angle = _HALF_PI - angle if is_steep else angle
    supplement: float = _PI - angle
    return supplement if x < 0 else angle
