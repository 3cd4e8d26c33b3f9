"""How to draw tensorize: with an intrinsic that is written for the innermost loop of a block."""

from __future__ import annotations

import zlib
from collections.abc import Mapping

from tvmlite.ir import ops
from tvmlite.ir.buffer import decl_buffer
from tvmlite.ir.expr import BufferLoad, PrimExpr, Var
from tvmlite.ir.stmt import Block, BufferStore
from tvmlite.ir.traversal import Replacer, loads_in
from tvmlite.schedule.sref import StmtSRef
from tvmlite.testing.strategies.scene import NothingToChooseError, Scene, rule


def _is_one_store_in_a_fixed_loop(sref: StmtSRef[Block]) -> bool:
    return isinstance(sref.stmt.body, BufferStore) and bool(sref.loops) and not sref.loops[-1].extent.vars


@rule(2)
def tensorize(scene: Scene) -> str:
    sref = scene.choose(filter(_is_one_store_in_a_fixed_loop, scene.blocks))
    loop, store, position = sref.loops[-1], sref.stmt.body, Var("v")
    assert isinstance(store, BufferStore)
    moving = {axis for axis, value in sref.realize.bindings.items() if loop.loop_var in value.vars}
    operands: dict[PrimExpr, BufferLoad] = {}
    for n, load in enumerate(loads_in(store.target, store.value)):
        runs = [not moving.isdisjoint(index.vars) for index in load.indices]
        buffer = decl_buffer([loop.extent if along else 1 for along in runs], load.dtype, f"X{n}")
        operands[load] = BufferLoad(buffer, tuple(position if along else ops.const(0) for along in runs))
    target, value = Replacer(operands).exprs([store.target, store.value])
    if not value.vars <= {position}:
        raise NothingToChooseError
    text = _intrinsic(operands, f"for v in range({loop.extent}): {target} = {value}")
    name = f"drawn_{zlib.crc32(text.encode()):x}"
    return "\n".join(
        [
            "import tvmlite",
            f"both = tvmlite.script.from_source({text!r})",
            f"tvmlite.tir.TensorIntrin.register({name!r}, both, both, override=True)",
            scene.call("tensorize", loop, name),
        ]
    )


def _intrinsic(operands: Mapping[PrimExpr, BufferLoad], body: str) -> str:
    """It serves as description and as implementation, and takes any strides."""
    buffers, lines = [load.buffer for load in operands.values()], []
    for buffer in buffers:
        strides = [f"{buffer.name}_stride{n}" for n in range(len(buffer.shape))]
        layout = f"{buffer.shape}, {buffer.dtype!r}, strides=[{', '.join(strides)}], offset_factor=1"
        lines += [f"{stride} = T.int32()" for stride in strides]
        lines.append(f"{buffer.name} = T.match_buffer({buffer.name.lower()}, {layout})")
    parameters = ", ".join(f"{buffer.name.lower()}: T.handle" for buffer in buffers)
    return "\n    ".join([f"@T.prim_func\ndef main({parameters}):", *lines, body])
