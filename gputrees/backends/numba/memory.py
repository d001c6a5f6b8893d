"""How kernels reach memory: through raw pointers.

That spares Numba's negative-index checks and reference counts. It also makes a named tuple of
twenty arrays one argument, where Numba would pass and copy every field.
"""

import hashlib
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
)

#: A C-ordered array outside compiled code, and a pointer to its first item inside.
Pointer: TypeAlias = Any


class TuplePointer(types.Type):
    """The Numba type of a pointer to a named tuple, whose fields are read by their names."""

    def __init__(self, target: Any) -> None:
        self.target = target
        super().__init__(f"{target}*")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        """A function's symbol would otherwise spell out the type of every field."""
        digest = hashlib.sha256(self.name.encode()).hexdigest()[:12]
        return f"{self.target.instance_class.__name__}_{digest}", ()


@register_model(TuplePointer)
class _TuplePointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: TuplePointer) -> None:
        super().__init__(manager, kind, manager[kind.target].get_value_type().as_pointer())


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = TuplePointer

    def generic_resolve(self, kind: TuplePointer, name: str) -> Any:
        return dict(zip(kind.target.fields, kind.target, strict=True)).get(name)


@lower_getattr_generic(TuplePointer)
def _read_field(context: Any, builder: Any, kind: TuplePointer, pointer: Any, name: str) -> Any:
    value = builder.load(cgutils.gep_inbounds(builder, pointer, 0, kind.target.fields.index(name)))
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # so it can leave loops
    return value


def _as_pointers(kind: Any) -> Any:
    if isinstance(kind, types.Array):
        return types.CPointer(kind.dtype) if kind.layout == "C" else None
    if isinstance(kind, types.BaseNamedTuple):
        return TuplePointer(types.NamedTuple(list(map(_as_pointers, kind)), kind.instance_class))
    return kind


@intrinsic
def pointers(_: Any, value: Any) -> Any:
    """An array or a named tuple as a pointer, and likewise each array and named tuple in it.

    A tuple is copied to the stack, so its pointer lasts until the calling function returns. Keep
    that copy out of inner loops.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def converted(kind: Any, item: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, item).data
            if not isinstance(kind, types.BaseNamedTuple):
                return item
            fields = list(map(converted, kind, cgutils.unpack_tuple(builder, item)))
            copy = context.make_tuple(builder, _as_pointers(kind).target, fields)
            address = cgutils.alloca_once_value(builder, copy)
            # LLVM cannot see through this, and so cannot read a field before it is written.
            opaque = ir.FunctionType(address.type, [address.type])
            return builder.asm(opaque, "", "=r,0,~{memory}", [address], True)

        return converted(value, arguments[0])

    return _as_pointers(value)(value), generate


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
