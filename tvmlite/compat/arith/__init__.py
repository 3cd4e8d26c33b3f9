"""TVM's `arith`. `paths` adds these names to `tvmlite.arith`, whose simplifier they are built on."""

from tvmlite.compat.arith.analyzer import Analyzer, ConstIntBound, ProofStrength
from tvmlite.compat.arith.iter_maps import (
    IterMapLevel,
    IterMark,
    IterSplitExpr,
    IterSumExpr,
    detect_iter_map,
    iter_map_simplify,
    normalize_iter_map_to_expr,
    normalize_to_iter_sum,
)
from tvmlite.compat.arith.modular import ModularSet
from tvmlite.compat.arith.patterns import deduce_bound, detect_clip_bound, detect_linear_equation
from tvmlite.compat.arith.regions import (
    estimate_region_lower_bound,
    estimate_region_strict_bound,
    estimate_region_upper_bound,
)
from tvmlite.compat.arith.sets import IntervalSet, IntSet, neg_inf, pos_inf

__all__ = [
    "Analyzer", "ConstIntBound", "IntSet", "IntervalSet", "IterMapLevel", "IterMark", "IterSplitExpr", "IterSumExpr",
    "ModularSet", "ProofStrength", "deduce_bound", "detect_clip_bound", "detect_iter_map", "detect_linear_equation",
    "estimate_region_lower_bound", "estimate_region_strict_bound", "estimate_region_upper_bound", "iter_map_simplify",
    "neg_inf", "normalize_iter_map_to_expr", "normalize_to_iter_sum", "pos_inf",
]  # fmt: skip
