"""TVM's `Analyzer`, which learns in place. It holds one of ours, which never changes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, ClassVar

from tvmlite.arith import analyzer
from tvmlite.compat.arith.modular import ModularSet, congruence
from tvmlite.compat.arith.sets import IntervalSet, neg_inf, pos_inf, relaxed
from tvmlite.error import InvalidIRError
from tvmlite.ir import dtypes, ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.equality import structural_equal
from tvmlite.ir.expr import EQ, Call, FloorMod, IntImm, Operand, PrimExpr, Var
from tvmlite.ir.node import room_to_recurse
from tvmlite.ir.traversal import Replacer


class ProofStrength(IntEnum):
    DEFAULT = 0
    SYMBOLIC_BOUND = 1


@dataclass(frozen=True)
class ConstIntBound:
    """The least and the greatest value, both included."""

    min_value: int
    max_value: int

    POS_INF: ClassVar[int] = (1 << 63) - 1
    NEG_INF: ClassVar[int] = -POS_INF


Info = PrimExpr | Range | ConstIntBound | IntervalSet | ModularSet


class _AsArithmetic(Replacer):
    """Also puts shifts and masks by constants as the products, quotients and remainders that the simplifier knows."""

    def compound(self, expr: PrimExpr) -> PrimExpr:
        match new := super().compound(expr):
            case Call(op="shift_left" | "shift_right", args=[value, IntImm(value=n)]) if _is_index_bit(n, value):
                return value * (1 << n) if new.op == "shift_left" else value // (1 << n)
            case Call(op="bitwise_and", args=[value, IntImm(value=mask)]) if _is_index_bit(mask.bit_length(), value):
                return value % (mask + 1) if mask >= 0 and (mask + 1).bit_count() == 1 else new
        return new


def _is_index_bit(position: int, value: PrimExpr) -> bool:
    return value.dtype in analyzer.INDEX_TYPES and 0 <= position < dtypes.bits(value.dtype) - 1


@dataclass(frozen=True)
class _State:
    known: analyzer.Analyzer = field(default_factory=analyzer.Analyzer)
    given: Mapping[tuple[Var, bool], Info] = field(default_factory=dict)  # by variable, and whether it is a congruence
    values: Mapping[PrimExpr, PrimExpr] = field(default_factory=dict)  # of variables, and of the conditions assumed
    congruences: Mapping[PrimExpr, ModularSet] = field(default_factory=dict)

    def resolved(self, expr: Operand) -> PrimExpr:
        return _AsArithmetic(self.values).expr(ops.convert(expr))

    def assuming(self, condition: Operand) -> _State:
        clauses = [clause for clause in ops.conjuncts(ops.condition(condition)) if clause.is_pure and clause.vars]
        values, congruences = dict(self.values), dict(self.congruences)
        for clause in clauses:
            values.update({clause: ops.const(True), analyzer.negated(clause): ops.const(False)})
            match clause:
                case EQ(a=FloorMod(a=dividend, b=IntImm(value=coeff)), b=IntImm(value=base)) if coeff > 0:
                    congruences[dividend] = ModularSet(coeff, base)
        return _State(self.known.assuming(*map(self.resolved, clauses)), self.given, values, congruences)

    def without(self, var: Var) -> _State:
        """With nothing known that names the variable. The values of other variables stand."""
        return _State(
            self.known.with_values({var: var.fresh()}),
            {key: info for key, info in self.given.items() if key[0] is not var},
            {expr: value for expr, value in self.values.items() if var not in expr.vars},
            {expr: value for expr, value in self.congruences.items() if var not in expr.vars},
        )

    def learning(self, var: Var, info: Info) -> _State:
        state = replace(self, given={**self.given, (var, isinstance(info, ModularSet)): info})
        if isinstance(info, ModularSet):
            return state.assuming((var % info.coeff).equal(info.base % info.coeff) if info.coeff else var == info.base)
        if isinstance(info, PrimExpr):
            if var in (value := ops.cast(self.resolved(info), var.dtype)).vars:
                raise InvalidIRError(f"{var} cannot be bound to `{info}`, which depends on {var}")
            values = {expr: Replacer({var: value}).expr(old) for expr, old in self.values.items()}
            return replace(state, known=self.known.assuming(var.equal(value)), values={**values, var: value})
        ends = _as_interval(info, var.dtype)
        tests = [ends.min_value <= var] if ends.min_value is not neg_inf() else []
        tests += [var <= ends.max_value] if ends.max_value is not pos_inf() else []
        tests += [info.extent > 0] if isinstance(info, Range) else []
        return replace(state, known=self.known.assuming(*map(self.resolved, tests)))


def _as_interval(info: Range | ConstIntBound | IntervalSet, dtype: str) -> IntervalSet:
    if isinstance(info, ConstIntBound):
        least, most = dtypes.integer_range(dtype)
        return IntervalSet(
            neg_inf() if info.min_value <= max(least, info.NEG_INF) else info.min_value,
            pos_inf() if info.max_value >= most else info.max_value,
        )
    return IntervalSet(info.min, info.stop - 1) if isinstance(info, Range) else info


class Analyzer:
    """Simplifies, bounds and proves, from what it has been told about variables."""

    def __init__(self) -> None:
        self._state = _State()

    def __getattr__(self, name: str) -> Any:
        """The methods of the analyzer inside, such as `with_ranges` and `assuming`, which return new ones."""
        if name.startswith("_"):
            raise AttributeError(f"an Analyzer has no attribute {name!r}")
        return getattr(self._state.known, name)

    def clone(self) -> Analyzer:
        return copy(self)

    # Learning

    def bind(self, var: Var, expr: Operand | Range, allow_override: bool = False) -> None:
        """From now on, `var` has this value or lies in this range."""
        self.update(var, expr, allow_override)

    @room_to_recurse()
    def update(self, var: Var, info: Info | Operand, override: bool = False) -> None:
        """From now on, `var` lies in this set. With `override`, what was known of it is forgotten first."""
        if not isinstance(var := ops.convert(var), Var):  # type: ignore[assignment]
            raise InvalidIRError(f"only a variable can be bound, not `{var}`")
        new = info if isinstance(info, Info) else ops.cast(info, var.dtype)
        old = self._state.given.get((var, isinstance(new, ModularSet)))
        if old is not None and not override and not structural_equal(old, new):
            raise InvalidIRError(f"{var} is already bound to {old}; allow an override to bind it to {new}")
        self._state = (self._state if old is None else self._state.without(var)).learning(var, new)

    @contextmanager
    def constraint_scope(self, constraint: Operand) -> Iterator[None]:
        """Inside the `with` block, `constraint` is taken to hold. What is bound there stays bound afterwards."""
        outside, self._state = self._state, self._state.assuming(constraint)
        try:
            yield
        finally:
            inside, self._state = self._state, outside
            for key, info in inside.given.items():
                if outside.given.get(key) is not info:
                    self.update(key[0], info, override=True)

    # Asking

    @room_to_recurse()
    def simplify(self, expr: Operand, steps: int = 2) -> PrimExpr:
        """An expression with the same value. One pass reaches the simplest form, so `steps` has no effect."""
        return self._state.resolved(self._state.known.simplify(self._state.resolved(expr)))

    rewrite_simplify = canonical_simplify = simplify

    def can_prove(self, expr: Any = None, strength: int = ProofStrength.DEFAULT, *, test: Any = None) -> bool:
        """Whether the condition, by either name, certainly holds. Symbolic bounds are used at any `strength`."""
        return ops.as_int(self.simplify(ops.condition(test if expr is None else expr))) == 1

    def can_prove_equal(self, lhs: Any = None, rhs: Any = None, *, a: Any = None, b: Any = None) -> bool:
        """Whether two expressions, by TVM's names or by ours, certainly have the same value."""
        lhs, rhs = self.simplify(a if lhs is None else lhs), self.simplify(b if rhs is None else rhs)
        return lhs is rhs or self.can_prove(ops.equal(lhs, rhs))

    @room_to_recurse()
    def const_int_bound(self, expr: Operand) -> ConstIntBound:
        value = self._integer(expr)
        (low, high), (least, most) = self._state.known.bounds_of(value), dtypes.integer_range(value.dtype)
        return ConstIntBound(int(max(low, least, ConstIntBound.NEG_INF)), int(min(high, most, ConstIntBound.POS_INF)))

    @room_to_recurse()
    def modular_set(self, expr: Operand) -> ModularSet:
        return congruence(self._integer(expr), self._state.congruences, self._state.known)

    @room_to_recurse()
    def int_set(self, expr: Operand, dom_map: Mapping[Var, IntervalSet] | None = None) -> IntervalSet:
        """The values of `expr` as the variables in `dom_map` vary; by default, all that are bound to a range."""
        if dom_map is None:
            given = [(var, info) for (var, _), info in self._state.given.items()]
            dom_map = {v: _as_interval(i, v.dtype) for v, i in given if not isinstance(i, PrimExpr | ModularSet)}
        value = ops.integer(self._state.resolved(expr), "an expression to bound")
        return relaxed(value, dom_map, self._state.known)

    def _integer(self, expr: Operand) -> PrimExpr:
        return ops.integer(self.simplify(expr), "an expression to bound")


def core_of(given: Analyzer | analyzer.Analyzer | None) -> analyzer.Analyzer:
    """Our own analyzer, for an optional argument that may be either kind."""
    return given._state.known if isinstance(given, Analyzer) else given or analyzer.Analyzer()
