"""Times autoscheduled kernels beside NumPy and, where installed, PyTorch and TVM, all in one run.

Prints a Markdown table. TVM is given the program as tvmlite scheduled it, so its column compares code generators.
"""

import argparse
import os
import re
import statistics
import sys
import time
from importlib import import_module
from importlib.util import find_spec

from threads import use_threads

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("only", nargs="?", default="", help="a pattern that an operator's name must contain")
parser.add_argument("--threads", default=str(os.cpu_count()))
parser.add_argument("--tune", type=float, metavar="SECONDS", help="search this long for each operator")
options = parser.parse_args()
use_threads(options.threads)

import numpy as np  # noqa: E402
from operators import SUITE  # noqa: E402
from peaks import best_seconds, copy_seconds, peak_flops, random_array  # noqa: E402

import tvmlite  # noqa: E402

torch, tvm = (import_module(name) if find_spec(name) else None for name in ("torch", "tvm"))


def built_by_tvm(sch):
    text = sch.mod.script().replace("T.block", "T.sblock").replace("T.alloc_buffer", "T.sblock_alloc_buffer")
    text = re.sub(r"@T.prim_func\n", "@T.prim_func(s_tir=True)\n", text).replace('"tir.noalias"', '"tirx.noalias"')
    names = {"T": tvm.script.tirx, "I": tvm.script.ir}
    target = tvm.target.Target({"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()})
    return tvm.compile(tvm.script.from_source(text, names), target=target).mod


def contenders(operator, sch, inputs, out):
    """The calls to time, each checked against NumPy."""
    spare, kernel = np.empty_like(out), tvmlite.build(sch.mod)
    want = np.array(operator.numpy(*inputs, spare))
    kernel(*inputs, out)
    np.testing.assert_allclose(out, want, rtol=3e-3, atol=1e-4)
    calls = {"tvmlite": lambda: kernel(*inputs, out), "NumPy": lambda: operator.numpy(*inputs, spare)}
    if torch:
        tensors = [torch.from_numpy(array) for array in inputs]
        np.testing.assert_allclose(operator.torch(torch, *tensors).numpy(), want, rtol=3e-3, atol=1e-4)
        calls["PyTorch"] = lambda: operator.torch(torch, *tensors)
    if tvm:
        try:
            theirs = built_by_tvm(sch)
            out[...] = 0
            theirs(*inputs, out)
            np.testing.assert_allclose(out, want, rtol=3e-3, atol=1e-4)
            calls["TVM"] = lambda: theirs(*inputs, out)
        except Exception as error:  # its cell stays empty
            print(f"TVM did not run the next one: {str(error).strip()[:150]!r}", file=sys.stderr)
    return calls


def main():
    libraries = ["tvmlite", "NumPy", *["PyTorch"] * bool(torch), *["TVM"] * bool(tvm)]
    flops, ratios = peak_flops(), {}
    print(f"{options.threads} thread(s); FMA peak {flops / 1e9:.0f} GFLOP/s; times in microseconds\n")
    print(f"| operator | ratio | {' | '.join(libraries)} | share of peak | scheduled in |")
    print("|-" + "|-:" * (len(libraries) + 3) + "|")
    for name, (define, *sizes) in SUITE.items():
        if not re.search(options.only, name):
            continue
        operator, start = define(*sizes), time.perf_counter()
        sch = tvmlite.tune(operator.func, seconds=options.tune) if options.tune else tvmlite.autoschedule(operator.func)
        ready = time.perf_counter() - start
        *inputs, out = arrays = [random_array(tensor.shape, tensor.dtype) for tensor in operator.tensors]
        best = best_seconds(contenders(operator, sch, inputs, out))
        ratios[name] = min(best[other] for other in ("NumPy", "PyTorch") if other in best) / best["tvmlite"]
        limit = operator.flops / flops if operator.flops else copy_seconds(sum(array.nbytes for array in arrays))
        times = " | ".join(f"{best[library] * 1e6:,.1f}" if library in best else "" for library in libraries)
        share = f"{limit / best['tvmlite']:.0%} of {'FMA' if operator.flops else 'copy'}"
        print(f"| {name} | {ratios[name]:.2f} | {times} | {share} | {ready:.2f} s |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios.values()):.2f}, least {min(ratios.values()):.2f}")


if __name__ == "__main__":
    main()
