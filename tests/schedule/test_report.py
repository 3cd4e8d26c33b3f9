from programs import blur, matmul, script, two_stages
from tvmlite.tir import Schedule

import tvmlite
from tvmlite import te


def rows(sch):
    return {block.name: (block.runs, block.needed, block.lanes) for block in sch.report().blocks}


def test_diff_shows_the_last_step_that_changed_something():
    sch = Schedule(two_stages())
    assert "no step" in sch.diff()
    sch.compute_inline("B")
    sch.parallel(sch.get_loops("C")[0])
    sch.get_block("C")
    diff = sch.diff()
    assert diff.startswith("--- main, before parallel") and repr(diff) == str(diff)
    assert "\n+    for i in T.parallel(12):\n" in diff
    assert '"B"' not in diff and "<span" in diff._repr_html_()


def test_recomputation_and_compaction():
    sch = Schedule(blur(8, 12))
    assert rows(sch) == {"X": (120, 120, 1), "Y": (96, 96, 1)}
    assert sch.report().temporaries[0].bytes == 480
    i, j = sch.get_loops("Y")
    sch.compute_at("X", i)
    sch.parallel(i)
    sch.vectorize(j)
    report = sch.report()
    assert rows(sch) == {"X": (288, 120, 1), "Y": (96, 96, 12)}
    assert [block.threads for block in report.blocks] == [min(8, tvmlite.runtime.num_threads())] * 2
    assert report.temporaries[0].bytes == 144 == tvmlite.build(sch.mod).scratch_bytes
    assert "2.40x" in str(report) and "float32[3, 12]" in str(report)


def test_guarded_iterations_do_not_count():
    sch = Schedule(matmul(1000, 777, 513))
    for loop, factor in zip(sch.get_loops("C"), (6, 16, 64), strict=True):
        sch.split(loop, [None, factor])
    (block,) = sch.report().blocks
    assert (block.runs, block.is_exact, block.recomputation) == (1000 * 777 * 513, True, 1)


def test_a_long_vector_loop_reports_the_targets_lanes():
    sch = Schedule(two_stages(2, 1001))
    sch.vectorize(sch.get_loops("C")[1])
    block = sch.report("llvm -mtriple=aarch64-linux-gnu").blocks[1]
    assert (block.runs, block.lanes) == (2002, 4)


def test_triangles_nested_blocks_and_conditions_on_data():
    func = script(
        'A: T.Buffer((8, 8), "float32")',
        """
    for i in range(8):
        with T.block("row"):
            vi = T.axis.spatial(8, i)
            for j in range(vi + 1):
                with T.block("lower"):
                    vj = T.axis.spatial(8, j)
                    A[vi, vj] = 1.0
            if A[vi, 7] > 0.0:
                with T.block("maybe"):
                    A[vi, 7] = 0.0""",
    )
    blocks = Schedule(func).report().blocks
    assert [(b.name, b.runs, b.needed, b.is_exact) for b in blocks] == [
        ("row", 8, 8, True),
        ("lower", 36, 36, True),
        ("maybe", 8, 8, False),
    ]


def test_symbolic_sizes_are_unknown():
    A = te.placeholder((te.var("n"),), name="A")
    B = te.compute(A.shape, lambda i: A[i] + 1, name="B")
    report = Schedule(te.create_prim_func([A, te.compute(A.shape, lambda i: B[i] * 2, name="C")])).report()
    assert (report.blocks[0].runs, report.temporaries[0].bytes) == (None, None)
    assert "float32[n]" in str(report)
