"""Four float32 values that the processor works on at once, for compiled code.

A spot has four parameters, so a pixel's slopes fill one vector. The compiler does not find that by itself, since it may
not reorder sums. Each lane rounds as plain arithmetic does, so every machine gives the same result.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

_VECTOR = ir.VectorType(ir.FloatType(), 4)


class _Lanes(types.Type):
    pass


_LANES = _Lanes("four float32")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _vector_of(builder: Any, values: Any) -> Any:
    vector = ir.Constant(_VECTOR, None)
    for index, value in enumerate(values):
        vector = builder.insert_element(vector, value, ir.IntType(32)(index))
    return vector


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


@intrinsic
def lanes(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    return _LANES(*[types.float32] * 4), lambda _, builder, __, values: _vector_of(builder, values)


@intrinsic
def alike(_: Any, value: Any) -> Any:
    """One value in every lane."""
    return _LANES(types.float32), lambda _, builder, __, values: _vector_of(builder, 4 * list(values))


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    return types.float32(_LANES, types.int32), lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def times(_: Any, a: Any, b: Any) -> Any:
    return _LANES(_LANES, _LANES), lambda _, builder, __, values: builder.fmul(*values)


@intrinsic
def plus_product(_: Any, total: Any, a: Any, b: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fadd(values[0], builder.fmul(values[1], values[2]))

    return _LANES(_LANES, _LANES, _LANES), build


@intrinsic
def read(_: Any, array: Any, index: Any) -> Any:
    """The values from 4 × `index` on, of a contiguous float32 array of any shape. No bounds are checked."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return _LANES(array, types.int64), build


@intrinsic
def write(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Put them where `read` finds them."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)
        return context.get_dummy_value()

    return types.none(array, types.int64, _LANES), build
