"""How this backend's functions are compiled and cached."""

import gc
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.typing.templates import infer_global
from numba.extending import intrinsic, models, register_model

from gputrees.arithmetic import criteria, elementary, hashing, reweighting, thresholds
from gputrees.backends.numba.cache import cached_njit
from gputrees.backends.numba.threads import sheltered

# Without Numba's runtime nothing can be allocated, but no references are counted either.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def _helper_options() -> dict[str, Any]:
    options = _OPTIONS | {"forceinline": False}  # or it would inherit its caller's
    with suppress(ImportError, AttributeError):  # a newer Numba has moved its private parts
        from gputrees.backends.numba import deferred

        deferred.check()
        options["pipeline_class"] = deferred.HelperCompiler
    return options


_SUBROUTINE = _helper_options()
#: The `jit_options` of a function that is compiled into each of its callers.
INLINED = _SUBROUTINE | {"forceinline": True}


def kernel(function: Callable[..., Any], *, allocates: bool = False) -> Callable[..., Any]:
    """An entry point: it releases the GIL, and is cached on disk.

    It may return numbers, or a plain tuple of them. To return an array or a named tuple, Numba
    runs Python code without checking for errors, and so crashes if Ctrl-C is pending.
    """
    dispatcher = cached_njit(function, nogil=True, **_OPTIONS | {"_nrt": allocates})
    dispatcher.compile = partial(sheltered, _without_collection, dispatcher.compile)
    return dispatcher


def allocating_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A `kernel` that makes lists or arrays of its own."""
    return kernel(function, allocates=True)


def _without_collection(compile_kernel: Callable[[Any], Any], signature: Any) -> Any:
    """The compiler makes millions of objects, and Python's collector would visit them often."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return compile_kernel(signature)
    finally:
        if was_enabled:
            gc.enable()


class _HelperType(types.Dispatcher):
    """A plain function as compiled code sees it. One compilation serves all of its callers."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher)
        self._kept = dispatcher  # Numba's own reference is weak

    def get_call_type(self, context: Any, arguments: Any, keywords: Any) -> Any:
        """Numba would otherwise compile it afresh for each constant that it is passed."""
        return super().get_call_type(context, tuple(map(types.unliteral, arguments)), keywords)


register_model(_HelperType)(models.OpaqueModel)


def _helper(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    infer_global(function, _HelperType(njit(no_cpython_wrapper=True, **options)(function)))
    return function


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that is compiled into each of its callers."""
    return _helper(function, INLINED)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that is large or seldom run. LLVM may leave it as a call."""
    return _helper(function, _SUBROUTINE)


for _formula in (
    criteria.channel_term,
    criteria.keeps_monotonic,
    criteria.logarithmic_term,
    criteria.loss_bound,
    criteria.loss_fraction,
    criteria.quadratic_term,
    criteria.split_gain,
    elementary.exp,
    elementary.log,
    hashing.below,
    hashing.draw,
    hashing.uniform,
    reweighting.rescaled,
    thresholds.last_of_same_float32,
    thresholds.midpoint,
    thresholds.nearest_finite,
    thresholds.point_between,
    thresholds.within_gap,
):
    inlined(_formula)


@intrinsic
def as_mask(_: Any, flag: Any) -> Any:
    """All ones or all zeros, hidden from LLVM so that it cannot turn masking into a branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(cgutils.intp_t, [cgutils.intp_t])
        return builder.asm(kind, "", "=r,0", [builder.sext(arguments[0], cgutils.intp_t)], False)

    return types.intp(types.boolean), generate
