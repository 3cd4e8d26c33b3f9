import itertools
import random

import pytest
from tvmlite.tir.stmt_functor import substitute

import tvmlite
from tvmlite import arith, tir
from tvmlite.ir import Range

x, y, n = (tir.Var(name, "int32") for name in "xyn")


def ends(interval):
    return tuple(str(end) for end in (interval.min_value, interval.max_value))


def value(expr, at):
    return arith.Analyzer().simplify(substitute(tir.convert(expr), at)).value


def random_index(rng, depth=3):
    if depth == 0:
        return rng.choice([x, y, x, y, tir.const(rng.randint(-6, 6))])
    a, b, c = random_index(rng, depth - 1), random_index(rng, depth - 1), rng.choice([2, 3, 4, 6, 8])
    choices = [a + b, a - b, a * c + b, a * b, a * c, a // c, a % c, tir.min(a, b), tir.max(a, b), tir.truncmod(a, c)]
    return rng.choice([*choices, a << 1, a >> 2, a & 7, tir.Select(x < y, a, b), a * c + 1])


@pytest.mark.parametrize("seed", range(4))
def test_every_answer_holds_at_every_point(seed):
    rng, analyzer = random.Random(seed), arith.Analyzer()
    ranges = {x: Range(-3, 4), y: Range(0, 5)}
    for var, span in ranges.items():
        analyzer.bind(var, span)
    points = [{x: a, y: b} for a, b in itertools.product(range(-3, 4), range(5))]
    for expr in [random_index(rng, rng.randint(1, 3)) for _ in range(30)]:
        values = [value(expr, point) for point in points]
        bound, modular, span = analyzer.const_int_bound(expr), analyzer.modular_set(expr), analyzer.int_set(expr)
        assert bound.min_value <= min(values) and max(values) <= bound.max_value, expr
        assert all((v - modular.base) % (modular.coeff or 1 << 64) == 0 for v in values), expr
        assert span.min_value is arith.neg_inf() or span.min_value.value <= min(values), expr
        assert span.max_value is arith.pos_inf() or max(values) <= span.max_value.value, expr
        digits = arith.normalize_iter_map_to_expr(arith.normalize_to_iter_sum(expr, ranges))
        assert [value(digits, point) for point in points] == values, expr
        test = rng.choice([True, x + y < 3, expr < 2, x > 0])
        if box := arith.estimate_region_strict_bound([Range.from_min_extent(expr, 2)], ranges, test):
            covered = {v + k for v, point in zip(values, points, strict=True) if value(test, point) for k in (0, 1)}
            assert covered == set(range(value(box[0].min_value, {}), value(box[0].max_value, {}) + 1)), (expr, test)


def test_the_released_methods_remain():
    analyzer = tvmlite.arith.Analyzer()
    assert analyzer.with_ranges([(x, Range(0, 4))]).bounds_of(x * 2) == (0, 6) and not analyzer.can_prove(test=x < 4)
    assert analyzer.can_prove_equal(a=x + 1, b=1 + x) and analyzer.constant(x - x) == 0
    analyzer.bind(x, Range(0, 4))
    assert tir.IndexMap.from_func(lambda i: [i // 4], index_dtype="int32").map_indices([x], analyzer)[0].value == 0


def test_values_and_ranges_may_be_bound_in_any_order():
    analyzer = arith.Analyzer()
    analyzer.bind(x, Range(0, n))
    analyzer.bind(y, n * 2)
    assert analyzer.can_prove(x < y) and analyzer.can_prove_equal(x // n, 0)
    analyzer.bind(n, 8)
    assert analyzer.simplify(y).value == 16 and analyzer.const_int_bound(x) == arith.ConstIntBound(0, 7)


def test_binding_again_needs_an_override():
    analyzer = arith.Analyzer()
    analyzer.bind(x, Range(0, 4))
    analyzer.bind(x, Range(0, 4))
    twin = analyzer.clone()
    with pytest.raises(tvmlite.TVMError, match="already bound"):
        analyzer.bind(x, Range(10, 20))
    analyzer.update(x, arith.ConstIntBound(10, arith.ConstIntBound.POS_INF), override=True)
    assert analyzer.const_int_bound(x) == arith.ConstIntBound(10, 2**31 - 1) and twin.can_prove(x < 4)
    with pytest.raises(tvmlite.TVMError, match="depends on y"):
        analyzer.bind(y, y + 1)


def test_a_scope_forgets_its_constraint_and_keeps_its_bindings():
    analyzer = arith.Analyzer()
    with pytest.raises(KeyError), analyzer.constraint_scope(tir.all(x % 4 == 1, x != n, x > 0)):
        analyzer.bind(y, Range(0, 3))
        assert analyzer.modular_set(x * 2 + 1) == arith.ModularSet(8, 3)
        assert analyzer.can_prove(x != n) and analyzer.can_prove(x + y > 0)
        raise KeyError
    assert analyzer.modular_set(x) == arith.ModularSet(1, 0) and not analyzer.can_prove(x != n)
    assert analyzer.can_prove(y < 3)


@pytest.mark.parametrize(
    ("expr", "coeff", "base"),
    [(x * 4 + 6, 4, 2), (5, 0, 5), (tir.min(x * 4 + 1, y * 6 + 3), 2, 1), ((x * 8 + 3) % 12, 4, 3), (x << 2, 4, 0)],
)
def test_modular_sets(expr, coeff, base):
    assert arith.Analyzer().modular_set(expr) == arith.ModularSet(coeff, base)


def test_sets_with_symbolic_and_infinite_ends():
    int_set = arith.Analyzer().int_set
    assert ends(int_set(x * 2 + y, {x: arith.IntervalSet(0, 5)})) == ("y", "y + 10")
    assert ends(int_set(3 - x, {x: arith.IntervalSet(0, arith.pos_inf())})) == ("neg_inf", "3")
    assert ends(arith.IntSet.vector(tir.Ramp(x, 2, 4))) == ("x", "x + 6")


def test_linear_patterns():
    assert list(map(str, arith.detect_linear_equation(x * 4 + y * n + 7, [x, y]))) == ["4", "n", "7"]
    assert arith.detect_linear_equation(x * y, [x, y]) == arith.detect_clip_bound(x < y, [x, y]) == []
    assert list(map(str, arith.detect_clip_bound(tir.all(x < 5, y * 2 > 2), [x, y]))) == ["None", "4", "2", "None"]
    allowed = arith.deduce_bound(x, x * 2 + y < n, {}, {y: arith.IntervalSet(0, 3)})
    assert allowed.min_value is arith.neg_inf() and [value(allowed.max_value, {n: k}) for k in (9, 10)] == [2, 3]
    assert arith.deduce_bound(x, x * x < n, {}, {}).is_nothing()


def test_regions():
    gaps, ranges = [Range.from_min_extent(x * 4, 2)], {x: Range(0, 5), y: Range(0, 4)}
    assert ends(*arith.estimate_region_upper_bound(gaps, ranges, True)) == ("0", "17")
    assert arith.estimate_region_lower_bound(gaps, ranges, True) is None
    run = [Range.from_min_extent(x * 4 + y, 1)]
    assert ends(*arith.estimate_region_strict_bound(run, ranges, x * 4 + y < 18)) == ("0", "17")


def test_iterator_maps():
    ranges, fused = {x: Range(0, 6), y: Range(0, 4)}, x * 4 + y
    high, low = arith.detect_iter_map([fused // 3, fused % 3], ranges, check_level="bijective").indices
    assert [(int(s.args[0].lower_factor), int(s.args[0].extent)) for s in (high, low)] == [(3, 8), (1, 3)]
    assert high.args[0].source is low.args[0].source
    assert arith.detect_iter_map([x * 2 + 1], ranges).indices
    for indices, level in [([x, x], "surjective"), ([x * y], "nocheck"), ([x], "bijective"), ([x * 5 + y], 1)]:
        assert not arith.detect_iter_map(indices, ranges, check_level=level).indices
    assert arith.iter_map_simplify([fused // 4], ranges)[0] is x
