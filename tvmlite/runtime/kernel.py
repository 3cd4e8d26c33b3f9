"""Calling one compiled function."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from tvmlite.codegen.kernel import BORROWED, INDICES
from tvmlite.codegen.statements import FIRST_ASSERTION, OUT_OF_MEMORY
from tvmlite.error import ArgumentValueError, OutOfBoundsError, TVMError
from tvmlite.ir import dtypes
from tvmlite.lowering.bound_checks import INDEX, has_index, place_of_index
from tvmlite.lowering.checks import OUT_OF_BOUNDS
from tvmlite.runtime import timing
from tvmlite.runtime.arguments import Parameters, snapshot
from tvmlite.runtime.compiled import Compiled, KernelInfo, Source
from tvmlite.runtime.dlpack import torch_of
from tvmlite.runtime.fast_call import UNUSUAL, FastCaller, welcome_torch
from tvmlite.runtime.jit import Code
from tvmlite.target.cpu import obstacle_to_running

if TYPE_CHECKING:
    from tvmlite.jit.profile import Profile

_Entry = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_char_p)


class Loaded:
    """A library's code in this process, if this CPU can run it. `lender` has the pieces that it borrows."""

    def __init__(self, compiled: Compiled, lender: Loaded | None = None) -> None:
        self.compiled, self.lender, self.code = compiled, lender, None
        if obstacle_to_running(compiled.cpu) is None:
            exports = [*[info.symbol for info in compiled.kernels], *compiled.pieces]
            exports += [BORROWED] if compiled.borrowed else []
            exports += [INDICES] if any(has_index(text) for k in compiled.kernels for text in k.assertions) else []
            self.code = Code(compiled.code, exports, compiled.imports)
            if lender and compiled.borrowed:
                table = (ctypes.c_void_p * len(compiled.borrowed)).from_address(self.address(BORROWED))
                table[:] = list(map(lender.address, compiled.borrowed))

    def address(self, symbol: str) -> int:
        assert self.code is not None
        return self.code.addresses[symbol]

    def __reduce__(self) -> tuple[Any, ...]:
        return Loaded, (self.compiled, self.lender if self.compiled.borrowed else None)


class Kernel:
    """One compiled function. It works in place on its arguments, and may be called from any thread."""

    def __init__(
        self,
        loaded: Loaded,
        info: KernelInfo,
        source: Callable[[], Source] | None = None,
        constants: Mapping[int, Any] | None = None,
    ) -> None:
        """`source` is called only for `with_constants` and `profile`. `constants` are by position."""
        self._loaded, self._info, self._source = loaded, info, source  # the code stays loaded while it is referred to
        self._parameters = Parameters(info.signature, constants or {})
        if loaded.code is None:
            self._fast: Callable[..., int | bytes] = partial(_refuse_to_run, loaded.compiled, info)
        else:
            self._entry = _Entry(loaded.address(info.symbol))
            self._caller = FastCaller(self._parameters, loaded.address(info.symbol))
            self._fast = self._caller.call

    @property
    def scratch_bytes(self) -> int | None:
        """Temporary memory for a run on one thread; None if it depends on a symbolic size."""
        return self._info.scratch_bytes

    def __call__(self, *arguments: Any) -> None:
        if (status := self._fast(*arguments)) != 0:
            self._finish(status, arguments)

    def with_constants(self, /, **constants: Any) -> Kernel:
        """A kernel without these parameters. It keeps a copy of each, and computes now what depends on them alone."""
        from tvmlite.jit.constants import with_constants

        return with_constants(self, constants)

    def profile(self, *arguments: Any, repeat: int = 5) -> Profile:
        """The time of each top-level nest, at best in `repeat` runs. The arguments end as they would after one call."""
        from tvmlite.jit.profile import profile

        return profile(self, arguments, repeat)

    def _finish(self, status: int | bytes, arguments: Sequence[Any]) -> None:
        """Complete a call for which the native checks returned `status`."""
        if isinstance(status, bytes) or status == UNUSUAL:
            status = self._call_slowly(status, arguments)
        if status == OUT_OF_MEMORY:
            raise MemoryError(f"{self._info.signature.name} could not allocate its temporary buffers")
        if status:
            raise self._failure(self._info.assertions[status - FIRST_ASSERTION], arguments)

    def _call_slowly(self, status: int | bytes, arguments: Sequence[Any]) -> int:
        views, tensors = self._parameters.views(arguments), self._written_tensors(arguments)
        if status == UNUSUAL:
            status = self._fast(*views)
        if isinstance(status, bytes) or status == UNUSUAL:
            slots = self._parameters.pack(views)
            if isinstance(status, bytes):
                self._caller.accept(status, views, slots)
            status = int(self._entry(slots))
        for tensor in tensors:
            torch_of(tensor).autograd.graph.increment_version(tensor)
        return status

    def _written_tensors(self, arguments: Sequence[Any]) -> list[Any]:
        tensors = []
        for position, argument in zip(self._parameters.open, arguments, strict=True):
            if torch := torch_of(argument):
                welcome_torch(torch)
                if position in self._info.signature.written:
                    if argument.requires_grad and torch.is_grad_enabled():
                        raise ArgumentValueError(
                            f"{self._parameters.declared[position].name} is written, but the tensor requires a "
                            "gradient, which a kernel does not record; detach it, or call under torch.no_grad()"
                        )
                    tensors.append(argument)
        return tensors

    def _failure(self, message: str, arguments: Sequence[Any]) -> TVMError:
        name, parameters = self._info.signature.name, self._parameters
        if not message.startswith(OUT_OF_BOUNDS):
            return TVMError(f"an assertion in {name} failed: {message}")
        if has_index(message):
            index = ctypes.c_int64.from_address(self._loaded.address(INDICES) + 8 * place_of_index(message))
            message = message.replace(INDEX, str(index.value), 1)
        values = parameters.values(parameters.views(arguments))
        sizes = ", ".join(f"{var.name} = {value}" for var, value in values.items() if dtypes.is_integer(var.dtype))
        return OutOfBoundsError(f"{name} would go {message}" + (f" (with {sizes})" if sizes else ""))

    def _timed(self, number: int, repeat: int, min_seconds: float, *arguments: Any) -> timing.BenchmarkResult:
        self(*arguments)
        slots = self._parameters.pack(views := self._parameters.views(arguments))

        def run() -> None:
            if status := self._entry(slots):
                self._finish(status, views)

        return timing.measure(run, number, repeat, min_seconds)

    def __reduce__(self) -> tuple[Any, ...]:
        constants = {n: (value, getattr(value, "strides", ())) for n, value in self._parameters.constants.items()}
        return _unpickled, (self._loaded, self._info, constants)

    def __repr__(self) -> str:
        return f"<kernel {self._info.signature.text(without=self._parameters.constants)}>"


def _unpickled(loaded: Loaded, info: KernelInfo, constants: Mapping[int, tuple[Any, Sequence[int]]]) -> Kernel:
    """Pickling keeps neither an array's alignment nor its strides."""
    return Kernel(loaded, info, None, {n: snapshot(value, strides) for n, (value, strides) in constants.items()})


def _refuse_to_run(compiled: Compiled, info: KernelInfo, *arguments: object) -> NoReturn:
    raise TVMError(
        f"{info.signature.name} cannot run here: {obstacle_to_running(compiled.cpu)}; "
        'build it with target="llvm", or export it to a machine that can run it'
    )
