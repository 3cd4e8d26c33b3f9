"""Times autoscheduled kernels beside the fastest rival that gives the right numbers, and prints a Markdown table.

The rivals are PyTorch, torch.compile and ONNX Runtime, and NumPy, SciPy or Halide where a workload names them. Every
side may prepare its constant inputs before the clock starts. It needs: pip install -e ".[race]"
"""

import argparse
import os
import re
import statistics
import time
import warnings
from importlib import import_module

from threads import use_threads

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("only", nargs="?", default="", help="a pattern that a workload's name must contain")
parser.add_argument("--suite", choices=["frontier", "unseen"], default="frontier")
parser.add_argument("--threads", default=str(os.cpu_count()))
parser.add_argument("--target", default="llvm", help='such as "llvm -mattr=-avx512f"')
parser.add_argument("--quick", action="store_true", help="leave out torch.compile, which is slow to start")
parser.add_argument("--chart", metavar="FILE.svg", help="also draw the ratios")
options = parser.parse_args()
use_threads(options.threads)
os.environ["TORCHINDUCTOR_FREEZING"] = "1"
warnings.simplefilter("ignore")

import numpy as np  # noqa: E402
import torch  # noqa: E402
from chart import draw_ratios  # noqa: E402
from peaks import best_seconds, copy_seconds, peak_flops  # noqa: E402
from rivals import aligned, rivals  # noqa: E402

import tvmlite  # noqa: E402


def ours(work):
    constants, out = {name: work.inputs[name] for name in work.constants}, aligned(np.empty_like(work.expected))
    sch = tvmlite.autoschedule(work.func, options.target, constants=list(constants))
    kernel = tvmlite.build(sch.mod, target=options.target).with_constants(**constants)
    return lambda: (kernel(*work.varying, out), out)[1]


def main():
    torch.set_grad_enabled(False)
    flops, ratios = peak_flops(), {}
    print(f"{options.threads} thread(s); FMA peak {flops / 1e9:.0f} GFLOP/s\n")
    print(
        "| workload | ratio | tvmlite, ms | fastest rival | its ms | share of peak | ready in |\n|-|-:|-:|-|-:|-:|-:|"
    )
    for name, (define, *sizes) in import_module(options.suite).SUITE.items():
        if not re.search(options.only, name):
            continue
        work, start = define(*sizes), time.perf_counter()
        call, ready = ours(work), time.perf_counter() - start
        work.check(call())
        best = best_seconds({"tvmlite": call, **dict(rivals(work, compiles=not options.quick))})
        own, rival = best.pop("tvmlite"), min(best, key=best.get)
        ratios[name] = best[rival] / own
        touched = work.expected.nbytes + sum(array.nbytes for array in work.inputs.values())
        share = f"{work.flops / flops / own:.0%} of FMA" if work.flops else f"{copy_seconds(touched) / own:.0%} of copy"
        cells = [
            name,
            f"{ratios[name]:.2f}",
            f"{own * 1e3:.3f}",
            rival,
            f"{best[rival] * 1e3:.3f}",
            share,
            f"{ready:.1f} s",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios.values()):.2f}, least {min(ratios.values()):.2f}")
    if options.chart:
        draw_ratios(ratios, "Speed as a multiple of the fastest rival's", options.chart)


if __name__ == "__main__":
    main()
