"""Times what a user waits for besides a kernel, for tvmlite and, where installed, TVM, each in a process of its own.

It is written in TVM's newest spelling, so both run the same code. Prints a Markdown table.
"""

import argparse
import json
import os
import subprocess
import sys
import timeit
from importlib import import_module
from importlib.util import find_spec

import numpy as np

SOURCE = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((16, 16), "float32"), B: T.Buffer((16,), "float32")):
    for i, k in T.grid(16, 16):
        with T.sblock("B"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                B[vi] = T.float32(0)
            B[vi] = B[vi] + A[vi, vk]
"""
LAUNCH = """
@T.prim_func(s_tir=True)
def main(A: T.Buffer((16, 16), "float32"), B: T.Buffer((16,), "float32")):
    for i in T.parallel(16):
        B[i] = A[i, i]
"""


def best(call, number=1, repeat=7):
    return min(timeit.repeat(call, number=number, repeat=repeat)) / number


class Library:
    def __init__(self, name):
        self.name, self.tvm, self.te = name, import_module(name), import_module(f"{name}.te")
        self.script, self.schedule = import_module(f"{name}.script"), import_module(f"{name}.s_tir").Schedule
        self.arrays = [self.tvm.runtime.tensor(np.ones(shape, "float32")) for shape in ((16, 16), 16)]

    def parse(self, text):
        return self.script.from_source(text, {"T": self.script.tirx})

    def build(self, program):
        return self.tvm.compile(program, target="llvm").mod["main"]

    def gemm(self, size):
        te = self.te
        A, B, k = te.placeholder((size, size)), te.placeholder((size, size)), te.reduce_axis((0, size), "k")
        C = te.compute((size, size), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
        return te.create_prim_func([A, B, C])

    def tiled(self, gemm):
        sch = self.schedule(gemm)
        i, j, k = sch.get_loops("C")
        (i0, i1), (j0, j1) = sch.split(i, [None, 4]), sch.split(j, [None, 16])
        sch.reorder(j0, i0, k, i1, j1)
        sch.reverse_compute_at(sch.cache_write("C", 0, "local"), i0)
        sch.compute_at(sch.cache_read("C", 1, "global"), j0)
        sch.parallel(j0)
        sch.unroll(i1)
        sch.vectorize(j1)
        sch.decompose_reduction("C", k)
        return sch.mod

    def fusing_seconds(self, stages):
        tensors = [self.te.placeholder((64, 64))]
        for n in range(stages):
            tensors.append(self.te.compute((64, 64), lambda i, j: tensors[-1][i, j] + 1.0, name=f"S{n}"))
        func = self.te.create_prim_func([tensors[0], tensors[-1]])

        def fuse():
            sch = self.schedule(func)
            row = sch.get_loops(f"S{stages - 1}")[0]
            for n in reversed(range(stages - 1)):
                sch.compute_at(f"S{n}", row)

        return best(fuse, repeat=3)

    def call_seconds(self, text):
        kernel, (a, b) = self.build(self.parse(text)), self.arrays
        return best(lambda: kernel(a, b), number=2000)

    def measure(self):
        gemm, fresh = self.gemm(1024), [self.tiled(self.gemm(1024 + 16 * n)) for n in range(7)]
        start = [sys.executable, __file__, "--first", self.name]
        return {
            "Start Python, import, parse, build and call": best(lambda: subprocess.run(start, check=True), repeat=3),
            "Parse a small function": best(lambda: self.parse(SOURCE)),
            "Schedule a GEMM in 11 steps": best(lambda: self.tiled(gemm)),
            "Build it": best(lambda: self.build(fresh.pop())),
            "Fuse a chain of 20 stages": self.fusing_seconds(20),
            "Fuse a chain of 200 stages": self.fusing_seconds(200),
            "Call a tiny kernel": self.call_seconds(SOURCE),
            "Call a tiny parallel kernel": self.call_seconds(LAUNCH),
        }


def readable(seconds):
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", metavar="LIBRARY", help="only get one result")
    parser.add_argument("--measure", metavar="LIBRARY", help="print one library's seconds as JSON")
    options = parser.parse_args()
    os.environ["TVMLITE_CACHE"] = "off"  # or every build after the first would be a lookup
    if options.first:
        library = Library(options.first)
        library.build(library.parse(SOURCE))(*library.arrays)
    elif options.measure:
        print(json.dumps(Library(options.measure).measure()))
    else:
        names = [name for name in ("tvmlite", "tvm") if find_spec(name)]
        times = [json.loads(subprocess.check_output([sys.executable, __file__, "--measure", name])) for name in names]
        print("| step | tvmlite | TVM | multiple of TVM's time |\n|-|-:|-:|-:|")
        for step, ours in times[0].items():
            theirs = [readable(times[1][step]), f"{ours / times[1][step]:.2f}"] if len(times) > 1 else ["", ""]
            print(f"| {' | '.join([step, readable(ours), *theirs])} |")


if __name__ == "__main__":
    main()
