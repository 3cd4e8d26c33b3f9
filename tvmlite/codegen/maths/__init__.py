"""Vector maths and float16 conversions as LLVM IR text that needs neither libm nor compiler-rt."""

from collections.abc import Callable
from functools import cache

from tvmlite.codegen.maths import error_function, exponential, half, logarithm, power, trigonometric
from tvmlite.codegen.maths.notation import Number, Routine, RoutineBuilder

__all__ = ["MAX_LANES", "ROUTINES", "Routine", "routine"]

MAX_LANES = 256

# Each routine's body, and the element types of its operands; "float" is float32 or float64.
_RECIPES: dict[str, tuple[Callable[..., Number], tuple[str, ...]]] = {
    "exp": (exponential.exp, ("float",)),
    "exp2": (exponential.exp2, ("float",)),
    "sigmoid": (exponential.sigmoid, ("float",)),
    "tanh": (exponential.tanh, ("float",)),
    "log": (logarithm.log, ("float",)),
    "log2": (logarithm.log2, ("float",)),
    "erf": (error_function.erf, ("float",)),
    "sin": (trigonometric.sin, ("float",)),
    "cos": (trigonometric.cos, ("float",)),
    "pow": (power.power, ("float", "float")),
    "half_to_float": (half.half_to_float, ("int16",)),
    "float_to_half": (half.float_to_half, ("float32",)),
    "double_to_half": (half.double_to_half, ("float64",)),
}

ROUTINES: frozenset[str] = frozenset(_RECIPES)


@cache
def routine(name: str, lanes: int, *, fma: bool, native_half: bool, double: bool = False) -> Routine:
    """The routine `name` on `lanes` lanes, where one lane means scalar types.

    `fma` promises that the CPU has fused multiply-add, and `native_half` that it converts between float16 and float32.
    `double` asks for a function in float64 instead of float32.
    """
    if name not in _RECIPES:
        raise ValueError(f"no maths routine is named {name!r}; there are {', '.join(sorted(ROUTINES))}")
    if not 1 <= lanes <= MAX_LANES:
        raise ValueError(f"a maths routine takes 1 to {MAX_LANES} lanes, not {lanes}")
    body, operands = _RECIPES[name]
    builder = RoutineBuilder(name + ".f64" * double, lanes, fma=fma, native_half=native_half)
    floats = {"float": "float64" if double else "float32"}
    return builder.returning(body(*[builder.parameter(floats.get(kind, kind)) for kind in operands]))
