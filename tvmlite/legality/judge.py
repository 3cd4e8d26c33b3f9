"""The rule: every parameter ends with the same contents, no access leaves its buffer, and asserts keep their place."""

from __future__ import annotations

from collections.abc import Set
from contextlib import suppress
from functools import partial

from tvmlite.analysis.annotations import check_annotations
from tvmlite.arith.integer_sets import BudgetError, UndecidedError, query
from tvmlite.error import InvalidIRError
from tvmlite.ir.function import PrimFunc
from tvmlite.ir.verify import verify
from tvmlite.legality.addresses import (
    UnwrittenAddressError,
    require_written_addresses,
    require_written_where_newly_an_address,
)
from tvmlite.legality.argmax import with_pairs
from tvmlite.legality.assignments import PASSES
from tvmlite.legality.bounds import OutOfBoundsError, doubtful_accesses, require_inside
from tvmlite.legality.fragments import Change, narrowed, whole
from tvmlite.legality.intrinsics import as_described
from tvmlite.legality.lemmas import is_repetition, remember
from tvmlite.legality.pairing import Comparison
from tvmlite.legality.races import race_objection, unordered_loops
from tvmlite.legality.rescaling import as_plain_sums
from tvmlite.legality.same_definitions import same_definitions
from tvmlite.legality.same_order import is_harmless_interchange, renumbering, renumbering_around_block
from tvmlite.legality.same_values import Prover
from tvmlite.legality.scopes import require_own_variables
from tvmlite.legality.signatures import in_old_layout, signature_objection, with_parameters_of
from tvmlite.legality.verdict import (
    Hint,
    Kept,
    Objection,
    Proof,
    Relayout,
    Repeated,
    Rescaled,
    Tensorized,
    UnprovedError,
    Verdict,
    require,
)
from tvmlite.legality.witnesses import find_witness

ALL_PROOFS = frozenset(Proof)


def judge(
    before: PrimFunc, after: PrimFunc, hint: Hint = None, *, proofs: Set[Proof] = ALL_PROOFS, may_alias: bool = False
) -> Verdict:
    """The proof by which `after` may replace `before`, or why it may not.

    With `may_alias`, a caller may pass one array for two parameters.
    """
    if objection := ill_formed(after):
        return objection
    try:
        require_own_variables(before)
        require_own_variables(after)
        verdict = _verdict_for_aliases(before, after) if may_alias else _verdict(before, after, hint, proofs)
    except UndecidedError as error:
        return Objection(str(error), getattr(error, "culprits", ()), is_certain=False)
    if isinstance(verdict, Proof) and not (isinstance(hint, Relayout) and hint.old in before.buffers):
        remember(before, after)
    return verdict


def ill_formed(func: PrimFunc) -> Objection | None:
    try:
        verify(func)
        check_annotations(func.body)
    except InvalidIRError as error:
        return Objection(f"afterwards {error}")
    return None


def _verdict(before: PrimFunc, after: PrimFunc, hint: Hint, proofs: Set[Proof]) -> Verdict:
    if isinstance(hint, Repeated) and Proof.SAME_AS_PROVED in proofs and is_repetition(before, after, hint):
        return Proof.SAME_AS_PROVED
    relayout = hint if isinstance(hint, Relayout) else None
    compared = as_described(after, hint) if isinstance(hint, Tensorized) else after
    if relayout and relayout.old in before.buffers:
        parameters = [relayout.new if own is relayout.old else own for own in before.buffers]
        may_renumber = Proof.SAME_ORDER in proofs and parameters == after.buffers
        if may_renumber and (kept := _renumbering(whole(before, after), relayout)):
            return race_objection(before, after, kept) or Proof.SAME_ORDER
        compared, relayout = in_old_layout(before, after, relayout), None
    if objection := signature_objection(before, compared):
        return objection
    compared = with_parameters_of(before, compared)
    plain = before, compared
    if isinstance(hint, Rescaled):
        plain = as_plain_sums(before, hint.before), as_plain_sums(compared, hint.after)
    verdict, kept = _compare(whole(*plain), relayout, proofs)
    if isinstance(verdict, Objection):
        return verdict
    if isinstance(hint, Tensorized | Rescaled):  # what was compared is not what runs
        kept = Kept()
    elif hint:
        kept = Kept(kept.loops)
    return race_objection(before, after if hint else compared, kept) or verdict


def _verdict_for_aliases(before: PrimFunc, after: PrimFunc) -> Verdict:
    """Any access may then depend on any other, so all of them must keep their order."""
    if objection := signature_objection(before, after):
        return objection
    change = narrowed(whole(before, after := with_parameters_of(before, after)))
    kept = _renumbering(change) if change else Kept({})
    if kept is None or len(unordered_loops(after.body)) > len(unordered_loops(before.body)):
        raise UnprovedError("a caller passes one array for two of its parameters")
    return race_objection(before, after, kept) or Proof.SAME_ORDER


def _compare(functions: Change, relayout: Relayout | None, proofs: Set[Proof]) -> tuple[Verdict, Kept]:
    """From the cheapest attempt to the most thorough. Only the last can show that a step is illegal."""
    if (change := narrowed(functions)) is None:
        return Proof.SAME_ORDER, Kept({})
    if relayout and (change.is_visible(relayout.old.data) or relayout.old.data not in change.reallocated):
        relayout = None
    may_renumber = Proof.SAME_ORDER in proofs
    if may_renumber and is_harmless_interchange(change):
        return Proof.SAME_ORDER, Kept()
    failures = _Failures()
    with failures:
        if may_renumber and (kept := renumbering_around_block(change)):
            return Proof.SAME_ORDER, kept
        local = Comparison.of(change)
        if may_renumber and (kept := renumbering(local, relayout)):
            return Proof.SAME_ORDER, kept
        with failures:
            if folded := with_pairs(change):
                return _proof(Comparison.of(folded), proofs), Kept()
        with failures:
            proof = _proof(local, proofs)
            return proof, Kept() if local.hides_races else Kept(None, local.changed_memory | change.reallocated)
        if local.lacks_writers and not failures.spent:
            return _proof(Comparison(change, None), proofs), Kept()
    if change.loops or change.guards or change.outside:
        with failures:  # once isl has spent its budget, a wider comparison is not put to it
            return _proof(Comparison.of(functions), proofs - {Proof.SAME_VALUES} if failures.spent else proofs), Kept()
    comparison = Comparison(functions, None).without_pairs()
    if not failures.spent:
        with failures:
            return _proof(comparison, proofs), Kept()
    return failures.objection(comparison), Kept()


class _Failures:
    """Notes why each attempt failed, and lets the next one run."""

    def __init__(self) -> None:
        self.errors: list[UndecidedError] = []
        self.spent = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        if isinstance(error, UndecidedError):
            self.errors.append(error.with_traceback(None))
            self.spent |= isinstance(error, BudgetError)
        return isinstance(error, UndecidedError)

    def objection(self, whole: Comparison) -> Objection:
        """That of the last attempt. If the budget ran out, an earlier one may still know where to seek a witness."""
        last, parameters = self.errors[-1], whole.change.function.buffers
        for error in self.errors:
            if isinstance(error, UnwrittenAddressError):
                return Objection(error.reason, error.culprits, False)
        if isinstance(last, OutOfBoundsError) and not self.spent:
            return Objection(last.reason, last.culprits)
        if isinstance(last, UnprovedError) and not self.spent:
            return Objection(last.reason, last.culprits, False, partial(find_witness, whole, last))
        leads = [e for e in self.errors if isinstance(e, UnprovedError) and e.buffer in parameters and not e.sizes]
        search = partial(find_witness, whole, leads[-1]) if leads and self.spent else None
        return Objection(str(BudgetError() if self.spent else last), (), False, search)


def _renumbering(change: Change, relayout: Relayout | None = None) -> Kept | None:
    with suppress(UndecidedError):
        return renumbering(Comparison(change, None), relayout)
    return None


def _proof(comparison: Comparison, proofs: Set[Proof]) -> Proof:
    """The second proof or the third, with the bounds. Raises UndecidedError."""
    is_defined = Proof.SAME_DEFINITIONS in proofs and same_definitions(comparison)
    require(is_defined or Proof.SAME_VALUES in proofs, "the statements do not keep their order")
    doubts = doubtful_accesses(comparison)
    if doubts or not is_defined:
        with query([*comparison.change.sizes, PASSES]) as q:
            require_inside(prover := Prover(q, comparison), doubts)
            if not is_defined:
                prover.prove()
                require_written_addresses(prover)
    require_written_where_newly_an_address(comparison)
    return Proof.SAME_DEFINITIONS if is_defined else Proof.SAME_VALUES
