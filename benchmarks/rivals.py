"""A piece of work for the race, and the ways in which other libraries and compilers do it."""

import io
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from tvmlite import te

random = np.random.default_rng(0)


@dataclass
class Work:
    func: object  # a PrimFunc of the inputs, in order, and then one output
    inputs: dict  # by the buffer's name
    torch: Callable | None = None  # of the inputs; torch.compile and ONNX Runtime get it too
    expected: np.ndarray | None = None  # by default, what `torch` gives
    constants: tuple = ()  # names of the inputs that are weights
    rivals: dict = field(default_factory=dict)  # each makes a call that gives the result
    tolerance: float = 1e-4  # of the largest expected value
    flops: float = 0  # of the multiply-adds that are needed, in float32 terms; zero where memory is the limit

    def __post_init__(self):
        self.inputs = {name: aligned(array) for name, array in self.inputs.items()}
        self.varying = [array for name, array in self.inputs.items() if name not in self.constants]
        if self.expected is None:
            self.expected = self.torch(*map(torch.from_numpy, self.inputs.values())).contiguous().numpy()

    def check(self, result):
        result = np.asarray(result.float() if getattr(result, "dtype", None) is torch.bfloat16 else result)
        error = np.abs(result.astype("float64").reshape(self.expected.shape) - self.expected).max()
        assert error <= self.tolerance * np.abs(self.expected).max(), f"its result is off by {error:.3g}"


def aligned(array):
    raw = np.empty(array.nbytes + 64, np.uint8)
    copy = raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def normal(*shape, scale=1.0):
    return random.standard_normal(shape, "float32") * np.float32(scale)


def placeholders(inputs):
    return [te.placeholder(array.shape, str(array.dtype), name=name) for name, array in inputs.items()]


def onnx_session(model, arrays):
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = int(os.environ["OMP_NUM_THREADS"]), 3
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, settings)
    feed = {given.name: array for given, array in zip(session.get_inputs(), arrays, strict=True)}
    return lambda: session.run(None, feed)[0]


def onnx_operator(kind, x, weights, result, **attributes):
    from onnx import helper, numpy_helper

    def declare(name, array):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    names = [f"w{n}" for n in range(len(weights))]
    node = helper.make_node(kind, ["x", *names], ["y"], **attributes)
    stored = list(map(numpy_helper.from_array, weights, names))
    graph = helper.make_graph([node], kind, [declare("x", x)], [declare("y", result)], stored)
    sets = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    return onnx_session(helper.make_model(graph, opset_imports=sets, ir_version=10).SerializeToString(), [x])


def halide_rivals(define, image, like):
    """`define(hl, input)` gives the output, which each of Halide's CPU autoschedulers then schedules."""

    def make(scheduler):
        import halide as hl

        folder = next(path for name in ("lib64", "lib") if os.path.isdir(path := os.path.join(hl.install_dir(), name)))
        hl.load_plugin(os.path.join(folder, f"libautoschedule_{scheduler.lower()}.so"))
        source, out = hl.Buffer(aligned(np.pad(image, 64))), aligned(like)  # its schedules may read past the edges
        source.set_min([-64, -64])
        result, into = define(hl, source), hl.Buffer(out)
        result.set_estimates([(0, size) for size in reversed(out.shape)])
        for axis, size in zip(result.args(), reversed(out.shape), strict=True):
            result.bound(axis, 0, size)
        pipeline, target = hl.Pipeline(result), hl.get_host_target()
        settings = hl.AutoschedulerParams(scheduler, {"parallelism": os.environ["HL_NUM_THREADS"]})
        pipeline.apply_autoscheduler(target, settings)
        compiled = pipeline.compile_to_callable([], target)
        return lambda: (compiled(into), out, source)[1]

    return {f"halide-{name[:-4].lower()}": lambda name=name: make(name) for name in ("Adams2019", "Mullapudi2016")}


class Model(torch.nn.Module):
    """A workload's PyTorch function, with its constants as weights."""

    def __init__(self, work):
        super().__init__()
        self.function, self.names = work.torch, list(work.inputs)
        for name in work.constants:
            setattr(self, name, torch.nn.Parameter(torch.from_numpy(work.inputs[name]), requires_grad=False))
        self.eval()

    def forward(self, *varying):
        varying = iter(varying)
        return self.function(*[getattr(self, name) if hasattr(self, name) else next(varying) for name in self.names])


def from_torch(work, wrap):
    model, tensors = wrap(Model(work)), [torch.from_numpy(array) for array in work.varying]
    return lambda: model(*tensors)


def from_onnx(work):
    file, tensors = io.BytesIO(), tuple(torch.from_numpy(array) for array in work.varying)
    torch.onnx.export(Model(work), tensors, file, dynamo=False, opset_version=20)
    return onnx_session(file.getvalue(), work.varying)


def rivals(work, compiles=True):
    """Each rival that gives the right numbers, by name."""
    makers = dict(work.rivals)
    if work.torch:
        makers["torch"] = lambda: from_torch(work, lambda model: model)
        makers.setdefault("onnxruntime", lambda: from_onnx(work))
        if compiles:
            torch.compiler.reset()
            makers["torch.compile"] = lambda: from_torch(work, lambda model: torch.compile(model, dynamic=False))
    for who, make in makers.items():
        try:
            work.check((call := make())())
            yield who, call
        except Exception as error:
            print(f"  {who} is left out: {' '.join(str(error).split())[:110]}", file=sys.stderr)
