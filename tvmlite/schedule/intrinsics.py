"""Tensor intrinsics: what a tile computes, and a faster way to compute it."""

from __future__ import annotations

from dataclasses import dataclass

from tvmlite.ir.function import PrimFunc
from tvmlite.ir.verify import verify

_registered: dict[str, TensorIntrin] = {}


@dataclass(frozen=True, eq=False)
class TensorIntrin:
    """`desc` says with plain loops what `impl` does. Both take the same arrays, in the same order."""

    desc: PrimFunc
    impl: PrimFunc

    def __post_init__(self) -> None:
        for role, func in (("description", self.desc), ("implementation", self.impl)):
            if not isinstance(func, PrimFunc):
                raise TypeError(f"an intrinsic's {role} must be a PrimFunc, not a {type(func).__name__}")
            if scalars := [param.name for param in func.params if param not in func.buffer_map]:
                raise ValueError(f"an intrinsic takes only arrays, but its {role} takes {', '.join(scalars)}")
            verify(func)
        if len(self.desc.params) != len(self.impl.params):
            raise ValueError(
                f"the description takes {len(self.desc.params)} array(s), but the implementation takes "
                f"{len(self.impl.params)}"
            )

    @staticmethod
    def register(name: str, desc: PrimFunc, impl: PrimFunc, override: bool = False) -> None:
        """Make an intrinsic known to `Schedule.tensorize` by its name."""
        if not isinstance(name, str):
            raise TypeError(f"an intrinsic's name is text, not {name!r:.60}")
        if name in _registered and not override:
            raise ValueError(f"an intrinsic named {name!r} is already registered; pass override=True to replace it")
        _registered[name] = TensorIntrin(desc, impl)

    @staticmethod
    def get(name: str, allow_missing: bool = False) -> TensorIntrin | None:
        return None if allow_missing and name not in _registered else intrinsic_named(name)


def registered_names() -> list[str]:
    return sorted(_registered)


def intrinsic_named(name: str) -> TensorIntrin:
    if not isinstance(name, str) or name not in _registered:
        raise ValueError(
            f"no intrinsic is registered as {name!r:.80}; there are: {', '.join(registered_names()) or 'none':.400}"
        )
    return _registered[name]
