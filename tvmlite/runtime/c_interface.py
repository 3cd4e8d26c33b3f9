"""A library as C sees it: a typed function for each kernel, and the header that declares them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping

from tvmlite.codegen.builder import llvm_type
from tvmlite.codegen.kernel import slot_vars
from tvmlite.codegen.statements import FIRST_ASSERTION, OUT_OF_MEMORY
from tvmlite.ir import dtypes
from tvmlite.ir.buffer import Buffer
from tvmlite.ir.expr import Var
from tvmlite.runtime.compiled import Compiled, KernelInfo
from tvmlite.runtime.manifest import FORMAT_VERSION

_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double", "handle": "void *"}
_C_TYPES |= dict.fromkeys(["float16", "bfloat16"], "uint16_t")
_HEADER = """\
/* Kernels built by tvmlite for {cpu}.
 *
 * Each returns 0, or {out_of_memory} if it could not allocate its temporary buffers.
 * Arguments are not checked: an array is dense and row-major unless it has strides, which count elements,
 * and one that is written must not overlap another. A float16 or bfloat16 is passed as its bits. */
#ifndef {guard}
#define {guard}

#include <stdbool.h>
#include <stdint.h>

#define {guard}_FORMAT_VERSION {version}

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""


def entry_points(compiled: Compiled, library: str, taken: set[str]) -> dict[str, KernelInfo]:
    """A C name for each kernel: the library's and its own, joined."""
    entries: dict[str, KernelInfo] = {}
    for info in compiled.kernels:
        name = _identifier(f"{library}_{info.signature.name}")
        while name in entries or name in taken:
            name += "_"
        entries[name] = info
    return entries


def entry_text(name: str, info: KernelInfo) -> str:
    """LLVM text for a function that takes what the kernel's slots hold."""
    types = [llvm_type(var.dtype) for var in slot_vars(info.signature.header)]
    lines = [
        f"declare i32 @{info.symbol}(ptr)",
        f"define i32 @{name}({', '.join(f'{kind} %in{n}' for n, kind in enumerate(types))}) nounwind {{",
        f"  %slots = alloca [{len(types)} x i64]",
    ]
    for n, kind in enumerate(types):
        lines += [f"  %slot{n} = getelementptr i64, ptr %slots, i64 {n}", f"  store {kind} %in{n}, ptr %slot{n}"]
    return "\n".join([*lines, f"  %status = call i32 @{info.symbol}(ptr %slots)", "  ret i32 %status", "}"])


def header_text(compiled: Compiled, library: str, entries: Mapping[str, KernelInfo]) -> str:
    return _HEADER.format(
        cpu=f"{compiled.cpu.name} ({compiled.cpu.triple})",
        out_of_memory=OUT_OF_MEMORY,
        guard=f"TVMLITE_{_identifier(library).upper()}_H",
        version=FORMAT_VERSION,
        declarations="\n".join(_declaration(name, info) for name, info in entries.items()),
    )


def _declaration(name: str, info: KernelInfo) -> str:
    """Parameters are named in comments, where no name can be a keyword or a macro."""
    signature = info.signature
    slots = [*signature.parameters, *slot_vars(signature.header)[len(signature.parameters) :]]
    parameters = [f"\n    {_parameter(slot, n in signature.written)}" for n, slot in enumerate(slots)]
    notes = [f"Returns {n} on failing: {text}" for n, text in enumerate(info.assertions, FIRST_ASSERTION)]
    comments = "".join(f"{_comment(text)}\n" for text in [signature.name, *notes])
    return f"{comments}int32_t {name}({','.join(parameters) or 'void'});\n"


def _parameter(parameter: Buffer | Var, is_written: bool) -> str:
    scalar = dtypes.element(parameter.dtype)
    kind = _C_TYPES.get(scalar, f"{scalar}_t")
    if isinstance(parameter, Var):
        return f"{kind} {_comment(parameter.name)}"
    strides = f", strides {list(parameter.strides)}" if parameter.strides else ""
    note = _comment(f"{parameter.name}: {parameter.dtype}{list(parameter.shape)}{strides}")
    return f"{'' if is_written else 'const '}{kind} * {note}"


def _identifier(text: str) -> str:
    return re.sub(r"^(?=[0-9_])", "k", re.sub(r"\W", "_", text, flags=re.ASCII))


def _comment(text: str) -> str:
    """One line of ASCII that neither ends the comment, nor starts another, nor holds a trigraph."""
    return "/* " + re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", json.dumps(text)[1:-1]) + " */"
