"""The lowering passes, in order."""

from tvmlite.analysis.annotations import choices_by_store
from tvmlite.ir.function import PrimFunc
from tvmlite.lowering.checks import check_program
from tvmlite.lowering.dot_products import use_dot_products
from tvmlite.lowering.edges import separate_edges
from tvmlite.lowering.flatten import flatten_buffers
from tvmlite.lowering.idle_lanes import run_idle_lanes
from tvmlite.lowering.imports import gather_imports
from tvmlite.lowering.jam import jam_register_tiles
from tvmlite.lowering.lanes import fit_vector_loops
from tvmlite.lowering.loop_kinds import settle_loop_kinds
from tvmlite.lowering.marks import clear_marks
from tvmlite.lowering.overflow import check_extents
from tvmlite.lowering.placement import place_temporaries
from tvmlite.lowering.prefetches import insert_prefetches
from tvmlite.lowering.sections import cut_into_sections
from tvmlite.lowering.simplify import simplify_function
from tvmlite.lowering.storage import share_storage
from tvmlite.lowering.streams import mark_streams
from tvmlite.lowering.sums import hoist_lane_sums
from tvmlite.lowering.tails import shift_last_vectors
from tvmlite.lowering.tiles import pad_register_tiles
from tvmlite.lowering.transposes import cut_into_squares
from tvmlite.lowering.trim import trim_loops
from tvmlite.lowering.unblock import remove_blocks
from tvmlite.lowering.unroll import unroll_loops
from tvmlite.lowering.windows import honour_window_layouts
from tvmlite.target import Cpu


def settle_schedule(func: PrimFunc, cpu: Cpu, pads: bool = False) -> PrimFunc:
    """The first passes, which decide sizes, threads and lanes while the blocks still stand."""
    func = gather_imports(func)
    func = run_idle_lanes(func) if pads else func
    func = place_temporaries(func, aligns_rows=pads)
    func = settle_loop_kinds(func)
    return fit_vector_loops(func, cpu)


def lower(func: PrimFunc, cpu: Cpu) -> PrimFunc:
    check_program(func)
    func, choices = clear_marks(func), choices_by_store(func.body)
    func = settle_schedule(func, cpu, pads=True)
    func = trim_loops(func)
    func = hoist_lane_sums(func)
    func = honour_window_layouts(func)
    func = remove_blocks(func)
    func = cut_into_sections(func)
    func = simplify_function(func)
    func = shift_last_vectors(func, cpu)
    func = separate_edges(func)
    func = pad_register_tiles(func, cpu)
    func = jam_register_tiles(func, cpu, choices)
    func = flatten_buffers(func)
    func = share_storage(func)
    func = cut_into_squares(func, choices)
    func = mark_streams(func, cpu, choices)
    func = insert_prefetches(func)
    func = unroll_loops(func, cpu)
    func = use_dot_products(func)
    return check_extents(func)
