"""LLVM itself: optimising IR text and turning it into object code or assembly."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from llvmlite import binding as llvm

from tvmlite.error import BuildError
from tvmlite.target import Cpu

lock = threading.RLock()  # held through a build: a target machine serves one compilation at a time

# A fork waits for other threads to leave LLVM, or the child would find these locks held for ever. The last
# registered is taken first.
for _lock in (llvm.ffi.lib._lock, lock):
    _release = partial(_lock.__exit__, None, None, None)
    os.register_at_fork(before=_lock.__enter__, after_in_parent=_release, after_in_child=_release)


@cache
def target_machine(cpu: Cpu) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(cpu.triple)
    return target.create_target_machine(cpu=cpu.name, features=cpu.llvm_features, opt=2, reloc="pic", codemodel="small")


@contextmanager
def _parsed(texts: Sequence[str], cpu: Cpu, repeated: Collection[str] = ()) -> Iterator[Any]:
    """The texts linked into one module, which is freed before its context. It keeps one copy of each `repeated`."""
    with lock, llvm.create_context() as context, llvm.parse_assembly("", context) as module:
        module.triple, module.data_layout = cpu.triple, str(target_machine(cpu).target_data)
        for text in texts:
            with llvm.parse_assembly(text, context) as part:
                part.triple, part.data_layout = module.triple, module.data_layout
                part.verify()
                for value in _definitions(part) if repeated else ():
                    if value.name in repeated and value.linkage.name == "external":
                        value.linkage = "weak_any"
                module.link_in(part)
        yield module


@contextmanager
def _optimized(text: str, cpu: Cpu, level: int = 2) -> Iterator[Any]:
    """The schedule has done the unrolling. LLVM may still vectorize innermost loops that the schedule left scalar."""
    with _parsed([text], cpu) as module, llvm.create_pipeline_tuning_options(speed_level=level) as options:
        options.loop_unrolling = options.loop_interleaving = options.slp_vectorization = False
        options.loop_vectorization = True
        with llvm.create_pass_builder(target_machine(cpu), options) as builder:
            passes = builder.getModulePassManager()
            passes.run(module, builder)
            llvm.newpassmanagers.NewPassManager._dispose(passes)  # its own `close` frees nothing: 60 kB a build
            passes.detach()
        yield module


def linked(texts: Sequence[str], cpu: Cpu, public: Sequence[str], shared: Sequence[str] = ()) -> str:
    """One text whose only visible definitions are `public`, and `shared`, of which a program keeps one copy."""
    try:
        with _parsed(texts, cpu, _repeated(texts)) as module:
            for function in module.functions:
                if not function.is_declaration and function.name not in public:
                    function.linkage = "weak_any" if function.name in shared else "internal"
            return str(module)
    except RuntimeError as error:
        raise BuildError(f"LLVM refused the imported text: {error}") from None


def _repeated(texts: Sequence[str]) -> set[str]:
    """The symbols that several texts define, as two do that were compiled from one C file. They must agree."""
    meanings: dict[str, list[str]] = {}
    repeated = set()
    for text in texts:
        with lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            for name, meaning in _meanings(module):
                if name in meanings:
                    repeated.add(name)
                if meanings.setdefault(name, meaning) != meaning:
                    raise BuildError(f"two imported LLVM texts define {name!r} in different ways; rename one of them")
    return repeated


def _meanings(module: Any) -> Iterator[tuple[str, list[str]]]:
    """Each public symbol with its text and that of the private ones it uses, less what is numbered across a module."""
    definitions = {value.name: value for value in _definitions(module)}
    private = {name for name, value in definitions.items() if value.linkage.name in ("internal", "private")}
    for name in [name for name, value in definitions.items() if value.linkage.name == "external"]:
        reached, texts = [name], []
        for symbol in reached:
            texts.append(re.sub(r"(?<= )[#!]\d+\b", "", str(definitions[symbol])))
            used = [quoted or plain for quoted, plain in re.findall(r'@(?:"([^"]*)"|([-\w$.]+))', texts[-1])]
            reached += [other for other in dict.fromkeys(used) if other in private and other not in reached]
        yield name, texts


def _definitions(module: Any) -> list[Any]:
    return [value for value in (*module.functions, *module.global_variables) if not value.is_declaration]


def undefined_functions(text: str, cpu: Cpu) -> set[str]:
    with _parsed([text], cpu) as module:
        return {f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")}


def optimized_text(text: str, cpu: Cpu) -> str:
    with _optimized(text, cpu) as module:
        return str(module)


def object_code(text: str, cpu: Cpu, level: int = 2) -> bytes:
    with _optimized(text, cpu, level) as module:
        return bytes(target_machine(cpu).emit_object(module))


def assembly(text: str, cpu: Cpu) -> str:
    with _optimized(text, cpu) as module:
        return str(target_machine(cpu).emit_assembly(module))
