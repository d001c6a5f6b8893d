"""What the session's kernels need from LLVM, beyond the rest of this backend."""

import sys
from typing import Any

from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from gputrees.backends.numba.lanes import WIDTH, Lanes
from gputrees.backends.session import NODE

_WORD = ir.IntType(64)
_YIELD = "SwitchToThread" if sys.platform == "win32" else "sched_yield"


@intrinsic
def node_at(_: Any, table: Any, number: Any) -> Any:
    """The `NODE` record of that number, in place, in a table that is given as bytes."""
    record = from_dtype(NODE)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        records = builder.bitcast(arguments[0], context.get_value_type(record))
        return builder.gep(records, [arguments[1]])

    return record(table, types.intp), generate


@intrinsic
def add_pair(_: Any, pointer: Any, first: Any, second: Any) -> Any:
    """Add to two neighbouring int64 items with one instruction."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = ir.Constant(ir.VectorType(_WORD, 2), ir.Undefined)
        for lane, value in enumerate(arguments[1:]):
            pair = builder.insert_element(pair, value, ir.IntType(32)(lane))
        address = builder.bitcast(arguments[0], pair.type.as_pointer())
        builder.store(builder.add(builder.load(address, align=8), pair), address, align=8)
        return context.get_dummy_value()

    return types.none(pointer, types.int64, types.int64), generate


@intrinsic(prefer_literal=True)
def load_pairs(_: Any, pointer: Any, low_bits: Any) -> Any:
    """`WIDTH` pairs of int64 as lanes: the firsts, the seconds' high parts and their low bits."""
    result = types.UniTuple(Lanes(types.int64), 3)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words, picks = ir.VectorType(_WORD, WIDTH), ir.VectorType(ir.IntType(32), WIDTH)
        address = builder.bitcast(arguments[0], ir.VectorType(_WORD, 2 * WIDTH).as_pointer())
        pairs = builder.load(address, align=8)
        firsts, seconds = (
            builder.shuffle_vector(pairs, pairs, picks(list(range(start, 2 * WIDTH, 2))))
            for start in (0, 1)
        )
        high = builder.lshr(seconds, words([low_bits.literal_value] * WIDTH))
        low = builder.and_(seconds, words([2**low_bits.literal_value - 1] * WIDTH))
        return context.make_tuple(builder, result, [firsts, high, low])

    return result(pointer, low_bits), generate


@intrinsic
def bit_length(_: Any, number: Any) -> Any:
    """`int.bit_length`, of a number that is not negative."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sub(_WORD(64), builder.ctlz(arguments[0], cgutils.false_bit))

    return types.int64(types.int64), generate


@intrinsic
def atomic_increment(_: Any, pointer: Any) -> Any:
    """Add one to an int64, and return what it was. All earlier writes are visible first."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.atomic_rmw("add", arguments[0], _WORD(1), "acq_rel")

    return types.int64(pointer), generate


@intrinsic
def atomic_load(_: Any, pointer: Any) -> Any:
    """Read an int64 that other threads write."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(arguments[0], "acquire", align=8)

    return types.int64(pointer), generate


@intrinsic
def yield_core(_: Any) -> Any:
    """Let the operating system run another thread on this core."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.IntType(32), [])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _YIELD), [])
        return context.get_dummy_value()

    return types.none(), generate
