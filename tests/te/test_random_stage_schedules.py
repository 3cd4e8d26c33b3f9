"""Any run of stage calls is refused, or keeps the result."""

import random

import pytest
from programs import check

from tvmlite import te, tir

WEIGHTS = {"at": 3, "split": 2, "fuse": 2, "kind": 2}
WEIGHTS |= dict.fromkeys(["nparts", "reorder", "inline", "read", "write", "rfactor", "scope"], 1)


def gemm(size):
    m, n, depth = size(), size(), size()
    A, B, k = (
        te.placeholder((m, depth), name="A"),
        te.placeholder((depth, n), name="B"),
        te.reduce_axis((0, depth), "k"),
    )
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    return [A, B, te.compute((m, n), lambda i, j: te.max(C[i, j], 0.0), name="D")]


def stencil(size):
    m, n = size(), size()
    A = te.placeholder((m + 2, n + 1), name="A")
    X = te.compute((m + 2, n), lambda i, j: A[i, j] + A[i, j + 1], name="X")
    Y = te.compute((m, n), lambda i, j: X[i, j] - X[i + 2, j], name="Y")
    return [A, te.compute((n, m), lambda i, j: Y[j, i] * 2.0, name="Z")]


def centred(size):
    A = te.placeholder((size(), size(), size()), name="A")
    p, q = te.reduce_axis((0, A.shape[1]), "p"), te.reduce_axis((0, A.shape[2]), "q")
    E = te.compute(A.shape, lambda i, j, k: A[i, j, k] * 3.0, name="E")
    S = te.compute(A.shape[:1], lambda i: te.sum(E[i, p, q], axis=[p, q]), name="S")
    return [A, te.compute(A.shape, lambda i, j, k: E[i, j, k] - S[i], name="Y")]


def chain(size):
    A = te.placeholder((size(), size()), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1.0, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, j] * 2.0, name="C")
    return [A, C, te.compute(A.shape, lambda i, j: C[i, j] - 3.0, name="D")]


def random_call(s, rng):
    *inner, _ = computed = [stage for stage in s.stages if not isinstance(stage.op, te.PlaceholderOp)]
    stage = rng.choice(computed)
    leaves, tensor = stage.leaf_iter_vars, stage.op.output(0)
    at, scope = rng.randrange(len(leaves)), rng.choice(["global", "local", "shared"])
    later = computed[computed.index(stage) + 1 :]
    match rng.choices(list(WEIGHTS), list(WEIGHTS.values()))[0]:
        case "split":
            stage.split(leaves[at], factor=rng.randint(1, 4))
        case "nparts":
            stage.split(leaves[at], nparts=rng.randint(1, 3))
        case "fuse":
            stage.fuse(*leaves[max(at - 1, 0) : at + 1])
        case "reorder":
            stage.reorder(*rng.sample(leaves, rng.randint(1, len(leaves))))
        case "at" if later:
            host = rng.choice([later[0], *later])
            stage.compute_at(host, rng.choice(host.leaf_iter_vars))
        case "inline" if later and not stage.op.reduce_axis:
            stage.compute_inline()
        case "kind":
            thread = te.thread_axis(rng.choice(["blockIdx.x", "threadIdx.x", "vthread"]))
            mark = rng.choice([stage.parallel, stage.vectorize, stage.unroll, lambda axis: stage.bind(axis, thread)])
            mark(leaves[at])
        case "read":
            s.cache_read(rng.choice(stage.op.input_tensors), scope, [tensor])
        case "write":
            s.cache_write(tensor, scope)
        case "rfactor" if sums := [leaf for leaf in leaves if leaf.iter_type == tir.IterVar.CommReduce]:
            s.rfactor(tensor, rng.choice(sums), rng.randint(0, len(stage.op.axis)))
        case "scope" if stage in inner:
            stage.set_scope(scope)


def draw(seed):
    """Arguments, and their block schedule or its refusal."""
    rng = random.Random(seed)
    args = rng.choice([gemm, stencil, centred, chain])(lambda: rng.choice([1, 2, 3, 4, 5, 6]))
    s = te.create_schedule(args[-1].op)
    try:
        for _ in range(rng.randint(2, 10)):
            random_call(s, rng)
        return args, s.to_tir(args)
    except tir.ScheduleError as error:
        return args, error


@pytest.mark.filterwarnings("ignore:.*has no effect")
def test_random_stage_schedules_keep_the_result():
    accepted = 0
    for seed in range(40):
        args, outcome = draw(seed)
        if isinstance(outcome, tir.ScheduleError):
            assert f".{outcome.primitive}(" in outcome.cause, seed
        else:
            check(te.create_prim_func(args), outcome)
            accepted += 1
    assert accepted >= 20
