"""Print the error and the instruction count of each float32 maths routine, as a Markdown table.

python benchmarks/maths_error.py                  # every 257th float32
python benchmarks/maths_error.py --stride 1 exp   # all of them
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

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

LANES = 16
CHUNK = 1 << 15

REFERENCES: dict[str, Callable[..., Doubles]] = {
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.fromiter(map(math.erf, x.tolist()), np.float64),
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


# Each with the lanes of one register.
COUNTED_CPUS = {
    "AVX-512": (Cpu("x86_64-linux-gnu", "x86-64-v4"), 16),
    "AVX2": (Cpu("x86_64-linux-gnu", "x86-64-v3"), 8),
}


def optimised(name: str, lanes: int, cpu: Cpu) -> tuple[llvm.ModuleRef, llvm.TargetMachine]:
    """A module whose `sweep(x, y, out, vectors)` applies the routine to arrays; only pow reads y."""
    found = routine(name, lanes, fma=cpu.fma, native_half=False)
    vector = f"<{lanes} x float>"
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


def vector_instructions(name: str, lanes: int, cpu: Cpu) -> int:
    """Vector instructions on the loop's usual path, other than unmasked moves and broadcasts of constants."""
    module, machine = optimised(name, lanes, cpu)
    body = machine.emit_assembly(module).split("\nsweep:")[1].split("\tret")[0]
    return len(re.findall(r"^\tv(?!mov[^{\n]*$|p?broadcast|zeroupper)", body[body.index("\n.LBB") :], re.MULTILINE))


def operands_of(name: str, stride: int) -> Iterator[tuple[Floats, Floats]]:
    random = np.random.default_rng(0)
    for start in range(0, 1 << 32, CHUNK * stride):
        x = np.arange(start, start + CHUNK * stride, stride).astype(np.uint32).view(np.float32)
        if name != "pow":
            yield x, x
            continue
        # Spread the results over the whole range of float32; a negative base needs an integer exponent.
        y = (random.uniform(-152, 130, CHUNK) / np.log2(np.abs(x))).astype(np.float32)
        yield x, np.where(x < 0, np.rint(y), y)


def ulp_error(actual: Floats, exact: Doubles) -> Doubles:
    """Infinity counts as 2**128, and a NaN on one side only as an infinite error."""
    found, exact = (np.clip(values.astype(np.float64), -(2.0**128), 2.0**128) for values in (actual, exact))
    ulp = np.ldexp(1.0, np.frexp(np.clip(np.abs(exact), 2.0**-126, 2.0**127))[1] - 24)
    error = np.abs(found - exact) / ulp
    error[np.isnan(error)] = np.inf
    error[np.isnan(found) & np.isnan(exact)] = 0
    return np.asarray(error)


def worst_errors(name: str, cpus: list[Cpu], stride: int) -> list[float]:
    engines = [llvm.create_mcjit_compiler(*optimised(name, LANES, cpu)) for cpu in cpus]
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
    sweeps = [signature(engine.get_function_address("sweep")) for engine in engines]
    worst = [0.0] * len(cpus)
    actual = np.empty(CHUNK, np.float32)
    for x, y in operands_of(name, stride):
        exact = REFERENCES[name](*(operand.astype(np.float64) for operand in ((x, y) if name == "pow" else (x,))))
        for index, sweep in enumerate(sweeps):
            sweep(x.ctypes.data, y.ctypes.data, actual.ctypes.data, CHUNK // LANES)
            worst[index] = max(worst[index], float(ulp_error(actual, exact).max()))
    return worst


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="routine", help=f"any of {', '.join(REFERENCES)}; default: all")
    parser.add_argument("--stride", type=int, default=257, help="step between the bit patterns tried")
    arguments = parser.parse_args()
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
        errors = [f"{error:.2f}" for error in worst_errors(name, list(cpus.values()), arguments.stride)]
        counts = [str(vector_instructions(name, lanes, cpu)) for cpu, lanes in COUNTED_CPUS.values()]
        print(f"| {' | '.join([name, *errors, *counts])} |", flush=True)


if __name__ == "__main__":
    main()
