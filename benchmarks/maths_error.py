"""Print the error and the instruction count of each maths routine, as a Markdown table.

python benchmarks/maths_error.py                  # every 257th float32
python benchmarks/maths_error.py --stride 1 exp   # all of them
python benchmarks/maths_error.py --float64        # as many random float64 values
"""

import argparse
import ctypes
import math
import platform
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from tvmlite.codegen.maths import routine

Floats = NDArray[np.floating]

LANES = 16
CHUNK = 1 << 15


def erf(x: Floats) -> Floats:
    if x.dtype == np.float64:
        return np.fromiter(map(math.erf, x.tolist()), np.float64)
    x = np.clip(x, -6.5, 6.5)
    total = np.ones_like(x)
    for n in range(281, 1, -2):  # a series whose terms are all positive
        total = 1 + total * (2 * x * x) / n
    return x * total * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


REFERENCES: dict[str, Callable[..., Floats]] = {
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": erf,
    "sin": np.sin,
    "cos": np.cos,
    "pow": np.power,
}


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str
    features: str = ""
    fma: bool = True


def host_cpus() -> dict[str, Cpu]:
    triple = llvm.get_process_triple()
    if platform.machine() != "x86_64":
        return {"FMA": Cpu(triple, "generic"), "no FMA": Cpu(triple, "generic", fma=False)}
    plain = {"no FMA": Cpu(triple, "x86-64", fma=False)}
    features = llvm.get_host_cpu_features()
    return {"FMA": Cpu(triple, llvm.get_host_cpu_name(), features.flatten()), **plain} if features["fma"] else plain


# Each with the bytes of one register.
COUNTED_CPUS = {
    "AVX-512": (Cpu("x86_64-linux-gnu", "x86-64-v4"), 64),
    "AVX2": (Cpu("x86_64-linux-gnu", "x86-64-v3"), 32),
}


def optimised(name: str, dtype: np.dtype, lanes: int, cpu: Cpu) -> tuple[llvm.ModuleRef, llvm.TargetMachine]:
    """A module whose `sweep(x, y, out, vectors)` applies the routine to arrays; only pow reads y."""
    found = routine(name, lanes, fma=cpu.fma, native_half=False, double=dtype == np.float64)
    vector = f"<{lanes} x {'double' if dtype == np.float64 else 'float'}>"
    operands = f"{vector} %x, {vector} %y" if name == "pow" else f"{vector} %x"
    sweep = f"""
        define void @sweep(ptr %xs, ptr %ys, ptr %out, i64 %vectors) {{
        entry:
          br label %loop
        loop:
          %i = phi i64 [0, %entry], [%next, %loop]
          %x.at = getelementptr {vector}, ptr %xs, i64 %i
          %y.at = getelementptr {vector}, ptr %ys, i64 %i
          %out.at = getelementptr {vector}, ptr %out, i64 %i
          %x = load {vector}, ptr %x.at, align 4
          %y = load {vector}, ptr %y.at, align 4
          %result = call {vector} @{found.symbol}({operands})
          store {vector} %result, ptr %out.at, align 4
          %next = add i64 %i, 1
          %more = icmp ult i64 %next, %vectors
          br i1 %more, label %loop, label %exit
        exit:
          ret void
        }}"""
    machine = llvm.Target.from_triple(cpu.triple).create_target_machine(cpu.name, cpu.features)
    module = llvm.parse_assembly("\n".join([*found.definitions.values(), sweep]))
    module.triple, module.data_layout = cpu.triple, str(machine.target_data)
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module, machine


def vector_instructions(name: str, dtype: np.dtype, register_bytes: int, cpu: Cpu) -> int:
    """Vector instructions on the loop's usual path, other than unmasked moves and broadcasts of constants."""
    module, machine = optimised(name, dtype, register_bytes // dtype.itemsize, cpu)
    body = machine.emit_assembly(module).split("\nsweep:")[1].split("\tret")[0]
    return len(re.findall(r"^\tv(?!mov[^{\n]*$|p?broadcast|zeroupper)", body[body.index("\n.LBB") :], re.MULTILINE))


def random_doubles(random: np.random.Generator) -> Floats:
    """Any bits, values near 0 and near 1 at every scale, ordinary values, and near multiples of pi / 2."""
    count = CHUNK // 8
    scaled = random.uniform(-1, 1, (3, count)) * np.exp2(random.integers(-50, 40, (3, count)))
    ordinary = [random.uniform(-bound, bound, count) for bound in (1.5, 7, 40, 1100)]
    bits = np.frombuffer(random.bytes(8 * count), np.float64)
    return np.concatenate([bits, scaled[0], 1 + scaled[1], np.rint(scaled[2]) * (math.pi / 2), *ordinary])


def operands_of(name: str, dtype: np.dtype, stride: int) -> Iterator[tuple[Floats, Floats]]:
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    for start in range(0, 1 << 32, CHUNK * stride):
        if dtype == np.float64:
            x = random_doubles(random)
        else:
            x = np.arange(start, start + CHUNK * stride, stride).astype(np.uint32).view(np.float32)
        if name != "pow":
            yield x, x
            continue
        # Spread the results over the type's whole range; a negative base needs an integer exponent.
        exponents = random.uniform(limits.minexp - limits.nmant - 3, limits.maxexp + 2, CHUNK)
        y = (exponents / np.log2(np.abs(x))).astype(dtype)
        yield x, np.where(x < 0, np.rint(y), y)


def ulp_error(actual: Floats, exact: Floats) -> Floats:
    """Infinity counts as the first power of two beyond the type, and a NaN on one side only as an infinite error."""
    limits, one = np.finfo(actual.dtype), exact.dtype.type(1)
    beyond = np.ldexp(one, limits.maxexp)
    found, exact = (np.clip(values.astype(exact.dtype), -beyond, beyond) for values in (actual, exact))
    ulp = np.ldexp(one, np.frexp(np.clip(np.abs(exact), limits.smallest_normal, beyond / 2))[1] - limits.nmant - 1)
    error = np.abs(found - exact) / ulp
    error[np.isnan(error)] = np.inf
    error[np.isnan(found) & np.isnan(exact)] = 0
    return np.asarray(error)


def worst_errors(name: str, dtype: np.dtype, cpus: list[Cpu], stride: int) -> list[float]:
    engines = [llvm.create_mcjit_compiler(*optimised(name, dtype, LANES, cpu)) for cpu in cpus]
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    sweeps = [signature(engine.get_function_address("sweep")) for engine in engines]
    worst, wider = [0.0] * len(cpus), np.longdouble if dtype == np.float64 else np.float64
    actual = np.empty(CHUNK, dtype)
    for x, y in operands_of(name, dtype, stride):
        exact = REFERENCES[name](*(operand.astype(wider) for operand in ((x, y) if name == "pow" else (x,))))
        for index, sweep in enumerate(sweeps):
            sweep(x.ctypes.data, y.ctypes.data, actual.ctypes.data, CHUNK // LANES)
            worst[index] = max(worst[index], float(ulp_error(actual, exact).max()))
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="routine", help=f"any of {', '.join(REFERENCES)}; default: all")
    parser.add_argument("--stride", type=int, default=257, help="step between the bit patterns tried")
    parser.add_argument("--float64", action="store_true", help="try 2**32 / stride random values instead")
    arguments = parser.parse_args()
    dtype = np.dtype(np.float64 if arguments.float64 else np.float32)
    if arguments.float64 and np.finfo(np.longdouble).nmant < 63:
        parser.error("this machine's long double is too short to serve as the reference")
    if unknown := set(arguments.names) - set(REFERENCES):
        parser.error(f"unknown routine: {', '.join(sorted(unknown))}")
    if arguments.stride < 1:
        parser.error("the stride must be at least 1")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    np.seterr(all="ignore")

    cpus = host_cpus()
    headings = ["Routine", *(f"ULP, {label}" for label in cpus), *(f"Instructions, {label}" for label in COUNTED_CPUS)]
    print(f"| {' | '.join(headings)} |\n{'|-' * len(headings)}|")
    for name in arguments.names or REFERENCES:
        errors = [f"{error:.2f}" for error in worst_errors(name, dtype, list(cpus.values()), arguments.stride)]
        counts = [str(vector_instructions(name, dtype, size, cpu)) for cpu, size in COUNTED_CPUS.values()]
        print(f"| {' | '.join([name, *errors, *counts])} |", flush=True)


if __name__ == "__main__":
    main()
