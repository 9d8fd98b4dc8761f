"""Ask for memory ahead of its use. pyproject.toml holds numba to the versions that this is tested on.

numba has no call for this. What it saves depends on how fast the machine's memory is.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """In compiled code, ask for `array[index]` to be brought into the cache. It is harmless past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        flags = [ir.IntType(32)(flag) for flag in (0, 2, 1)]  # for reading, into the second level, as data
        kind = ir.FunctionType(ir.VoidType(), [address.type, *(flag.type for flag in flags)])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind), [address, *flags])

    return numba.void(array, numba.int64), generate
