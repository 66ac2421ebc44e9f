import numpy as np
import pytest

from framework import kernel
from framework.jit.elementary import compute_abs_atan2, compute_exp, compute_log


@kernel
def evaluate_functions(positive, x, y):
    results = np.empty((3, len(x)), np.float32)
    for i in range(len(x)):
        results[0, i], results[1, i] = compute_log(positive[i]), compute_exp(x[i])
        results[2, i] = compute_abs_atan2(y[i], x[i])
    return results


def test_functions_agree_with_numpy_in_double_precision():
    rng = np.random.default_rng(0)
    x, y = (rng.uniform(-87, 87, (2, 100_000)) * 10.0 ** rng.integers(-6, 1, (2, 100_000))).astype(np.float32)
    x[:3], y[:3] = [0, -1, 1], [1, 0, -1]
    positive = np.exp(x)
    expected = np.log(positive, dtype=float), np.exp(x, dtype=float), np.abs(np.arctan2(y, x, dtype=float))
    np.testing.assert_allclose(evaluate_functions(positive, x, y), expected, rtol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_value_that_is_not_finite_gives_nan(value):
    values = np.full(20, value, np.float32)
    assert np.isnan(evaluate_functions(values, values, values)).all()
