"""Steps inside a block that has a match_buffer."""

import pytest
from programs import check, refusal, schedule, script


def windowed(*nests):
    """Blocks S0, S1, ... over `v` and `u`, inside a block in which W is a window of B."""
    text = "".join(
        f"""
        for i, j in T.grid(3, 4):
            with T.block("S{n}"):
                v, u = T.axis.remap("SS", [i, j])
                {statement}"""
        for n, statement in enumerate(nests)
    )
    return script(
        'B: T.Buffer((32,), "int32"), C: T.Buffer((3, 4), "int32")',
        f"""
    with T.block("outer"):
        W = T.match_buffer(B[8:24], (16,), "int32")
        X = T.alloc_buffer((3, 4), "int32"){text}""",
    )


@pytest.mark.parametrize("step", ["parallel", "vectorize"])
@pytest.mark.parametrize("source", ["W[v * 4 + u]", "B[v * 4 + u + 8]"])
def test_a_race_through_a_window_is_seen(step, source):
    sch = schedule(windowed(f"W[v * 4 + u + 1] = {source} + 1"))
    assert "B[" in refusal(sch, getattr(sch, step), sch.get_loops("S0")[1]).cause


def test_an_order_that_matters_through_a_window_is_kept():
    sch = schedule(windowed("W[v + u] = W[v + u] * 2 + v"))
    assert not refusal(sch, sch.reorder, *sch.get_loops("S0")[::-1]).is_undecided


def test_independent_iterations_in_a_window_are_free():
    sch = schedule(func := windowed("W[v * 4 + u] = W[v * 4 + u] * 2"))
    i, j = sch.get_loops("S0")
    sch.reorder(j, i)
    sch.parallel(j)
    check(func, sch)


@pytest.mark.parametrize("reader", ["W[11 - v * 4 - u]", "B[19 - v * 4 - u]"])
def test_a_reader_of_a_window_does_not_overtake_its_writer(reader):
    sch = schedule(windowed("W[v * 4 + u] = v + u", f"C[v, u] = {reader}"))
    refusal(sch, sch.merge, sch.get_loops("S0")[0], sch.get_loops("S1")[0])


@pytest.mark.parametrize("source", ["W[v * 4 + u]", "B[v * 4 + u + 8]"])
def test_a_producer_does_not_pass_a_write_through_a_window(source):
    sch = schedule(windowed(f"X[v, u] = {source}", "W[v * 4 + u] = 0", "C[v, u] = X[v, u]"))
    refusal(sch, sch.compute_inline, "S0")
    refusal(sch, sch.compute_at, "S0", sch.get_loops("S2")[0])


def test_a_region_does_not_mention_a_window_of_its_own_block():
    func = script(
        'A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32"), C: T.Buffer((8,), "int32")',
        """
    for i in range(8):
        with T.block("C"):
            v = T.axis.spatial(8, i)
            W = T.match_buffer(B[0:8], (8,), "int32")
            C[v] = A[W[v] % 8]""",
    )
    assert "T.reads(A[0:8], B[v])" in func.script()
    check(func, schedule(func))


def test_a_view_is_not_padded_outside_its_declaration():
    func = script(
        'A: T.Buffer((5,), "int32"), C: T.Buffer((5,), "int32")',
        """
    V = T.decl_buffer((5,), "int32", data=A.data)
    for i in range(5):
        with T.block("C"):
            v = T.axis.spatial(5, i)
            C[v] = V[v]""",
    )
    sch = schedule(func)
    assert "definition of V" in refusal(sch, sch.pad_einsum, "C", [4]).cause


def test_a_copy_of_a_view_is_not_put_before_its_declaration():
    body = """
    V = T.decl_buffer((8,), data=A.data)
    for i in range(8):
        with T.block("B"):
            v = T.axis.spatial(8, i)
            B[v] = V[v]
    """
    sch = schedule(func := script("A: T.Buffer((2, 4)), B: T.Buffer(8)", body))
    sch.cache_read("B", 0, "local")
    check(func, sch)


def test_a_new_layout_reaches_a_block_that_only_claims_to_read():
    body = """
    X = T.alloc_buffer(8)
    for i in range(8):
        with T.block("X"):
            v = T.axis.spatial(8, i)
            X[v] = A[v]
    for i in range(8):
        with T.block("B"):
            v = T.axis.spatial(8, i)
            T.reads(A[v], X[v])
            B[v] = A[v]
    """
    sch = schedule(func := script("A: T.Buffer(8), B: T.Buffer(8)", body))
    sch.transform_layout("X", ("write", 0), lambda i: (i // 4, i % 4))
    check(func, sch)
