"""`R`: it can be imported, as course files do without using it, and says so when it is used."""

from typing import Any, NoReturn

from tvmlite.error import TVMError


def __getattr__(name: str) -> Any:
    refuse("R", name)


def refuse(namespace: str, name: str) -> NoReturn:
    if name.startswith("_"):
        raise AttributeError(name)
    raise TVMError(
        f"{namespace}.{name} is Relax, and graph-level compilation is out of tvmlite's scope; "
        "build each @T.prim_func and call them in order from Python"
    )
