"""`jit`: a function or a schedule as a callable that takes the inputs and returns the outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache as once
from typing import TYPE_CHECKING, Any

import numpy as np

from tvmlite import cache, driver
from tvmlite.compiler import compile_kernels, signature_of
from tvmlite.error import ArgumentTypeError
from tvmlite.ir import dtypes
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.function import IRModule, PrimFunc, as_module
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.traversal import ordered_vars
from tvmlite.jit.constants import Split, bind, checked_constants, compile_split, rest_of
from tvmlite.jit.outputs import find_outputs
from tvmlite.jit.profile import Profile
from tvmlite.jit.torch_op import register
from tvmlite.runtime import num_threads
from tvmlite.runtime.arguments import ArrayLayout, Signature, layout_for
from tvmlite.runtime.arrays import Tensor, aligned_array
from tvmlite.runtime.compiled import Source
from tvmlite.runtime.dlpack import torch_of
from tvmlite.runtime.kernel import Kernel, Loaded
from tvmlite.schedule.schedule import Schedule
from tvmlite.target import Target
from tvmlite.target.options import TargetLike

if TYPE_CHECKING:
    from tvmlite.auto.hints import Sizes

__all__ = ["Jitted", "jit"]

_MOST_PLANS = 4096
_ALIGNED_BYTES = 16 << 10  # a smaller output would lose more time in being aligned than it gains


def jit(
    func: PrimFunc | IRModule | Schedule,
    constants: Mapping[str, Any] | None = None,
    sizes: Sizes | None = None,
    *,
    target: TargetLike = None,
    check_bounds: bool = False,
) -> Jitted:
    """A callable of the inputs that are not `constants`. It returns the parameters that are only written.

    A function is autoscheduled, with `sizes` as the typical values of its symbolic sizes. A schedule is built as it is.
    """
    if not isinstance(named := {} if constants is None else constants, Mapping):
        raise ArgumentTypeError('constants maps names to their values, as in constants={"weight": array}')
    if isinstance(func, Schedule) and sizes:
        raise ValueError("a schedule is built as it is, so sizes would have no effect; give them to autoschedule")
    cpu, given = (
        Target(target).cpu,
        _entry_of(func.mod if isinstance(func, Schedule) else as_module(func), check_bounds),
    )
    with room_to_recurse():
        signature = signature_of(given.name, given.func)
    views = checked_constants(signature, named, {})
    positions = sorted(views)
    names = [buffer.name for n in positions if isinstance(buffer := signature.parameters[n], Buffer)]

    @once
    def scheduled() -> Source:
        if isinstance(func, Schedule):
            return given
        from tvmlite.auto.autoschedule import autoschedule  # which a hit in the cache need not load

        (chosen,) = autoschedule(given.func, Target(target), constants=names, sizes=sizes).mod.functions.values()
        return replace(given, func=chosen)

    def compiled() -> tuple[Split, dict[int, bool]]:
        with room_to_recurse():
            outputs = find_outputs(_as_written(func, given))
        _require_known_shapes(signature, outputs)
        whole = tuple(range(len(signature.parameters)))
        return compile_split(scheduled(), positions, cpu) or Split(
            compile_kernels([scheduled()], cpu), (), whole
        ), outputs

    question = ("jit", given, isinstance(func, Schedule), positions, sizes, cpu, num_threads())
    split, outputs = cache.remembered(question, compiled)
    kernel = bind(split, Loaded(split.compiled), views, lambda: rest_of(scheduled(), positions))
    return Jitted(kernel, {split.rest_takes.index(n): is_filled for n, is_filled in outputs.items()})


def _entry_of(module: IRModule, check_bounds: bool) -> Source:
    sources = driver.sources_of(module, check_bounds)
    if len(sources) != 1 and "main" not in sources:
        raise ValueError(f"jit takes one function, or a module with a main; this has {', '.join(sources) or 'none'}")
    return sources.get("main") or next(iter(sources.values()))


def _as_written(func: object, given: Source) -> PrimFunc:
    """A schedule's outputs are those of the function that it began with, which are easier to tell."""
    if not isinstance(func, Schedule) or not func._history:
        return given.func
    first = _entry_of(IRModule(func._history[0].before), check_bounds=False).func
    same_shapes = [buffer.shape for buffer in first.buffers] == [buffer.shape for buffer in given.func.buffers]
    return first if same_shapes else given.func


def _require_known_shapes(signature: Signature, outputs: Mapping[int, bool]) -> None:
    inputs = [parameter for n, parameter in enumerate(signature.parameters) if n not in outputs]
    known = {size for p in inputs for size in ((*p.shape, *p.strides) if isinstance(p, Buffer) else [p])}
    for buffer in [p for n, p in enumerate(signature.parameters) if n in outputs and isinstance(p, Buffer)]:
        for var in [var for var in ordered_vars(*buffer.shape) if var not in known]:
            raise ValueError(
                f"the output {buffer.name} has shape {list(buffer.shape)}, but no input gives {var.name}; "
                "make it a scalar parameter, or use build and pass the output"
            )


class Jitted:
    """What `jit` returns. One output comes back by itself, and several as a tuple, in the library of the inputs."""

    def __init__(self, kernel: Kernel, outputs: Mapping[int, bool]) -> None:
        self.kernel = kernel  # which takes the outputs too
        self._is_filled = dict(outputs)
        parameters = kernel._parameters
        self._inputs = [n for n in parameters.open if n not in outputs]
        self._outputs = [(parameters.open.index(n), n) for n in sorted(outputs)]  # among the arguments, and parameters
        self._is_size = [parameters.declared[n] in parameters.sizes for n in self._inputs]
        self._plans: dict[tuple[Any, ...], list[tuple[int, Callable[[], Any]]]] = {}

    def __call__(self, *inputs: Any) -> Any:
        arguments, outputs = self._arguments(inputs)
        self.kernel(*arguments)
        if (namespace := self._other_library(inputs)) is not None:
            outputs = list(map(namespace.from_dlpack, outputs))
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def profile(self, *inputs: Any, repeat: int = 5) -> Profile:
        """The time of each top-level nest, at best in `repeat` runs."""
        return self.kernel.profile(*self._arguments(inputs)[0], repeat=repeat)

    def torch_op(self, name: str) -> Any:
        """Register this as the PyTorch custom operator "library::name", and return the operator."""
        return register(name, self, self.kernel._parameters, self._inputs, [n for _, n in self._outputs])

    def _arguments(self, inputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        """The inputs with new outputs among them, and those outputs."""
        if len(inputs) != len(self._inputs):
            parameters = self.kernel._parameters
            names = ", ".join(parameters.declared[n].name for n in self._inputs)
            raise ArgumentTypeError(
                f"{parameters.signature.name} takes {len(self._inputs)} inputs ({names}), but {len(inputs)} were given"
            )
        arguments = list(map(self._dense, self._inputs, inputs))
        key = tuple(map(_description, arguments, self._is_size))
        if (plan := self._plans.get(key)) is None:
            plan = self._plan(arguments)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            if None not in key:
                self._plans[key] = plan
        outputs = []
        for place, allocate in plan:
            outputs.append(output := allocate())
            arguments.insert(place, output)
        return arguments, outputs

    def _dense(self, position: int, argument: Any) -> Any:
        """A view that the kernel only reads is copied, if its buffer declares no strides."""
        if isinstance(argument, np.ndarray):
            if argument.flags.c_contiguous or not self._may_copy(position):
                return argument
            return np.ascontiguousarray(argument)
        if torch_of(argument) and (not argument.is_contiguous() or argument.is_neg()) and self._may_copy(position):
            if argument.is_sparse:
                raise TypeError(f"input {position} is a sparse tensor; pass its to_dense()")
            return argument.resolve_neg().contiguous()
        return argument

    def _may_copy(self, position: int) -> bool:
        parameter, written = self.kernel._parameters.declared[position], self.kernel._info.signature.written
        return isinstance(parameter, Buffer) and not parameter.strides and position not in written

    def _plan(self, inputs: Sequence[Any]) -> list[tuple[int, Callable[[], Any]]]:
        """For inputs like these: where each output goes among the arguments, and how to make it."""
        parameters = self.kernel._parameters
        values = parameters.sizes_given({n: parameters.view(n, x) for n, x in zip(self._inputs, inputs, strict=True)})
        torch = next(filter(None, map(torch_of, inputs)), None)
        wrap = Tensor if any(isinstance(given, Tensor) for given in inputs) else None
        plan = []
        for place, n in self._outputs:
            buffer = parameters.declared[n]
            assert isinstance(buffer, Buffer)
            layout, name = layout_for(buffer, values), dtypes.element(buffer.dtype)
            allocate = _torch_allocator(torch, layout, name) if torch else _numpy_allocator(layout)
            plan.append((place, _finished(allocate, not self._is_filled[n], None if torch else wrap)))
        return plan

    @staticmethod
    def _other_library(inputs: Sequence[Any]) -> Any:
        """The namespace of the first input, if that follows the array API standard and is not NumPy's."""
        if inputs and not isinstance(inputs[0], np.ndarray | np.generic) and hasattr(inputs[0], "__array_namespace__"):
            return inputs[0].__array_namespace__()
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return Jitted, (self.kernel, self._is_filled)

    def __repr__(self) -> str:
        parameters = self.kernel._parameters
        outputs = ", ".join(parameters.declared[n].name for _, n in self._outputs)
        return f"<jit {parameters.signature.text(without={*parameters.constants, *self._is_filled})} -> ({outputs})>"


def _description(argument: Any, is_size: bool) -> object:
    """All that the outputs' shapes and library depend on. None if there is no quick way to tell."""
    if is_size:
        return argument if type(argument) is int else None
    if isinstance(argument, int | float):
        return ()
    return (type(argument), shape) if isinstance(shape := getattr(argument, "shape", None), tuple) else None


def _numpy_allocator(layout: ArrayLayout) -> Callable[[], Any]:
    if layout.strides or np.prod(layout.shape, dtype=float) * layout.dtype.itemsize >= _ALIGNED_BYTES:
        return lambda: aligned_array(*layout)
    return lambda: np.empty(layout.shape, layout.dtype)


def _torch_allocator(torch: Any, layout: ArrayLayout, name: str) -> Callable[[], Any]:
    shape, strides = layout.shape, [stride // layout.dtype.itemsize for stride in layout.strides]
    options = {"dtype": getattr(torch, name), "device": torch.device("cpu")}
    if strides:
        return lambda: torch.empty_strided(shape, strides, **options)
    return lambda: torch.empty(shape, **options)


def _finished(allocate: Callable[[], Any], needs_zeros: bool, wrap: type[Tensor] | None) -> Callable[[], Any]:
    """Elements that the kernel may leave alone are zero, and never what the memory held before."""
    if not needs_zeros and wrap is None:
        return allocate

    def make() -> Any:
        array = allocate()
        if needs_zeros:
            array[...] = 0
        return wrap(array) if wrap else array

    return make
