"""Intrinsics declared with te, in their three forms."""

import numpy as np
import pytest
from programs import check
from te.running import numbers

import tvmlite
from tvmlite import te, tir

# out[i] += sum(row[j] * matrix[i * stride + j]); and out[i] = 0
GEMV = """
define i32 @gemv_update(ptr %out, ptr %row, ptr %matrix, i32 %m, i32 %l, i32 %stride) {
entry:
  %count = mul i32 %m, %l
  br label %loop
loop:
  %n = phi i32 [0, %entry], [%next, %loop]
  %i = udiv i32 %n, %l
  %j = urem i32 %n, %l
  %start = mul i32 %i, %stride
  %at = add i32 %start, %j
  %pa = getelementptr float, ptr %row, i32 %j
  %pb = getelementptr float, ptr %matrix, i32 %at
  %pc = getelementptr float, ptr %out, i32 %i
  %a = load float, ptr %pa
  %b = load float, ptr %pb
  %c = load float, ptr %pc
  %product = fmul float %a, %b
  %sum = fadd float %c, %product
  store float %sum, ptr %pc
  %next = add i32 %n, 1
  %more = icmp slt i32 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret i32 0
}
declare void @llvm.memset.p0.i32(ptr, i8, i32, i1)
define i32 @gemv_reset(ptr %out, i32 %m) {
  %bytes = mul i32 %m, 4
  call void @llvm.memset.p0.i32(ptr %out, i8 0, i32 %bytes, i1 false)
  ret i32 0
}
"""


def gemv(m, l, forms):
    a, b, k = te.placeholder((l,), name="a"), te.placeholder((m, l), name="b"), te.reduce_axis((0, l), name="k")
    c = te.compute((m,), lambda i: te.sum(a[k] * b[i, k], axis=k), name="c")
    binds = {
        a: tir.decl_buffer(a.shape, a.dtype, name="A", offset_factor=1, strides=[1]),
        b: tir.decl_buffer(b.shape, b.dtype, name="B", offset_factor=1, strides=[te.var("s1"), 1]),
        c: tir.decl_buffer(c.shape, c.dtype, name="C", strides=[1]),
    }

    def statements(ins, outs):
        (aa, bb), (cc,) = ins, outs
        pointers = cc.access_ptr("rw"), aa.access_ptr("r"), bb.access_ptr("r")
        reset = tir.call_extern("int32", "gemv_reset", cc.access_ptr("w"), m)
        update = tir.call_extern("int32", "gemv_update", *pointers, m, l, bb.strides[0])
        ib = tir.ir_builder.create()
        ib.emit(reset)
        ib.emit(update)
        made = {"b": ib.get(), "r": reset, "u": update, "-": None}
        return [made[form] for form in forms]

    return te.decl_tensor_intrin(c.op, statements, binds=binds)


def matmul(intrinsic, columns=32, depth=24, part=None):
    A, B = te.placeholder((5, depth), name="A"), te.placeholder((columns, depth), name="B")
    k = te.reduce_axis((0, depth), name="k")
    C = te.compute((5, columns), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="C")
    s = te.create_schedule(C.op)
    x, y = C.op.axis
    yo, yi = s[C].split(y, factor=16)
    if part:
        ko, ki = s[C].split(k, factor=part)
        s[C].reorder(x, yo, ko, yi, ki)
    s[C].tensorize(yi, intrinsic)
    s[C].pragma(x, "import_llvm", GEMV)
    s[C].parallel(x)
    return s, [A, B, C]


@pytest.mark.parametrize(
    ("forms", "columns", "part"),
    [
        ("b", 32, None),
        ("b", 40, None),  # the last tile is cut short, and keeps its loops
        ("bru", 32, None),
        ("-ru", 32, None),
        ("bru", 32, 8),
        ("bru", 40, 7),
        ("b-u", 32, 8),
    ],
)
def test_gemv(forms, columns, part):
    s, args = matmul(gemv(16, part or 24, forms), columns, part=part)
    text = s.to_tir(args).mod.script()
    assert (text.count('"gemv_reset"'), text.count('"gemv_update"')) == (forms != "b-u", 1)
    a, b, c = numbers(5, 24), numbers(columns, 24), np.full((5, columns), 77, "float32")
    tvmlite.build(s, args, target="llvm")(a, b, c)
    np.testing.assert_array_equal(c, a @ b.T)


def test_an_intrinsic_takes_its_symbolic_sizes_from_the_nest():
    s, args = matmul(gemv(te.var("m"), te.var("l"), "bru"), part=8)
    a, b, c = numbers(5, 24), numbers(32, 24), np.full((5, 32), 77, "float32")
    tvmlite.build(s, args, target="llvm")(a, b, c)
    np.testing.assert_array_equal(c, a @ b.T)


@pytest.mark.parametrize(
    ("intrinsic", "part", "cause"),
    [(gemv(32, 24, "b"), None, "the nest covers 1 x 16"), (gemv(16, 8, "b"), 8, "the reduction goes on outside")],
)
def test_a_nest_that_the_intrinsic_does_not_fit_is_refused(intrinsic, part, cause):
    s, args = matmul(intrinsic, part=part)
    with pytest.raises(tir.ScheduleError, match=rf"s\[C\].tensorize\(j.inner, tensor_intrin\).*{cause}"):
        s.to_tir(args)


def elementwise(shape, formula):
    a = te.placeholder(shape, name="a")

    def loops(ins, outs):
        ib = tvmlite.ir_builder.create()
        with ib.for_range(0, int(np.prod(shape))) as n:
            ib.buffer_ptr(outs[0])[n] = formula(ib.buffer_ptr(ins[0])[n])
        return ib.get()

    return tvmlite.decl_tensor_intrin(te.compute(shape, lambda *i: formula(a[i])).op, loops)


def test_an_attached_stage_is_tensorized_over_its_region():
    A = te.placeholder((6, 8), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] * 2.0, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, j] + 1.0, name="C")
    s = te.create_schedule(C.op)
    s[B].tensorize(B.op.axis[0], elementwise((2, 4), lambda x: x * 2.0))
    s[B].compute_at(s[C], s[C].tile(*C.op.axis, 2, 4)[1])
    sch = s.to_tir([A, C])
    assert "T.match_buffer(B[" in sch.mod.script()
    check(te.create_prim_func([A, C]), sch)

    s[C].tensorize(s[C].leaf_iter_vars[2], elementwise((2, 4), lambda x: x - 1.0))
    with pytest.raises(tir.ScheduleError, match=r"s\[C\].tensorize.*the intrinsic computes"):
        s.to_tir([A, C])


def test_a_dot_product_has_a_reset_with_no_loops():
    a, k = te.placeholder((4,), name="a"), te.reduce_axis((0, 4), "k")

    def forms(ins, outs):
        total = outs[0].vload([]) + sum(ins[0][n] for n in range(4))
        return None, outs[0].vstore([], 0.0), outs[0].vstore([], total)

    intrinsic = te.decl_tensor_intrin(te.compute((), lambda: te.sum(a[k], axis=k)).op, forms)
    A, r = te.placeholder((3, 12), name="A"), te.reduce_axis((0, 12), "r")
    B = te.compute((3,), lambda i: te.sum(A[i, r], axis=r), name="B")
    s = te.create_schedule(B.op)
    s[B].tensorize(s[B].split(r, factor=4)[1], intrinsic)
    check(te.create_prim_func([A, B]), s.to_tir([A, B]))
