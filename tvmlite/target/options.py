"""Targets as TVM spells them: "llvm -mcpu=haswell", or {"kind": "llvm", "mcpu": "haswell"}."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, Self, TypeAlias

from tvmlite.target.cpu import Cpu, host_cpu, named_cpu

TargetLike: TypeAlias = "Target | str | Mapping[str, Any] | None"

_GPU_KINDS = re.compile("cuda|nvptx|nvidia/|rocm|opencl|metal|vulkan|webgpu")
_HONOURED = ("mcpu", "mattr", "mtriple")
_WITHOUT_EFFECT = ("num-cores", "keys", "device", "model", "tag", "libs", "host", "opt-level", "mfloat-abi", "mabi")
_LISTS = ("mattr", "keys", "libs")

_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


class Target:
    """Plain "llvm" is this CPU with all its features. None is the target of the enclosing `with`, or else "llvm"."""

    kind = SimpleNamespace(name="llvm")

    def __init__(self, target: TargetLike = "llvm", host: TargetLike = None) -> None:
        target = (Target.current() or "llvm") if target is None else target
        self.attrs: dict[str, Any] = dict(target.attrs) if isinstance(target, Target) else _checked(_options(target))
        self.cpu: Cpu = target.cpu if isinstance(target, Target) else _cpu_of(self.attrs)
        self.host: Target | None = getattr(target, "host", None) if host is None else Target(host)

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        if not _entered.get() and not allow_none:
            raise ValueError("no target is current; enter one with `with Target(...):`")
        return next(reversed(_entered.get()), None)

    @property
    def mcpu(self) -> str:
        return str(self.attrs.get("mcpu", ""))

    @property
    def mattr(self) -> list[str]:
        return list(self.attrs.get("mattr", []))

    @property
    def keys(self) -> list[str]:
        return list(self.attrs.get("keys", ["cpu"]))

    def export(self) -> dict[str, Any]:
        return {"kind": "llvm", **self.attrs}

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        values = {key: ",".join(value) if key in _LISTS else value for key, value in self.attrs.items()}
        return shlex.join(["llvm", *[f"-{key}={value}" for key, value in values.items()]])


def _options(target: object) -> dict[str, Any]:
    if isinstance(target, Mapping):
        return dict(target)
    if not isinstance(target, str):
        raise TypeError(f'a target is text such as "llvm", a dict or a Target, not a {type(target).__name__}')
    if target.lstrip().startswith("{"):
        return dict(json.loads(target))
    kind, *words = shlex.split(target) or [""]
    options = {"kind": kind}
    while words:
        key, equals, value = words.pop(0).lstrip("-").partition("=")
        if not equals and words and (key == "mattr" or not words[0].startswith("-")):
            value = words.pop(0)
        options[key] = f"{options[key]},{value}" if key in _LISTS and key in options else value
    return options


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    kind = options.pop("kind", options.get("tag"))
    if _GPU_KINDS.match(str(kind)):
        raise ValueError(
            f'tvmlite generates code only for CPUs, not for {kind}; use target="llvm", '
            "where loops bound to blockIdx run on threads"
        )
    if kind == "c":
        raise ValueError("tvmlite writes no C; to read the code, print tvmlite.lower(mod) or a build's get_source()")
    if kind != "llvm":
        raise ValueError(f'unknown target kind {kind!r}; use "llvm", or for example "llvm -mcpu=haswell"')
    for key, value in options.items():
        if key not in _HONOURED + _WITHOUT_EFFECT:
            raise ValueError(f"unknown target option {key!r}; the options are {', '.join(_HONOURED + _WITHOUT_EFFECT)}")
        if key in _LISTS:
            parts = value if isinstance(value, list | tuple) else [value]
            options[key] = [word.strip() for part in parts for word in str(part).split(",") if word.strip()]
        elif key == "num-cores":
            if not str(value).isdecimal():
                raise ValueError(f"num-cores must be a whole number, not {value!r}")
            options[key] = int(value)
        elif key in _HONOURED and not (isinstance(value, str) and re.fullmatch(r"(?!help$)[\w.-]+", value, re.ASCII)):
            raise ValueError(f"{key} needs a name, not {value!r}")
    for flag in options.get("mattr", []):
        if not re.fullmatch(r"[+-](?!(cpu)?help$)[\w.-]+", flag, re.ASCII):
            raise ValueError(f'mattr lists features with a sign, as in "+avx2,-fma", not {flag!r}')
    return options


def _cpu_of(options: Mapping[str, Any]) -> Cpu:
    """A triple alone means its plainest CPU; features alone are changes to this one."""
    host, flags = host_cpu(), options.get("mattr", [])
    triple, name = options.get("mtriple"), options.get("mcpu")
    if name == "native" or not (name or triple):
        if not flags and not triple:
            return host
        # Those that are off come first, so that none takes with it a feature that depends on it and is on.
        own = sorted(filter(None, host.llvm_features.split(",")), reverse=True)
        changed = named_cpu(triple or host.triple, host.name, ",".join([*own, *flags]))
        return replace(changed, l1_bytes=host.l1_bytes, l2_bytes=host.l2_bytes, l3_bytes=host.l3_bytes)
    triple = triple or host.triple
    return named_cpu(triple, name or ("x86-64" if triple.startswith("x86_64") else "generic"), ",".join(flags))
