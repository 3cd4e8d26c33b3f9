"""Timing, and the two limits of the machine that speeds are compared with."""

import math
import os
import time

import numpy as np

import tvmlite
from tvmlite.script import tir as T


def random_array(shape, dtype):
    """Values in (0.1, 1), starting on a cache line."""
    shape, dtype = [int(size) for size in shape], np.dtype(dtype)
    size = math.prod(shape) * dtype.itemsize
    raw = np.empty(size + 64, np.uint8)
    array = raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
    array[...] = np.random.default_rng().uniform(0.1, 1, shape)
    return array


def wait_until_idle():
    """A library's threads spin for a while after its last call, and would take a core from the next."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return


def best_seconds(calls, rounds=6):
    """Each call's best time, over alternating rounds. A call of a second or so gets fewer."""
    best = dict.fromkeys(calls, math.inf)
    for done in range(rounds):
        if done >= 2 and min(best.values()) > 0.5:
            break
        for name, call in calls.items():
            wait_until_idle()
            until = time.perf_counter() + 0.08
            while (start := time.perf_counter()) < until:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def peak_flops():
    """Independent multiply-adds on registers alone, on every thread."""
    threads, lanes, sums, steps = (
        int(os.environ["TVMLITE_NUM_THREADS"]),
        tvmlite.target.Target().cpu.vector_bytes // 4,
        12,
        200_000,
    )

    @T.prim_func
    def spin(X: T.Buffer((threads, sums, lanes))):
        for thread in T.parallel(threads):
            total = T.alloc_buffer((sums, lanes))
            for n in T.unroll(sums):
                for lane in T.vectorized(lanes):
                    total[n, lane] = 0.0
            for _step in range(steps):
                for n in T.unroll(sums):
                    for lane in T.vectorized(lanes):
                        total[n, lane] += X[thread, n, lane] * X[thread, 0, lane]
            for n in T.unroll(sums):
                for lane in T.vectorized(lanes):
                    X[thread, n, lane] = T.min(total[n, lane], 1.0)

    kernel, x = tvmlite.build(spin), random_array((threads, sums, lanes), "float32")
    return 2 * x.size * steps / best_seconds({"spin": lambda: kernel(x)})["spin"]


def copy_seconds(total_bytes):
    """The time of a plain copy on all threads that touches as many bytes, and so meets the same level of cache."""
    pieces = max(1, total_bytes // 128)

    @T.prim_func
    def copy(A: T.Buffer((pieces, 16)), B: T.Buffer((pieces, 16))):
        for piece in T.parallel(pieces):
            for lane in T.vectorized(16):
                B[piece, lane] = A[piece, lane] + 1.0

    kernel, a, b = tvmlite.build(copy), random_array((pieces, 16), "float32"), random_array((pieces, 16), "float32")
    return best_seconds({"copy": lambda: kernel(a, b)}, rounds=2)["copy"]
