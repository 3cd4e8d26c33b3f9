"""Integer dot products: C[i] += A[k] * B[i, k] over a few k, exactly, in 32 bits."""

from tvmlite.schedule.intrinsics import TensorIntrin
from tvmlite.script import from_source

__all__ = ["DOT_16x4_I8I8I32", "DOT_16x4_U8I8I32"]

_HEAD = """
@T.prim_func
def dot(a: T.handle, b: T.handle, c: T.handle):
    A = T.match_buffer(a, ({k},), "{a}", offset_factor=1)
    B = T.match_buffer(b, ({n}, {k}), "{b}", offset_factor=1)
    C = T.match_buffer(c, ({n},), "{c}", offset_factor=1)
"""
_DESCRIPTION = """
    for i, k in T.grid({n}, {k}):
        with T.block("update"):
            vi, vk = T.axis.remap("SR", [i, k])
            C[vi] = C[vi] + T.Cast("{c}", A[vk]) * T.Cast("{c}", B[vi, vk])
"""
_IMPLEMENTATION = """
    repeated = T.reinterpret("{a}x{lanes}", T.Broadcast(T.reinterpret("int32", A[0:4]), {n}))
    C[0:{n}] = T.dp4a(repeated, B.vload([0, 0], "int8x{lanes}"), C[0:{n}])
"""


def register_dot_product(name: str, sums: int, a: str, b: str = "int8", c: str = "int32", terms: int = 4) -> str:
    """With these types of A, B and C. Only where `T.dp4a` takes them is the implementation more than the loops."""
    bodies = _DESCRIPTION, _IMPLEMENTATION if (b, c, terms) == ("int8", "int32", 4) else _DESCRIPTION
    desc, impl = ((_HEAD + body).format(a=a, b=b, c=c, n=sums, k=terms, lanes=4 * sums) for body in bodies)
    TensorIntrin.register(name, from_source(desc), from_source(impl))
    return name


DOT_16x4_U8I8I32 = register_dot_product("dot_16x4_u8i8i32", 16, "uint8")
DOT_16x4_I8I8I32 = register_dot_product("dot_16x4_i8i8i32", 16, "int8")
