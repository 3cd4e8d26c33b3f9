"""Node classes as users see them: TVM's lenient constructors, which the rewrites need not pay for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class _Facade(type):
    def __call__(cls, *arguments: Any, span: object = None, **keywords: Any) -> Any:
        return vars(cls)["_construct"](*arguments, **keywords)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__bases__[0])

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, cls.__bases__[0])


def facade(kind: type, construct: Callable[..., Any]) -> Any:
    """A class that is `kind` to `isinstance` and `match`, and that `construct` makes instances of."""
    return _Facade(kind.__name__, (kind,), {"_construct": construct, "__doc__": kind.__doc__})
