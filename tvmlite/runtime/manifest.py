"""The record inside an exported library, from which `load_module` works. docs/running.md gives its format.

It holds the kernels' code a second time, without the run-time support. So loading needs no dynamic linker, which
would hand back a stale library after a file was replaced, and all kernels in a process share one thread pool.
"""

from __future__ import annotations

import base64
import json
import re
import zlib
from typing import Any

from tvmlite.error import DiagnosticError
from tvmlite.runtime.arguments import Signature
from tvmlite.runtime.compiled import Compiled, KernelInfo
from tvmlite.script import from_source
from tvmlite.target import Cpu

FORMAT_VERSION = 1

_RECORD = re.compile(rb"TVMLITE-LIBRARY ([0-9]{1,9}) ([0-9a-f]{8}) (\{[^\0]*)")


def encode(compiled: Compiled) -> str:
    cpu = compiled.cpu
    kernels = [
        {
            "name": info.signature.name,
            "symbol": info.symbol,
            "header": info.signature.header.script(),
            "written": sorted(info.signature.written),
            "assertions": info.assertions,
            "scratch_bytes": info.scratch_bytes,
        }
        for info in compiled.kernels
    ]
    body = json.dumps(
        {
            "cpu": {"triple": cpu.triple, "name": cpu.name, "features": sorted(cpu.features)},
            "imports": compiled.imports,
            "kernels": kernels,
            "code": base64.b64encode(zlib.compress(compiled.code)).decode(),
        }
    )
    return f"TVMLITE-LIBRARY {FORMAT_VERSION} {zlib.crc32(body.encode()):08x} {body}"


def decode(contents: bytes, path: str) -> Compiled:
    found = _RECORD.search(contents)
    if found is None:
        raise ValueError(f"{path} was not written by tvmlite's export_library")
    if int(found[1]) != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {int(found[1])}, and this tvmlite reads version {FORMAT_VERSION}; "
            "upgrade tvmlite, or export the library again"
        )
    if _RECORD.search(contents, found.end()):
        raise ValueError(f"{path} was linked from several exported objects; load each of those instead")
    try:
        if zlib.crc32(found[3]) != int(found[2], 16):
            raise ValueError("its checksum is wrong")
        record = json.loads(found[3])
        cpu = Cpu(record["cpu"]["triple"], record["cpu"]["name"], "", frozenset(record["cpu"]["features"]))
        code = zlib.decompress(base64.b64decode(record["code"]))
        return Compiled(cpu, None, code, tuple(record["imports"]), tuple(map(_kernel, record["kernels"])))
    except (ValueError, KeyError, TypeError, zlib.error, DiagnosticError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None


def _kernel(entry: dict[str, Any]) -> KernelInfo:
    signature = Signature(entry["name"], from_source(entry["header"]), frozenset(entry["written"]))
    return KernelInfo(signature, entry["symbol"], tuple(entry["assertions"]), entry["scratch_bytes"])
