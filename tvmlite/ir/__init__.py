"""The intermediate representation: frozen nodes, and what works on any tree of them."""

from tvmlite.ir import buffer as buffer
from tvmlite.ir import expr as expr  # before `ops`, which it completes
from tvmlite.ir import module as module
from tvmlite.ir.dtypes import DataType
from tvmlite.ir.equality import assert_structural_equal, structural_equal
from tvmlite.ir.expr import PrimExpr
from tvmlite.ir.facade import facade as _facade
from tvmlite.ir.function import GlobalVar, IRModule
from tvmlite.ir.hashing import structural_hash

Range = _facade(  # TVM's constructor takes the end, not the extent
    buffer.Range, lambda begin, end=None: buffer.Range.between(*((0, begin) if end is None else (begin, end)))
)

__all__ = [
    "DataType",
    "GlobalVar",
    "IRModule",
    "PrimExpr",
    "Range",
    "assert_structural_equal",
    "structural_equal",
    "structural_hash",
]
