"""The maths routines, compiled with llvmlite alone and compared with NumPy at a higher precision."""

import ctypes
import math
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import pytest
from numpy.typing import NDArray

from tvmlite.codegen.maths import ROUTINES, Routine, routine

Array = NDArray[Any]

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

REFERENCES: dict[str, Callable[..., Array]] = {
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.vectorize(math.erf)(x.astype(np.float64)),
    "sin": np.sin,
    "cos": np.cos,
    "pow": np.power,
}
DOUBLES = [f"{name}.f64" for name in REFERENCES]
# The result's type, then the operands'.
SIGNATURES = {
    **dict.fromkeys(REFERENCES, ("float", "float")),
    **dict.fromkeys(DOUBLES, ("double", "double")),
    "pow": ("float", "float", "float"),
    "pow.f64": ("double", "double", "double"),
    "half_to_float": ("float", "i16"),
    "float_to_half": ("i16", "float"),
    "double_to_half": ("i16", "double"),
}
CONVERSIONS = sorted(set(SIGNATURES) - {*REFERENCES, *DOUBLES})
DTYPES = {"float": np.float32, "double": np.float64, "i16": np.float16}


@dataclass(frozen=True)
class Cpu:
    triple: str
    name: str
    features: str = ""
    fma: bool = True
    native_half: bool = True


def runnable_cpus() -> dict[str, Cpu]:
    triple = llvm.get_process_triple()
    if platform.machine() != "x86_64":
        return {"host": Cpu(triple, "generic"), "plain": Cpu(triple, "generic", fma=False, native_half=False)}
    features = llvm.get_host_cpu_features()
    return {
        "host": Cpu(triple, llvm.get_host_cpu_name(), features.flatten(), features["fma"], features["f16c"]),
        "plain": Cpu(triple, "x86-64", fma=False, native_half=False),
    }


CPUS = runnable_cpus()
AARCH64 = Cpu("aarch64-linux-gnu", "generic")
SSE2 = Cpu("x86_64-linux-gnu", "x86-64", fma=False, native_half=False)
AVX2 = Cpu("x86_64-linux-gnu", "x86-64-v3")
on_each_cpu = pytest.mark.parametrize("cpu", CPUS.values(), ids=list(CPUS))


@pytest.fixture(autouse=True)
def quiet_numpy() -> Iterator[None]:
    with np.errstate(all="ignore"):
        yield


def routine_for(name: str, lanes: int, fma: bool, native_half: bool) -> Routine:
    return routine(name.removesuffix(".f64"), lanes, fma=fma, native_half=native_half, double=name in DOUBLES)


def loop_over(name: str, symbol: str, lanes: int) -> str:
    """`void run_NAME(out, operands..., count)`."""
    elements = SIGNATURES[name]
    types = [element if lanes == 1 else f"<{lanes} x {element}>" for element in elements]
    operands = range(1, len(types))
    return "\n".join(
        [
            f"define void @run_{name}({', '.join(f'ptr %array{k}' for k in range(len(types)))}, i64 %count) {{",
            "entry: br label %loop",
            "loop: %i = phi i64 [0, %entry], [%next, %loop]",
            *(f"%at{k} = getelementptr {element}, ptr %array{k}, i64 %i" for k, element in enumerate(elements)),
            *(f"%x{k} = load {types[k]}, ptr %at{k}, align 2" for k in operands),
            f"%result = call {types[0]} @{symbol}({', '.join(f'{types[k]} %x{k}' for k in operands)})",
            f"store {types[0]} %result, ptr %at0, align 2",
            f"%next = add i64 %i, {lanes}",
            "%more = icmp ult i64 %next, %count",
            "br i1 %more, label %loop, label %exit",
            "exit: ret void }",
        ]
    )


def optimised(
    names: Iterable[str], lanes: int, cpu: Cpu, codemodel: str = "jitdefault"
) -> tuple[llvm.ModuleRef, llvm.TargetMachine]:
    definitions: dict[str, str] = {}
    for name in names:
        found = routine_for(name, lanes, cpu.fma, cpu.native_half)
        definitions |= {**found.definitions, name: loop_over(name, found.symbol, lanes)}
    machine = llvm.Target.from_triple(cpu.triple).create_target_machine(cpu.name, cpu.features, codemodel=codemodel)
    module = llvm.parse_assembly("\n".join(definitions.values()))
    module.triple, module.data_layout = cpu.triple, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return module, machine


@cache
def engine(name: str, lanes: int, cpu: Cpu) -> llvm.ExecutionEngine:
    return llvm.create_mcjit_compiler(*optimised([name], lanes, cpu))


def run(name: str, cpu: Cpu, *operands: Any, lanes: int = 8) -> Array:
    result_type, *operand_types = (DTYPES[element] for element in SIGNATURES[name])
    count = len(operands[0])
    padded = count + -count % lanes
    arrays = [np.empty(padded, result_type)]
    arrays += [np.resize(np.asarray(x, dtype), padded) for x, dtype in zip(operands, operand_types, strict=True)]
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays), ctypes.c_int64)
    signature(engine(name, lanes, cpu).get_function_address(f"run_{name}"))(*(a.ctypes.data for a in arrays), padded)
    return arrays[0][:count]


def with_neighbours(values: Array) -> Array:
    around = np.concatenate([values, np.nextafter(values, np.inf), np.nextafter(values, -np.inf)])
    return np.concatenate([around, -around])


def random_bits(dtype: type[np.floating], count: int = 30_000) -> Array:
    return np.frombuffer(np.random.default_rng(0).bytes(count * np.dtype(dtype).itemsize), dtype)


def half_boundaries(dtype: type[np.floating]) -> Array:
    """Every finite float16 and every tie between two, with the nearest `dtype` values on both sides."""
    halves = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(dtype), dtype(65536))
    return with_neighbours(np.concatenate([halves, (halves[:-1] + halves[1:]) / 2]))


@cache
def operands_of(name: str) -> tuple[Array, ...]:
    random = np.random.default_rng(1)
    if name == "half_to_float":
        return (np.arange(1 << 16, dtype=np.uint16).view(np.float16),)
    if name in CONVERSIONS:
        dtype = np.float32 if name == "float_to_half" else np.float64
        infinities = np.array([np.inf, -np.inf], dtype)
        barely_nan = (infinities.view(f"u{infinities.itemsize}") + 1).view(dtype)
        extremes = with_neighbours(np.array([0, np.inf], dtype))
        return (np.concatenate([half_boundaries(dtype), random_bits(dtype), extremes, barely_nan]),)

    dtype = DTYPES[SIGNATURES[name][0]]
    limits = np.finfo(dtype)
    whole, lowest, highest = 2.0**limits.nmant, limits.minexp - limits.nmant, limits.maxexp
    special = [0, limits.smallest_normal, 0.5, 1, 2, 3, whole, whole + 1, 2 * whole, 2**31, limits.max, np.inf, np.nan]
    near_one = 1 + random.uniform(-1, 1, 5000) * np.exp2(random.integers(-limits.nmant, 0, 5000))
    if name.startswith("pow"):
        grid = np.meshgrid(*[with_neighbours(np.array(special, dtype))] * 2)
        x = np.concatenate([random_bits(dtype), np.append(random.uniform(0.5, 2, 30_000), near_one).astype(dtype)])
        y = (random.uniform(lowest - 3, highest + 2, len(x)) / np.log2(np.abs(x))).astype(dtype)
        return np.append(grid[0], x), np.append(grid[1], np.where(x < 0, np.rint(y), y))

    exponents = np.array([highest, limits.minexp, lowest, lowest - 1, 2 * highest - 2])
    thresholds = [*(exponents * math.log(2)), *exponents, math.sqrt(0.5)]
    # Where reduction cancels most; the last two are the closest of their types to a multiple of pi / 2.
    counts = [*random.integers(1, 1 << random.integers(10, 36, 6000)), 29, 161]
    quarter_turns = [*(np.array(counts) * (math.pi / 2)), 16367173 * 2.0**72, 6381956970095103 * 2.0**797]
    edges = np.array([*special, *thresholds, *quarter_turns, *np.exp2(np.arange(lowest, highest, 1.0))], dtype)
    ordinary = np.concatenate([near_one, *(random.uniform(-n, n, 10_000) for n in (1.5, 10, 1.5 * highest))])
    return (random.permutation(np.concatenate([with_neighbours(edges), ordinary.astype(dtype), random_bits(dtype)])),)


def assert_same_bits(actual: Array, expected: Array) -> None:
    """All NaNs count as the same."""
    actual, expected = (np.where(np.isnan(x), np.nan, x).view(f"u{x.itemsize}") for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected)


def test_every_routine_is_tested() -> None:
    assert set(SIGNATURES) - set(DOUBLES) == ROUTINES


@on_each_cpu
@pytest.mark.parametrize("name", [*REFERENCES, *DOUBLES])
def test_within_the_stated_error(name: str, cpu: Cpu) -> None:
    if name in DOUBLES and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("needs a long double that is wider than float64")
    operands = operands_of(name)
    actual = run(name, cpu, *operands)
    wider, limits = np.longdouble if name in DOUBLES else np.float64, np.finfo(actual.dtype)
    exact = REFERENCES[name.removesuffix(".f64")](*(operand.astype(wider) for operand in operands))
    rounded = exact.astype(actual.dtype)

    special = ~np.isfinite(rounded) | (exact == 0)
    assert_same_bits(actual[special], rounded[special])
    assert np.all((np.signbit(actual) == np.signbit(exact))[~special])
    ulp = np.ldexp(wider(1), np.frexp(np.maximum(np.abs(exact), limits.smallest_normal))[1] - limits.nmant - 1)
    error = np.where(special, 0, np.abs(actual - exact) / ulp)
    worst, allowed = error.argmax(), 1 if name.startswith("pow") else 3 if name in DOUBLES else 4
    assert error[worst] <= allowed, f"{name}{[operand[worst] for operand in operands]} gave {actual[worst]}"


@on_each_cpu
@pytest.mark.parametrize(("suffix", "lowest", "highest", "powers"), [("", -149, 128, 7), (".f64", -1074, 1024, 14)])
def test_exact_results_are_exact(cpu: Cpu, suffix: str, lowest: int, highest: int, powers: int) -> None:
    exponents = np.arange(lowest, highest, 1.0)
    np.testing.assert_array_equal(run("exp2" + suffix, cpu, exponents), np.exp2(exponents))
    np.testing.assert_array_equal(run("log2" + suffix, cpu, np.exp2(exponents)), exponents)
    np.testing.assert_array_equal(run("pow" + suffix, cpu, np.full_like(exponents, 2), exponents), np.exp2(exponents))
    x, y = (grid.ravel() for grid in np.mgrid[-15:16, 0:powers])
    np.testing.assert_array_equal(run("pow" + suffix, cpu, x, y), x**y)
    numbers = np.abs(random_bits(np.float64 if suffix else np.float32))
    assert_same_bits(run("pow" + suffix, cpu, numbers, np.ones_like(numbers)), numbers)
    for name, x in [("exp", 0), ("cos", 0), ("tanh", np.inf), ("erf", np.inf), ("sigmoid", np.inf)]:
        assert run(name + suffix, cpu, [x])[0] == 1, name


@on_each_cpu
@pytest.mark.parametrize("name", [f + s for f in ("sin", "cos", "tanh", "erf", "sigmoid") for s in ("", ".f64")])
def test_bounded_functions_stay_within_one(name: str, cpu: Cpu) -> None:
    assert np.nanmax(np.abs(run(name, cpu, *operands_of(name)))) <= 1


@on_each_cpu
@pytest.mark.parametrize("name", CONVERSIONS)
def test_conversions_round_correctly(name: str, cpu: Cpu) -> None:
    (x,) = operands_of(name)
    assert_same_bits(run(name, cpu, x), x.astype(DTYPES[SIGNATURES[name][0]]))


@on_each_cpu
@pytest.mark.parametrize("name", SIGNATURES)
def test_lanes_do_not_change_the_bits(name: str, cpu: Cpu) -> None:
    operands = operands_of(name)
    scalar = run(name, cpu, *operands, lanes=1)
    for lanes in (3, 8):
        assert_same_bits(run(name, cpu, *operands, lanes=lanes), scalar)


def test_one_large_lane_in_the_widest_vector() -> None:
    x = np.tile(np.linspace(0, 9, 256, dtype=np.float32), (256, 1))
    np.fill_diagonal(x, 1e30)
    cpu = CPUS["host"]
    assert_same_bits(run("sin", cpu, x.ravel(), lanes=256), run("sin", cpu, x.ravel(), lanes=1))


@pytest.mark.parametrize("lanes", [1, 5])
@pytest.mark.parametrize("cpu", [AARCH64, SSE2, AVX2], ids=["aarch64", "sse2", "avx2"])
def test_nothing_outside_is_called(cpu: Cpu, lanes: int) -> None:
    # In the small code model a call names its target.
    module, machine = optimised(SIGNATURES, lanes, cpu, codemodel="small")
    assembly = machine.emit_assembly(module)
    targets = set(re.findall(r"^\t(?:bl?|blr|br|callq|jmpq?)\t([^.\s]\S*)", assembly, re.MULTILINE))
    # The large-argument paths of sin and cos are the only calls, and show that the pattern finds calls.
    assert len(targets) == 4
    assert targets <= set(re.findall(r"^(\S+):", assembly, re.MULTILINE))


def test_definitions_merge_without_conflict() -> None:
    merged: dict[str, str] = {}
    for name in SIGNATURES:
        for lanes, fma, native_half in [(1, True, True), (1, False, False), (7, True, False), (7, False, True)]:
            for symbol, text in routine_for(name, lanes, fma, native_half).definitions.items():
                assert merged.setdefault(symbol, text) == text
                assert native_half or not re.search(r"\bhalf\b", text)
    llvm.parse_assembly("\n".join(merged.values())).verify()


@pytest.mark.parametrize(("name", "lanes", "message"), [("tan", 4, "'tan'"), ("exp", 0, "not 0"), ("exp", 257, "257")])
def test_bad_requests_are_refused(name: str, lanes: int, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        routine(name, lanes, fma=True, native_half=True)
