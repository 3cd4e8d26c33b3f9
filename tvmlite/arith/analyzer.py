"""The simplifier: what can be said of an integer expression, given loop ranges and conditions that hold.

Integers wrap, and sums and products may be rearranged all the same. Rules about division and order
apply only to an operand whose bounds fit its type. Where a bound rests on a symbolic size, the operand
is taken not to overflow, unless it looks like a hash. A plain scalar parameter is no size: see `with_plain`.
"""

from __future__ import annotations

from tvmlite.arith.digits import Digits
from tvmlite.arith.knowledge import INDEX_TYPES, Bounds, factors, is_index_comparison, negated
from tvmlite.arith.linear import Linear
from tvmlite.ir import ops
from tvmlite.ir.expr import (
    NE,
    And,
    Call,
    FloorDiv,
    FloorMod,
    IntImm,
    Not,
    Operand,
    Or,
    PrimExpr,
    Select,
)
from tvmlite.ir.traversal import rebuilt

__all__ = ["INDEX_TYPES", "Analyzer", "Bounds", "factors", "is_index_comparison", "negated"]


class Analyzer(Digits):
    """Simplifies and proves at one point of a program. Adding knowledge gives a new analyzer."""

    def can_prove(self, test: PrimExpr) -> bool:
        if is_index_comparison(test):
            return self._decide(test) is True
        return ops.as_int(self.simplify(test)) == 1

    def can_prove_equal(self, a: Operand, b: Operand) -> bool:
        return a is b or self.can_prove(ops.equal(a, b))

    def constant(self, expr: PrimExpr) -> int | None:
        return ops.as_int(self.simplify(expr))

    def simplify(self, expr: PrimExpr) -> PrimExpr:
        """An expression with the same value wherever this analyzer's knowledge holds."""
        if type(expr) is IntImm:
            return expr
        if (simpler := self._simplified.get(expr)) is None:
            if expr.dtype in INDEX_TYPES:
                simpler = self.build(self._form(expr), expr.dtype)
            elif is_index_comparison(expr) and (holds := self._decide(expr)) is not None:
                simpler = ops.const(holds)
            else:
                simpler = self._simplify_operands(expr)
            self._simplified[expr] = simpler
        return simpler

    def _decide(self, test: PrimExpr) -> bool | None:
        sides = self.inequalities(negated(test) if isinstance(test, NE) else test, self.wrapped)
        if all(self.is_nonnegative(side) for side in sides):
            return not isinstance(test, NE)
        if any(self.is_nonnegative(-side - 1) for side in sides):
            return isinstance(test, NE)
        return None

    def is_nonnegative(self, form: Linear) -> bool:
        return super().is_nonnegative(form) or (bool(self._facts) and self._bounds_digit(form))

    def _bounds_digit(self, form: Linear) -> bool:
        """Whether `limit - x % n` or `limit - x // n` is never negative, for a symbolic n."""
        for atom, scale in form.terms.items():
            if scale == -1 and isinstance(atom, FloorDiv | FloorMod) and atom.b.vars and atom.dtype in INDEX_TYPES:
                above, size = form.without(atom) + 1, self.wrapped(atom.b)
                if not self.is_nonnegative(size - 1):
                    return False
                if isinstance(atom, FloorMod):
                    return self.is_nonnegative(above - size)
                return self._is_exact_product(above, size, atom.dtype) and self.is_nonnegative(
                    self._product(above, size, atom.dtype) - 1 - self.wrapped(atom.a)
                )
        return False

    def _simplify_operands(self, expr: PrimExpr) -> PrimExpr:
        match expr:
            case And() | Or():
                first = self.simplify(expr.a)
                rest = self.assuming(first if isinstance(expr, And) else negated(first))
                return ops.binary(type(expr), first, rest.simplify(expr.b))
            case Not():
                return negated(self.simplify(expr.a))
            case Call(op="likely"):
                return self.simplify(expr.args[0])
            case Select() | Call(op="if_then_else") if isinstance(test := self.simplify(expr.operands[0]), IntImm):
                return self.simplify(expr.operands[1 if test.value else 2])
        return rebuilt(expr, [self.simplify(operand) for operand in expr.operands])
