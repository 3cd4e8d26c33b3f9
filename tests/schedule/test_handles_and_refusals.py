"""Queries, handles, srefs, copies, and the text of a refusal."""

import pickle

import pytest
from programs import matmul, outline, refusal, schedule, script, softmax, two_stages

import tvmlite


def names(sch, blocks):
    return [sch.get(block).name_hint for block in blocks]


def test_queries():
    sch = schedule(softmax())
    assert names(sch, sch.get_child_blocks("root")) == ["M", "E", "S", "Y"]
    assert names(sch, sch.get_child_blocks(sch.get_loops("S")[0])) == ["S"]
    assert names(sch, sch.get_producers("Y")) == ["E", "S"]
    assert names(sch, sch.get_consumers("E")) == ["S", "Y"]
    assert names(sch, sch.get_output_blocks("root")) == ["Y"]
    assert [sch.get(loop).loop_var.name for loop in sch.get_loops("S")] == ["i", "k"]


def test_an_sref_follows_its_statement():
    sch = schedule(two_stages())
    block, gone, row = sch.get_sref("B"), sch.get_sref(sch.get_loops("B")[0]), sch.get_loops("C")[0]
    sch.compute_at("B", row)
    assert block.parent.parent == sch.get_sref(row)
    assert block.parent.seq_index == 0
    assert block.stmt is sch.get("B")
    assert gone.stmt is None


def test_a_copy_is_independent_and_shares_earlier_handles():
    sch = schedule(matmul())
    i, j, _ = sch.get_loops("C")
    twin, earlier = sch.copy(), sch.mod
    outer, _ = sch.split(i, [2, 3])
    twin.fuse(i, j)
    assert (outline(sch), outline(twin), outline(schedule(earlier))) == ("2 3 10 7 C", "60 7 C", "6 10 7 C")
    assert "not one of this schedule's" in refusal(twin, twin.unroll, outer).cause


def test_a_stale_handle_names_the_step():
    sch = schedule(two_stages())
    block, row = sch.get_block("B"), sch.get_loops("C")[0]
    sch.split(row, [None, 2])
    sch.compute_inline(block)
    assert refusal(sch, sch.unroll, row).cause == "loop i no longer exists: step 1, split, replaced it with i_0, i_1"
    assert refusal(sch, sch.get_loops, block).cause == "block B no longer exists: step 2, compute_inline, removed it"


def test_an_unknown_block_lists_near_names_and_its_new_one():
    sch = schedule(matmul())
    assert refusal(sch, sch.get_block, "c").suggestions == ["sch.get_block('C')"]
    sch.decompose_reduction("C", sch.get_loops("C")[0])
    assert "renamed it to 'C_update'" in refusal(sch, sch.get_block, "C").cause


def test_a_block_is_not_a_loop():
    sch = schedule(matmul())
    assert "expected a loop" in refusal(sch, sch.parallel, sch.get_block("C")).cause
    assert "expected a block" in refusal(sch, sch.get_loops, 3).cause


def test_suggestions_reach_blocks_that_share_a_name():
    nest = """
    for i, k in T.grid(4, 4):
        with T.block("S"):
            vi, vk = T.axis.remap("SR", [i, k])
            S[vi] = S[vi] + vk"""
    sch = schedule(script('S: T.Buffer((4,), "int32")', nest * 2))
    assert "2 blocks are named" in refusal(sch, sch.get_block, "S").cause
    error = refusal(sch, sch.parallel, sch.get_loops(sch.get_child_blocks("root")[1])[1])
    exec(error.suggestions[-1], {"sch": sch})
    assert outline(sch) == "4 4 S, 4p 4 S"


def test_a_refusal_shows_a_short_marked_excerpt():
    sch = schedule(softmax())
    for block in "MESY":
        sch.cache_write(block, 0, "local")
    error = refusal(sch, sch.compute_at, "E_local", sch.get_loops("Y")[0])
    cause, excerpt, advice = str(error).split("\n\n")
    assert cause == f"compute_at is refused: {error.cause}"
    assert len(excerpt.splitlines()) <= 25
    assert any(line.startswith(">") and '"E_local"' in line for line in excerpt.splitlines())
    assert error.suggestions[0] in advice
    assert pickle.loads(pickle.dumps(error)).suggestions == error.suggestions


def test_build_refuses_an_access_that_is_certainly_out_of_bounds():
    text = matmul().script().replace("B[v_k, v_j]", "B[v_j, v_k]")
    with pytest.raises(tvmlite.TVMError, match=r"reads B\[7, 0\]"):
        tvmlite.build(tvmlite.script.from_source(text))


def test_build_warns_of_an_init_without_a_reduce_axis():
    with pytest.warns(UserWarning, match="no reduce axis"):
        tvmlite.build(tvmlite.script.from_source(matmul().script().replace("SSR", "SSS")))


def test_the_blocks_of_an_init_are_not_children():
    sch = schedule(matmul())
    assert names(sch, sch.get_child_blocks(sch.blockize(sch.get_loops("C")[1]))) == ["C"]


@pytest.mark.parametrize(
    ("binding", "read", "flags"),
    [
        ("i", "v", {"root": (True, True, True), "B": (True, True, True), "C": (True, True, True)}),
        ("i", "T.max(v - 1, 0)", {"root": (True, True, False), "C": (True, False, True)}),
        ("i * 2", "v * 2", {"root": (True, True, True), "B": (False, True, True)}),
    ],
)
def test_flags(binding, read, flags):
    sch = schedule(
        script(
            'A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32"), C: T.Buffer((4,), "int32")',
            f"""
    for i in range(4):
        with T.block("B"):
            v = T.axis.spatial(8, {binding})
            B[v] = A[v]
        with T.block("C"):
            v = T.axis.spatial(4, i)
            C[v] = B[{read}]""",
        )
    )
    assert {name: sch.state._get_cached_flags(sch.get_sref(name)) for name in flags} == flags
