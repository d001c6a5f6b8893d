"""`Lanes`: sixteen numbers that compiled code handles as one, through LLVM's vector types.

They have NumPy's operators, so the formulas in `gputrees.arithmetic` run on them unchanged. A
plain number beside lanes takes their type. LLVM picks the processor's own SIMD instructions,
which round exactly as the scalar ones do.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import (
    intrinsic,
    lower_builtin,
    models,
    overload,
    register_model,
    type_callable,
)

from gputrees.arithmetic.elementary import (
    bits_of,
    from_bits,
    join_exponent,
    nearest_whole,
    select,
    split_exponent,
)
from gputrees.backends.numba.compiler import INLINED

WIDTH = 16

_MANTISSA_BITS = 52
_EXPONENT_OF_HALF = 1022


class Lanes(types.Type):
    """The Numba type of `WIDTH` numbers, or of `WIDTH` flags."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.dtype].get_value_type(), WIDTH))


_FLAGS, _FLOATS, _INDICES = Lanes(types.boolean), Lanes(types.float64), Lanes(types.int32)


def _constant(item_type: Any, values: Any) -> Any:
    return ir.Constant(ir.VectorType(item_type, WIDTH), list(values))


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    return builder.shuffle_vector(first, second, _constant(ir.IntType(32), picks))


def _spread(context: Any, builder: Any, value: Any, kind: Any, lanes: Lanes) -> Any:
    """`value` as `lanes`, repeating it if it is a plain number."""
    if isinstance(kind, Lanes):
        return value
    default_value = ir.Constant(context.get_value_type(lanes), ir.Undefined)
    item = context.cast(builder, value, kind, lanes.dtype)
    return _shuffle(
        builder,
        builder.insert_element(default_value, item, ir.IntType(32)(0)),
        default_value,
        [0] * WIDTH,
    )


def _common(*kinds: Any) -> Lanes | None:
    """The one type of lanes among some operands, if there is just one."""
    found = {kind for kind in kinds if isinstance(kind, Lanes)}
    return found.pop() if len(found) == 1 else None


def _define(operation: Any, on_integers: str, on_floats: str, *comparison: str) -> None:
    """Give lanes a binary operator, from the names of LLVM's instructions for it."""

    @type_callable(operation)
    def result_type(_: Any) -> Any:
        return lambda left, right: (
            _common(left, right) and (_FLAGS if comparison else _common(left, right))
        )

    @lower_builtin(operation, Lanes, Lanes)
    @lower_builtin(operation, Lanes, types.Number)
    @lower_builtin(operation, types.Number, Lanes)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes: Any = _common(*signature.args)
        pairs = zip(arguments, signature.args, strict=True)
        operands = [_spread(context, builder, *pair, lanes) for pair in pairs]
        instruction = on_floats if isinstance(lanes.dtype, types.Float) else on_integers
        return getattr(builder, instruction)(*comparison, *operands)


_define(operator.add, "add", "fadd")
_define(operator.iadd, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.truediv, "", "fdiv")
_define(operator.and_, "and_", "")
_define(operator.iand, "and_", "")
_define(operator.or_, "or_", "")
_define(operator.ior, "or_", "")
_define(operator.lt, "icmp_signed", "fcmp_ordered", "<")
_define(operator.le, "icmp_signed", "fcmp_ordered", "<=")
_define(operator.eq, "icmp_signed", "fcmp_ordered", "==")
_define(operator.ge, "icmp_signed", "fcmp_ordered", ">=")
_define(operator.gt, "icmp_signed", "fcmp_ordered", ">")


def _vector_address(context: Any, builder: Any, arguments: Any, lanes: Lanes) -> Any:
    """The address of `pointer[index]`, which are the first two arguments."""
    item = builder.gep(arguments[0], [arguments[1]])
    return builder.bitcast(item, context.get_value_type(lanes).as_pointer())


@intrinsic
def load(_: Any, pointer: Any, index: Any) -> Any:
    """The items from `pointer[index]` on."""
    lanes = Lanes(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_vector_address(context, builder, arguments, lanes), align=1)

    return lanes(pointer, types.intp), generate


@intrinsic
def store(_: Any, pointer: Any, index: Any, value: Any) -> Any:
    """Write lanes, or as many copies of a number, from `pointer[index]` on."""
    lanes = Lanes(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _vector_address(context, builder, arguments, lanes)
        builder.store(_spread(context, builder, arguments[2], value, lanes), address, align=1)
        return context.get_dummy_value()

    return types.none(pointer, types.intp, value), generate


@intrinsic
def transpose(_: Any, source: Any, source_step: Any, target: Any, target_step: Any) -> Any:
    """Write the columns of a square of `WIDTH` × `WIDTH` items as rows. Steps are between rows."""
    lanes, half = Lanes(source.dtype), WIDTH // 2
    low = [lane // 2 + lane % 2 * WIDTH for lane in range(WIDTH)]
    halves = low, [lane + half for lane in low]

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def addresses(start: Any, step: Any) -> list[Any]:
            places = [builder.mul(step, step.type(row)) for row in range(WIDTH)]
            return [_vector_address(context, builder, (start, at), lanes) for at in places]

        rows = [builder.load(address, align=1) for address in addresses(*arguments[:2])]
        for _ in range(WIDTH.bit_length() - 1):  # each riffle swaps one bit of row and column
            pairs = zip(rows[:half], rows[half:], strict=True)
            rows = [_shuffle(builder, *pair, picks) for pair in pairs for picks in halves]
        for row, address in zip(rows, addresses(*arguments[2:]), strict=True):
            builder.store(row, address, align=1)
        return context.get_dummy_value()

    return types.none(source, types.intp, source, types.intp), generate


@intrinsic
def repeated(_: Any, value: Any, pointer: Any) -> Any:
    """A number in every lane, in the type that `pointer` points to."""
    lanes = Lanes(pointer.dtype)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _spread(context, builder, arguments[0], value, lanes)

    return lanes(value, pointer), generate


@intrinsic
def as_floats(_: Any, integers: Any) -> Any:
    """Integer lanes as float64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.sitofp(arguments[0], context.get_value_type(_FLOATS))

    return _FLOATS(integers), generate


@intrinsic
def prefix_sum(_: Any, integers: Any, before: Any) -> Any:
    """Each lane's sum with all earlier lanes, and with the last lane of `before`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total, zeros = arguments[0], ir.Constant(arguments[0].type, None)
        for shift in (1 << step for step in range(WIDTH.bit_length() - 1)):
            total = builder.add(
                total, _shuffle(builder, zeros, total, range(WIDTH - shift, 2 * WIDTH - shift))
            )
        return builder.add(total, _shuffle(builder, arguments[1], zeros, [WIDTH - 1] * WIDTH))

    return integers(integers, integers), generate


def _reduction(comparison: str) -> Callable[..., Any]:
    @intrinsic
    def reduce(_: Any, lanes: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            compare = builder.fcmp_ordered if lanes == _FLOATS else builder.icmp_signed
            best = arguments[0]
            for half in (WIDTH >> step for step in range(1, WIDTH.bit_length())):
                other = _shuffle(builder, best, best, [lane ^ half for lane in range(WIDTH)])
                best = builder.select(compare(comparison, best, other), best, other)
            first = builder.extract_element(best, ir.IntType(32)(0))
            return context.cast(builder, first, lanes.dtype, signature.return_type)

        return (types.float64 if lanes == _FLOATS else types.int64)(lanes), generate

    return reduce


smallest, largest = _reduction("<"), _reduction(">")


@intrinsic
def total(_: Any, floats: Any) -> Any:
    """The sum of float lanes, added in halves."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = arguments[0]
        for half in (WIDTH >> step for step in range(1, WIDTH.bit_length())):
            other = _shuffle(builder, sums, sums, [lane ^ half for lane in range(WIDTH)])
            sums = builder.fadd(sums, other)
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(floats), generate


@intrinsic
def first_set(_: Any, flags: Any) -> Any:
    """The number of the first lane whose flag is set, or `WIDTH`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.IntType(WIDTH))
        return builder.zext(builder.cttz(bits, cgutils.false_bit), cgutils.intp_t)

    return types.intp(flags), generate


@intrinsic
def where_set(_: Any, flags: Any, integer: Any) -> Any:
    """An integer in the lanes whose flag is set, and zero in the rest."""
    lanes = Lanes(integer)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        spread = _spread(context, builder, arguments[1], integer, lanes)
        return builder.and_(builder.sext(arguments[0], spread.type), spread)

    return lanes(flags, integer), generate


@intrinsic
def _select(context: Any, flag: Any, if_true: Any, if_false: Any) -> Any:
    result = _common(if_true, if_false) or context.unify_types(if_true, if_false)
    if flag == _FLAGS and not isinstance(result, Lanes):
        result = Lanes(result)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments[1:], signature.args[1:], strict=True)
        if isinstance(result, Lanes):
            choices = [_spread(context, builder, *pair, result) for pair in pairs]
        else:
            choices = [context.cast(builder, *pair, result) for pair in pairs]
        return builder.select(arguments[0], *choices)

    return result(flag, if_true, if_false), generate


@intrinsic
def _split_exponent(_: Any, value: Any) -> Any:
    result = types.UniTuple(_FLOATS, 2)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def word(number: int) -> Any:
            return _constant(ir.IntType(64), [number] * WIDTH)

        bits = builder.bitcast(arguments[0], word(0).type)
        exponent = builder.sub(builder.lshr(bits, word(_MANTISSA_BITS)), word(_EXPONENT_OF_HALF))
        mantissa = builder.sub(bits, builder.shl(exponent, word(_MANTISSA_BITS)))
        exponent = builder.trunc(exponent, context.get_value_type(_INDICES))
        floats = arguments[0].type
        parts = [builder.bitcast(mantissa, floats), builder.sitofp(exponent, floats)]
        return context.make_tuple(builder, result, parts)

    return result(value), generate


@intrinsic
def _nearest_whole(_: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(arguments[0].type, [arguments[0].type])
        rint = cgutils.get_or_insert_function(builder.module, kind, f"llvm.rint.v{WIDTH}f64")
        return builder.call(rint, arguments)

    return lanes(lanes), generate


@intrinsic
def _join_exponent(_: Any, lanes: Any, exponents: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), WIDTH)
        whole = builder.fptosi(arguments[1], ir.VectorType(ir.IntType(32), WIDTH))
        raised = builder.shl(builder.sext(whole, words), words([_MANTISSA_BITS] * WIDTH))
        bits = builder.add(builder.bitcast(arguments[0], words), raised)
        return builder.bitcast(bits, arguments[0].type)

    return lanes(lanes, exponents), generate


@overload(select, strict=False, jit_options=INLINED)
def _compiled_select(condition: Any, if_true: Any, if_false: Any) -> Any:
    return lambda condition, if_true, if_false: _select(condition, if_true, if_false)


@overload(bits_of, strict=False, jit_options=INLINED)
def _compiled_bits_of(value: Any) -> Any:
    return lambda value: np.float64(value).view(np.int64)


@overload(from_bits, strict=False, jit_options=INLINED)
def _compiled_from_bits(bits: Any) -> Any:
    return lambda bits: np.int64(bits).view(np.float64)


@overload(split_exponent, strict=False, jit_options=INLINED)
def _compiled_split_exponent(value: Any) -> Any:
    if value == _FLOATS:
        return lambda value: _split_exponent(value)
    return lambda value: math.frexp(value)


@overload(nearest_whole, strict=False, jit_options=INLINED)
def _compiled_nearest_whole(value: Any) -> Any:
    return lambda value: _nearest_whole(value)


@overload(join_exponent, strict=False, jit_options=INLINED)
def _compiled_join_exponent(value: Any, exponent: Any) -> Any:
    return lambda value, exponent: _join_exponent(value, exponent)
