"""Sums of the form c0 + c1 * atom1 + c2 * atom2 + ..., over the true integers."""

from __future__ import annotations

from collections.abc import Callable, Set

from tvmlite.ir.expr import PrimExpr, Var


class Linear:
    """An atom is any expression that is not itself a sum: a variable, `x // 4`, `i * n`, a load."""

    __slots__ = ("constant", "terms")

    def __init__(self, terms: dict[PrimExpr, int] | None = None, constant: int = 0) -> None:
        self.terms = terms or {}
        self.constant = constant

    @staticmethod
    def of(atom: PrimExpr) -> Linear:
        return Linear({atom: 1})

    def plus(self, other: Linear, scale: int) -> Linear:
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            if total := terms.get(atom, 0) + coefficient * scale:
                terms[atom] = total
            else:
                terms.pop(atom, None)
        return Linear(terms, self.constant + other.constant * scale)

    def __add__(self, other: Linear | int) -> Linear:
        return Linear(self.terms, self.constant + other) if isinstance(other, int) else self.plus(other, 1)

    def __sub__(self, other: Linear | int) -> Linear:
        return Linear(self.terms, self.constant - other) if isinstance(other, int) else self.plus(other, -1)

    def __mul__(self, scale: int) -> Linear:
        return Linear().plus(self, scale)

    def __neg__(self) -> Linear:
        return self * -1

    def __floordiv__(self, divisor: int) -> Linear:
        """Divide a sum whose coefficients are all multiples of `divisor`."""
        return Linear({atom: c // divisor for atom, c in self.terms.items()}, self.constant // divisor)

    def without(self, atom: PrimExpr) -> Linear:
        return Linear({other: c for other, c in self.terms.items() if other is not atom}, self.constant)

    def partition(self, chosen: Callable[[PrimExpr, int], bool]) -> tuple[Linear, Linear]:
        """The chosen terms, and the others with the constant."""
        parts = Linear(), Linear(constant=self.constant)
        for atom, coefficient in self.terms.items():
            parts[not chosen(atom, coefficient)].terms[atom] = coefficient
        return parts

    def varying(self, variables: Set[Var]) -> tuple[Linear, Linear]:
        """The terms that use these variables, and the rest."""
        parts = Linear(), Linear(None, self.constant)
        for atom, coefficient in self.terms.items():
            parts[variables.isdisjoint(atom.vars)].terms[atom] = coefficient
        return parts

    def multiples(self, divisor: int) -> tuple[Linear, Linear]:
        """`quotient` and `rest` such that this sum is `quotient * divisor + rest`."""
        whole, rest = self.partition(lambda _, coefficient: coefficient % divisor == 0)
        carry, rest.constant = divmod(self.constant, divisor)
        return whole // divisor + carry, rest

    @property
    def sole_atom(self) -> PrimExpr | None:
        """The atom, if this sum is just that atom plus a constant."""
        return next(iter(self.terms)) if len(self.terms) == 1 and 1 in self.terms.values() else None
