"""What an integer expression is congruent to."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from tvmlite.arith.analyzer import Analyzer
from tvmlite.ir.expr import Call, FloorDiv, FloorMod, IntImm, Max, Min, Mod, Mul, PrimExpr, Select


@dataclass(frozen=True)
class ModularSet:
    """The integers `coeff * k + base`, for every integer k."""

    coeff: int
    base: int


def congruence(expr: PrimExpr, given: Mapping[PrimExpr, ModularSet], known: Analyzer) -> ModularSet:
    """A set that holds every value of `expr`, if the expressions in `given` lie in their sets."""
    found = dict(given)

    def of_sum(expr: PrimExpr) -> ModularSet:
        form = known.exact(expr)
        found.update({atom: of_atom(atom) for atom in form.terms if atom not in found})
        terms = [(found[atom], scale) for atom, scale in form.terms.items()]
        base = form.constant + sum(term.base * scale for term, scale in terms)
        return _reduced(math.gcd(*[term.coeff * scale for term, scale in terms]), base)

    def of_atom(atom: PrimExpr) -> ModularSet:
        match atom:
            case Mul() if len(known.exact_factors(atom)) > 1:
                a, b = of_sum(atom.a), of_sum(atom.b)
                return _reduced(math.gcd(a.coeff * b.coeff, a.coeff * b.base, a.base * b.coeff), a.base * b.base)
            case Min() | Max() | Select() | Call(op="if_then_else"):
                a, b = map(of_sum, atom.operands[-2:])
                return _reduced(math.gcd(a.coeff, b.coeff, a.base - b.base), a.base)
            case FloorMod(b=IntImm(value=divisor)) | Mod(b=IntImm(value=divisor)) if divisor:
                a = of_sum(atom.a)
                is_one_value = isinstance(atom, FloorMod) and a.coeff % divisor == 0
                return ModularSet(0, a.base % divisor) if is_one_value else _reduced(math.gcd(a.coeff, divisor), a.base)
            case FloorDiv(b=IntImm(value=divisor)) if divisor > 0 and (a := of_sum(atom.a)).coeff % divisor == 0:
                return _reduced(a.coeff // divisor, a.base // divisor)
        return ModularSet(1, 0)

    return of_sum(expr)


def _reduced(coeff: int, base: int) -> ModularSet:
    return ModularSet(coeff, base % coeff if coeff else base)
