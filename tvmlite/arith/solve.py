"""Reading loop variables back out of the indices that they make."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Set

from tvmlite.arith.analyzer import Analyzer, factors
from tvmlite.arith.knowledge import fits
from tvmlite.arith.linear import Linear
from tvmlite.ir import ops
from tvmlite.ir.buffer import Range
from tvmlite.ir.expr import FloorDiv, FloorMod, PrimExpr, Var


def solve(
    equations: Iterable[tuple[PrimExpr, PrimExpr]], unknowns: Mapping[Var, Range], known: Analyzer
) -> dict[Var, PrimExpr]:
    """Solve `index == value` for those unknowns that the values determine. `known` includes their ranges.

    This undoes splits and fusions: `4 * i + j == v` with j < 4 gives i = v // 4 and j = v % 4. The solution
    is the only one there can be; whether it lies in range, and satisfies the equations, is the caller's to ask.
    """
    return _solved([(known.exact(index), value) for index, value in equations if index.is_pure], unknowns, known)


def _solved(
    pending: list[tuple[Linear, PrimExpr]], unknowns: Mapping[Var, Range], known: Analyzer
) -> dict[Var, PrimExpr]:
    solver = _Solver(unknowns, known)
    while True:
        before = len(solver.values)
        pending = [left for form, value in pending for left in solver.reduce(form, value)] + solver.reassembled()
        if len(solver.values) == before and not solver.made_equations:
            return {var: ops.cast(solver.values[var], var.dtype) for var in unknowns if var in solver.values}
        solver.made_equations = False


def determined(indices: Iterable[PrimExpr], unknowns: Mapping[Var, Range], known: Analyzer) -> Set[Var]:
    """The unknowns that must be equal at any two points where all the indices are equal."""
    pure = tuple([index for index in indices if index.is_pure])
    if (key := (determined, pure, *unknowns)) not in known.answers:
        moving = [known.exact(index).varying(unknowns.keys())[0] for index in pure]
        if all(_is_mixed_radix(form, known) for form in moving):
            found: Set[Var] = {v for v in unknowns if not known.varies(v) or any(v in form.terms for form in moving)}
        else:  # any values will do
            equations = [(form, ops.const(0, index.dtype)) for form, index in zip(moving, pure, strict=True)]
            found = _solved(equations, unknowns, known).keys()
        known.answers[key] = found
    return known.answers[key]  # type: ignore[no-any-return]


def _is_mixed_radix(form: Linear, known: Analyzer) -> bool:
    """Whether each term is a variable whose step is longer than all the smaller terms reach together."""
    reach: float = 0
    for atom, scale in sorted(form.terms.items(), key=lambda term: abs(term[1])):
        if not isinstance(atom, Var) or abs(scale) <= reach:
            return False
        low, high = known.bounds_of_atom(atom)
        reach += abs(scale) * (high - low)
    return True


def join_digits(equations: Iterable[tuple[PrimExpr, PrimExpr]]) -> list[tuple[PrimExpr, PrimExpr]]:
    """The same equations, with `x // 4 == a` and `x % 4 == b` put as `x == b + a * 4`."""
    pending = list(equations)
    for quotient, high in pending:
        for remainder, low in pending if isinstance(quotient, FloorDiv) else ():
            if isinstance(remainder, FloorMod) and remainder.operands == quotient.operands:
                rest = [pair for pair in pending if pair[0] is not quotient and pair[0] is not remainder]
                return join_digits([*rest, (remainder.a, low + high * remainder.b)])
    return pending


def _quotient(value: PrimExpr, step: int) -> PrimExpr:
    if isinstance(value, FloorDiv) and (by := ops.as_int(value.b) or 0) > 0 and fits((0, by * step), value.dtype):
        return value.a // (by * step)
    return value // step


class _Solver:
    def __init__(self, unknowns: Mapping[Var, Range], known: Analyzer) -> None:
        self.unknowns, self.known = unknowns, known
        self.values: dict[PrimExpr, PrimExpr] = {}
        for var, span in unknowns.items():
            low, high = known.bounds_of(var)
            if low == high:
                self.values[var] = ops.const(int(low), span.min.dtype)
        self.joined: set[PrimExpr] = set()
        self.made_equations = False

    def value_of(self, expr: PrimExpr) -> PrimExpr | None:
        if expr.vars.isdisjoint(self.unknowns):
            return expr
        if expr in self.values or isinstance(expr, Var):
            return self.values.get(expr)
        operands = [self.value_of(operand) for operand in expr.operands]
        found = [operand for operand in operands if operand is not None]
        return expr.with_operands(found) if len(found) == len(operands) else None

    def reduce(self, form: Linear, value: PrimExpr) -> list[tuple[Linear, PrimExpr]]:
        """Learn what one equation tells, and return what is left of it."""
        value, unsolved = value - form.constant, Linear()
        for atom, scale in form.terms.items():
            if (found := self.value_of(atom)) is None:
                unsolved.terms[atom] = scale
            else:
                value -= ops.cast(found, value.dtype) * scale
        if len(unsolved.terms) == 1:
            ((atom, scale),) = unsolved.terms.items()
            self.values[atom] = ops.cast((value if scale > 0 else 0 - value) // abs(scale), atom.dtype)
            return []
        for step in sorted({abs(scale) for scale in unsolved.terms.values()} - {1}):
            coarse, fine = unsolved.multiples(step)
            low, high = self.known.bounds(fine)
            if fine.terms and math.isfinite(low) and high - low < step:
                shifted = value - int(low)
                return self.reduce(coarse, _quotient(shifted, step)) + self.reduce(fine - int(low), shifted % step)
        return self._reduce_by_symbol(unsolved, value) if unsolved.terms else []

    def _reduce_by_symbol(self, form: Linear, value: PrimExpr) -> list[tuple[Linear, PrimExpr]]:
        """The same for `n * i + j` with j < n."""
        for step in self._symbolic_steps(form, value.dtype):
            whole = self.known.build(form, value.dtype)
            coarse, fine = self.known.exact(whole // step), self.known.exact(whole % step)
            if fine.terms.keys() < form.terms.keys() and coarse.terms:
                return self.reduce(coarse, value // step) + self.reduce(fine, value % step)
        return [(form, value)]

    def _symbolic_steps(self, form: Linear, dtype: str) -> list[PrimExpr]:
        """The fixed factors of the terms; then, for each varying factor, all that multiplies it."""
        steps: dict[frozenset[PrimExpr], Linear] = {}
        fixed_factors = []
        for atom, scale in form.terms.items():
            fixed = [factor for factor in factors(atom) if factor.vars.isdisjoint(self.unknowns)]
            varying = frozenset(factors(atom)) - frozenset(fixed)
            steps[varying] = steps.get(varying, Linear()).plus(self.known.monomial(fixed, dtype), scale)
            fixed_factors += fixed
        return fixed_factors + [self.known.build(step, dtype) for step in steps.values() if step.terms]

    def reassembled(self) -> list[tuple[Linear, PrimExpr]]:
        """An equation for each x whose quotient and remainder are both known."""
        equations = []
        for atom, value in list(self.values.items()):
            if (
                not isinstance(atom, FloorDiv | FloorMod)
                or atom in self.joined
                or not atom.b.vars.isdisjoint(self.unknowns)
            ):
                continue
            other = self.value_of(
                self.known.simplify((FloorMod if isinstance(atom, FloorDiv) else FloorDiv)(atom.a, atom.b))
            )
            if other is not None and self.known.can_prove(atom.b > 0):
                quotient, remainder = (value, other) if isinstance(atom, FloorDiv) else (other, value)
                equations.append((self.known.exact(atom.a), quotient * atom.b + remainder))
                self.joined.add(atom)
                self.made_equations = True
        return equations
