"""The decorators that compile functions with numba."""

from collections.abc import Callable
from typing import Any, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from framework.jit.clock import CompilationClock, compilation_clock
from framework.jit.numba_internals import CachedDispatcher

cast("Any", event).Listener.register(CompilationClock)
cast("Any", event).register("numba:compiler_lock", compilation_clock)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function of arrays and numbers on first use, and cache the machine code on disk.

    It is recompiled when any code or value that it reads changes. Division by zero gives inf or NaN.
    """
    if cast("Any", numba.config).DISABLE_JIT:
        return function
    return cast(
        "F", CachedDispatcher(function, {}, {"nopython": True, "error_model": "numpy", "nogil": True})
    )


def helper[F: Callable[..., Any]](function: F) -> F:
    """Let kernels call a small function, and inline it into each of them. Python calls it uncompiled."""
    return register_jitable(error_model="numpy", forceinline=True)(function)
