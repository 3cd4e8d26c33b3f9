"""How to draw the rarer kinds of cache."""

from __future__ import annotations

from tvmlite.ir.buffer import BufferRegion
from tvmlite.ir.stmt import Block
from tvmlite.schedule.sref import StmtSRef
from tvmlite.testing.strategies.scene import Scene, rule

_SCOPES = ("global", "local", "shared")


def _access(scene: Scene, side: str) -> tuple[StmtSRef[Block], int, BufferRegion]:
    return scene.choose(
        (sref, n, region)
        for sref in scene.blocks
        for n, region in enumerate(sref.stmt.reads if side == "read" else sref.stmt.writes)
    )


@rule(2)
def reindex(scene: Scene) -> str:
    block, n, _ = _access(scene, side := scene.choose(["read", "write"]))
    return scene.call("reindex", block, (side, n))


def _reindex_cache(scene: Scene, side: str) -> str:
    block, n, region = _access(scene, side)
    axes, drops_an_axis = block.stmt.iter_vars, scene.rarely()
    used = [f"x{k}" for k, axis in enumerate(axes) if any(axis.var in part.min.vars for part in region.region)]
    used = used[drops_an_axis:] or ["0"]
    indices = scene.choose([used, used[::-1], [f"{used[-1]} // 2", *used[:-1], f"{used[-1]} % 2"]])
    mapping = f"lambda {', '.join(f'x{k}' for k in range(len(axes)))}: ({', '.join(indices)},)"
    return f"sch.reindex_cache_{side}({scene.source(block)}, {n}, {scene.choose(_SCOPES)!r}, {mapping})"


@rule(1)
def reindex_cache_read(scene: Scene) -> str:
    return _reindex_cache(scene, "read")


@rule(1)
def reindex_cache_write(scene: Scene) -> str:
    return _reindex_cache(scene, "write")


@rule(1)
def read_at(scene: Scene) -> str:
    block, n, _ = _access(scene, "read")
    return scene.call("read_at", scene.choose(block.loops), block, n, scene.choose(_SCOPES))


@rule(1)
def write_at(scene: Scene) -> str:
    block, n, _ = _access(scene, "write")
    return scene.call("write_at", scene.choose(block.loops), block, n, scene.choose(_SCOPES))


@rule(1)
def cache_inplace(scene: Scene) -> str:
    block, n = scene.choose(
        (sref, n)
        for sref in scene.blocks
        for n, read in enumerate(sref.stmt.reads)
        if any(read.buffer is write.buffer for write in sref.stmt.writes)
    )
    return scene.call("cache_inplace", block, n, scene.choose(_SCOPES))


@rule(1)
def cache_index(scene: Scene) -> str:
    def has_arithmetic(sref: StmtSRef[Block]) -> bool:
        return any(part.min.operands for read in sref.stmt.reads for part in read.region)

    return scene.call("cache_index", scene.prefer(scene.blocks, has_arithmetic), scene.choose(_SCOPES))
