"""How this backend's functions are compiled and cached.

Kernels index flat arrays through raw pointers. That spares Numba's negative-index checks and
reference counts, and makes a tuple of twenty arrays as cheap to pass as twenty integers.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from gputrees.arithmetic import criteria, elementary, hashing, reweighting, thresholds
from gputrees.backends.numba.cache import cached_njit
from gputrees.backends.numba.threads import sheltered

#: A C-ordered array outside compiled code, and a pointer to its first item inside.
Pointer: TypeAlias = Any

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def _helper_options() -> dict[str, Any]:
    """Helpers allocate nothing. Counting references would visit every field of every tuple."""
    options = _OPTIONS | {"_nrt": False}
    with suppress(ImportError, AttributeError):  # a newer Numba has moved its private parts
        from gputrees.backends.numba import deferred

        deferred.check()
        options["pipeline_class"] = deferred.HelperCompiler
    return options


_SUBROUTINE = _helper_options()
#: The `jit_options` of a function that is compiled into each of its callers.
INLINED = _SUBROUTINE | {"forceinline": True}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """An entry point: it releases the GIL, and is cached on disk.

    It may return numbers, or a plain tuple of them. To return an array or a named tuple, Numba
    runs Python code without checking for errors, and so crashes if Ctrl-C is pending.
    """
    dispatcher = cached_njit(function, nogil=True, **_OPTIONS)
    dispatcher.compile = partial(sheltered, dispatcher.compile)
    return dispatcher


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that is compiled into each of its callers."""
    return register_jitable(**INLINED)(function)


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that is large or seldom run, and so stays a call."""
    return register_jitable(**_SUBROUTINE)(function)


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
def pointers(_: Any, value: Any) -> Any:
    """An array, or a named tuple of arrays and numbers, with each array as a pointer."""

    def retyped(kind: Any) -> Any:
        if isinstance(kind, types.Array):
            return types.CPointer(kind.dtype) if kind.layout == "C" else None
        if isinstance(kind, types.BaseNamedTuple):
            return types.BaseTuple.from_types(list(map(retyped, kind)), kind.instance_class)
        return kind

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def converted(kind: Any, item: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, item).data
            if isinstance(kind, types.BaseNamedTuple):
                fields = map(converted, kind, cgutils.unpack_tuple(builder, item))
                return context.make_tuple(builder, retyped(kind), list(fields))
            return item

        return converted(value, arguments[0])

    return retyped(value)(value), generate


@intrinsic
def advance(_: Any, pointer: Any, items: Any) -> Any:
    """The pointer that many items further on."""
    return pointer(pointer, types.intp), lambda _, builder, __, args: builder.gep(args[0], args[1:])


@intrinsic
def prefetch(_: Any, pointer: Any) -> Any:
    """Start to load the cache line that a pointer is in. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, keep_near, data_cache = word(0), word(3), word(1)
        address = builder.bitcast(arguments[0], cgutils.voidptr_t)
        builder.call(function, [address, for_reading, keep_near, data_cache])
        return context.get_dummy_value()

    return types.none(pointer), generate


@intrinsic
def as_mask(_: Any, flag: Any) -> Any:
    """All ones or all zeros, hidden from LLVM so that it cannot turn masking into a branch."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(cgutils.intp_t, [cgutils.intp_t])
        return builder.asm(kind, "", "=r,0", [builder.sext(arguments[0], cgutils.intp_t)], False)

    return types.intp(types.boolean), generate


@intrinsic
def reinterpret(_: Any, pointer: Any, dtype: Any) -> Any:
    """The same address, as a pointer to another NumPy scalar type."""
    result = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], context.get_value_type(result))

    return result(pointer, dtype), generate


@intrinsic(prefer_literal=True)
def on_stack(_: Any, size: Any, dtype: Any) -> Any:
    """A pointer to a constant number of unset items, which last until the function returns."""
    item = dtype.instance_type

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.alloca_once(builder, context.get_data_type(item), size.literal_value)

    return types.CPointer(item)(size, dtype), generate
